"""Structural edits that both the mutator and the reducer build on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Form, Input, Node, Operand, Program, Ref, Role, Scalar, Tensor


def fresh_name(program: Program, letter: str) -> str:
    taken = {item.name for item in program.inputs} | {node.name for node in program.nodes}
    return next(name for n in range(len(taken) + 1) if (name := f"{letter}{n}") not in taken)


def map_tensors(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    inputs = tuple(change(i) if isinstance(i, Tensor) else i for i in program.inputs)
    return replace(program, inputs=inputs)


def with_input(program: Program, new: Input) -> Program:
    """Put `new` in place of the input of the same name."""
    return replace(program, inputs=tuple(new if i.name == new.name else i for i in program.inputs))


def with_operand(program: Program, name: str, position: int, operand: Operand) -> Program:
    nodes = tuple(
        replace(n, args=(*n.args[:position], operand, *n.args[position + 1 :]))
        if n.name == name
        else n
        for n in program.nodes
    )
    return replace(program, nodes=nodes)


def substitute(program: Program, operands: Mapping[str, Operand]) -> Program:
    """Make every use of each name a use of its operand."""

    def swap(arg: Operand) -> Operand:
        return operands.get(arg.name, arg) if isinstance(arg, Ref) else arg

    nodes = tuple(replace(node, args=tuple(map(swap, node.args))) for node in program.nodes)
    outputs = (swap(Ref(name)) for name in program.outputs)
    names = dict.fromkeys(output.name for output in outputs if isinstance(output, Ref))
    return replace(program, nodes=nodes, outputs=tuple(names))


def written(node: Node) -> str | None:
    """The name of the tensor that a node writes to, if any."""
    if node.form is Form.OUT:
        return node.refs[-1]
    return node.refs[0] if node.form is Form.IN_PLACE or CATALOGUE[node.op].assigns else None


def prune(program: Program) -> Program:
    """Drop the nodes and inputs that no output and no mutation depends on."""
    live = set(program.outputs)
    for node in reversed(program.nodes):
        if node.name in live or written(node):
            live.update((node.name, *node.refs))
    live.update(t.alias_of for t in program.tensors if t.name in live and t.alias_of)
    return replace(
        program,
        inputs=tuple(item for item in program.inputs if item.name in live),
        nodes=tuple(node for node in program.nodes if node.name in live),
    )


def rename(program: Program, names: Mapping[str, str]) -> Program:
    def moved(item: Input) -> Input:
        if isinstance(item, Tensor) and item.alias_of:
            return replace(item, name=names[item.name], alias_of=names[item.alias_of])
        return replace(item, name=names[item.name])

    used = substitute(program, {old: Ref(new) for old, new in names.items()})
    nodes = tuple(replace(node, name=names[node.name]) for node in used.nodes)
    return replace(used, inputs=tuple(map(moved, program.inputs)), nodes=nodes)


def tidy(program: Program, keep_order: bool = False) -> Program:
    """Prune, then order and name everything by first use, so that equal programs read the same."""
    program = prune(program)
    order = [name for node in program.nodes for name in node.refs] + list(program.outputs)

    def rank(item: Input) -> tuple[bool, int]:
        is_alias = isinstance(item, Tensor) and item.alias_of is not None
        return is_alias, order.index(item.name) if item.name in order else 0

    if not keep_order:
        program = replace(program, inputs=tuple(sorted(program.inputs, key=rank)))
    counts: Counter[str] = Counter()
    names = {node.name: f"t{n}" for n, node in enumerate(program.nodes)}
    for item in program.inputs:
        letter = "s" if isinstance(item, Scalar) else "x" if item.role is Role.ARGUMENT else "c"
        names[item.name] = f"{letter}{counts[letter]}"
        counts[letter] += 1
    return rename(program, names)
