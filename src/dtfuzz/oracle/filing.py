"""From elements outside their envelope to a bug, if the recording stands for what eager did."""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.oracle import evidence, reads
from dtfuzz.oracle.compare import close
from dtfuzz.oracle.envelope import Stacks, has_signed_zeros
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import Rules
from dtfuzz.oracle.search import Search, Violation, rows_with, take
from dtfuzz.results.verdict import Blame, Evidence, Judgement, Kind, Verdict

_STILL_BLAMED = (
    "; compiled agrees with fp64, but eager is the contract: compiling must not change what "
    "working code computes"
)


def as_bug(search: Search, found: Violation, blame: Blame, rules: Rules) -> Judgement | None:
    """None if a closer look clears the elements, or leaves a doubt in `search`."""
    row, sampler = found.row, found.sampler
    eager, compiled = take(search.eager, [row]), take(search.compiled, [row])
    wrong = _reproduced(search, found, blame, rules)
    if not rows_with(wrong):
        search.doubt = "the ATen trace does not reproduce eager on these inputs"
        return None
    if sampler.tape.reads:
        wrong = reads.beyond_doubt(search, replace(found, wrong=wrong), blame, rules)
    if blame is Blame.EAGER:
        # The envelope rounds scalars, which eager's kernel may keep whole. That is no error.
        for key, where in wrong.items():
            exact = sampler.exact(search.sets[row], key).to(eager[key].dtype)
            wrong[key] = where & ~close(exact, eager[key], has_signed_zeros(key))
    if not rows_with(wrong):
        return None
    levels = search.levels([row], wrong)
    key = max(levels, key=lambda key: int(levels[key].max()))
    sides = eager[key], compiled[key], sampler.exact(search.sets[row], key)
    envelope, dtype = found.sampling.envelopes[key], sampler.tape.results[key].dtype
    shown = evidence.describe(key, dtype, *sides, envelope, levels[key])
    reason = f"eager gives {shown.eager}, compiled {shown.compiled}, fp64 {shown.fp64}"
    if blame is Blame.COMPILED:
        reason += _why_blamed(shown)
    kind = evidence.KINDS[int(levels[key].max())]
    return Judgement(Verdict.BUG, kind, blame, reason=reason, evidence=shown)


def as_scalar_bug(search: Search, found: Violation, rules: Rules) -> Judgement | None:
    """Name the Python scalar whose rounding, if it were free, would explain the most."""
    judgement = as_bug(search, found, Blame.COMPILED, rules)
    if judgement is None:
        return None

    def left_wrong(plan: Plan) -> int:
        freed = replace(rules, free_scalars=frozenset([plan.step]))
        _, wrong = search.test(
            found.sampler, [found.row], search.compiled, found.wrong, freed, filing=True
        )
        return sum(int(where.sum()) for where in wrong.values())

    # Where either of two scalars would explain it: compilers skip roundings and seldom add any.
    plans = sorted(found.sampler.disputed, key=lambda plan: not plan.disputed_scalar[1])
    plan = plans[0] if len(plans) == 1 else min(plans, key=left_wrong)
    name, rounded = plan.disputed_scalar
    sides = ("eager", "compiled") if rounded else ("compiled", "eager")
    assert plan.dtype is not None and judgement.evidence
    return replace(
        judgement,
        kind=Kind.SCALAR_ROUNDING,
        op=plan.step.kernel_name,
        source=plan.step.source,
        reason=f"{sides[0]} rounds the scalar {plan.step.args[name]!r} to "
        f"{evidence.dtype_name(plan.dtype)}, {sides[1]} does not{_why_blamed(judgement.evidence)}",
    )


def _reproduced(search: Search, found: Violation, blame: Blame, rules: Rules) -> Stacks:
    """The wrong elements for which the recording gave eager's value, and that value is legal."""
    eager, recorded = take(search.eager, [found.row]), found.sampler.tape.values
    wrong = {
        key: where & close(recorded[key].cpu()[None], eager[key], has_signed_zeros(key))
        for key, where in found.wrong.items()
    }
    envelopes = found.sampling.envelopes
    unsure = {key: where & ~envelopes[key].admits(eager[key]) for key, where in wrong.items()}
    if blame is Blame.EAGER or not rows_with(unsure):
        return wrong
    loose = replace(rules, judging_eager=True)
    _, odd = search.test(found.sampler, [found.row], search.eager, unsure, loose, filing=True)
    return {key: where & ~odd[key] for key, where in wrong.items()}


def _why_blamed(shown: Evidence) -> str:
    return _STILL_BLAMED if evidence.sides_with_fp64(shown) else ""
