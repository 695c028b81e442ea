"""Take a failing chain apart, so that two bugs in one program give two findings.

Most bugs of a chain lie in one op, or in the fusion of one op with its reader. So each op is tried
alone on the values that it was given, then each such pair, before the reducer is needed at all.
"""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.ops import op_of
from dtfuzz.program import edit
from dtfuzz.program.graph import Form, Node, Program, Ref
from dtfuzz.reduce.failure import Failure, Reduction, SameBug, failing
from dtfuzz.reduce.reducer import shorten
from dtfuzz.reduce.structure import keeping
from dtfuzz.results.verdict import Kind, Part


def isolate(failure: Failure, same_bug: SameBug) -> Reduction[list[Failure]]:
    """Return the shortest failing part for each bug in a chain; none if it does not fail again."""
    if len(failure.program.nodes) == 1:
        return (yield from failing([failure.program]))
    judgement = failure.judgement

    def is_same(found: Failure) -> bool:
        return same_bug(judgement, found.judgement)

    # Where an op writes to its operand, the values noted for the others may be stale.
    if any(node.form is not Form.PLAIN for node in failure.program.nodes):
        functional = yield from failing([_functional(failure.program)])
        failure = next(filter(is_same, functional), failure)
    program, tensors, evidence = failure.program, failure.tensors, failure.judgement.evidence
    relevant = program
    if evidence and evidence.part is Part.OUTPUT and evidence.position < len(program.outputs):
        relevant = edit.prune(replace(program, outputs=(program.outputs[evidence.position],)))
    names = [node.name for node in relevant.nodes]
    alone = yield from failing(keeping([name], tensors, program) for name in names)
    # Several ops can be slow to compile with no bug in any, and each try costs a time limit.
    if any(map(is_same, alone)) or judgement.kind is Kind.TIMEOUT:
        return alone

    pairs = [
        keeping([name, node.name], tensors, replace(program, outputs=()))
        for node in relevant.nodes
        for name in dict.fromkeys(node.refs)
        if name in names
    ]
    parts = yield from failing([*pairs, relevant])
    # Ops that fail alone in another way are bugs of their own, and must not be slid into.
    others = {found.program.ops[0] for found in alone}
    shortest = min(
        [*filter(is_same, parts), failure],
        key=lambda f: (len(f.program.nodes), not others.isdisjoint(f.program.ops)),
    )
    together = yield from shorten(shortest, same_bug)
    return alone if together is None or _follows_from(alone, together) else [*alone, together]


def _follows_from(alone: list[Failure], longer: Failure) -> bool:
    """An op that gives the wrong dtype or shape breaks its readers, through no fault of theirs."""
    wrong = {f.program.ops[0] for f in alone if f.judgement.kind in (Kind.DTYPE, Kind.SHAPE)}
    return not wrong.isdisjoint(longer.program.ops[:-1])


def _functional(program: Program) -> Program:
    """Drop in-place and `out=` forms: later readers of what was written read the result."""
    renamed: dict[str, Ref] = {}
    nodes = []
    for node in program.nodes:
        written = {Form.IN_PLACE: node.args[0], Form.OUT: node.args[-1]}.get(node.form)
        args = node.args[: len(op_of(node.op).slots)]
        args = tuple(renamed.get(a.name, a) if isinstance(a, Ref) else a for a in args)
        nodes.append(Node(node.name, node.op, args))
        if isinstance(written, Ref):
            renamed[written.name] = Ref(node.name)
    mutating = (node.name for node in program.nodes if node.form is not Form.PLAIN)
    outputs = tuple(dict.fromkeys((*program.outputs, *mutating)))
    return replace(program, nodes=tuple(nodes), outputs=outputs)
