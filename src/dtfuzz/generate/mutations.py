"""The small changes that the mutator makes to a program, each one function under `@mutation`.

These are near misses, which try the guards of the compiler's rewrites. A mutation need not know
when it is valid, and one that finds nothing to choose from raises `ValueError`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate import operands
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
    Recipe,
    Ref,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.program.scope import Scope

_FLOATS = (DType.BF16, DType.FP16, DType.FP32)
_LAYOUTS = (Layout.CONTIGUOUS, Layout.TRANSPOSED, Layout.SLICED, Layout.CHANNELS_LAST)
_BETWEEN = ("torch.relu", "torch.tanh", "torch.neg", "F.silu", "F.gelu", "Tensor.contiguous")
_SEEDS, _LARGE, _ROOM, _SPREAD = 10_000, 1536, 2**14, 4


@dataclass
class Draft:
    """A program that is being mutated."""

    choices: Choices
    scope: Scope
    program: Program
    donor: Program | None = None


class Traits(NamedTuple):
    weight: float  # how often it is drawn
    retypes: bool  # it changes dtypes, shapes or layouts
    restructures: bool  # what it leaves is no longer a near miss


Mutation = Callable[[Draft], None]
MUTATIONS: dict[Mutation, Traits] = {}


def mutation(
    weight: float, retypes: bool = False, restructures: bool = False
) -> Callable[[Mutation], Mutation]:
    def register(function: Mutation) -> Mutation:
        MUTATIONS[function] = Traits(weight, retypes, restructures)
        return function

    return register


# Of inputs


@mutation(1.5, retypes=True)
def other_float(d: Draft) -> None:
    _retype(d, d.choices.pick(_free_inputs(d)), d.choices.pick(_FLOATS))


@mutation(3, restructures=True)
def other_dtype(d: Draft) -> None:
    one = d.choices.pick([t for t in d.program.tensors if t.domain is not Domain.INDEX])
    _retype(d, one, d.choices.pick(d.scope.dtypes))


def _retype(d: Draft, one: Tensor, new: DType) -> None:
    """Change the dtype of one input, or of all the inputs that have its dtype."""
    alone = d.choices.chance(0.3)

    def change(t: Tensor) -> Tensor:
        if t.dtype is not one.dtype or t.domain is Domain.INDEX or (alone and t.name != one.name):
            return t
        learns = t.requires_grad and new.is_float
        if t.recipe and t.recipe.draw is not Draw.WHOLE and not new.is_float:
            # A negative float has no defined unsigned value.
            ends = max(new.lowest, -_SPREAD), min(new.highest, _SPREAD)
            t = replace(t, recipe=Recipe(Draw.WHOLE, *ends, t.recipe.seed))
        return replace(t, dtype=new, values=tuple(map(new.fit, t.values)), requires_grad=learns)

    d.program = edit.map_tensors(d.program, change)


@mutation(1.5, retypes=True)
def other_layout(d: Draft) -> None:
    one = d.choices.pick([t for t in _free_inputs(d) if t.numel])
    layouts = [each for each in _LAYOUTS if len(one.shape) >= each.min_rank]
    d.program = edit.with_input(d.program, replace(one, layout=d.choices.pick(layouts)))


@mutation(3, restructures=True)
def other_size(d: Draft) -> None:
    """Change one size, wherever an input has it. On a GPU, some bugs need many blocks."""
    old = d.choices.pick([n for t in d.program.tensors for n in t.shape])
    is_large = "cpu" not in d.scope.devices and d.choices.chance(0.5)
    d.program = resized(d.program, {old: _LARGE if is_large else operands.draw_size(d.choices)})
    if any(tensor.numel > (_LARGE**2 if is_large else _ROOM) for tensor in d.program.tensors):
        raise ValueError("it is too large")


def resized(program: Program, sizes: Mapping[int, int]) -> Program:
    def change(t: Tensor) -> Tensor:
        shape = tuple(sizes.get(size, size) for size in t.shape)
        t = replace(t, shape=shape, limit=sizes.get(t.limit, t.limit))
        return operands.plain(t) if t.domain is Domain.INDEX and t.shape else t

    return edit.map_tensors(program, change)


@mutation(1.5, retypes=True)
def broadcast_input(d: Draft) -> None:
    """Make one dimension of an input 1, or widen one that is 1."""
    one = d.choices.pick([] if d.program.earlier else [t for t in _free_inputs(d) if t.recipe])
    at, sizes = d.choices.below(len(one.shape)), [n for t in d.program.tensors for n in t.shape]
    size = 1 if one.shape[at] > 1 else d.choices.pick(sizes)
    shape = (*one.shape[:at], size, *one.shape[at + 1 :])
    d.program = edit.with_input(d.program, replace(one, shape=shape))


@mutation(1.5)
def other_values(d: Draft) -> None:
    """Draw the inputs' values again, and scale one input: trained models have outliers."""
    real = [t.name for t in d.program.tensors if t.recipe and t.recipe.draw is not Draw.WHOLE]
    scaled, factor = d.choices.pick(real), d.choices.pick((1, 4, 16, 0.05, 0.001))

    def drawn(tensor: Tensor) -> Tensor:
        if not (recipe := tensor.recipe):
            return tensor
        if tensor.name == scaled:
            recipe = replace(recipe, a=recipe.a * factor, b=recipe.b * factor)
        return replace(tensor, recipe=replace(recipe, seed=d.choices.below(_SEEDS)))

    d.program = edit.map_tensors(d.program, drawn)


@mutation(1)
def shared_input(d: Draft) -> None:
    """Use one input in place of another that has its shape and dtype."""
    first = d.choices.pick(free := _free_inputs(d))
    twins = [t for t in free if (t.shape, t.dtype) == (first.shape, first.dtype) and t != first]
    d.program = edit.substitute(d.program, {d.choices.pick(twins).name: Ref(first.name)})


@mutation(1, restructures=True)
def constant_input(d: Draft) -> None:
    """Make an input in the graph, where the compiler can fold it."""
    one = d.choices.pick([t for t in d.program.tensors if t.role is Role.ARGUMENT])
    fill = Literal(one.dtype.fit(d.choices.pick((1, 0, 2, -1))))
    made = Node(edit.fresh_name(d.program, "t"), "full_like", (Ref(one.name), fill))
    program = edit.substitute(d.program, {one.name: Ref(made.name)})
    d.program = replace(program, nodes=(made, *program.nodes))


# Of statements


@mutation(1.5)
def insert_op(d: Draft) -> None:
    """Pass a value through one more op before its later uses."""
    name = d.choices.pick(_computed(d.program))
    d.program = _through(d.program, name, d.choices.pick(_BETWEEN))


@mutation(1.5, retypes=True)
def insert_cast(d: Draft) -> None:
    name = d.choices.pick(_computed(d.program))
    d.program = _through(d.program, name, "to", Literal(d.choices.pick(_FLOATS)))


@mutation(2)
def other_number(d: Draft) -> None:
    node, key, value = d.choices.pick(list(_literals(d.program, float)))
    new = d.choices.pick((2 * value, value / 2, -value, 1.0, value + 0.25))
    d.program = _with_operand(d.program, node, key, Literal(new))


@mutation(0.7, restructures=True)
def changing_number(d: Draft) -> None:
    """Pass a number in, and another in each call, as a schedule does."""
    node, key, value = d.choices.pick([] if d.program.earlier else [*_literals(d.program, float)])
    given = Scalar(edit.fresh_name(d.program, "s"), value)
    program = _with_operand(d.program, node, key, Ref(given.name))
    calls = [(*program.inputs, replace(given, value=value * factor)) for factor in (2, 0.5, 1)]
    d.program = replace(edit.with_calls(program, calls), dynamic=None)


@mutation(2)
def other_axis(d: Draft) -> None:
    """Change an axis, a flag or an order of axes. Only public ops are sure to check these."""
    found = (each for kind in (int, bool, tuple) for each in _literals(d.program, kind))
    public = [each for each in found if "._" not in each[0].op and "backward" not in each[0].op]
    node, key, value = d.choices.pick([each for each in public if "strided" not in each[0].op])
    new: Any
    if isinstance(value, tuple):
        at = d.choices.below(len(value) - 1)
        new = (*value[:at], value[at + 1], value[at], *value[at + 2 :])
    elif isinstance(value, bool):
        new = not value
    else:
        new = d.choices.pick((value - 1, value + 1, 0, -1))
    d.program = _with_operand(d.program, node, key, Literal(new))


@mutation(1.5)
def swapped_operands(d: Draft) -> None:
    pairs = (node for node in d.program.nodes if len(node.refs) == 2)
    node = d.choices.pick([n for n in pairs if n.args[:2] == tuple(map(Ref, n.refs))])
    swapped = edit.with_operand(d.program, node.name, 0, node.args[1])
    d.program = edit.with_operand(swapped, node.name, 1, node.args[0])


# Of outputs and modes


@mutation(2)
def extra_output(d: Draft) -> None:
    """Return an intermediate value too, which a rewrite must then keep."""
    name = d.choices.pick([name for name in _computed(d.program) if name not in d.program.outputs])
    d.program = replace(d.program, outputs=(*d.program.outputs, name))


@mutation(1.5)
def other_grad_mode(d: Draft) -> None:
    """Take the backward pass away, or add one."""
    if d.program.backward:
        frozen = edit.map_tensors(d.program, lambda tensor: replace(tensor, requires_grad=False))
        mode = d.choices.pick((GradMode.NO_GRAD, GradMode.INFERENCE))
        d.program = replace(frozen, grad_mode=mode)
    else:
        names = {t.name for t in _free_inputs(d) if t.role in (Role.ARGUMENT, Role.PARAMETER)}
        learning = edit.map_tensors(d.program, lambda t: replace(t, requires_grad=t.name in names))
        d.program = replace(learning, grad_mode=GradMode.ENABLED, random_incoming_grad=True)


@mutation(0.7)
def symbolic_sizes(d: Draft) -> None:
    d.program = replace(d.program, dynamic=True)


def _free_inputs(d: Draft) -> list[Tensor]:
    """The floats that share no memory, and may hold any values."""
    views = (t for call in d.program.calls for t in call if isinstance(t, Tensor) and t.alias_of)
    shared = {name for t in views for name in (t.name, t.alias_of)}
    own = (t for t in d.program.tensors if t.name not in shared and t.domain is Domain.ANY)
    return [t for t in own if t.dtype in (*_FLOATS, DType.FP64)]


def _computed(program: Program) -> list[str]:
    """The tensors that a later statement reads. The rest may be scratch space, or a library's."""
    read = {name for node in program.nodes for name in node.refs}
    return [name for name in runnable.intermediates(program) if name in read]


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
    """Insert this op after the statement that makes `name`, and make later uses read its result."""
    new = edit.fresh_name(program, "t")
    at = next(n for n, node in enumerate(program.nodes) if name in node.results)
    regions = program.nodes[at]
    added = Node(new, op, (Ref(name), *args), autocast=regions.autocast, no_grad=regions.no_grad)
    program = edit.substitute(program, {name: Ref(new)})
    added = replace(added, context=regions.context)
    return replace(program, nodes=(*program.nodes[: at + 1], added, *program.nodes[at + 1 :]))
