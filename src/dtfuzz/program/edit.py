"""Structural edits that both the mutator and the reducer build on."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from dtfuzz.program.graph import Input, Operand, Program, Ref, Role, Scalar, Tensor

_LETTERS = {Role.ARGUMENT: "x", Role.STORAGE: "m"}


def fresh_name(program: Program, letter: str) -> str:
    taken = {item.name for item in program.inputs}
    taken |= {name for node in program.nodes for name in (node.name, *node.results)}
    return next(name for n in itertools.count() if (name := f"{letter}{n}") not in taken)


def map_inputs(program: Program, change: Callable[[Input], Input]) -> Program:
    """Change the inputs of every call."""
    earlier = tuple(tuple(map(change, call)) for call in program.earlier)
    return replace(program, inputs=tuple(map(change, program.inputs)), earlier=earlier)


def map_tensors(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    return map_inputs(program, lambda item: change(item) if isinstance(item, Tensor) else item)


def with_input(program: Program, new: Input) -> Program:
    """Put `new` in place of the last call's input of the same name."""
    return replace(program, inputs=tuple(new if i.name == new.name else i for i in program.inputs))


def with_calls(program: Program, calls: list[tuple[Input, ...]]) -> Program:
    """With these whole inputs, one tuple for each call."""
    *earlier, last = calls
    pairs = (zip(call, last, strict=True) for call in earlier)
    changes = tuple(tuple(a for a, b in call if repr(a) != repr(b)) for call in pairs)
    return replace(program, inputs=last, earlier=changes)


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

    def swap(ref: Ref) -> Operand:
        return operands.get(ref.name, ref)

    outputs = (swap(Ref(name)) for name in program.outputs)
    names = dict.fromkeys(output.name for output in outputs if isinstance(output, Ref))
    nodes = tuple(node.with_refs(swap) for node in program.nodes)
    return replace(program, nodes=nodes, outputs=tuple(names))


def without_regions(program: Program) -> Program:
    """With no autocast region and no context."""
    nodes = tuple(replace(node, autocast=None, context=None) for node in program.nodes)
    return replace(program, nodes=nodes)


def prune(program: Program) -> Program:
    """Drop the nodes and inputs that no output, write or other effect depends on."""
    live = set(program.outputs)
    for node in reversed(program.nodes):
        if not live.isdisjoint(node.results) or not node.results or node.written:
            live.update((node.name, *node.refs))
    reachable = [t.name for t in program.tensors if t.role is not Role.STORAGE]
    if live.isdisjoint(reachable):
        live.update(reachable[:1])  # the function learns its device from a tensor
    for call in program.calls:
        for item in reversed(call):
            if isinstance(item, Tensor) and item.name in live and item.alias_of:
                live.add(item.alias_of)
    return replace(
        program,
        inputs=tuple(item for item in program.inputs if item.name in live),
        nodes=tuple(node for node in program.nodes if node.name in live),
        earlier=tuple(tuple(i for i in call if i.name in live) for call in program.earlier),
    )


def rename(program: Program, names: Mapping[str, str]) -> Program:
    def moved(item: Input) -> Input:
        if isinstance(item, Tensor) and item.alias_of:
            return replace(item, name=names[item.name], alias_of=names[item.alias_of])
        return replace(item, name=names[item.name])

    used = substitute(program, {old: Ref(new) for old, new in names.items()})
    nodes = (
        replace(n, name=names[n.name], parts=n.parts and tuple(names[part] for part in n.parts))
        for n in used.nodes
    )
    return map_inputs(replace(used, nodes=tuple(nodes)), moved)


def tidy(program: Program, keep_order: bool = False) -> Program:
    """Prune, then order and name everything by first use, so that equal programs read the same."""
    program = prune(program)
    uses = [name for node in program.nodes for name in node.refs] + list(program.outputs)
    order = {name: n for n, name in enumerate(dict.fromkeys(uses))}
    views = {i.name for call in program.calls for i in call if isinstance(i, Tensor) and i.alias_of}
    if not keep_order:
        inputs = sorted(program.inputs, key=lambda i: (i.name in views, order.get(i.name, 0)))
        program = replace(program, inputs=tuple(inputs))
    letters = {name: "t" for node in program.nodes for name in node.results}
    letters |= {node.name: "n" for node in program.nodes if node.parts is not None}
    for item in program.inputs:
        letters[item.name] = "s" if isinstance(item, Scalar) else _LETTERS.get(item.role, "c")
    counts: Counter[str] = Counter()
    names = {}
    for name, letter in letters.items():
        names[name] = f"{letter}{counts[letter]}"
        counts[letter] += 1
    return rename(program, names)
