"""Whole `memory` programs: their calls, inputs, statements and outputs."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch

from dtfuzz.dtypes import DType, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder, Value
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.memory import compute, moves, views, writes
from dtfuzz.generate.memory.operands import fresh, recipe
from dtfuzz.oracle import exactness
from dtfuzz.program.graph import GradMode, Layout, Mode, Program, Role, Tensor
from dtfuzz.program.scope import Scope

MIN_STATEMENTS, MAX_STATEMENTS = 6, 40
TRIES = 8
_USUAL_STATEMENTS = 22  # most stay below: a write is the likelier to meet a related read
_ATTEMPTS_PER_STATEMENT = 5
_SIZES = {2: 3, 3: 4, 4: 5, 5: 2, 6: 2, 8: 3, 1: 0.7, 9: 1, 16: 1.5, 17: 1, 33: 0.7}
_RANKS = {1: 3, 2: 6, 3: 2, 4: 0.8}
# Either side of where strides are padded (1,024), sums cascade (4,096), reductions split (8,192)
# and mix their order (5 x 2^20).
_MEDIUM: tuple[Shape, ...] = (
    (3, 1023),
    (4, 1025),
    (1030, 3),
    (2, 4099),
    (8191,),
    (2, 8200),
    (8200, 2),
    (130, 67),
    (2, 9, 33, 17),
    (40000,),
)
_LARGE: tuple[Shape, ...] = ((1100, 1030), (2**20 + 3,), (5200, 1024), (8192, 768), (10**7,))
# More blocks than a GPU runs at once: in fewer, all have read before any writes.
_ON_GPU: tuple[Shape, ...] = (*[(1572, 1572)] * 3, (2_500_003,), (5200, 1024), (12, 200_003))
_HUGE: tuple[Shape, ...] = ((2**31 + 17,), (3, 2**30), (2**30 + 1, 2))
_MEDIUM_CHANCE, _LARGE_CHANCE, _ON_GPU_CHANCE, _HUGE_CHANCE = 0.08, 0.004, 0.2, 0.01
_ROOM = 2**12  # elements in any result of a small program; four times the input in the others
_BACKWARD_CHANCE, _CALLS_CHANCE, _DYNAMIC_CHANCE = 0.15, 0.14, 0.05  # each doubles the cost
_MIXED_CHANCE, _SHARED_CHANCE, _STATE_CHANCE = 0.25, 0.08, 0.1
_ALSO_OUTPUT_CHANCE = 0.12
# These moves add nothing up and need no index as long as a dimension.
_AT_ANY_SIZE: tuple[moves.Move, ...] = (
    *(views.cut, views.permute, compute.copy, compute.flip, compute.join, compute.arithmetic),
    *(writes.update, writes.overwrite, writes.copy_into),
)


def generate(choices: Choices, scope: Scope, most: int = MAX_STATEMENTS) -> Program | None:
    """Draw a program of at most `most` statements. None if the scope seems to allow none."""
    if (
        "cpu" not in scope.devices
        and choices.chance(_HUGE_CHANCE)
        and (huge := _huge(choices, scope))
    ):
        return huge
    for _ in range(TRIES):
        shape, backward = _draw_shape(choices, scope), _is_backward(choices, scope)
        if not backward and {Mode.FORWARD, Mode.DYNAMIC}.isdisjoint(scope.modes):
            return None
        header, calls = _draw_header(choices, scope, backward, math.prod(shape) <= _ROOM)
        room = max(_ROOM, (1 if _is_large(shape) else 4) * math.prod(shape))
        b = Builder(choices, scope, header, calls, room, exactness.watching)
        if not b.attempt(partial(_declare_inputs, b, shape, backward)):
            continue
        longest = choices.pick((_USUAL_STATEMENTS,) * 4 + (MAX_STATEMENTS,))
        longest = min(most, MIN_STATEMENTS + 2 if _is_large(shape) else longest)
        program = grown(b, choices.between(min(MIN_STATEMENTS + 2, longest), longest), most)
        if program and program.backward == backward:
            return program
    return None


def grown(
    b: Builder,
    length: int,
    most: int = MAX_STATEMENTS,
    among: Collection[moves.Move] = moves.MOVES,
) -> Program | None:
    """Make moves from `among` until there are about `length` statements, and choose the outputs."""
    # Each program favours a few moves, so that rare ones meet each other (swarm testing).
    weights = {move: moves.MOVES[move] * b.choices.pick((1, 1, 0.2, 4)) for move in among}
    required, required_at = b.scope.required, b.choices.below(length)
    for _ in range(length * _ATTEMPTS_PER_STATEMENT):
        if required and len(b.nodes) >= required_at:
            if not b.attempt(lambda: compute.catalogue(b, b.choices.pick(b.scope.required))):
                continue
            required = ()
        if len(b.nodes) >= length:
            break
        b.attempt(partial(b.choices.weighted(weights), b))
    outputs = _outputs(b)
    if not outputs:
        return None
    program = b.program(outputs)
    has_required = not b.scope.required or not set(program.ops).isdisjoint(b.scope.required)
    fits = min(MIN_STATEMENTS, most // 2 or 1) <= len(program.nodes) <= most and has_required
    return program if fits and exactness.objection(program) is None else None


def _huge(choices: Choices, scope: Scope) -> Program | None:
    """A program on over 2^31 elements, where indices need 64 bits. Eager runs two small sizes."""
    if DType.INT8 not in scope.dtypes or Mode.FORWARD not in scope.modes or scope.required:
        return None
    whole = Tensor("x0", DType.INT8, choices.pick(_HUGE), (1, -2, 3, 0, 2, -1, -3))
    (small,) = exactness.scaled_down(Program((whole,), (), ())).tensors
    other = replace(small, shape=tuple(2 * n if n == max(small.shape) else n for n in small.shape))
    b = Builder(choices, scope, Program((), (), ()), 2, 2 * other.numel, exactness.watching)
    b.declare([other, small])
    program = grown(b, MIN_STATEMENTS, among=_AT_ANY_SIZE)
    if program is None or [getattr(item, "values", None) for item in program.inputs] != [
        whole.values
    ]:
        return None
    return replace(program, inputs=(whole,), earlier=())


def _is_large(shape: Shape) -> bool:
    return shape in _LARGE + _ON_GPU


def _draw_shape(choices: Choices, scope: Scope) -> Shape:
    if "cpu" not in scope.devices and choices.chance(_ON_GPU_CHANCE):
        return choices.pick(_ON_GPU)
    if choices.chance(_LARGE_CHANCE):
        return choices.pick(_LARGE)
    if choices.chance(_MEDIUM_CHANCE):
        return choices.pick(_MEDIUM)
    rank = choices.weighted(_RANKS)
    outer = tuple(min(choices.weighted(_SIZES), 12 - 2 * rank) for _ in range(rank - 1))
    return (*outer, outer[-1] if outer and choices.chance(0.3) else choices.weighted(_SIZES))


def _is_backward(choices: Choices, scope: Scope) -> bool:
    can = Mode.BACKWARD in scope.modes and any(dtype.is_float for dtype in scope.dtypes)
    return can and (Mode.FORWARD not in scope.modes or choices.chance(_BACKWARD_CHANCE))


def _draw_header(
    choices: Choices, scope: Scope, backward: bool, small: bool
) -> tuple[Program, int]:
    """An empty program with its modes set, and its number of calls."""
    header = Program((), (), (), fullgraph=choices.chance(0.2))
    if not backward and choices.chance(0.15):
        header = replace(header, grad_mode=choices.pick((GradMode.NO_GRAD, GradMode.INFERENCE)))
    if Mode.DYNAMIC not in scope.modes:
        return header, 1
    if small and choices.chance(_CALLS_CHANCE):
        cached = (("fx_graph_cache", True),) if choices.chance(0.3) else ()
        header = replace(header, dynamic=choices.pick((None, None, True)), settings=cached)
        return header, choices.pick((2, 2, 2, 3, 3, 4, 5))
    only_dynamic = {Mode.FORWARD, Mode.BACKWARD}.isdisjoint(scope.modes)
    return replace(header, dynamic=only_dynamic or choices.chance(_DYNAMIC_CHANCE)), 1


def _declare_inputs(b: Builder, shape: Shape, backward: bool) -> None:
    choices, dtypes = b.choices, b.scope.dtypes
    if _is_large(shape):
        dtypes = tuple(dtype for dtype in dtypes if dtype.bits <= 32)
    dtype = operands.draw_dtype(choices, dtypes, backward)
    shapes = [_other_sizes(choices, shape) for _ in range(b.calls - 1)] + [shape]
    marked = (
        (choices.below(len(shape)),) if b.header.dynamic is None and choices.chance(0.25) else ()
    )
    count = choices.pick((1, 2, 2, 3))
    # Whether inputs overlap may differ from call to call, which only a guard can notice.
    shares = count > 1 and not backward and choices.chance(_SHARED_CHANCE * min(b.calls, 2))
    sharing = [shares and (b.calls == 1 or choices.chance(0.6)) for _ in shapes]
    pools = [
        Tensor("", dtype, (2 * math.prod(s) + 1,), role=Role.STORAGE, recipe=recipe(b, dtype))
        for s in shapes
    ]
    pool = b.declare(pools).name if shares else None
    for n in range(count):
        own = operands.draw_dtype(choices, dtypes) if n and choices.chance(_MIXED_CHANCE) else dtype
        layout = operands.draw_layout(choices, shape)
        variants: list[Tensor] = []
        for sizes, is_shared in zip(shapes, sharing, strict=True):
            if variants and choices.chance(0.1):
                layout = operands.draw_layout(choices, shape)
            if variants and choices.chance(0.05):
                own = operands.draw_dtype(choices, dtypes, own.is_float)
            learns = backward and own.is_float and (not n or choices.chance(0.5))
            item = Tensor("", own, sizes, (), layout, requires_grad=learns, dynamic_dims=marked)
            item = replace(item, recipe=recipe(b, own))
            variants.append(
                _window_on(choices, replace(item, dtype=dtype), pool) if is_shared else item
            )
        if n and b.calls == 1 and not shares and choices.chance(_STATE_CHANCE):
            role = Role.PARAMETER if variants[0].requires_grad else Role.BUFFER
            variants = [replace(variants[0], role=role)]
        b.declare(variants)


def _other_sizes(choices: Choices, shape: Shape) -> Shape:
    """A shape for an earlier call. Equal sizes mostly stay equal, as the compiler may assume."""

    def other(size: int) -> int:
        return choices.pick((size, size, size + 1, size + 2, 2 * size, size + 1, 1, size + 8, 0))

    new = {size: other(size) for size in shape}
    return tuple(other(size) if choices.chance(0.1) else new[size] for size in shape)


def _window_on(choices: Choices, item: Tensor, pool: str | None) -> Tensor:
    stride = torch.empty(item.shape, device="meta").stride()
    offset = choices.pick((0, 1, item.numel, item.numel // 2, stride[0] if item.numel else 0))
    return replace(
        item, layout=Layout.CONTIGUOUS, recipe=None, alias_of=pool, stride=stride, offset=offset
    )


def _outputs(b: Builder) -> list[Value]:
    """The values that no statement reads, and a few others, views and inputs among them."""
    read = {n for node in b.nodes for n in node.refs if n != node.written}
    made = {name for node in b.nodes for name in node.results}
    unread = [v for v in b.values if v.name in made - read and not b.choices.chance(0.1)]
    others = [
        v for v in b.values if b.choices.chance(_ALSO_OUTPUT_CHANCE / (1 if v.name in made else 4))
    ]
    outputs = []
    for value in dict.fromkeys([*unread, *others]):
        if not b.held(value)[-1].requires_grad:
            outputs.append(value)
        elif _differentiates(b, value):
            weighed = b.choices.chance(0.7) and b.attempt(partial(_weigh, b, value))
            outputs.append(b.values[-1] if weighed else value)
    return outputs


def _weigh(b: Builder, value: Value) -> Value:
    """Multiply by a new input, so that the gradient differs between elements and stays exact."""
    assert value.dtype
    return b.call("mul_operator", value, fresh(b, value.dtype, value.shapes, usable=False))


def _differentiates(b: Builder, value: Value) -> bool:
    """Whether its backward pass runs. A later write may have spoilt what that needs."""
    try:
        for tensor in b.held(value):
            tensor.backward(torch.ones_like(tensor), retain_graph=True)
    except RuntimeError:
        return False
    return True
