"""From eager and compiled results to a verdict.

Most differences are explained at a glance: the last bit, or every 16-bit intermediate kept in fp32.
For the rest the question is asked of each side in turn. Is the compiled result outside its
envelope, even if Python scalars may be rounded at will? Is it outside only if they may not? Or is
it eager's result that is far outside? Before the compiler is blamed, eager is asked for a second
opinion on itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dtfuzz.capture.observe import Results, Subject
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle import distribution, eager_faults, evidence
from dtfuzz.oracle.compare import GROSS, close, comparable, opposite_zeros, same_bits
from dtfuzz.oracle.envelope import Stacks, has_signed_zeros
from dtfuzz.oracle.filing import as_bug, as_scalar_bug
from dtfuzz.oracle.masks import Mask
from dtfuzz.oracle.rules import FIXED_SAMPLES, Draws, Rules
from dtfuzz.oracle.search import MAX_FILINGS, SCREENING_SAMPLES, Cause, Search, rows_with, take
from dtfuzz.oracle.tape import Untraceable
from dtfuzz.results.verdict import Blame, Judgement, Kind, Part, Verdict, bug, unjudged

FILING_SAMPLES = 512  # drawn before a bug is reported
SEARCH_SAMPLES = 64  # enough while fuzzing and reducing, as each finding is judged again
MAX_SEPARATE_TAPES = 4  # input sets judged when each needs a recording of its own
_RESOLUTION_ELEMENTS = 2**18  # beyond it, measuring the resolution would cost more than the verdict
_UNDEFINED = (Cause.ZERO, Cause.TIE, Cause.RANDOM, Cause.UNDEFINED)
_BLIND = "the results differ grossly, where legal rounding could too: an error would not be seen"
Found = tuple[int, Judgement]  # a bug, with the input set that shows it


@dataclass(frozen=True)
class Ruling:
    overall: Judgement  # the most serious bug if there is one
    bugs: tuple[Found, ...] = ()


def judge(
    subject: Subject,
    eager: Mapping[int, Results],
    compiled: Mapping[int, Results],
    *,
    emulates_casts: bool = False,
    samples: int = FILING_SAMPLES,
) -> Ruling:
    """Judge the results of each input set in `compiled`. Earlier sets are preferred as evidence."""
    sets = list(compiled)
    for n in sets:
        if mismatch := structural_mismatch(eager[n], compiled[n]):
            return Ruling(mismatch, ((n, mismatch),) if mismatch.is_bug else ())
    search = Search(subject, sets, _stacked(eager, sets), _stacked(compiled, sets), samples)
    rules, found = Rules(emulates_casts=emulates_casts), None
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found = _first_bug(search, rules)
    except Untraceable as error:
        search.doubt = str(error)
    overall = found[1] if found else _excuse(search)
    if overall.verdict is Verdict.ROUNDING and samples >= FILING_SAMPLES:
        with suppress(Untraceable), torch.no_grad(), torch.autocast("cpu", enabled=False):
            overall = replace(overall, resolution=_resolution(search, rules))
    elements = sum(stack.numel() for stack in search.eager.values())
    overall = replace(overall, elements=elements, too_wide=search.too_wide)
    return Ruling(overall, (found,) if found else ())


def structural_mismatch(eager: Results, compiled: Results) -> Judgement | None:
    if eager.keys() != compiled.keys():
        return bug(Kind.SHAPE, f"eager gives {len(eager)} results, compiled {len(compiled)}")
    for key, a in eager.items():
        b = compiled[key]
        if not isinstance(a, Tensor) or not isinstance(b, Tensor):
            if isinstance(a, Tensor) or isinstance(b, Tensor):
                kinds = f"{type(a).__name__}, compiled {type(b).__name__}"
                return bug(Kind.DTYPE, f"eager gives {kinds}")
            if type(a) in (bool, int, float, str) and repr(a) != repr(b):
                return unjudged(f"a Python value differs: eager {a!r:.40}, compiled {b!r:.40}")
        elif a.dtype != b.dtype or a.shape != b.shape:
            names = [evidence.dtype_name(t.dtype) for t in (a, b)]
            kind = Kind.DTYPE if a.dtype != b.dtype else Kind.SHAPE
            sides = names if kind is Kind.DTYPE else [str(tuple(t.shape)) for t in (a, b)]
            wrong = bug(kind, f"eager gives {sides[0]}, compiled {sides[1]}")
            return replace(wrong, evidence=evidence.about(key, a))
    return None


def _stacked(results: Mapping[int, Results], sets: list[int]) -> Stacks:
    keys = [key for key, value in results[sets[0]].items() if isinstance(value, Tensor)]
    with torch.no_grad():
        return {key: comparable(torch.stack([results[n][key] for n in sets]).cpu()) for key in keys}


def _excuse(search: Search) -> Judgement:
    """The verdict where no bug was found."""
    if search.doubt or len(search.blind) == len(search.sets):
        return unjudged(search.doubt or _BLIND)
    if not search.causes:
        return Judgement(Verdict.MATCH)
    cause = max(search.causes, key=list(Cause).index)
    verdict = Verdict.UNDEFINED if cause in _UNDEFINED else Verdict.ROUNDING
    return Judgement(verdict, reason=cause.value)


def _first_bug(search: Search, rules: Rules) -> Found | None:
    pending: Stacks = {}
    for key, eager in search.eager.items():
        compiled = search.compiled[key]
        if same_bits(eager, compiled):
            continue
        if (differs := ~close(eager, compiled, has_signed_zeros(key))).any():
            pending[key] = differs
        elif not (identical(eager, compiled) | (eager == compiled)).all():
            search.causes.add(Cause.LAST_BIT)
    if not pending:
        return None
    rows = rows_with(pending)
    if not search.sampler(rows[0]).tape.set_specific:
        return _examine(search, rows, pending, rules)
    search.skip(pending, rows[MAX_SEPARATE_TAPES:])
    found = (_examine_alone(search, row, pending, rules) for row in rows[:MAX_SEPARATE_TAPES])
    return next(filter(None, found), None)


def _examine_alone(search: Search, row: int, pending: Stacks, rules: Rules) -> Found | None:
    """If the two sides drew other numbers, what rests on those is judged by its distribution."""
    sampler, own = search.sampler(row), take(pending, [row])

    def drew_the_same(values: Stacks) -> bool:
        left = own
        for filing in (False, True):
            sampling, _ = search.test(
                sampler, [row], values, left, sampler.lenient(rules), filing=filing
            )
            envelopes = sampling.envelopes.items()
            left = {key: left[key] & ~e.holds(values[key][[row]]) for key, e in envelopes}
            if not rows_with(left):
                return True
        return False

    if not sampler.tape.draws or (drew_the_same(search.compiled) and drew_the_same(search.eager)):
        return _examine(search, [row], pending, rules)
    masked = replace(rules, draws=Draws.MASKED)
    if found := _examine(search, [row], pending, masked):
        return found
    search.causes.add(Cause.RANDOM)
    if any(r.mask.any() for r in sampler.readings(search.sets[row], SCREENING_SAMPLES, masked)):
        search.doubt = "Python reads a random value, so the two sides may take other courses"
        return None
    envelopes = search.test(sampler, [row], search.compiled, own, masked)[0].envelopes
    random = {key: envelope.mask == Mask.RANDOM for key, envelope in envelopes.items()}
    misfit = distribution.misfit(search, row, random, sampler.lenient(rules))
    return _shown_by(search, row, misfit)


def _examine(search: Search, rows: list[int], pending: Stacks, rules: Rules) -> Found | None:
    sampler, keys = search.sampler(rows[0]), list(pending)
    drawn = sampler.draw([search.sets[row] for row in rows], range(FIXED_SAMPLES), rules, keys)

    def unexplained(results: Stacks) -> Stacks:
        left = {key: torch.zeros_like(pending[key]) for key in keys}
        for key in keys:
            values = results[key][rows].expand_as(drawn[key])
            matches = close(values, drawn[key], has_signed_zeros(key))
            left[key][rows] = pending[key][rows] & ~matches.any(0)
        return left

    if all(opposite_zeros(search.eager[k], search.compiled[k])[pending[k]].all() for k in keys):
        search.causes.add(Cause.ZERO)
    search.causes.add(Cause.FP32 if sampler.has_halves else Cause.FORMULA)
    suspect, lenient = unexplained(search.compiled), sampler.lenient(rules)
    # Unrounded scalars are so common that they would hide other bugs: look past them first.
    eager_bug = None
    for attempt in range(MAX_FILINGS):
        found = search.find(sampler, search.compiled, suspect, lenient, count=not attempt)
        if found is None:
            break
        if judgement := eager_faults.unrepeatable(search, found):
            return _shown_by(search, found.row, judgement)
        wrong, judgement = eager_faults.separate(search, found)
        if rows_with(wrong):
            judgement = as_bug(search, replace(found, wrong=wrong), Blame.COMPILED, rules)
            return _shown_by(search, found.row, judgement)
        # A mistake of eager's in this input set must not hide one of the compiler's in another.
        eager_bug = eager_bug or _shown_by(search, found.row, judgement)
        for where in suspect.values():
            where[found.row] = False
    else:
        return eager_bug
    # An unrounded scalar mostly costs an ulp, so a gradient that it changes comes first.
    for are_gradients in (True, False) if sampler.disputed else ():
        some = {
            k: where for k, where in suspect.items() if (k[0] is Part.GRADIENT) == are_gradients
        }
        if some and (found := search.find(sampler, search.compiled, some, rules)):
            return _shown_by(search, found.row, as_scalar_bug(search, found, rules))
    if eager_bug:
        return eager_bug
    # Eager may overflow inside a kernel, so only a wrong finite result counts against it.
    odd = {
        key: left & search.eager[key].isfinite() for key, left in unexplained(search.eager).items()
    }
    if found := search.find(sampler, search.eager, odd, replace(lenient, judging_eager=True)):
        judgement = eager_faults.unrepeatable(search, found)
        return _shown_by(search, found.row, judgement or as_bug(search, found, Blame.EAGER, rules))
    return None


def _shown_by(search: Search, row: int, judgement: Judgement | None) -> Found | None:
    return (search.sets[row], judgement) if judgement else None


def _resolution(search: Search, rules: Rules) -> float | None:
    """The relative error that would show in half the elements of the worst judged result."""
    sampler = search.sampler(0)
    claims = {k: v[:1] for k, v in search.eager.items() if v.is_floating_point() and v[0].any()}
    if sampler.largest > _RESOLUTION_ELEMENTS or not claims:
        return None
    worst = 0.0
    for key, envelope in sampler.sample(
        search.sets[:1], SCREENING_SAMPLES, rules, claims
    ).envelopes.items():
        value, eps = claims[key].double(), torch.finfo(claims[key].dtype).eps
        reach = torch.maximum(envelope.high - value, value - envelope.low) / value.abs() + eps
        reach = reach.masked_fill(envelope.wide, GROSS)[value != 0].nanmedian().nan_to_num()
        worst = max(worst, float(reach))
    return worst
