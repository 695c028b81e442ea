"""The reduction loop. It is written as generators, so that many reductions share each build."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from dtfuzz.program import codec, edit
from dtfuzz.program.graph import Form, Genre, Program
from dtfuzz.reduce import data, simplify, structure
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import TAIL, VECTOR, complexity
from dtfuzz.reduce.simplify import Edit
from dtfuzz.results.verdict import Kind, Part

T = TypeVar("T")
SHORT = 4  # nodes
SHAPE_ROUNDS = 3
MAX_ROUNDS = 4  # of each phase; what is left after that only makes a reproducer a little longer


# Yields candidates, and is sent the failure of each, or None for one that does not fail.
Search = Generator[list[Program], list[Failure | None], T]
Predicate = Callable[[list[Program]], list[Failure | None]]
Same = Callable[[Failure], bool]


def run_together(searches: Sequence[Search[T]], predicate: Predicate) -> list[T]:
    """Drive the searches in step, asking about no program twice."""
    known: dict[str, Failure | None] = {}
    results: dict[int, T] = {}
    asked: dict[int, list[str] | None] = dict.fromkeys(range(len(searches)))
    while asked:
        wanted: dict[str, Program] = {}
        for n, digests in list(asked.items()):
            try:
                search = searches[n]
                programs = (
                    next(search) if digests is None else search.send([known[d] for d in digests])
                )
            except StopIteration as finished:
                results[n] = finished.value
                del asked[n]
                continue
            asked[n] = digests = [codec.digest(program) for program in programs]
            wanted |= {d: p for d, p in zip(digests, programs, strict=True) if d not in known}
        if wanted:
            known.update(zip(wanted, predicate(list(wanted.values())), strict=True))
    return [results[n] for n in range(len(searches))]


def failing(candidates: Iterable[Program | None]) -> Search[list[Failure]]:
    usable = [
        edit.tidy(p) if p.genre is Genre.OPS else p
        for p in candidates
        if p and p.nodes and p.tensors and (p.outputs or p.genre is not Genre.OPS)
    ]
    outcomes = yield usable
    return [failure for failure in outcomes if failure]


def isolate(failure: Failure, same: Same) -> Search[list[Failure]]:
    """The smallest parts of a program that fail: one for each bug in it."""
    if len(failure.program.nodes) == 1:
        return [failure]
    # Where an op writes to its operand, the values noted for the others may be stale.
    if any(node.form is not Form.PLAIN for node in failure.program.nodes):
        functional = yield from failing([structure.functional(failure.program)])
        failure = next(filter(same, functional), failure)
    program, tensors, evidence = failure.program, failure.tensors, failure.judgement.evidence
    relevant = program
    if evidence and evidence.part is Part.OUTPUT and evidence.position < len(program.outputs):
        relevant = edit.prune(replace(program, outputs=(program.outputs[evidence.position],)))
    names = {node.name for node in relevant.nodes}
    alone = yield from failing(structure.singles(program, names, tensors))
    # Several ops can be slow to compile with no bug in any, and each try costs a time limit.
    if any(map(same, alone)) or failure.judgement.kind is Kind.TIMEOUT:
        return alone
    # Ops that fail alone in another way are bugs of their own, and must not be slid into.
    others = {found.program.ops[0] for found in alone}
    couples = yield from failing([*structure.pairs(program, names, tensors), relevant])
    couples = [found for found in couples if same(found)]
    current = min(
        [failure, *couples],
        key=lambda f: (len(f.program.nodes), not others.isdisjoint(f.program.ops)),
    )
    current = yield from _shorten(current, same)
    return [*alone, *[current] * (not _follows_from(alone, current))]


def breaks_readers(failure: Failure) -> bool:
    """An op that gives the wrong dtype or shape breaks its readers, through no fault of theirs."""
    return failure.judgement.kind in (Kind.DTYPE, Kind.SHAPE)


def _follows_from(alone: list[Failure], longer: Failure) -> bool:
    wrong = {found.program.ops[0] for found in alone if breaks_readers(found)}
    return not wrong.isdisjoint(longer.program.ops[:-1])


def _shorten(current: Failure, same: Same) -> Search[Failure]:
    """Long candidates are dear, so the nodes that can each go are tried all at once."""
    for _ in range(MAX_ROUNDS):
        program, tensors = current.program, current.tensors
        if len(program.nodes) <= SHORT:
            if not (
                better := (yield from _best(current, structure.smaller(program, tensors), same))
            ):
                break
            current = better
            continue
        cuts = {
            node.name: structure.without(program, [node.name], tensors) for node in program.nodes
        }
        usable = {
            name: edit.tidy(cut)
            for name, cut in cuts.items()
            if cut and cut.outputs and cut.tensors
        }
        outcomes = yield list(usable.values())
        spare = {
            name: found
            for name, found in zip(usable, outcomes, strict=True)
            if found and same(found)
        }
        if not spare:
            break
        names, middle = list(spare), len(spare) // 2
        bolder = (
            structure.without(program, part, tensors)
            for part in (names, names[middle:], names[:middle])
        )
        current = min(spare.values(), key=lambda found: complexity(found.program))
        current = (yield from _best(current, bolder, same)) or current
    return current


def canonicalise(failure: Failure, same: Same, is_known: Same = lambda _: False) -> Search[Failure]:
    """A failure that turns out to be known is not worth the compilations of the later steps."""
    current = replace(failure, program=data.settled(failure.program))
    if len(current.program.nodes) > 2:
        folded = structure.folded(current.program, current.tensors)
        current = (yield from _best(current, folded, same)) or current
    if len(current.program.nodes) <= SHORT:
        plainer = structure.plainer_ops(current.program, current.tensors)
        current = (yield from _best(current, plainer, same)) or current
    current = (yield from _best(current, _leaps(current), same)) or current
    if current.judgement.kind is Kind.TIMEOUT or len(current.program.nodes) > SHORT:
        return current  # each further candidate would cost a time limit, or a long compilation
    if not is_known(current):
        current = yield from _descend(current, simplify.edits, same)
    for attempt in range(0 if is_known(current) else SHAPE_ROUNDS):
        if not (better := (yield from _best(current, _shapes(current, attempt), same))):
            break
        current = better
    return (yield from _descend(current, data.plainer_values, same))


def _leaps(failure: Failure) -> list[Program]:
    """Straight to the canonical form of a pointwise bug, or nearly."""
    plain = simplify.combined(failure.program, simplify.SURFACE)
    pinned = data.pinned(plain, failure.judgement.evidence, VECTOR)
    retyped = simplify.combined(simplify.tensor_operands(pinned), simplify.PREFERRED_DTYPES)
    # Eager's vector loop takes more 16-bit elements than fp32 ones, and may share a bug.
    has_half = any(tensor.dtype.is_half for tensor in plain.tensors)
    return [retyped, *[data.pinned(retyped, None, TAIL)] * has_half, pinned, plain]


def _shapes(failure: Failure, attempt: int) -> list[Program]:
    program, evidence = failure.program, failure.judgement.evidence
    pins = [data.pinned(program, evidence, shape) for shape in (VECTOR, TAIL)]
    pins += [data.pinned(program, evidence, VECTOR, keep_0d=True)]
    is_pinned = all(len(t.values) == 1 and t.shape in (VECTOR, TAIL, ()) for t in program.tensors)
    return pins if is_pinned else [*pins * (not attempt), *data.smaller_shapes(program, evidence)]


def _descend(
    current: Failure, edits: Callable[[Program], Iterable[Edit]], same: Same
) -> Search[Failure]:
    """Try each edit alone, then together all that kept the failure."""
    for _ in range(MAX_ROUNDS):
        start = current.program
        steps = [
            (e, p)
            for e in edits(start)
            if complexity(p := e(start)) < complexity(start) and p.tensors
        ]
        outcomes = yield [edit.tidy(program) for _, program in steps]
        kept = [
            (e, found)
            for (e, _), found in zip(steps, outcomes, strict=True)
            if found and same(found)
        ]
        if not kept:
            break
        current = min((found for _, found in kept), key=lambda found: complexity(found.program))
        together = yield from _best(current, [simplify.combined(start, [e for e, _ in kept])], same)
        if together or len(kept) == 1:
            return together or current  # what failed to help before will hardly help now
    return current


def _best(
    current: Failure, candidates: Iterable[Program | None], same: Same
) -> Search[Failure | None]:
    bar = complexity(current.program)
    found = yield from failing(p for p in candidates if p and complexity(p) < bar)
    return min(filter(same, found), key=lambda f: complexity(f.program), default=None)
