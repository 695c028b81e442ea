"""Whole `blocks` programs: a style and a scale, then one to four blocks stacked."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from dtfuzz.dtypes import DType
from dtfuzz.generate.blocks import (  # noqa: F401  (they fill BLOCKS)
    attention,
    convolution,
    dense,
    ends,
    experts,
    fragments,
    joins,
    norms,
    optimisers,
    quantised,
)
from dtfuzz.generate.blocks.net import BLOCKS, DEPLOYED, Block, Net, Scale, Style, Takes
from dtfuzz.generate.blocks.patterns import instance
from dtfuzz.generate.blocks.samples import OpSample, called, samples
from dtfuzz.generate.builder import Refused, Value
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.memory import compute
from dtfuzz.generate.mutate import mutate
from dtfuzz.generate.settings import FREEZING, named_in
from dtfuzz.program.contexts import Context
from dtfuzz.program.graph import GradMode, Mode, Program, Role
from dtfuzz.program.scope import Scope
from dtfuzz.targets.patterns import Example, Pattern, patterns

MAX_STATEMENTS = 120
_IMAGE_RANKS = (3, 4, 5)
TRIES = 8
TOY = Scale(
    batches=(2, 1, 3, 4),
    lengths=(8, 5, 16, 4, 7, 17, 1, 33),
    widths=(16, 8, 32, 12, 24, 64, 48, 10, 17, 33),
    channels=(4, 8, 16, 3, 6, 32, 1, 17),
    sides=(8, 7, 12, 5, 9, 16, 14),
    classes=(10, 33, 64, 7, 130),
    room=2**17,
)
# The compiler changes its ways where strides pass 1,024, sums pass 4,096 and 8,192 terms, a
# product has over 10,240 rows, and a normalisation has 5 x 2^20 elements.
SCALES = {
    TOY: 84,
    Scale((2, 1, 8), (64, 128, 77), (128, 256, 96, 130), (32, 64, 24, 3), (28, 32, 19),
          (1000, 1031), 2**20, 3): 8,
    Scale((1, 2), (1, 3, 4), (1024, 768, 1030, 1536), (256, 130, 512, 384), (3, 7),
          (4099, 1025), 2**23, 2): 3,
    Scale((3, 5), (2048, 4099), (8, 16, 24, 4), (3, 8, 2, 4), (96, 131), (5, 33), 2**20, 2): 3,
    replace(TOY, classes=(8200, 32000, 50257), lengths=(4, 7), widths=(16, 8, 32, 24),
            room=2**21): 1.4,
    Scale((4, 8), (512, 1024), (768, 1024, 512, 640), (64, 128, 96, 3), (56, 112),
          (1000,), 2**23, 1): 0.6,
}  # fmt: skip
_DEPTHS = {1: 4, 2: 3.5, 3: 1.5, 4: 1}
_DTYPES = {DType.BF16: 5, DType.FP32: 3.5, DType.FP16: 2.5, DType.FP64: 0.2}
_TRAINING_CHANCE, _CALLS_CHANCE, _AUTOCAST_CHANCE, _FROZEN_CHANCE = 0.33, 0.16, 0.18, 0.28
_RESIDUAL_CHANCE, _CHECKPOINT_CHANCE = 0.25, 0.15
_LARGEST = 1000.0  # of an activation: beyond it the next product would overflow in fp16
_PATTERN_CHANCE, _NEAR_MISS_CHANCE = 0.25, 0.4
_MOST_INSTANCES = 4  # of one pattern or op in a program
_SHORT_PATTERNS, _SHORT_SAMPLES = 11, 6  # statements
_SAMPLE_CHANCE = 0.15
_PLAIN_MODES = (Mode.FORWARD, Mode.BACKWARD)
_ATTEMPTS_PER_BLOCK, _ATTEMPTS_PER_PATTERN, _ATTEMPTS_PER_SAMPLE = 6, 10, 6


def generate(choices: Choices, scope: Scope, first: Block | None = None) -> Program | None:
    """Draw a model, a pattern or an OpInfo sample; or a model that starts with the block `first`.

    None if the scope seems to allow no such program.
    """
    for _ in range(TRIES):
        if not first and choices.chance(_PATTERN_CHANCE) and patterns():
            program = from_pattern(choices, scope, _draw_pattern(choices))
        elif not first and choices.chance(_SAMPLE_CHANCE):
            program = from_samples(choices, scope, choices.pick([*samples().values()]))
        else:
            n = new_net(choices, scope, wants_freezing=first in DEPLOYED and choices.chance(0.8))
            program = _stacked(n, first) if n else None
        if program:
            return program
    return None


def from_pattern(
    choices: Choices, scope: Scope, pattern: Pattern, exactly: bool = False
) -> Program | None:
    """One of the compiler's patterns or, unless it is wanted `exactly`, perhaps a near miss."""
    # Without gradients a pattern's dropout is off, and it is then the same as another pattern.
    dropping = [f for f in pattern.forms if isinstance(f, Example) and f.trains and f.drops]
    form = choices.pick(dropping if exactly and dropping else pattern.forms)
    trains = form.trains if isinstance(form, Example) else None
    trains = False if pattern.needs_freezing else trains
    modes = {True: [Mode.BACKWARD], False: [Mode.FORWARD], None: _PLAIN_MODES}[trains]
    modes = [*modes, *(() if exactly else set(Mode) - set(_PLAIN_MODES))]
    narrowed = replace(scope, modes=tuple(m for m in scope.modes if m in modes) or scope.modes)
    n = new_net(choices, narrowed, TOY, pattern.needs_freezing)
    if n is None:
        return None
    results: list[Value] = []
    for _ in range(_ATTEMPTS_PER_PATTERN):
        if (result := extend(n, partial(instance, form, n))) is not None:
            results.append(n.value_of(result))
        # Short ones are drawn several times over, as most of their cost is in starting to compile.
        if len(results) == _MOST_INSTANCES or len(n.nodes) > _SHORT_PATTERNS:
            break
    if not results or not (program := finished(n, results)):
        return None
    if scope.draws_settings:
        needed = (*pattern.settings, *named_in(pattern.reads, scope))
        program = replace(program, settings=(*program.settings, *needed))
    is_missed = not exactly and choices.chance(_NEAR_MISS_CHANCE)
    return (is_missed and mutate(choices, scope, program, is_near=True)) or program


def from_samples(choices: Choices, scope: Scope, given: list[OpSample]) -> Program | None:
    """One op, called as a few of these samples call it."""
    if (n := new_net(choices, scope, TOY)) is None:
        return None
    left, results = list(given), []
    for _ in range(_ATTEMPTS_PER_SAMPLE):
        sample = choices.pick(left)
        if (result := extend(n, partial(called, sample, n))) is not None:
            results.append(n.value_of(result))
            left.remove(sample)
        if not left or len(results) == _MOST_INSTANCES or len(n.nodes) > _SHORT_SAMPLES:
            break
    return finished(n, results) if results else None


def _draw_pattern(choices: Choices) -> Pattern:
    known = patterns()
    return known[choices.weighted({n: each.weight for n, each in enumerate(known)})]


def new_net(
    choices: Choices, scope: Scope, scale: Scale | None = None, wants_freezing: bool = False
) -> Net | None:
    dtypes = {dtype: weight for dtype, weight in _DTYPES.items() if dtype in scope.dtypes}
    if not dtypes:
        return None
    modes, scale = set(scope.modes), scale or choices.weighted(SCALES)
    plain = not modes.isdisjoint((Mode.FORWARD, Mode.BACKWARD))
    asked = None if plain or not modes else choices.pick(scope.modes)

    def on(mode: Mode, chance: float) -> bool:
        return mode is asked or (mode in modes and choices.chance(chance))

    training_chance = 0 if wants_freezing else _TRAINING_CHANCE
    trains = on(Mode.BACKWARD, training_chance if Mode.FORWARD in modes else 1)
    style = Style(scale, choices.weighted(dtypes), trains, channels_last=choices.chance(0.35))
    header = Program((), (), (), fullgraph=choices.chance(0.2))
    header = replace(
        header, random_incoming_grad=trains, emulate_casts=on(Mode.EMULATE_CASTS, 0.05)
    )
    if on(Mode.AUTOCAST, _AUTOCAST_CHANCE):
        half = choices.pick([d for d in (DType.BF16, DType.FP16) if d in dtypes] or [DType.BF16])
        style = replace(style, dtype=DType.FP32 if DType.FP32 in dtypes else half)
        if choices.chance(0.6):
            header = replace(header, autocast=half)
        else:
            style = replace(style, autocast=half)
    given, drawn = dict(scope.settings).get(FREEZING), choices.chance(_FROZEN_CHANCE)
    freezes = given or (given is None and scope.draws_settings and (drawn or wants_freezing))
    if not trains and freezes:
        style = replace(style, is_frozen=True)
        header = replace(header, settings=() if given else ((FREEZING, True),))
    elif choices.chance(0.2):
        style = replace(style, role=Role.ARGUMENT)
    if not trains and (freezes or choices.chance(0.8)):
        header = replace(header, grad_mode=choices.pick((GradMode.NO_GRAD, GradMode.INFERENCE)))
    calls = 1
    if on(Mode.DYNAMIC, _CALLS_CHANCE if scale.depth > 2 else 0.04):
        header = replace(header, dynamic=choices.pick((None, None, True)))
        calls = 2 if trains else choices.pick((2, 2, 3))
    return Net(choices, scope, header, calls, style)


def varied(n: Net, sizes: tuple[int, ...], chance: float = 0.7) -> int:
    """Draw one of these sizes. In a program of several calls, it may differ between them."""
    last = n.pick(*sizes)
    if n.calls == 1 or not n.chance(chance):
        return last
    earlier = [n.pick(*sizes, last + 1, 2 * last) for _ in range(n.calls - 1)]
    return n.argument([*earlier, last])


def finished(n: Net, outputs: list[Value]) -> Program | None:
    program = n.program([*outputs, *n.kept])
    if program.dynamic and n.chance(0.5):
        program = replace(program, earlier=())
    has_required = not n.scope.required or not set(program.ops).isdisjoint(n.scope.required)
    fits = 0 < len(program.nodes) <= MAX_STATEMENTS and has_required and bool(program.tensors)
    return program if fits and program.backward == n.trains else None


def extend(n: Net, code: Callable[[], Tensor]) -> Tensor | None:
    """Trace the code and return its result. None if its values or gradients are not ordinary."""
    made: list[Tensor] = []
    kept = len(n.kept)

    def checked() -> None:
        made.append(code())
        try:
            with n.paused():
                _require_ordinary(n, n.value_of(made[0]))
        except RuntimeError as error:  # a write has spoilt a view, or what the backward pass needs
            raise Refused from error

    if n.trace(checked):
        return made[0]
    del n.kept[kept:]
    return None


def _stacked(n: Net, first: Block | None) -> Program | None:
    # Compiling takes twice as long with gradients, and again with each call.
    deepest = min(n.scale.depth, 4 - n.trains - (n.calls > 1) - (n.trains and n.calls > 1))
    depth = min(n.choices.weighted(_DEPTHS), deepest)
    stack = _Stack(n)
    for level in range(depth):
        for _ in range(_ATTEMPTS_PER_BLOCK):
            chosen = first if first and not level else stack.next_block(level == depth - 1)
            if stack.add(chosen):
                break
        if stack.x is None or len(n.nodes) > MAX_STATEMENTS // 2:
            break
    if stack.x is None:
        return None
    if n.scope.required:
        steps: list[Callable[[], object]] = [
            partial(compute.catalogue, n, n.pick(*n.scope.required))
        ]
        stack.add(lambda n, x: fragments.spliced(n, x, steps))
    return finished(n, [n.value_of(stack.x)])


class _Stack:
    def __init__(self, n: Net) -> None:
        self.n = n
        self.x: Tensor | None = None
        self._is_image = False
        self._used: list[Block] = []

    def next_block(self, is_last: bool) -> Block:
        """Draw a block. Images mostly stay images, and a model sometimes repeats its blocks."""
        if self._used and self.n.chance(0.1):
            return self.n.pick(*self._used)
        weights = {}
        for each, (takes, weight) in BLOCKS.items():
            if takes is not Takes.LAST or is_last:
                is_foreign = self._used and (takes is Takes.IMAGE) != self._is_image
                weights[each] = weight * (0.15 if is_foreign else 1)
        return self.n.choices.weighted(weights)

    def add(self, chosen: Block) -> bool:
        takes = BLOCKS.get(chosen, (None, 0))[0]
        y = extend(self.n, lambda: self._wrapped(chosen, takes, self._adapted(takes)))
        if y is not None:
            self.x, self._is_image = y, takes is Takes.IMAGE
            self._used.append(chosen)
        return y is not None

    def _wrapped(self, chosen: Block, takes: Takes | None, x: Tensor) -> Tensor:
        n = self.n
        if takes is Takes.IMAGE and x.dim() not in _IMAGE_RANKS:
            raise Refused
        with contextlib.ExitStack() as regions:
            if n.trains and n.chance(_CHECKPOINT_CHANCE):
                regions.enter_context(n.region(context=Context.CHECKPOINT))
            if n.style.autocast and n.chance(0.85):
                regions.enter_context(n.region(autocast=n.style.autocast))
            elif n.header.autocast and n.chance(0.1):
                regions.enter_context(n.region(autocast=DType.FP32))
            if takes not in (Takes.FEATURES, Takes.TOKENS) or not n.chance(_RESIDUAL_CHANCE):
                return chosen(n, x)
            before = n.chance(0.6)
            y = chosen(n, norms.norm(n, x) if before else x)
            y = dense.combine(n, y, x) if y.shape == x.shape else y
            return y if before else norms.norm(n, n.tap(y, 0.3))

    def _adapted(self, takes: Takes | None) -> Tensor:
        """The activation as the block takes it, or the model's first input."""
        n, x = self.n, self.x
        if x is None:
            return self._first_input(takes)
        if takes is None:
            return x
        if takes is Takes.IMAGE and not self._is_image:
            x = x.transpose(1, 2) if x.dim() == 3 else x.unsqueeze(-1)
            return x.unflatten(2, (n.divisor(x.size(2), 4), -1)) if n.chance(0.6) else x
        if takes is not Takes.IMAGE and self._is_image:
            if takes is not Takes.TOKENS and n.chance(0.5):
                return x.mean(tuple(range(2, x.dim()))) if n.chance(0.6) else torch.flatten(x, 1)
            return x.flatten(2).transpose(1, 2)
        return x.unsqueeze(0) if takes is Takes.TOKENS and x.dim() == 2 else x

    def _first_input(self, takes: Takes | None) -> Tensor:
        n, scale = self.n, self.n.scale
        batch = varied(n, scale.batches)
        if takes is Takes.IMAGE:
            side, rank = varied(n, scale.sides, 0.4), n.choices.weighted({2: 7, 1: 1.5, 3: 1})
            sides = [n.pick(*scale.sides) if n.chance(0.2) else side for _ in range(min(rank, 2))]
            depth = [n.pick(3, 4, 5)] if rank == 3 else []
            return n.input(batch, n.pick(*scale.channels), *depth, *sides, image=True)
        if takes is not Takes.TOKENS and n.chance(0.4):
            return n.input(varied(n, scale.lengths, 1) * n.pick(*scale.batches), n.width())
        return n.input(batch, varied(n, scale.lengths), n.width())


def _require_ordinary(n: Net, last: Value) -> None:
    outputs = [tensor for value in (last, *n.kept) for tensor in n.held(value)]
    for tensor in n.held(last):
        is_usable = tensor.numel() and tensor.is_floating_point()
        largest = float(tensor.detach().abs().max()) if is_usable else 0
        if not 0 < largest < (_LARGEST if tensor.dim() else float("inf")):
            raise Refused
    if any(tensor.float().isnan().any() for tensor in outputs):
        raise Refused
    roots = [tensor for tensor in outputs if tensor.requires_grad]
    inputs = (tensor for item in n.inputs for tensor in n.held(Value(item.name)))
    leaves = [t for t in inputs if isinstance(t, Tensor) and t.requires_grad]
    if roots and leaves:
        ones = list(map(torch.ones_like, roots))
        gradients = torch.autograd.grad(roots, leaves, ones, True, allow_unused=True)
        if not all(gradient is None or gradient.isfinite().all() for gradient in gradients):
            raise Refused
