"""Whole `ops` programs: short chains of catalogue ops, each op chosen with the guide's help."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch

from dtfuzz.capture.observe import observe
from dtfuzz.dtypes import Domain, DType, Number
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder, Snapshot, Value
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.numbers import draw_number
from dtfuzz.generate.op_calls import ATTEMPTS, OpCall
from dtfuzz.inputs import runnable
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.inputs.numbers import INTEGER_EDGES
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program import edit
from dtfuzz.program.graph import LARGE, Input, Literal, Mode, Program, Scalar, Tensor
from dtfuzz.program.scope import Scope
from dtfuzz.targets.private.versions import version_of

MIN_OPS, MAX_OPS, _MAX_OPS_IF_LARGE = 3, 9, 3
MAX_ELEMENTS = 2**17 + 64  # two of the largest inputs joined, and padded
MAX_RANK = 4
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
    """Draw a chain of `min_ops` to `max_ops` ops. None if the scope seems to allow none."""
    guide = guide.for_graph(choices)
    if guide.is_chain and Mode.FORWARD in scope.modes:
        scope = replace(scope, modes=tuple(m for m in scope.modes if m not in _DEAR_MODES))
    for _ in range(tries):
        chain = Chain(choices, scope, guide, *draw_modes(choices, scope))
        size = max_ops if guide.is_chain else choices.between(min(min_ops, max_ops), max_ops)
        required_at = choices.below(size) if scope.required else None
        for n in range(size):
            chain.max_ops = size - (required_at is not None and n < required_at)
            if n == required_at:
                chain.grow(guide.required_op(choices))
            elif not chain.is_full:
                chain.grow()
        if program := chain.finish():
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


class _Candidate(NamedTuple):
    """One way to extend a chain, with the guide's opinion of it."""

    state: Snapshot
    appeal: float
    fusions: int


class Chain:
    """An `ops` program while it is being drawn."""

    def __init__(
        self, choices: Choices, scope: Scope, guide: Guide, header: Program, backward: bool
    ) -> None:
        self.builder = Builder(
            choices, scope, header, 1, MAX_ELEMENTS, max_rank=MAX_RANK, on_plain_values=True
        )
        self.guide, self.backward, self.max_ops = guide, backward, MAX_OPS

    @property
    def is_full(self) -> bool:
        """An op on a large tensor is dear to run and judge 64 times, so such chains stay short."""
        is_large = any(isinstance(i, Tensor) and i.numel >= LARGE for i in self.builder.inputs)
        most = min(self.max_ops, _MAX_OPS_IF_LARGE) if is_large else self.max_ops
        return len(self.builder.nodes) >= most

    def grow(self, op: str | None = None) -> None:
        """Add a call of `op`, or of any op.

        Several valid calls are tried, as many as the guide asks for, and its favourite is kept.
        """
        builder, guide, start = self.builder, self.guide, self.builder.snapshot()
        favourites: list[_Candidate] = []
        for _ in range(guide.candidates):
            name = op or builder.choices.weighted(guide.weights)
            if uses := list(islice(self._candidates(start, name), guide.uses)):
                favourites.append(max(uses, key=lambda u: (u.appeal >= 0, u.appeal + u.fusions)))
        # Fusions do not count between ops: those that need a fresh operand would always lose.
        best = max(favourites, key=lambda use: use.appeal, default=None)
        if best is None or (best.appeal < 0 and op is None):
            builder.restore(start)
        else:
            builder.restore(best.state)

    def finish(self) -> Program | None:
        """Choose the outputs, and return the program if eager runs the whole of it."""
        builder = self.builder
        choices, nodes, required = builder.choices, builder.nodes, builder.scope.required
        if not nodes or (required and not any(node.op in required for node in nodes)):
            return None
        # A constructor reads only its lead's shape, so the lead's value would go unchecked.
        readers = (node for node in nodes if CATALOGUE[node.op].family != "constructor")
        used = {name for node in readers for name in node.refs}
        # A write to an argument shows in it, and returning it changes how it is compiled.
        inputs = {item.name for item in builder.inputs}
        used |= {node.name for node in nodes[:-1] if node.written in inputs}
        outputs = [
            Value(n.name)
            for n in nodes
            if n.name not in used or choices.chance(_ALSO_OUTPUT_CHANCE)
        ]
        if self.backward and not any(builder.held(value)[-1].requires_grad for value in outputs):
            return None
        program = builder.program(outputs)
        if not eager_accepts(program):
            return None
        if program.dynamic and choices.chance(_EARLIER_CALL_CHANCE):
            varied = _with_earlier_call(choices, program)
            program = varied if eager_accepts(varied) else program
        return program

    def _candidates(self, start: Snapshot, op: str) -> Iterator[_Candidate]:
        builder = self.builder
        for attempt in range(ATTEMPTS):
            if len(builder.nodes) > len(start.nodes):  # it still holds the last candidate
                builder.restore(start)
            call = OpCall(builder, self.backward, self.max_ops)
            if builder.attempt(partial(call.add, CATALOGUE[op], attempt)):
                yield self._rated()

    def _rated(self) -> _Candidate:
        """The chain as it is now, rated by its last statement."""
        builder, guide = self.builder, self.guide
        *earlier, node = builder.nodes
        types = {
            name: (DTYPES[held.dtype], tuple(held.shape))
            for name, held in builder.operands(node).items()
            if isinstance(held, torch.Tensor)
        }
        context = replace(builder.header, inputs=tuple(builder.inputs), nodes=tuple(earlier))
        appeal = guide.appeal(builder.choices, context, node, types, self.backward)
        return _Candidate(builder.snapshot(), appeal, guide.fusions(context, node))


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
    return edit.map_inputs(program, operands.plain_argument)


def eager_accepts(
    program: Program, device: str = "cpu", as_it_is: bool = False, allows_nan: bool = True
) -> bool:
    """Whether eager runs every call: on plain values, or on the program's own if `as_it_is`."""
    safe = program if as_it_is else with_plain_values(program)
    fn = runnable.load(safe, device)
    constants = [getattr(fn, t.name) for t in safe.captured if t not in safe.state]
    versions = list(map(version_of, constants))
    try:
        for args in runnable.calls(safe, device):
            results = observe(runnable.caller(safe, fn), args, safe.random_incoming_grad).values()
            if not allows_nan and any(
                r.float().isnan().any() for r in results if torch.is_tensor(r)
            ):
                return False
    except Exception:
        return False
    # A constant that the program writes to would carry one input set's values into the next.
    return versions == list(map(version_of, constants))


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
