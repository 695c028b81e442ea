"""What a bug is worth when Python has read a computed value, with `item()` or in an `if`.

The tape holds what Python made of eager's value. Compiled code may have handed it another legal
one, and so taken another branch or baked in another number. If the value has no other legal form,
the tape stands. Otherwise the function runs again on the ends of the value's envelope, and only a
difference far beyond what those runs show counts.
"""

from __future__ import annotations

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.compare import tolerated
from dtfuzz.oracle.envelope import Envelope, Stacks
from dtfuzz.oracle.record import record
from dtfuzz.oracle.rules import Rules
from dtfuzz.oracle.search import MIN_FILING_SAMPLES, Search, Violation
from dtfuzz.oracle.tape import Tape
from dtfuzz.results.verdict import Blame

_DOUBT = "Python reads a value that rounding can change, and takes another course if it does"
_SHARES_AT_THE_TOP = (0, 1, *[1 / 2] * 6)  # mixed ends show what cancels when all move together
_MARGIN = 2  # times the furthest that a run moved an element


def beyond_doubt(search: Search, found: Violation, blame: Blame, rules: Rules) -> Stacks:
    """The wrong elements that no other legal reading explains. It may leave a doubt in `search`."""
    tape, input_set = found.sampler.tape, search.sets[found.row]
    readings = found.sampler.readings(input_set, 2 * MIN_FILING_SAMPLES, rules)
    is_masked = any(reading.mask.any() or reading.mixes_nan.any() for reading in readings)
    if not is_masked and all(identical(r.low, r.high).all() for r in readings):
        return found.wrong
    judged = search.eager if blame is Blame.EAGER else search.compiled
    values = {key: judged[key][found.row] for key in found.wrong}
    runs = [] if is_masked else _runs_at_the_ends(search, input_set, readings)
    is_discrete = any((r.low != r.high).any() for r in readings if not r.low.is_floating_point())
    if is_masked or is_discrete or not all(run and _same_course(tape, run) for run in runs):
        if not any(run and _gives(run, values) for run in runs):
            search.doubt = _DOUBT
        return {key: torch.zeros_like(where) for key, where in found.wrong.items()}
    wrong = {}
    for key, where in found.wrong.items():
        results = torch.stack([run.values[key].cpu().double() for run in runs if run])
        drift = (results - tape.values[key].cpu().double()).abs().amax(0)
        envelope, value = found.sampling.envelopes[key], values[key].double()
        outside = (value - value.clamp(envelope.low.double(), envelope.high.double())).abs()
        wrong[key] = where & drift.isfinite() & ((drift == 0) | ~(outside <= _MARGIN * drift))
    return wrong


def _runs_at_the_ends(search: Search, n: int, readings: list[Envelope]) -> list[Tape | None]:
    """None for a run that raised."""
    generator, runs = torch.Generator().manual_seed(0), list[Tape | None]()
    for share in _SHARES_AT_THE_TOP:
        tops = (torch.rand(r.low.shape, generator=generator) < share for r in readings)
        answers = [r.high.where(top, r.low)[0] for r, top in zip(readings, tops, strict=True)]
        try:
            with torch.enable_grad():
                runs.append(record(search.subject, n, answers))
        except Exception:
            runs.append(None)
    return runs


def _same_course(a: Tape, b: Tape) -> bool:
    courses = [[(step.name, step.outs, step.source) for step in tape.steps] for tape in (a, b)]
    return courses[0] == courses[1] and a.results == b.results


def _gives(run: Tape, values: Stacks) -> bool:
    def agrees(result: object, value: Tensor) -> bool:
        is_alike = isinstance(result, Tensor) and result.shape == value.shape
        return is_alike and bool(tolerated(torch.as_tensor(result).cpu(), value).all())

    return all(agrees(run.values.get(key), value) for key, value in values.items())
