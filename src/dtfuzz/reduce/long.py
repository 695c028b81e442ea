"""Shrink a long program: one with views and writes, a model block, or a captured function.

Each pass is a function that proposes edits. All of a pass's edits are tried in one batch, then
together those that kept the failure, and the passes repeat until none helps. An edit may well make
nonsense: the sandbox refuses a candidate that eager refuses or that has no single right answer,
before any compilation, so a reduction cannot slide into undefined behaviour.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from dtfuzz.dtypes import Domain, DType, Shape
from dtfuzz.ops import op_of
from dtfuzz.program import edit, source
from dtfuzz.program.graph import (
    Form,
    Genre,
    GradMode,
    Group,
    Layout,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
    Span,
    Tensor,
)
from dtfuzz.program.validate import is_valid
from dtfuzz.reduce import simplify, structure
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.search import Same, Search
from dtfuzz.reduce.simplify import Edit
from dtfuzz.results.triggers import Tensors
from dtfuzz.results.verdict import Kind, Part

Pass = Callable[[Failure], Iterator[Edit]]
Change = tuple[frozenset[object], frozenset[object]]
MAX_ROUNDS = 3  # over all passes; the third seldom finds anything
MAX_REPEATS = 24  # of one pass: enough to halve any size down to 2
_CHUNKS = 4  # at the coarsest level; halves of a tangled program hardly ever fail alone
_RADII = (0, 2, 5)  # in statements, around the one where a model went wrong
# A model's candidates are dear, so operands are made plainer only in a short one, and sizes are
# shrunk only in a large one.
_FEW_STATEMENTS, _FEW_ELEMENTS = 8, 512
_RETRIED_STATEMENTS = 3  # in a longer program, an edit that has lost the failure is not tried again
_NEAR = 3  # sizes this close to each other are probably one size and slices of it
_PLAINEST = ("add", "add_operator", "clone")
_LISTED = 7  # a prime, so that the values repeat out of step with the rows


def shrink(failure: Failure, same: Same) -> Search[Failure]:
    current, is_model = failure, failure.program.genre is Genre.BLOCKS
    for radius in _RADII if is_model else ():
        if current is failure:
            current = yield from _apply(failure, partial(_around, radius), same)
    if is_model and current is failure:
        current = yield from _repeat(current, _beginnings, same)
    current = yield from _apply(current, _leaps, same)
    if current is failure and not (yield [failure.program])[0]:
        return failure  # it has gone, and every candidate would be compiled in vain
    size = math.ceil(len(current.program.nodes) / _CHUNKS)
    while size > 1:
        current = yield from _apply(current, partial(_chunks, size), same)
        size = min(size // 2, math.ceil(len(current.program.nodes) / _CHUNKS))
    if current.judgement.kind is Kind.TIMEOUT:
        return current  # each further candidate would cost a time limit
    plain = None
    futile: defaultdict[Pass, set[Change]] = defaultdict(set)
    for _ in range(MAX_ROUNDS):
        current = yield from _repeat(current, _statements, same, futile[_statements])
        short = current = yield from _repeat(current, _bypasses, same, futile[_bypasses])
        if short is plain:
            break
        for parts in (_CHUNKS, len(current.program.settings)):
            current = yield from _repeat(current, partial(_settings, parts), same)
        current = yield from _apply(current, _circumstances, same)
        current = yield from _apply(current, _operands, same, futile[_operands])
        current = yield from _boldly(current, _tiny_sizes, same)
        plain = current = yield from _repeat(current, _sizes, same)
        if plain is short:
            break
    return (yield from _boldly(current, _values, same))


def complexity(program: Program) -> tuple[int, ...]:
    """What "simpler" means here."""
    tensors = [t for call in program.calls for t in call if isinstance(t, Tensor)]
    modes = (program.dynamic is not False, program.autocast, program.emulate_casts)
    flags = (*modes, program.fullgraph, program.grad_mode is not GradMode.ENABLED)
    oddities = (
        (t.requires_grad, t.alias_of, t.dynamic_dims, t.layout is not Layout.CONTIGUOUS)
        for t in tensors
    )
    return (
        len(program.nodes),
        len(program.earlier),
        len(program.outputs),
        len(program.settings) + sum(map(bool, flags)) + sum(map(len, program.earlier)),
        sum(bool(node.autocast) + node.checkpoint + len(node.keywords) for node in program.nodes),
        sum(map(bool, (flag for each in oddities for flag in each))) + len(program.captured),
        sum(node.op not in _PLAINEST for node in program.nodes),
        sum(len(node.refs) + (node.op != "clone") for node in program.nodes),
        len(program.inputs),
        sum(tensor.dtype is not DType.FP32 for tensor in tensors),
        sum(tensor.numel + len(tensor.shape) for tensor in tensors),
        sum(tensor.recipe is not None or len(tensor.values) > _LISTED for tensor in tensors),
    )


def _repeat(
    current: Failure, propose: Pass, same: Same, futile: set[Change] | None = None
) -> Search[Failure]:
    for _ in range(MAX_REPEATS):
        before, current = current, (yield from _apply(current, propose, same, futile))
        if current is before:
            break
    return current


def _boldly(current: Failure, propose: Pass, same: Same) -> Search[Failure]:
    """For edits that nearly always keep the failure: one candidate tries them all."""
    together = partial(simplify.combined, edits=list(propose(current)))
    leapt = yield from _apply(current, lambda _: iter([together]), same)
    return (yield from _apply(current, propose, same)) if leapt is current else leapt


def _apply(
    current: Failure, propose: Pass, same: Same, futile: set[Change] | None = None
) -> Search[Failure]:
    """`futile` holds what has lost the failure before, and gains what loses it now."""
    start, bar = current.program, complexity(current.program)

    def tried(groups: list[list[Edit]]) -> Search[list[tuple[list[Edit], Failure]]]:
        made = ((g, edit.prune(simplify.combined(start, g))) for g in groups)
        # Edits that are each sound can clash, and the store takes only valid programs.
        usable = [(g, p) for g, p in made if is_valid(p) and complexity(p) < bar]
        outcomes = yield [edit.tidy(program, keep_order=True) for _, program in usable]
        failed = ((g, f) for (g, _), f in zip(usable, outcomes, strict=True) if f and same(f))
        # A wrong value that has reached a result must stay in one.
        return [(g, f) for g, f in failed if f.judgement.is_inside <= current.judgement.is_inside]

    changes = {change: _change(start, change) for change in propose(current)}
    if futile and len(start.nodes) > _RETRIED_STATEMENTS:
        changes = {change: what for change, what in changes.items() if what not in futile}
    kept = yield from tried([[change] for change in changes])
    kept.sort(key=lambda item: complexity(item[1].program))
    edits = [change for (change,), _ in kept]
    if futile is not None:
        futile |= set(changes.values()) - {changes[change] for change in edits}
    if len(edits) > 1:
        counts = {len(edits), max(2, len(edits) // 2), 2}
        kept += yield from tried([edits[:count] for count in sorted(counts)])
    return min((f for _, f in kept), key=lambda f: complexity(f.program), default=current)


def _change(program: Program, change: Edit) -> Change:
    """Names shift as a program shrinks, so an edit is known by the ops that it takes and gives."""

    def statements(p: Program) -> Counter[object]:
        makers = {name: node.op for node in p.nodes for name in node.results}
        return Counter([*(n.op for n in p.nodes), *(("returns", makers.get(o)) for o in p.outputs)])

    before, after = statements(program), statements(edit.prune(change(program)))
    return frozenset((before - after).items()), frozenset((after - before).items())


# Fewer statements


def _leaps(failure: Failure) -> Iterator[Edit]:
    """What usually works, and makes every later candidate cheaper."""
    program, evidence = failure.program, failure.judgement.evidence
    if evidence:
        keys = [(evidence.part, evidence.position), evidence.partner]
        shown = [n for n, _ in enumerate(program.outputs) if (Part.OUTPUT, n) in keys]
        yield partial(_with, outputs=tuple(program.outputs[n] for n in shown))
    yield partial(_with, earlier=(), dynamic=False)
    yield simplify.forward_only
    yield partial(_with, settings=())


def _around(radius: int, failure: Failure) -> Iterator[Edit]:
    """Only the statements near the one that the checks at depth have pointed at."""
    program, place = failure.program, failure.judgement.source or ""
    lines, number = source.function(program).splitlines(), place.rpartition(":")[2]
    if not number.isdigit() or int(number) > len(lines):
        return
    named = re.findall(r"\bt\d+\b", lines[int(number) - 1])[:1]
    before = after = {node for node in program.nodes if not set(named).isdisjoint(node.results)}
    for step in range(radius):
        read = {name for node in before for name in node.refs}
        before = before | {node for node in program.nodes if not read.isdisjoint(node.results)}
        made = {name for node in after for name in node.results} if step % 2 == 0 else set()
        after = after | {node for node in program.nodes if not made.isdisjoint(node.refs)}
    # Sizes and other numbers cannot be passed in, so what computes them stays.
    others = [n for n in program.nodes if n not in before | after]
    gone = {
        n.name for n in others if not n.results or not failure.tensors.keys().isdisjoint(n.results)
    }
    near = [node for node in program.nodes if node in before | after]
    read = {name for node in near for name in node.refs}
    ends = (n for node in near for n in node.results if n in failure.tensors and n not in read)
    yield lambda p: _without(gone, failure.tensors, replace(p, outputs=tuple(ends)))


def _beginnings(failure: Failure) -> Iterator[Edit]:
    names = [node.name for node in failure.program.nodes]
    for kept in (len(names) // 3, 2 * len(names) // 3) if len(names) > _FEW_STATEMENTS else ():
        yield partial(_without, names[kept:], failure.tensors)


def _chunks(size: int, failure: Failure) -> Iterator[Edit]:
    names = [node.name for node in failure.program.nodes]
    for start in range(0, len(names), size):
        yield partial(_without, names[start : start + size], failure.tensors)


def _statements(failure: Failure) -> Iterator[Edit]:
    program = failure.program
    yield from _chunks(1, failure)
    for name in program.outputs:
        yield lambda p, name=name: replace(p, outputs=tuple(o for o in p.outputs if o != name))  # type: ignore[misc]


def _bypasses(failure: Failure) -> Iterator[Edit]:
    """A statement's readers take its operand instead. It is tried once no statement can just go."""
    program = failure.program
    shapes = {name: tensor.shape for name, tensor in failure.tensors.items()}
    is_dear = program.genre is Genre.BLOCKS and len(program.nodes) > _FEW_STATEMENTS
    for node in (node for node in program.nodes if not edit.written(node)):
        for result in node.results:
            for operand in list(dict.fromkeys(node.refs))[:2]:
                if operand in shapes and (not is_dear or shapes[operand] == shapes.get(result)):
                    yield partial(edit.substitute, operands={result: Ref(operand)})


def _without(names: Collection[str], tensors: Tensors, program: Program) -> Program:
    """A tensor that is still read becomes an input, and what fed an output is returned instead."""
    nodes: list[Node] = []
    lost: set[str] = set()  # results that nothing can stand in for
    for node in program.nodes:
        if node.name not in names and lost.isdisjoint(node.refs):
            nodes.append(node)
        else:
            lost |= set(node.results) - tensors.keys()
    outputs = list(program.outputs)
    for node in reversed(program.nodes):
        if node not in nodes and not set(node.results).isdisjoint(outputs):
            outputs += [name for name in node.refs if name in tensors]
    made = {name for node in nodes for name in node.results}
    gone = {name for node in program.nodes for name in node.results} - made
    needed = dict.fromkeys(name for node in nodes for name in node.refs if name in gone)
    kept = (o for o in outputs if o in made or (o in program.outputs and o not in gone))
    program = structure.with_stand_ins(program, [tensors[name] for name in needed])
    return replace(program, nodes=tuple(nodes), outputs=tuple(dict.fromkeys(kept)))


# Plainer circumstances and operands


def _settings(parts: int, failure: Failure) -> Iterator[Edit]:
    """Several may each do the harm, so that any one can go and not all: this pass is repeated."""
    keys = [key for key, _ in failure.program.settings]
    size = math.ceil(len(keys) / parts) if keys else 1
    for start in range(0, len(keys), size):
        yield partial(_without_settings, keys[start : start + size])


def _without_settings(keys: Collection[str], program: Program) -> Program:
    return replace(program, settings=tuple(s for s in program.settings if s[0] not in keys))


def _circumstances(failure: Failure) -> Iterator[Edit]:
    program = failure.program
    for n, call in enumerate(program.earlier):
        yield lambda p, call=call: replace(p, earlier=tuple(c for c in p.earlier if c != call))  # type: ignore[misc]
        for item in call:
            yield partial(_as_in_last_call, n, item.name)
    yield partial(_with, dynamic=False)
    yield partial(_with, fullgraph=False)
    yield partial(_with, grad_mode=GradMode.ENABLED)
    yield partial(_with, autocast=None)
    yield edit.without_regions
    yield partial(_with, emulate_casts=False)
    yield simplify.forward_only
    yield simplify.literal_scalars
    plain = {"layout": Layout.CONTIGUOUS, "dynamic_dims": (), "requires_grad": False}
    for tensor in (t for t in program.tensors if t.role is not Role.STORAGE):
        for field, value in (plain | {"role": Role.ARGUMENT}).items():
            yield partial(_on_tensor, tensor.name, **{field: value})
        values = tuple(map(tensor.dtype.fit, range(1, _LISTED + 1)))
        if tensor.alias_of:
            yield partial(
                _on_tensor, tensor.name, alias_of=None, stride=None, offset=0, values=values
            )
    yield partial(simplify.retype, dict.fromkeys(set(DType) - {DType.BOOL}, DType.FP32))
    yield partial(simplify.retype, {dtype: DType.FP32 for dtype in DType if dtype.is_float})


def _operands(failure: Failure) -> Iterator[Edit]:
    """Where any write or any computation will do, it is always the same one."""
    if failure.program.genre is Genre.BLOCKS and len(failure.program.nodes) > _FEW_STATEMENTS:
        return
    for node in failure.program.nodes:
        lead = next((Ref(name) for name in node.refs if name in failure.tensors), None)
        if target := edit.written(node):
            bump = (Ref(target), Literal(1))
            yield partial(
                _replaced,
                Node(node.name, "add", bump, Form.IN_PLACE, node.parts, no_grad=node.no_grad),
            )
        elif lead and node.parts is None:
            yield partial(_replaced, Node(node.name, "clone", (lead,)))
            yield partial(_replaced, Node(node.name, "add_operator", (lead, Literal(1))))
            if len(node.refs) == 2 and set(node.refs) <= failure.tensors.keys():
                both = tuple(map(Ref, node.refs))
                yield partial(_replaced, Node(node.name, "add_operator", both))
        for keyword in node.keywords:
            yield partial(_without_keyword, node.name, keyword[0])
        for n, arg in enumerate(node.args):
            if isinstance(arg, Ref) and arg != lead and not op_of(node.op).is_variadic:
                yield partial(edit.with_operand, name=node.name, position=n, operand=Literal(2))
            for at in range(len(arg.items)) if isinstance(arg, Group) else ():
                yield partial(_without_item, node.name, at)
    tensors = failure.program.tensors
    for n, tensor in enumerate(tensors):
        for twin in (t for t in tensors[:n] if (t.dtype, t.shape) == (tensor.dtype, tensor.shape)):
            yield partial(edit.substitute, operands={tensor.name: Ref(twin.name)})


def _with(program: Program, **changes: object) -> Program:
    return replace(program, **changes)  # type: ignore[arg-type]


def _on_tensor(name: str, program: Program, /, **changes: object) -> Program:
    return edit.map_tensors(program, lambda t: replace(t, **changes) if t.name == name else t)  # type: ignore[arg-type]


def _as_in_last_call(position: int, name: str, program: Program) -> Program:
    earlier = (
        tuple(item for item in call if (n, item.name) != (position, name))
        for n, call in enumerate(program.earlier)
    )
    return replace(program, earlier=tuple(earlier))


def _replaced(new: Node, program: Program) -> Program:
    return replace(program, nodes=tuple(new if n.name == new.name else n for n in program.nodes))


def _without_keyword(name: str, key: str, program: Program) -> Program:
    nodes = (
        replace(n, keywords=tuple(k for k in n.keywords if k[0] != key)) if n.name == name else n
        for n in program.nodes
    )
    return replace(program, nodes=tuple(nodes))


def _without_item(name: str, position: int, program: Program) -> Program:
    """From each of a node's lists, as those of a foreach op go in step."""

    def shorter(arg: Operand) -> Operand:
        if not isinstance(arg, Group):
            return arg
        return Group((*arg.items[:position], *arg.items[position + 1 :]))

    nodes = (
        replace(n, args=tuple(map(shorter, n.args))) if n.name == name else n for n in program.nodes
    )
    return replace(program, nodes=tuple(nodes))


# Smaller and plainer data


def _tiny_sizes(failure: Failure) -> Iterator[Edit]:
    return (partial(_resized, {size: 2}) for size in _largest_sizes(failure.program))


def _sizes(failure: Failure) -> Iterator[Edit]:
    """Halving shows where a threshold lies."""
    for size in _largest_sizes(failure.program):
        for new in {2, min(4, size - 1), (size + 1) // 2}:
            yield partial(_resized, {size: new})
            near = range(max(size - new, size - _NEAR) + 1, size + _NEAR + 1)
            yield partial(_resized, {n: n - size + new for n in near})
    rank = max(map(len, _shapes_to_shrink(failure.program)), default=0)
    for dim in range(rank) if rank > 1 else ():
        yield partial(_without_dim, rank, dim)


def _largest_sizes(program: Program) -> list[int]:
    return sorted({n for shape in _shapes_to_shrink(program) for n in shape if n > 2})[::-1][:3]


def _shapes_to_shrink(program: Program) -> list[Shape]:
    tensors = [t for t in program.tensors if t.role is not Role.STORAGE]
    is_small = program.genre is Genre.BLOCKS and all(t.numel <= _FEW_ELEMENTS for t in tensors)
    return [] if is_small else [tensor.shape for tensor in tensors]


def _resized(sizes: dict[int, int], program: Program) -> Program:
    def tensor(t: Tensor) -> Tensor:
        t = replace(t, shape=tuple(sizes.get(n, n) for n in t.shape))
        if t.recipe:
            t = replace(t, recipe=replace(t.recipe, pins=()))
        if t.domain is not Domain.INDEX or t.limit not in sizes:
            return t
        limit = sizes[t.limit]
        recipe = t.recipe and replace(t.recipe, b=limit - 1)
        return replace(
            t, limit=limit, recipe=recipe, values=tuple(v for v in t.values if v < limit)
        )

    def operand(arg: Operand) -> Operand:
        match arg:
            case Group(items) | Span(items):
                return type(arg)(tuple(map(operand, items)))
            case Literal(tuple(shape)):
                return Literal(tuple(sizes.get(n, n) for n in shape))
            case Literal(int(n)) if abs(n) > _NEAR:
                return Literal(int(math.copysign(sizes.get(abs(n), abs(n)), n)))
        return arg

    def resized(node: Node) -> Node:
        keywords = tuple((key, operand(arg)) for key, arg in node.keywords)
        return replace(node, args=tuple(map(operand, node.args)), keywords=keywords)

    nodes = tuple(map(resized, program.nodes))
    last = {t.name: tensor(t) for t in program.tensors}
    return replace(program, nodes=nodes, inputs=tuple(last.get(i.name, i) for i in program.inputs))


def _without_dim(rank: int, dim: int, program: Program) -> Program:
    def tensor(t: Tensor) -> Tensor:
        if len(t.shape) != rank or t.stride or t.layout.min_rank == rank:
            return t
        return replace(t, shape=(*t.shape[:dim], *t.shape[dim + 1 :]), dynamic_dims=())

    return edit.map_tensors(program, tensor)


def _values(failure: Failure) -> Iterator[Edit]:
    """A few listed values in place of a recipe. They need no new compilation."""
    counted = range(1, _LISTED + 1)
    listed = counted if failure.program.genre is Genre.MEMORY else [n / 4 - 1 for n in counted]
    for item in failure.program.inputs:
        if not isinstance(item, Scalar) and item.domain is not Domain.INDEX and not item.alias_of:
            values = tuple(map(item.dtype.fit, (1, 0, 0) if item.dtype is DType.BOOL else listed))
            yield partial(_on_tensor, item.name, recipe=None, values=values)
