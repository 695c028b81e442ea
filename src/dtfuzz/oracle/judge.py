"""From eager and compiled results to a verdict, spending effort only where doubt remains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import torch
from torch import Tensor

from dtfuzz.capture.observe import Key, Results, Subject
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle import evidence
from dtfuzz.oracle.compare import close, opposite_zeros
from dtfuzz.oracle.envelope import Sampler, Sampling, Stacks
from dtfuzz.oracle.masks import Mask
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import FIXED_SAMPLES, Rules
from dtfuzz.oracle.tape import Untraceable, record
from dtfuzz.results.verdict import Blame, Evidence, Judgement, Kind, Part, Verdict, bug, unjudged

SCREENING_SAMPLES = 12  # clears nearly all legal differences
FILING_SAMPLES = 512  # drawn before a bug is reported
SEARCH_SAMPLES = 64  # enough while fuzzing and reducing, as each finding is judged again
MIN_FILING_SAMPLES, FILING_ELEMENTS = 32, 2**19  # large tensors get fewer, until they are reduced
MAX_FILINGS = 4  # input sets per graph that get that many; the rest count as too wide
SCREENING_ELEMENTS = 2**15  # of the largest tensor, over the input sets screened
MAX_SEPARATE_TAPES = 4  # input sets judged when each needs a recording of its own


class Cause(StrEnum):
    """Why a difference is by design, from the mildest."""

    LAST_BIT = "results differ in the last bit"
    FP32 = "16-bit intermediates are kept in fp32"
    BOUNDS = "a mix of kept roundings, summation order and library error"
    ZERO = "which zero is returned is unspecified"
    TIE = "which of tied positions is returned is unspecified"
    UNDEFINED = "an out-of-range cast, a tie, a repeated index or the bits of a NaN"


_UNDEFINED = (Cause.ZERO, Cause.TIE, Cause.UNDEFINED)


@dataclass(frozen=True)
class Ruling:
    overall: Judgement  # the most serious bug if there is one
    bugs: tuple[tuple[int, Judgement], ...] = ()  # each with the input set that shows it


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
        if mismatch := _structural_mismatch(eager[n], compiled[n]):
            return Ruling(mismatch, ((n, mismatch),) if mismatch.is_bug else ())
    trial = _Comparison(subject, sets, _stacked(eager, sets), _stacked(compiled, sets), samples)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            trial.run(Rules(emulates_casts=emulates_casts))
    except Untraceable as error:
        trial.doubt = str(error)
    return trial.ruling()


def _structural_mismatch(eager: Results, compiled: Results) -> Judgement | None:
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
            return replace(wrong, evidence=Evidence(*key, names[0], tuple(a.shape)))
    return None


def _stacked(results: Mapping[int, Results], sets: list[int]) -> Stacks:
    keys = [key for key, value in results[sets[0]].items() if isinstance(value, Tensor)]
    with torch.no_grad():
        return {key: torch.stack([results[n][key] for n in sets]).cpu() for key in keys}


def _signed(key: Key) -> bool:
    """The sign of a zero gradient depends on whether a formula masks or multiplies."""
    return key[0] is not Part.GRADIENT


def _rows_with(pending: Stacks) -> list[int]:
    flags = torch.stack([p.reshape(len(p), -1).any(1) for p in pending.values()])
    return flags.any(0).nonzero().flatten().tolist()


def _take(stacks: Stacks, rows: list[int]) -> Stacks:
    return {key: stack[rows] for key, stack in stacks.items()}


@dataclass(frozen=True)
class _Outlier:
    row: int
    sampler: Sampler
    sampling: Sampling
    wrong: Stacks


@dataclass
class _Comparison:
    subject: Subject
    sets: list[int]
    eager: Stacks
    compiled: Stacks
    samples: int
    bugs: list[tuple[int, Judgement]] = field(default_factory=list)
    causes: set[Cause] = field(default_factory=set)
    doubt: str | None = None
    too_wide: int = 0

    def ruling(self) -> Ruling:
        counts = {
            "elements": sum(s.numel() for s in self.eager.values()),
            "too_wide": self.too_wide,
        }
        bugs = sorted(self.bugs, key=lambda found: list(Kind).index(found[1].kind or Kind.VALUE))
        overall = Judgement(Verdict.MATCH)
        if bugs:
            overall = bugs[0][1]
        elif self.doubt:
            overall = unjudged(self.doubt)
        elif self.causes:
            cause = max(self.causes, key=list(Cause).index)
            verdict = Verdict.UNDEFINED if cause in _UNDEFINED else Verdict.ROUNDING
            overall = Judgement(verdict, reason=cause.value)
        return Ruling(replace(overall, **counts), tuple(bugs))  # type: ignore[arg-type]

    def run(self, rules: Rules) -> None:
        pending: Stacks = {}
        for key, eager in self.eager.items():
            compiled = self.compiled[key]
            if _same_bits(eager, compiled):
                continue
            if (differs := ~close(eager, compiled, _signed(key))).any():
                pending[key] = differs
            elif not (identical(eager, compiled) | (eager == compiled)).all():
                self.causes.add(Cause.LAST_BIT)
        if not pending:
            return
        rows = _rows_with(pending)
        sampler = self._sampler(rows[0])
        if not sampler.tape.set_specific:
            self._examine(sampler, rows, pending, rules)
            return
        for row in rows[:MAX_SEPARATE_TAPES]:
            if not self.bugs:
                self._examine(self._sampler(row), [row], pending, rules)
        self.too_wide += sum(int(p[rows[MAX_SEPARATE_TAPES:]].sum()) for p in pending.values())

    def _sampler(self, row: int) -> Sampler:
        with torch.enable_grad():
            return Sampler(self.subject, record(self.subject, self.sets[row]))

    def _examine(self, sampler: Sampler, rows: list[int], pending: Stacks, rules: Rules) -> None:
        keys = list(pending)
        drawn = sampler.draw([self.sets[row] for row in rows], range(FIXED_SAMPLES), rules, keys)

        def unexplained(results: Stacks) -> Stacks:
            left = {key: torch.zeros_like(pending[key]) for key in keys}
            for key in keys:
                matches = close(results[key][rows].expand_as(drawn[key]), drawn[key], _signed(key))
                left[key][rows] = pending[key][rows] & ~matches.any(0)
            return left

        zeros_only = all(
            opposite_zeros(self.eager[key], self.compiled[key])[pending[key]].all() for key in keys
        )
        self.causes.add(Cause.ZERO if zeros_only else Cause.FP32)
        suspect = unexplained(self.compiled)
        # Eager may overflow inside a kernel, so only a wrong finite result counts against it.
        odd = {
            key: left & self.eager[key].isfinite() for key, left in unexplained(self.eager).items()
        }
        # Unrounded scalars are so common that they would hide other bugs: look past them first.
        scalar_steps = [plan.step for plan in sampler.disputed]
        lenient = replace(rules, free_scalars=frozenset(scalar_steps))
        outlier = self._search(sampler, self.compiled, suspect, lenient, count=True)
        if outlier:
            self._file(outlier, Blame.COMPILED, rules)
        elif scalar_steps and (outlier := self._search_scalars(sampler, suspect, rules)):
            self._file_scalar(outlier, rules)
        elif outlier := self._search(
            sampler, self.eager, odd, replace(lenient, judging_eager=True)
        ):
            self._file(outlier, Blame.EAGER, rules)

    def _search_scalars(self, sampler: Sampler, pending: Stacks, rules: Rules) -> _Outlier | None:
        """An unrounded scalar mostly costs an ulp, so a gradient that it changes comes first."""
        gradients = {key: where for key, where in pending.items() if key[0] is Part.GRADIENT}
        others = {key: where for key, where in pending.items() if key not in gradients}
        found = (self._search(sampler, self.compiled, p, rules) for p in (gradients, others) if p)
        return next(filter(None, found), None)

    def _search(
        self, sampler: Sampler, values: Stacks, pending: Stacks, rules: Rules, count: bool = False
    ) -> _Outlier | None:
        """The input set with the most serious element that no legal choice explains."""
        rows = _rows_with(pending)
        if not rows:
            return None
        affordable = max(1, SCREENING_ELEMENTS // sampler.largest)
        rows, skipped = rows[:affordable], rows[affordable:]
        _, wrong = self._test(sampler, rows, values, _take(pending, rows), rules, count=count)
        levels = self._levels(rows, wrong)
        worst = torch.stack([v.reshape(len(rows), -1).amax(1) for v in levels.values()]).amax(0)
        order = [int(n) for n in worst.argsort(descending=True, stable=True) if worst[n]]
        for n in order[:MAX_FILINGS]:
            row = rows[n]
            # Backward formulas can branch on values, so the filing uses this set's own recording.
            own = sampler if sampler.tape.set_specific else self._sampler(row)
            freed = [plan.step for plan in own.disputed]
            own_rules = replace(rules, free_scalars=frozenset(freed if rules.free_scalars else ()))
            sampling, left = self._test(
                own, [row], values, _take(wrong, [n]), own_rules, count=count, filing=True
            )
            if _rows_with(left):
                return _Outlier(row, own, sampling, left)
        if count:
            self.too_wide += sum(int(p[skipped].sum()) for p in pending.values())
            self.too_wide += sum(int(w[order[MAX_FILINGS:]].sum()) for w in wrong.values())
        return None

    def _test(
        self,
        sampler: Sampler,
        rows: list[int],
        values: Stacks,
        pending: Stacks,
        rules: Rules,
        *,
        count: bool = False,
        filing: bool = False,
    ) -> tuple[Sampling, Stacks]:
        claims = {key: values[key][rows] for key in pending}
        affordable = max(MIN_FILING_SAMPLES, min(self.samples, FILING_ELEMENTS // sampler.largest))
        samples = affordable if filing else SCREENING_SAMPLES
        sampling = sampler.sample([self.sets[r] for r in rows], samples, rules, claims, filing)
        wrong = {}
        for key, envelope in sampling.envelopes.items():
            wrong[key] = pending[key] & ~envelope.admits(claims[key])
            if count:
                reasons = envelope.mask[pending[key]]
                self.too_wide += int(
                    (pending[key] & (envelope.wide | (envelope.mask == Mask.NO_BOUND))).sum()
                )
                self.causes.add(Cause.UNDEFINED if Mask.UNDEFINED in reasons else Cause.BOUNDS)
                if Mask.NO_BOUND in reasons:
                    self.doubt = f"no error bound for {', '.join(sampling.unbounded)}"
        if count and sampling.settled_tie:
            self.causes.add(Cause.TIE)
        return sampling, wrong

    def _levels(self, rows: list[int], wrong: Stacks) -> Stacks:
        return {
            key: evidence.seriousness(self.eager[key][rows], self.compiled[key][rows], where)
            for key, where in wrong.items()
        }

    def _file(self, outlier: _Outlier, blame: Blame, rules: Rules) -> None:
        if judgement := self._finding(outlier, blame, rules):
            self.bugs.append((self.sets[outlier.row], judgement))

    def _file_scalar(self, outlier: _Outlier, rules: Rules) -> None:
        judgement = self._finding(outlier, Blame.COMPILED, rules)
        if judgement is None:
            return

        def left_wrong(plan: Plan) -> int:
            freed = replace(rules, free_scalars=frozenset([plan.step]))
            _, wrong = self._test(
                outlier.sampler, [outlier.row], self.compiled, outlier.wrong, freed, filing=True
            )
            return sum(int(where.sum()) for where in wrong.values())

        # Where either of two scalars would explain it: compilers skip roundings and seldom add any.
        plans = sorted(outlier.sampler.disputed, key=lambda plan: not plan.disputed_scalar[1])
        plan = plans[0] if len(plans) == 1 else min(plans, key=left_wrong)
        step = plan.step
        name, rounded = plan.disputed_scalar
        sides = ("eager", "compiled") if rounded else ("compiled", "eager")
        assert plan.dtype is not None
        judgement = replace(
            judgement,
            kind=Kind.SCALAR_ROUNDING,
            op=step.kernel_name,
            source=step.source,
            reason=f"{sides[0]} rounds the scalar {step.args[name]!r} to "
            f"{evidence.dtype_name(plan.dtype)}, {sides[1]} does not",
        )
        self.bugs.append((self.sets[outlier.row], judgement))

    def _finding(self, outlier: _Outlier, blame: Blame, rules: Rules) -> Judgement | None:
        """None if eager is right after all, or the recording does not stand for what it did."""
        row, tape = outlier.row, outlier.sampler.tape
        if tape.reads_computed:
            self.doubt = "Python reads a computed value, so rounding may have changed its course"
            return None
        wrong = {}
        for key, where in outlier.wrong.items():
            eager = self.eager[key][[row]]
            wrong[key] = where & close(tape.values[key].cpu()[None], eager, _signed(key))
        if blame is Blame.COMPILED:
            loose = replace(rules, judging_eager=True)
            unsure = {
                key: where & ~outlier.sampling.envelopes[key].admits(self.eager[key][[row]])
                for key, where in wrong.items()
            }
            if _rows_with(unsure):
                _, odd = self._test(outlier.sampler, [row], self.eager, unsure, loose, filing=True)
                wrong = {key: where & ~odd[key] for key, where in wrong.items()}
        if not _rows_with(wrong):
            self.doubt = "the ATen trace does not reproduce eager on these inputs"
            return None
        if blame is Blame.EAGER:
            # The envelope rounds scalars, which eager's kernel may keep whole. That is no error.
            for key, where in wrong.items():
                eager = self.eager[key][[row]]
                exact = outlier.sampler.exact(self.sets[row], key).to(eager.dtype)
                wrong[key] = where & ~close(exact, eager, _signed(key))
            if not _rows_with(wrong):
                return None
        levels = self._levels([row], wrong)
        key = max(levels, key=lambda key: int(levels[key].max()))
        found = evidence.describe(
            key,
            self.eager[key][[row]],
            self.compiled[key][[row]],
            outlier.sampler.exact(self.sets[row], key),
            outlier.sampling.envelopes[key],
            levels[key],
        )
        reason = f"eager gives {found.eager}, compiled {found.compiled}, fp64 {found.fp64}"
        kind = evidence.KINDS[int(levels[key].max())]
        return Judgement(Verdict.BUG, kind, blame, reason=reason, evidence=found)


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))
