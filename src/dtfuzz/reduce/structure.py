"""Candidates with fewer ops. A node that is taken out leaves its eager values as an input."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.ops import CATALOGUE, op_of
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    MAX_CHAIN_ELEMENTS,
    Form,
    Genre,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Tensor,
)
from dtfuzz.reduce.order import CONSTANT, OBSERVER, PRODUCER
from dtfuzz.results.triggers import Tensors


def keeping(program: Program, names: Collection[str], tensors: Tensors) -> Program | None:
    """Only these nodes, each of them checked: as an output, or through one that reads it."""
    nodes = tuple(node for node in program.nodes if node.name in names)
    needed = {name for node in nodes for name in node.refs} - set(names)
    cut = [node.name for node in program.nodes if node.name in needed]
    if not nodes or not all(name in tensors for name in cut):
        return None
    read = {name for node in nodes for name in node.refs}
    # A write that nothing read or returned stays so: returning it changes how it is compiled.
    ever_read = {name for node in program.nodes for name in node.refs}
    read |= {node.name for node in nodes[:-1] if edit.written(node)} - ever_read
    outputs = tuple(n.name for n in nodes if n.name in program.outputs or n.name not in read)
    kept = with_stand_ins(program, [tensors[name] for name in cut])
    return edit.prune(replace(kept, nodes=nodes, outputs=outputs))


def with_stand_ins(program: Program, results: list[Tensor]) -> Program:
    """With these as further inputs. In an earlier call their sizes change as the others' do."""
    calls = []
    for call in program.calls:
        pairs = zip(program.tensors, (i for i in call if isinstance(i, Tensor)), strict=True)
        sizes = {a: b for x, y in pairs for a, b in zip(x.shape, y.shape, strict=False) if a != b}
        sized = (replace(t, shape=tuple(sizes.get(n, n) for n in t.shape)) for t in results)
        calls.append((*call, *sized))
    return edit.with_calls(program, calls)


def as_chain(program: Program) -> Program | None:
    """The same program as one of the `ops` kind, if it is one op that such a program could hold."""
    is_plain = not (program.state or program.earlier) and all(
        not (t.recipe or t.alias_of or t.dynamic_dims) and t.numel <= MAX_CHAIN_ELEMENTS
        for t in program.tensors
    )
    node, *others = program.nodes
    if others or not is_plain or node.op not in CATALOGUE or node.parts is not None or node.no_grad:
        return None
    return replace(program, genre=Genre.OPS)


def without(program: Program, names: Collection[str], tensors: Tensors) -> Program | None:
    return keeping(program, {node.name for node in program.nodes} - set(names), tensors)


def functional(program: Program) -> Program:
    """Without in-place and `out=` forms: later readers of what was written read the result."""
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


def singles(program: Program, names: Collection[str], tensors: Tensors) -> Iterator[Program | None]:
    return (keeping(program, [node.name], tensors) for node in program.nodes if node.name in names)


def pairs(program: Program, names: Collection[str], tensors: Tensors) -> Iterator[Program | None]:
    """Each producer with one consumer: the smallest graph in which fusion can go wrong."""
    for node in program.nodes:
        for name in dict.fromkeys(node.refs):
            if node.name in names and name in names:
                yield keeping(replace(program, outputs=()), [name, node.name], tensors)


def smaller(program: Program, tensors: Tensors) -> Iterator[Program | None]:
    for node in program.nodes:
        yield without(program, [node.name], tensors)
        lead = node.args[op_of(node.op).lead]
        if isinstance(lead, Ref) and any(node.name in other.refs for other in program.nodes):
            bypassed = edit.substitute(program, {node.name: lead})
            yield edit.prune(
                replace(bypassed, nodes=tuple(n for n in bypassed.nodes if n.name != node.name))
            )
    for output in program.outputs if len(program.outputs) > 1 else ():
        yield edit.prune(replace(program, outputs=(output,)))
        yield edit.prune(replace(program, outputs=tuple(o for o in program.outputs if o != output)))


def folded(program: Program, tensors: Tensors) -> Iterator[Program]:
    """With a value that is computed from constants alone made by the plainest constructor."""
    constants: set[str] = set()
    for node in program.nodes:
        if op_of(node.op).family == "constructor":
            constants.add(node.name)
        elif constants.issuperset(node.refs):
            constants.add(node.name)
            value = tensors.get(node.name)
            if value and len(set(map(repr, value.values))) == 1:
                like = replace(value, name=edit.fresh_name(program, "y"), requires_grad=False)
                args = (Ref(like.name), Literal(value.values[0]), Literal(value.dtype))
                made = Node(node.name, CONSTANT, args)
                nodes = tuple(made if n is node else n for n in program.nodes)
                yield edit.prune(replace(program, inputs=(*program.inputs, like), nodes=nodes))


def plainer_ops(program: Program, tensors: Tensors) -> Iterator[Program]:
    """A bug that needs some reader, producer or constant is always shown with the same one."""
    computed = {node.name for node in program.nodes}
    for node in program.nodes:
        others: list[Node] = []
        value = tensors.get(node.name)
        if node.name in program.outputs and node.op != OBSERVER:
            for name in computed & set(node.refs) & tensors.keys():
                wide = (DType.FP32, DType.INT64, DType.FP64)
                dtypes = [dtype for dtype in wide if dtype is not tensors[name].dtype]
                others += [Node(node.name, OBSERVER, (Ref(name), Literal(d))) for d in dtypes[:2]]
        if (
            op_of(node.op).family == "constructor"
            and node.op != CONSTANT
            and value
            and value.values
        ):
            scalars: list[Operand] = [a for a in node.args[1:] if isinstance(a, Ref)] or [
                Literal(value.values[0])
            ]
            others.append(
                Node(node.name, CONSTANT, (node.args[0], scalars[0], Literal(value.dtype)))
            )
        for other in others if node.form is Form.PLAIN and len(computed) > 1 else ():
            nodes = tuple(other if n is node else n for n in program.nodes)
            yield edit.prune(replace(program, nodes=nodes))
        if value and node.name not in program.outputs and node.op not in (CONSTANT, PRODUCER):
            negated = tuple(value.dtype.fit(-number) for number in value.values)
            source = replace(value, name=edit.fresh_name(program, "y"), values=negated)
            made = Node(node.name, PRODUCER, (Ref(source.name),))
            nodes = tuple(made if n is node else n for n in program.nodes)
            yield edit.prune(replace(program, inputs=(*program.inputs, source), nodes=nodes))
