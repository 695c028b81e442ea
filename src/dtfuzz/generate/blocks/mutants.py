"""Near misses of a `blocks` program: one small change, where a compiler's guard may be wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from dtfuzz.capture.observe import observe
from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate.choices import Choices
from dtfuzz.inputs import runnable
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Draw,
    GradMode,
    Layout,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Tensor,
)
from dtfuzz.program.scope import Scope, admits

Mutator = Callable[[Choices, Program], Program]
TRIES = 12
_FLOATS = (DType.BF16, DType.FP16, DType.FP32)
_LAYOUTS = (Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.SLICED, Layout.CHANNELS_LAST)
_BETWEEN = ("torch.relu", "torch.tanh", "torch.neg", "F.silu", "F.gelu", "Tensor.contiguous")
_SEEDS = 10_000
MUTATORS: dict[Mutator, float] = {}
_RETYPING: set[Mutator] = set()  # they change dtypes, shapes or layouts
_REWIRING: set[Mutator] = set()  # they could make a write overlap what it reads


def mutator(
    weight: float, retypes: bool = False, rewires: bool = False
) -> Callable[[Mutator], Mutator]:
    def register(function: Mutator) -> Mutator:
        MUTATORS[function] = weight
        _RETYPING.update([function] if retypes else [])
        _REWIRING.update([function] if rewires else [])
        return function

    return register


def mutate(
    choices: Choices, scope: Scope, parent: Program, keeps_types: bool = False
) -> Program | None:
    """None if no change that was tried leaves a program of ordinary numbers."""
    barred = _RETYPING if keeps_types else set()
    barred = barred | _REWIRING if any(map(edit.written, parent.nodes)) else barred
    weights = {each: weight for each, weight in MUTATORS.items() if each not in barred}
    for _ in range(TRIES):
        program = parent
        try:
            for _ in range(choices.pick((1, 1, 2))):
                program = choices.weighted(weights)(choices, program)
        except ValueError:  # nothing to choose from
            continue
        program = edit.tidy(program, keep_order=True)
        is_new = program.nodes and program != edit.tidy(parent, keep_order=True)
        if is_new and admits(scope, program) and is_ordinary(program):
            return program
    return None


def is_ordinary(program: Program) -> bool:
    """Whether eager runs every call, and gives no NaN."""
    fn = runnable.caller(program, runnable.load(program, "cpu"))
    try:
        for args in runnable.calls(program, "cpu"):
            results = observe(fn, args, program.random_incoming_grad).values()
            if any(isinstance(r, torch.Tensor) and r.float().isnan().any() for r in results):
                return False
    except Exception:
        return False
    return True


@mutator(3)
def other_values(choices: Choices, program: Program) -> Program:
    """Drawn again, and one input larger or smaller: trained models have outliers."""
    scaled = choices.pick([tensor.name for tensor in program.tensors if tensor.recipe])
    factor = choices.pick((1, 4, 16, 0.05, 0.001))

    def drawn(tensor: Tensor) -> Tensor:
        if not (recipe := tensor.recipe):
            return tensor
        if tensor.name == scaled and recipe.draw is not Draw.WHOLE:
            recipe = replace(recipe, a=recipe.a * factor, b=recipe.b * factor)
        return replace(tensor, recipe=replace(recipe, seed=choices.below(_SEEDS)))

    return edit.map_tensors(program, drawn)


@mutator(2)
def other_number(choices: Choices, program: Program) -> Program:
    node, key, value = choices.pick(list(_literals(program, float)))
    new = choices.pick((2 * value, value / 2, -value, 1.0, value + 0.25))
    return _with_operand(program, node, key, Literal(new))


@mutator(2, rewires=True)
def other_axis(choices: Choices, program: Program) -> Program:
    """Or another flag or order of axes. Only public ops are sure to check what they are given."""
    found = (each for kind in (int, bool, tuple) for each in _literals(program, kind))
    public = [each for each in found if "._" not in each[0].op and "backward" not in each[0].op]
    node, key, value = choices.pick([each for each in public if "strided" not in each[0].op])
    new: Any
    if isinstance(value, tuple):
        at = choices.below(len(value) - 1)
        new = (*value[:at], value[at + 1], value[at], *value[at + 2 :])
    else:
        new = not value if isinstance(value, bool) else choices.pick((value - 1, value + 1, 0, -1))
    return _with_operand(program, node, key, Literal(new))


@mutator(2)
def second_user(choices: Choices, program: Program) -> Program:
    name = choices.pick([name for name in _computed(program) if name not in program.outputs])
    return replace(program, outputs=(*program.outputs, name))


@mutator(1.5, rewires=True)
def swapped_operands(choices: Choices, program: Program) -> Program:
    node = choices.pick([n for n in program.nodes if len(n.refs) == 2 and n.args[:2] == _refs(n)])
    swapped = edit.with_operand(program, node.name, 0, node.args[1])
    return edit.with_operand(swapped, node.name, 1, node.args[0])


@mutator(1.5, rewires=True)
def op_between(choices: Choices, program: Program) -> Program:
    return _through(program, choices.pick(_computed(program)), choices.pick(_BETWEEN))


@mutator(1, rewires=True)
def shared_input(choices: Choices, program: Program) -> Program:
    first = choices.pick(floats := _floats(program))
    twins = [t for t in floats if (t.shape, t.dtype) == (first.shape, first.dtype) and t != first]
    return edit.substitute(program, {choices.pick(twins).name: Ref(first.name)})


@mutator(1)
def other_grad_mode(choices: Choices, program: Program) -> Program:
    if program.backward:
        program = edit.map_tensors(program, lambda tensor: replace(tensor, requires_grad=False))
        return replace(program, grad_mode=choices.pick((GradMode.NO_GRAD, GradMode.INFERENCE)))
    names = {t.name for t in _floats(program) if t.role in (Role.ARGUMENT, Role.PARAMETER)}
    program = edit.map_tensors(program, lambda t: replace(t, requires_grad=t.name in names))
    return replace(program, grad_mode=GradMode.ENABLED, random_incoming_grad=True)


@mutator(0.4)
def symbolic_sizes(choices: Choices, program: Program) -> Program:
    return replace(program, dynamic=True)


@mutator(1.5, retypes=True, rewires=True)
def cast_between(choices: Choices, program: Program) -> Program:
    name = choices.pick(_computed(program))
    return _through(program, name, "to", Literal(choices.pick(_FLOATS)))


@mutator(1.5, retypes=True)
def other_dtype(choices: Choices, program: Program) -> Program:
    """For one input, or for all that are like it."""
    one, dtype, alone = choices.pick(_floats(program)), choices.pick(_FLOATS), choices.chance(0.4)
    names = {one.name} if alone else {t.name for t in program.tensors if t.dtype is one.dtype}
    return edit.map_tensors(program, lambda t: replace(t, dtype=dtype) if t.name in names else t)


@mutator(1.5, retypes=True)
def other_layout(choices: Choices, program: Program) -> Program:
    one = choices.pick(_floats(program))
    layout = choices.pick([each for each in _LAYOUTS if len(one.shape) >= each.min_rank])
    return edit.with_input(program, replace(one, layout=layout))


@mutator(1.5, retypes=True, rewires=True)
def broadcast_input(choices: Choices, program: Program) -> Program:
    """One that has a size of 1 less, or more."""
    one = choices.pick([] if program.earlier else [t for t in _floats(program) if t.recipe])
    at, sizes = choices.below(len(one.shape)), [n for t in program.tensors for n in t.shape]
    size = 1 if one.shape[at] > 1 else choices.pick(sizes)
    return edit.with_input(
        program, replace(one, shape=(*one.shape[:at], size, *one.shape[at + 1 :]))
    )


def _floats(program: Program) -> list[Tensor]:
    """The inputs of floats that have memory of their own, and are free to hold any values."""
    viewed = {tensor.alias_of for tensor in program.tensors}
    own = (t for t in program.tensors if not t.alias_of and t.name not in viewed)
    return [t for t in own if t.dtype in (*_FLOATS, DType.FP64) and t.domain is Domain.ANY]


def _computed(program: Program) -> list[str]:
    """The tensors that a later statement reads. The rest may be scratch space, or a library's."""
    read = {name for node in program.nodes for name in node.refs}
    return [name for name in runnable.intermediates(program) if name in read]


def _refs(node: Node) -> tuple[Operand, ...]:
    return tuple(map(Ref, node.refs))


def _literals(program: Program, kind: type) -> Iterator[tuple[Node, int | str, Any]]:
    for node in program.nodes:
        operands: list[tuple[int | str, Operand]] = [*enumerate(node.args), *node.keywords]
        for key, operand in operands:
            value = operand.value if isinstance(operand, Literal) else None
            if type(value) is kind and (not isinstance(value, float) or math.isfinite(value)):
                yield node, key, value


def _with_operand(program: Program, node: Node, key: int | str, operand: Operand) -> Program:
    if isinstance(key, int):
        return edit.with_operand(program, node.name, key, operand)
    changed = replace(node, keywords=tuple((dict(node.keywords) | {key: operand}).items()))
    return replace(program, nodes=tuple(changed if n is node else n for n in program.nodes))


def _through(program: Program, name: str, op: str, *args: Operand) -> Program:
    """Every later use of the value goes through this op."""
    new = edit.fresh_name(program, "t")
    at = next(n for n, node in enumerate(program.nodes) if name in node.results)
    regions = program.nodes[at]
    added = Node(new, op, (Ref(name), *args), autocast=regions.autocast, no_grad=regions.no_grad)
    program = edit.substitute(program, {name: Ref(new)})
    added = replace(added, checkpoint=regions.checkpoint)
    return replace(program, nodes=(*program.nodes[: at + 1], added, *program.nodes[at + 1 :]))
