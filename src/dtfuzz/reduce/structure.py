"""Edits to a program's statements: fewer of them, or plainer ops in their place.

A statement that is taken out leaves the value that eager gave it, as a new input.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from dtfuzz.dtypes import DType
from dtfuzz.ops import op_of
from dtfuzz.program import edit, source
from dtfuzz.program.graph import Form, Group, Literal, Node, Operand, Program, Ref, Tensor
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import CONSTANT, COPY, OBSERVER, PRODUCER, SUM
from dtfuzz.reduce.simplify import Edit
from dtfuzz.results.triggers import Tensors
from dtfuzz.results.verdict import Method, Part

_FEW_STATEMENTS = 8


def is_costly(failure: Failure) -> bool:
    """Whether it is a long program that is judged at depth, so that each candidate is slow."""
    is_long = len(failure.program.nodes) > _FEW_STATEMENTS
    return is_long and failure.judgement.method is Method.DEPTH


# Fewer statements


def without(names: Collection[str], tensors: Tensors, program: Program) -> Program:
    """Drop these statements. What one of them read is returned if its own result was."""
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
    program = _with_stand_ins(program, [tensors[name] for name in needed])
    return replace(program, nodes=tuple(nodes), outputs=tuple(dict.fromkeys(kept)))


def keeping(names: Collection[str], tensors: Tensors, program: Program) -> Program:
    """Keep only these statements, and return each result that none of them reads."""
    nodes = [node for node in program.nodes if node.name in names]
    read = {name for node in nodes for name in node.refs}
    # A write that nothing read or returned stays so: returning it changes how it is compiled.
    ever_read = {name for node in program.nodes for name in node.refs}
    read |= {node.name for node in nodes[:-1] if node.written} - ever_read
    results = (name for node in nodes for name in node.results)
    outputs = (n for n in results if n in program.outputs or n not in read)
    others = {node.name for node in program.nodes} - set(names)
    return edit.prune(without(others, tensors, replace(program, outputs=tuple(outputs))))


def _with_stand_ins(program: Program, results: list[Tensor]) -> Program:
    """Add these as inputs. In an earlier call their sizes change as the others' do."""
    calls = []
    for call in program.calls:
        pairs = zip(program.tensors, (i for i in call if isinstance(i, Tensor)), strict=True)
        sizes = {a: b for x, y in pairs for a, b in zip(x.shape, y.shape, strict=False) if a != b}
        sized = (replace(t, shape=tuple(sizes.get(n, n) for n in t.shape)) for t in results)
        calls.append((*call, *sized))
    return edit.with_calls(program, calls)


def around(radius: int, failure: Failure) -> Iterator[Edit]:
    """Keep the statements within `radius` steps of the line that the judgement blames."""
    program, place = failure.program, failure.judgement.source or ""
    lines, number = source.function(program).splitlines(), place.rpartition(":")[2]
    if not (
        failure.judgement.method is Method.DEPTH and number.isdigit() and int(number) <= len(lines)
    ):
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
    ends = [n for node in near for n in node.results if n in failure.tensors and n not in read]
    yield lambda p: without(gone, failure.tensors, replace(p, outputs=tuple(ends)))


def beginnings(failure: Failure) -> Iterator[Edit]:
    """Keep the first third, or the first two thirds."""
    names = [node.name for node in failure.program.nodes]
    for kept in (len(names) // 3, 2 * len(names) // 3) if is_costly(failure) else ():
        yield partial(without, names[kept:], failure.tensors)


def chunks(size: int, failure: Failure) -> Iterator[Edit]:
    """Drop each run of `size` statements."""
    names = [node.name for node in failure.program.nodes]
    for start in range(0, len(names), size):
        yield partial(without, names[start : start + size], failure.tensors)


def statements(failure: Failure) -> Iterator[Edit]:
    """Drop each statement, and each output."""
    yield from chunks(1, failure)
    outputs, evidence = failure.program.outputs, failure.judgement.evidence
    is_needed = len(outputs) == 1 and evidence and evidence.part in (Part.OUTPUT, Part.GRADIENT)
    for name in () if is_needed else outputs:
        yield partial(_without_output, name)


def _without_output(name: str, program: Program) -> Program:
    return replace(program, outputs=tuple(other for other in program.outputs if other != name))


def bypasses(failure: Failure) -> Iterator[Edit]:
    """Drop a statement, and give its readers one of its operands in place of its result."""
    shapes = {name: tensor.shape for name, tensor in failure.tensors.items()}
    is_model = not failure.program.is_chain and failure.judgement.method is not Method.EQUALITY
    keeps_shapes = is_model and len(failure.program.nodes) > 2
    for node in (node for node in failure.program.nodes if not node.written):
        for result in node.results:
            for operand in list(dict.fromkeys(node.refs))[:2]:
                if operand in shapes and not (
                    keeps_shapes and shapes[operand] != shapes.get(result)
                ):
                    yield partial(edit.substitute, operands={result: Ref(operand)})


# Plainer ops. A bug that any reader, producer or write will show is always shown with the same one.


def folded_constants(failure: Failure) -> Iterator[Edit]:
    """Make a value that is computed from constants alone with the plainest constructor."""
    program, constants = failure.program, set()
    for node in program.nodes:
        if op_of(node.op).family == "constructor":
            constants.add(node.name)
        elif constants.issuperset(node.refs):
            constants.add(node.name)
            value = failure.tensors.get(node.name)
            if value and len(set(map(repr, value.values))) == 1:
                args = (Literal(value.values[0]), Literal(value.dtype))
                like = replace(value, requires_grad=False)
                yield partial(_from_new_input, like, Node(node.name, CONSTANT, args))


def chain_stand_ins(failure: Failure) -> Iterator[Edit]:
    """Read with a cast, make a constant with `full`, and compute any other value with `neg`."""
    program, tensors = failure.program, failure.tensors
    computed = {node.name for node in program.nodes}
    for node in program.nodes if len(computed) > 1 else ():
        value, is_output = tensors.get(node.name), node.name in program.outputs
        is_replaceable = node.form is Form.PLAIN
        if is_replaceable and is_output and node.op != OBSERVER:
            for name in sorted(computed & set(node.refs) & tensors.keys()):
                wide = (DType.FP32, DType.INT64, DType.FP64)
                for dtype in [dtype for dtype in wide if dtype is not tensors[name].dtype][:2]:
                    yield partial(_replaced, Node(node.name, OBSERVER, (Ref(name), Literal(dtype))))
        if not value or not value.values or node.op == CONSTANT:
            continue
        if is_replaceable and op_of(node.op).family == "constructor":
            fill = next((a for a in node.args[1:] if isinstance(a, Ref)), Literal(value.values[0]))
            args = (node.args[0], fill, Literal(value.dtype))
            yield partial(_replaced, Node(node.name, CONSTANT, args))
        if not is_output and node.op != PRODUCER:
            negated = replace(value, values=tuple(value.dtype.fit(-v) for v in value.values))
            yield partial(_from_new_input, negated, Node(node.name, PRODUCER, ()))


def memory_stand_ins(failure: Failure) -> Iterator[Edit]:
    """Write with `add_(1)` and compute with a copy or a sum; pass fewer tensors and keywords."""
    for node in failure.program.nodes:
        lead = next((Ref(name) for name in node.refs if name in failure.tensors), None)
        if target := node.written:
            bump = Node(node.name, "add", (Ref(target), Literal(1)), Form.IN_PLACE, node.parts)
            yield partial(_replaced, replace(bump, no_grad=node.no_grad))
        elif lead and node.parts is None:
            yield partial(_replaced, Node(node.name, COPY, (lead,)))
            yield partial(_replaced, Node(node.name, SUM, (lead, Literal(1))))
            if len(node.refs) == 2 and set(node.refs) <= failure.tensors.keys():
                both = tuple(map(Ref, node.refs))
                yield partial(_replaced, Node(node.name, SUM, both))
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


def _replaced(new: Node, program: Program) -> Program:
    nodes = (replace(new, context=n.context) if n.name == new.name else n for n in program.nodes)
    return replace(program, nodes=tuple(nodes))


def _from_new_input(tensor: Tensor, new: Node, program: Program) -> Program:
    """Put `new` in place of its namesake, with a new input like `tensor` as its first operand."""
    tensor = replace(tensor, name=edit.fresh_name(program, "y"))
    program = replace(program, inputs=(*program.inputs, tensor))
    return _replaced(replace(new, args=(Ref(tensor.name), *new.args)), program)


def _without_keyword(name: str, key: str, program: Program) -> Program:
    nodes = (
        replace(n, keywords=tuple(k for k in n.keywords if k[0] != key)) if n.name == name else n
        for n in program.nodes
    )
    return replace(program, nodes=tuple(nodes))


def _without_item(name: str, position: int, program: Program) -> Program:
    """Drop one item from each of a node's lists, since those of a foreach op go in step."""

    def shorter(arg: Operand) -> Operand:
        if not isinstance(arg, Group):
            return arg
        return Group((*arg.items[:position], *arg.items[position + 1 :]))

    nodes = (
        replace(n, args=tuple(map(shorter, n.args))) if n.name == name else n for n in program.nodes
    )
    return replace(program, nodes=tuple(nodes))
