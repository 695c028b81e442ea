"""The one result that shows a bug, and the Python that decides by it whether the bug is gone."""

from __future__ import annotations

import math

from dtfuzz.dtypes import Number
from dtfuzz.program.graph import Program, Tensor
from dtfuzz.program.source import literal
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Blame, Evidence, Kind, Part

# The defaults of torch.testing.assert_close, as (rtol, atol). Other dtypes are compared exactly.
DEFAULT_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
_ASSERT_CLOSE = "torch.testing.assert_close(compiled{0}, eager{0}, equal_nan=True)"
RAISES = (Kind.COMPILE_ERROR, Kind.CRASH, Kind.TIMEOUT)  # gone when the call simply returns


def differentiated(program: Program) -> list[int]:
    """The positions of the observed inputs that require grad. A view does if its base does."""
    wanted: set[str] = set()
    for tensor in program.tensors if program.backward else ():
        is_whole_view = tensor.alias_of and tensor.stride is None
        if tensor.alias_of in wanted or (tensor.requires_grad and not is_whole_view):
            wanted.add(tensor.name)
    return [n for n, item in enumerate(program.observed) if item.name in wanted]


def relation(case: Case) -> list[tuple[Part, int]]:
    """The result whose strides are wrong, or the two that share memory when they should not."""
    evidence = case.judgement.evidence
    if evidence is None or case.judgement.kind not in (Kind.ALIAS, Kind.STRIDE):
        return []
    keys = [(evidence.part, evidence.position), *filter(None, [evidence.partner])]
    return keys if all(_exists(case.program, *key) for key in keys) else []


def _exists(program: Program, part: Part, position: int) -> bool:
    positions = {
        Part.OUTPUT: list(range(len(program.outputs))),
        Part.GRADIENT: differentiated(program),
        Part.INPUT: [n for n, item in enumerate(program.observed) if isinstance(item, Tensor)],
    }
    return position in positions.get(part, ())


def witness(case: Case) -> Evidence | None:
    """The case's evidence, if it points at a result that the program has."""
    evidence, no_result = case.judgement.evidence, (Kind.MISSING_ERROR, Kind.ALIAS, Kind.STRIDE)
    if evidence is None or case.judgement.kind in (*RAISES, *no_result):
        return None
    if not _exists(case.program, evidence.part, evidence.position):
        return None
    if case.judgement.kind in (Kind.DTYPE, Kind.SHAPE):
        return evidence
    has_element = evidence.eager is not None and len(evidence.index) == len(evidence.shape)
    return evidence if has_element else None


def element(case: Case) -> Evidence | None:
    """The witness, when it is one wrong element."""
    return None if case.judgement.kind in (Kind.DTYPE, Kind.SHAPE) else witness(case)


def subscript(evidence: Evidence) -> str:
    return f"[{', '.join(map(str, evidence.index))}]" if evidence.index else ""


def place(evidence: Evidence, program: Program) -> str:
    """Such as "the output" or "the gradient of x0"."""
    if evidence.part is Part.OUTPUT:
        return "the output" if len(program.outputs) == 1 else f"output {evidence.position}"
    names = dict(enumerate(item.name for item in program.observed))
    name = names.get(evidence.position, f"argument {evidence.position}")
    return f"the gradient of {name}" if evidence.part is Part.GRADIENT else f"{name} after the call"


def legal_range(evidence: Evidence) -> str:
    if evidence.low is None or evidence.high is None:
        return "nan"
    low, high = repr(evidence.low), repr(evidence.high)
    return (low if low == high else f"{low} to {high}") + (", or nan" if evidence.nan_legal else "")


def extent(evidence: Evidence) -> str:
    return f"({evidence.dtype}, shape {list(evidence.shape)}; {evidence.differing:,} wrong)"


def numbers(evidence: Evidence) -> list[tuple[str, str]]:
    """What is known of the wrong element, by name."""
    rows = {
        "eager": repr(evidence.eager),
        "compiled": repr(evidence.compiled),
        "fp64": evidence.fp64 is not None and repr(evidence.fp64),
        "legal": (evidence.low is not None or evidence.nan_legal) and legal_range(evidence),
        "distance": evidence.ulps and f"{evidence.ulps:g} ulp",
    }
    return [(name, str(value)) for name, value in rows.items() if value]


def decision(case: Case) -> tuple[list[str], str, str]:
    """Statements on `eager` and `compiled`, what holds once the bug is gone, and a message.

    The last two are empty where the statements themselves raise, or the compiled call does.
    """
    kind = case.judgement.kind
    if kind is Kind.MISSING_ERROR:
        gone = "isinstance(compiled, Exception) or not isinstance(eager, Exception)"
        return [], gone, '"only eager raises"'
    if relation(case):
        what = "sharing of memory" if kind is Kind.ALIAS else "strides"
        return [], "compiled == eager", f'"other {what} than in eager"'
    if (evidence := witness(case)) is None:
        return [] if kind in RAISES else [_ASSERT_CLOSE.format("")], "", ""
    if kind in (Kind.DTYPE, Kind.SHAPE):
        return (
            [],
            f"compiled.{kind} == eager.{kind}",
            f'f"{{compiled.{kind}}}, not {{eager.{kind}}}"',
        )
    at, tests = subscript(evidence), _legal_values(evidence)
    where = f"{place(evidence, case.program)} {at}".strip()
    message = f'f"{where} is {{got}}, and may be {legal_range(evidence)}"'
    if case.judgement.blame is Blame.EAGER:
        return [f"got = eager{at}.item()"], " or ".join(tests), message
    # Adding 0.0 turns -0.0 into 0.0. Comparing reprs tells the zeros apart and lets NaN equal NaN.
    unsigned = " + 0.0" if evidence.part is Part.GRADIENT else ""
    read = f"got, want = compiled{at}.item(){unsigned}, eager{at}.item(){unsigned}"
    return [read], " or ".join(["repr(got) == repr(want)", *tests]), message


def assertion(case: Case, prefers_defaults: bool = False) -> list[str]:
    """Raises while the bug is there: by `assert_close`, if its tolerances tell legal from wrong.

    Only the wrong element is compared, since others may differ legally, or be tied indices.
    """
    if (wrong := element(case)) and not is_close(wrong, wrong.compiled):
        legal = [*{wrong.low, wrong.high} - {None}, *[math.nan] * wrong.nan_legal]
        if prefers_defaults or all(is_close(wrong, value) for value in legal):
            return [_ASSERT_CLOSE.format(subscript(wrong))]
    steps, gone, message = decision(case)
    return [*steps, f"assert {gone}, {message}"] if gone else steps


def is_close(evidence: Evidence, value: Number | None) -> bool:
    """Whether `assert_close(value, eager, equal_nan=True)` passes at its default tolerances."""
    eager = evidence.eager
    if value is None or eager is None:
        return False
    if evidence.dtype not in DEFAULT_TOLERANCES or not all(map(math.isfinite, (value, eager))):
        return value == eager or (math.isnan(value) and math.isnan(eager))
    rtol, atol = DEFAULT_TOLERANCES[evidence.dtype]
    return abs(value - eager) <= atol + rtol * abs(eager)


def _legal_values(evidence: Evidence) -> list[str]:
    low, high, is_nan = evidence.low, evidence.high, "got != got"
    if low is None or high is None:
        return [is_nan]
    inside = (
        f"got == {literal(low)}" if low == high else f"{literal(low)} <= got <= {literal(high)}"
    )
    if evidence.part is not Part.GRADIENT:
        # A range that ends at one zero leaves out the other, which Python holds equal to it.
        for end, excluded in ((low, -0.0), (high, 0.0)):
            if isinstance(end, float) and repr(end) == repr(-excluded):
                inside = f'({inside} and repr(got) != "{excluded}")'
    return [inside, is_nan] if evidence.nan_legal else [inside]
