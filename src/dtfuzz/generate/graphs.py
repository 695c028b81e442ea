"""Whole programs, drawn afresh."""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.capture.observe import observe
from dtfuzz.dtypes import Domain, DType, Number
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.numbers import draw_number
from dtfuzz.generate.workbench import MAX_OPS
from dtfuzz.inputs import runnable
from dtfuzz.inputs.numbers import INTEGER_EDGES
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program import edit
from dtfuzz.program.graph import Input, Literal, Mode, Program, Role, Scalar
from dtfuzz.program.scope import Scope

MIN_OPS = 3
TRIES = 30  # whole programs; one fails when, say, a backward formula is missing
_BACKWARD_CHANCE = 0.25
_MODE_CHANCES = {Mode.DYNAMIC: 0.12, Mode.AUTOCAST: 0.05, Mode.EMULATE_CASTS: 0.06}
_DEAR_MODES = (Mode.BACKWARD, Mode.DYNAMIC)  # each doubles the cost of a graph
_ALSO_OUTPUT_CHANCE = 0.35  # a later comparison or cast would hide an intermediate's error
_EARLIER_CALL_CHANCE = 0.4
_REJECTED_CHANCE = 0.04
_OUT_OF_RANGE: tuple[Number, ...] = (*INTEGER_EDGES, 1e5, -1e39, -1, 0)


def generate(
    choices: Choices,
    scope: Scope,
    guide: Guide,
    max_ops: int = MAX_OPS,
    tries: int = TRIES,
    min_ops: int = MIN_OPS,
) -> Program | None:
    """None if the scope seems to allow no valid program."""
    guide = guide.for_graph(choices)
    if guide.is_chain and Mode.FORWARD in scope.modes:
        scope = replace(scope, modes=tuple(m for m in scope.modes if m not in _DEAR_MODES))
    for _ in range(tries):
        builder = Builder(choices, scope, guide, *draw_modes(choices, scope))
        size = max_ops if guide.is_chain else choices.between(min(min_ops, max_ops), max_ops)
        required_at = choices.below(size) if scope.required else None
        for n in range(size):
            builder.room = size - (required_at is not None and n < required_at)
            if n == required_at:
                builder.grow(guide.required_op(choices))
            elif not builder.is_full:
                builder.grow()
        if program := finish(builder):
            return program
    return None


def draw_modes(choices: Choices, scope: Scope) -> tuple[Program, bool]:
    """An empty program with its modes set, and whether it is to have a backward pass."""
    modes = scope.modes
    on = {mode: mode in modes and choices.chance(p) for mode, p in _MODE_CHANCES.items()}
    extras = [mode for mode in modes if mode in on]
    if len(extras) == len(modes) and not any(on.values()):
        on[choices.pick(extras)] = True  # plain forward graphs were not asked for
    only_backward = Mode.FORWARD not in modes
    backward = Mode.BACKWARD in modes and (only_backward or choices.chance(_BACKWARD_CHANCE))
    halves = [dtype for dtype in scope.dtypes if dtype.is_half] or [DType.BF16]
    header = Program(
        inputs=(),
        nodes=(),
        outputs=(),
        dynamic=on[Mode.DYNAMIC],
        autocast=choices.pick(halves) if on[Mode.AUTOCAST] else None,
        emulate_casts=on[Mode.EMULATE_CASTS],
        random_incoming_grad=backward and choices.chance(0.5),
    )
    return header, backward


def finish(builder: Builder) -> Program | None:
    """Choose the outputs, and keep the program if eager runs the whole of it."""
    choices, nodes = builder.choices, builder.nodes
    required = builder.scope.required
    if not nodes or (required and not any(node.op in required for node in nodes)):
        return None
    # A constructor reads only its lead's shape, so the lead's value would go unchecked.
    used = {n for node in nodes if CATALOGUE[node.op].family != "constructor" for n in node.refs}
    # A write to an argument shows in that argument, and returning it changes how it is compiled.
    used |= {node.name for node in nodes[:-1] if edit.written(node) in builder.inputs}
    outputs = [n.name for n in nodes if n.name not in used or choices.chance(_ALSO_OUTPUT_CHANCE)]
    if builder.backward and not any(builder.live[name].requires_grad for name in outputs):
        return None
    program = edit.tidy(builder.program(tuple(outputs)))
    if not eager_accepts(program):
        return None
    if program.dynamic and choices.chance(_EARLIER_CALL_CHANCE):
        varied = _with_earlier_call(choices, program)
        program = varied if eager_accepts(varied) else program
    return program


def sometimes_rejected(choices: Choices, program: Program) -> Program:
    """Now and then, give the last op a scalar that eager may refuse, as the compiler should too."""
    node = program.nodes[-1]
    slots = zip(CATALOGUE[node.op].slots, node.args, strict=False)
    positions = [
        n
        for n, (slot, arg) in enumerate(slots)
        if isinstance(slot, spec.Num | spec.Other) and isinstance(arg, Literal)
    ]
    if not positions or not choices.chance(min(1, _REJECTED_CHANCE * len(program.nodes))):
        return program
    scalar = Literal(choices.pick(_OUT_OF_RANGE))
    return edit.with_operand(program, node.name, choices.pick(positions), scalar)


def with_plain_values(program: Program) -> Program:
    return edit.map_tensors(program, lambda t: operands.plain(t) if t.role is Role.ARGUMENT else t)


def eager_accepts(program: Program, device: str = "cpu", as_it_is: bool = False) -> bool:
    """Whether it runs every call, on plain values unless it is to be run `as_it_is`."""
    safe = program if as_it_is else with_plain_values(program)
    fn = runnable.load(safe, device)
    constants = [getattr(fn, t.name) for t in safe.captured if t not in safe.state]
    versions = [constant._version for constant in constants]
    try:
        for args in runnable.calls(safe, device):
            observe(runnable.caller(safe, fn), args, safe.random_incoming_grad)
    except Exception:
        return False
    # A constant that the program writes to would carry one input set's values into the next.
    return versions == [constant._version for constant in constants]


def _with_earlier_call(choices: Choices, program: Program) -> Program:
    """Call the compiled function on other sizes and scalars first, to test what it kept of them."""
    fixed = {n for t in program.captured for n in t.shape}
    fixed |= {t.limit for t in program.tensors if t.domain is Domain.INDEX}
    sizes = sorted({n for t in program.tensors for n in t.shape if n > 1} - fixed)
    other = {size: size + choices.pick((3, 16, 1)) for size in sizes}

    def varied(item: Input) -> Input:
        if isinstance(item, Scalar):
            value = type(item.value)(DType.INT32.fit(draw_number(choices, spec.POSITIVE, False)))
            return replace(item, value=value + 0.25 if isinstance(value, float) else value)
        return replace(item, shape=tuple(other.get(size, size) for size in item.shape))

    earlier = tuple(map(varied, program.inputs))
    is_same = earlier == program.inputs
    return program if is_same else edit.with_calls(program, [earlier, program.inputs])
