"""A worker's way through a job of the sweep.

1. Every pack is compiled, run and screened.
2. The cells of a pack that broke are tried one by one. So is a sample of those that passed, since
   packing could hide a bug.
3. A cell that seems to fail is judged alone, as any program is, and only that makes it a `bug`. If
   it passes there, it is judged once more among the others of its pack.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from dtfuzz.findings import signing
from dtfuzz.findings.outcome import Outcome
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Program
from dtfuzz.results.cell import Cell, CellResult, Table
from dtfuzz.results.finding import Hit
from dtfuzz.results.verdict import Blame, Verdict
from dtfuzz.sandbox.protocol import Want
from dtfuzz.workers.jobs import SweepJob, Swept

Ask = Callable[[Sequence[ProgramRequest], Want], list[Outcome]]
ALONE_EVERY = 100  # cells
LOST = "its process died, through no fault of the compiled code"


def sweep(job: SweepJob, target: str, ask: Ask) -> Swept:
    want = Want.VERDICT if job.optimised else Want.UNOPTIMISED_VERDICT
    packs = [outcome.result for outcome in ask([_packing(*pack) for pack in job.packs], want)]
    results = {found.cell: found for pack in packs if pack for found in pack.cells}
    cells = [cell for pack in job.packs for cell in pack]
    counts, split = Counter[str](), {cell for cell in cells if cell not in results}
    alone = [cell for cell in cells if cell in split or _is_sampled(results[cell])]
    for cell, outcome in zip(alone, ask(list(map(_packing, alone)), want), strict=True):
        (found,) = (outcome.result and outcome.result.cells) or [_lost(cell)]
        if cell in split or found.suspects:
            results[cell] = found
    sampled = set(alone) - split
    counts["cells run again alone"] = len(sampled)

    while waiting := [result for result in results.values() if result.suspects]:
        outcomes = ask([_verbatim(result.suspects[0]) for result in waiting], Want.VERDICT)
        for result, outcome in zip(waiting, outcomes, strict=True):
            results[result.cell] = found = _judged(target, result, outcome)
            is_refuted = result.verdict is Verdict.BUG and not (found.hit or found.suspects)
            counts["cells that failed only in the screening"] += is_refuted
    counts["cells that failed only alone"] = sum(bool(results[cell].hit) for cell in sampled)

    unexplained = [
        _verbatim(pack.program)
        for pack, held in zip(packs, job.packs, strict=True)
        if pack and pack.verdict is Verdict.BUG and not any(results[cell].hit for cell in held)
    ]
    outcomes = ask(unexplained, Want.VERDICT)
    hits = tuple(hit for outcome in outcomes if (hit := _hit(target, outcome)))
    return Swept(target, tuple(results[cell] for cell in cells), hits, dict(+counts))


def _packing(*cells: Cell) -> ProgramRequest:
    return ProgramRequest(0, cells=cells)


def _verbatim(program: Program) -> ProgramRequest:
    return ProgramRequest(0, program, verbatim=True)


def _lost(cell: Cell) -> CellResult:
    return CellResult(cell, Verdict.UNJUDGED, reason=LOST)


def _is_sampled(result: CellResult) -> bool:
    has_passed = not result.suspects and result.verdict is not Verdict.UNJUDGED
    return has_passed and zlib.crc32(result.cell.name.encode()) % ALONE_EVERY == 0


def _judged(target: str, screened: CellResult, outcome: Outcome) -> CellResult:
    """The cell once its first suspect has been judged."""
    cell = screened.cell
    is_pack = screened.suspects[0].fullgraph
    is_of_one_op = cell.table is not Table.MEMORY and not (is_pack or cell.is_idiom)
    op = CATALOGUE[cell.op].same_as if cell.op in CATALOGUE else None
    if hit := _hit(target, outcome, op or cell.op if is_of_one_op else None):
        side = ": eager is the wrong side" if hit.judgement.blame is Blame.EAGER else ""
        reason = f"{hit.judgement.kind}{side}"
        return replace(screened, verdict=Verdict.BUG, reason=reason, suspects=(), hit=hit)
    left = replace(screened, suspects=screened.suspects[1:])
    if left.suspects or left.verdict is not Verdict.BUG:
        return left
    if not outcome.result:
        return _lost(screened.cell)
    verdict = outcome.result.verdict
    verdict = Verdict.ROUNDING if verdict is Verdict.MATCH else verdict  # in the pack it differed
    return replace(left, verdict=verdict, reason=outcome.result.reason)


def _hit(target: str, outcome: Outcome, op: str | None = None) -> Hit | None:
    for hit in outcome.result.hits[:1] if outcome.result else ():
        failure = outcome.failure(hit.program, hit.judgement)
        return replace(hit, group=signing.group_signature(target, failure, op))
    return None
