"""What a replay needs to know about a step, worked out once per tape."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch

from dtfuzz.capture.storages import StorageView
from dtfuzz.dtypes import DType
from dtfuzz.inputs.dtypes import DTYPES, HALVES, identical
from dtfuzz.oracle.black_box import BlackBox
from dtfuzz.oracle.bounds import DIVIDE_ULPS, PARTIAL_GRADIENT, Bound, bound_of
from dtfuzz.oracle.compare import is_fp8
from dtfuzz.oracle.tape import Args, Step, Tape, map_args, map_items, views_in
from dtfuzz.targets.private import dispatch

# Arguments that select elements, and are never converted to the op's dtype.
_SELECTORS = frozenset({"condition", "mask", "index", "indices", "target", "sorter", "repeats"})
_NUMBER_TYPES = ("number", "float", "Tensor")
_LONGEST_CHAIN = 4096  # of fp32 additions: Inductor's CPU loops cascade beyond it, GPUs far sooner
# What attention's backward kernels are given to save them work, each in a layout of its own.
_SAVED = ("logsumexp", "cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset")
_ADD_TO_SELF = ("addmm", "baddbmm", "addbmm", "addmv", "addr")
# The CPU's kernels round a Python scalar to 16 bits, and an accelerator's keep it in fp32.
_WHOLE_SCALARS = ("add", "sub")
_PROBE_SIZE = 512
_PROBE_AGREEMENT = 0.98  # below it, eager's kernel is more than one rounding of the exact result


@dataclass(frozen=True, eq=False)
class Plan:
    step: Step
    bound: Bound
    device: torch.device
    on_accelerator: bool
    is_simulated: bool
    dtype: torch.dtype | None  # what the op computes in
    args: Args  # without those that give only a shape or a device
    converts: bool  # it converts its operands to `dtype` first
    scalars: tuple[Args, ...]  # the ways to round its Python scalars, as eager's come first
    as_eager: int  # how many of them eager might be using
    length: int  # an upper estimate of the terms in one result

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.is_floating_point

    @property
    def limits(self) -> torch.finfo:
        """Those of the dtype that its kernel computes in."""
        return torch.finfo(torch.float64 if self.dtype is torch.float64 else torch.float32)

    @property
    def may_flush(self) -> bool:
        return self.on_accelerator and self.dtype in (torch.float32, *HALVES)

    @property
    def calls_library(self) -> bool:
        return self.is_float and self.bound.ulps > DIVIDE_ULPS

    @property
    def may_end_in_product(self) -> bool:
        """Whether an FMA may take in its last step: a quotient and `exp` end in one too."""
        return bool(self.bound.ulps) and self.name not in ("add", "sub")

    @property
    def is_padded(self) -> bool:
        args = self.args
        return self.name.startswith("convolution") and (any(args["padding"]) or args["transposed"])

    @property
    def op(self) -> Any:
        return self.bound.reference or self.step.op

    @property
    def is_black_box(self) -> bool:
        return isinstance(self.step.op, BlackBox)

    @property
    def chain(self) -> int:
        """How many terms a kernel may add up one after another."""
        is_unlimited = self.bound.rounds_inside or self.dtype is torch.float64
        longest = self.length if is_unlimited else min(self.length, _LONGEST_CHAIN)
        return longest if self.bound.accumulates else 0

    @property
    def numbers(self) -> list[float]:
        return [value for value in self.args.values() if isinstance(value, int | float)]

    @property
    def operand_names(self) -> list[str]:
        return [name for name, value in self.args.items() if views_in(value)]

    @property
    def operands(self) -> list[StorageView]:
        return views_in(*self.args.values())

    @property
    def has_narrow_operand(self) -> bool:
        """Whether eager's kernel may compute a part in less precision than a replay does."""
        operands = (operand.dtype for operand in self.operands)
        floats = {dtype for dtype in (self.dtype, *operands) if dtype and dtype.is_floating_point}
        return len(floats) > 1 or not floats.isdisjoint(HALVES)

    @property
    def disputed_scalar(self) -> tuple[str, bool]:
        """The scalar that may be rounded otherwise than in eager, and whether eager rounds it."""
        eagers = self.scalars[0]
        name = next(k for k, value in self.scalars[-1].items() if value != eagers[k])
        return name, eagers[name] == torch.tensor(eagers[name], dtype=self.dtype).item()

    def own_dtype(self, name: str, operand: StorageView) -> torch.dtype | None:
        """The dtype in which to hand an operand to eager's own kernel."""
        # With a row dimension added, a 0-d operand would take part in promotion as it should not.
        is_kept = operand.dtype.is_floating_point and operand.shape
        return (
            self.dtype
            if self.converts and not (is_kept or is_selector(name, operand))
            else operand.dtype
        )


def plans(tape: Tape) -> list[Plan]:
    sums = [step for step in tape.steps if step.backward and step.name == "add"]
    added = {view.storage for step in sums for view in views_in(*step.args.values())}
    partial = {step for step in sums if step.outs[0] and step.outs[0].storage in added}
    return [_plan(s, PARTIAL_GRADIENT if s in partial else bound_of(s), tape) for s in tape.steps]


def opmath(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a kernel computes in."""
    return torch.float32 if dtype in HALVES or is_fp8(dtype) else dtype


def half_eps(*dtypes: torch.dtype | None) -> float:
    """The largest eps of the 16-bit ones, or zero."""
    return max((torch.finfo(dtype).eps for dtype in dtypes if dtype in HALVES), default=0.0)


def _plan(step: Step, bound: Bound, tape: Tape) -> Plan:
    args = _value_arguments(step, bound)
    dtype = _working_dtype(step, args, bound)
    converts = bound.pointwise or bound.promotes or "dtype" in args
    scalars, as_eager = _scalar_roundings(step, args, dtype, bound, tape.device)
    if tape.is_simulated and step.kernel_name in _WHOLE_SCALARS:
        as_eager = len(scalars)
    operands = views_in(*args.values())
    outs = step.outs[:1] if bound.reference else step.outs[-1:]
    results = max((math.prod(out.shape) for out in outs if out), default=1)
    sizes = [n for w in operands for n in (*w.shape, math.prod(w.shape) // max(results, 1))]
    place = tape.device, tape.on_accelerator, tape.is_simulated
    return Plan(step, bound, *place, dtype, args, converts, scalars, as_eager, max([1, *sizes]))


def is_selector(name: str, view: StorageView) -> bool:
    return name in _SELECTORS and not view.dtype.is_floating_point


def _value_arguments(step: Step, bound: Bound) -> Args:
    dropped = ("device", "pin_memory", *(_SAVED if bound.reference else ()))
    args = {k: v for k, v in step.args.items() if k not in dropped}
    if args.get("dtype") is None:
        args.pop("dtype", None)
    out = next(iter(step.outs), None)
    shape_only = step.name.endswith("_like") or step.name.startswith("new_")
    # With a beta of zero, `addmm` and its kin promise to ignore `self`, even a NaN in it.
    ignored = step.name in ("fill", "zero") or (args.get("beta") == 0 and step.name in _ADD_TO_SELF)
    if out and "self" in args and (shape_only or ignored):
        args["self"] = torch.zeros(args["self"].shape, dtype=out.dtype)
    if step.name == "nan_to_num" and out and out.dtype.is_floating_point:
        # The defaults are the limits of its own dtype, whatever dtype it is replayed in.
        limit = torch.finfo(out.dtype).max
        defaults = {"posinf": limit, "neginf": -limit}
        args |= {name: value for name, value in defaults.items() if args.get(name) is None}
    return args


def _working_dtype(step: Step, args: Args, bound: Bound) -> torch.dtype | None:
    operands = [w for name, v in args.items() for w in views_in(v) if not is_selector(name, w)]
    outs = [out.dtype for out in step.outs if out]
    if bound.pointwise and outs[0] is torch.bool:
        pair = [args[name] for name in ("self", "other") if name in args]
        samples = [map_items(value, StorageView, _stand_in) for value in pair]
        return torch.result_type(*samples) if len(samples) == 2 else operands[0].dtype
    if bound.promotes:
        return functools.reduce(torch.promote_types, (operand.dtype for operand in operands))
    if bound.pointwise or "dtype" in args:
        return outs[0]
    return next((d for d in (*outs, *(w.dtype for w in operands)) if d.is_floating_point), None)


def _stand_in(view: StorageView) -> torch.Tensor:
    return torch.zeros((1,) if view.shape else (), dtype=view.dtype)


def _scalar_roundings(
    step: Step, args: Args, dtype: torch.dtype | None, bound: Bound, device: torch.device
) -> tuple[tuple[Args, ...], int]:
    if isinstance(step.op, BlackBox) or dtype not in (torch.float32, *HALVES):
        return ({},), 1
    options: dict[str, list[Any]] = {}
    for parameter in dispatch.parameters_of(step.op):
        value = args.get(parameter.name)
        is_number = any(name in str(parameter.type) for name in _NUMBER_TYPES)
        if is_number and isinstance(value, int | float) and math.isfinite(value):
            fitted = dict.fromkeys(kind.fit(value) for kind in (DType.FP32, DTYPES[dtype]))
            if math.isinf(DType.FP32.fit(value)) and not bound.pointwise:
                fitted[value] = None  # Python may fold it into a constant that fp32 does hold
            # The length of a range must not change, and an unchanged int must stay an int.
            if step.name != "arange" and list(fitted) != [value]:
                options[parameter.name] = list(fitted)
    ways = [dict(zip(options, way, strict=True)) for way in itertools.product(*options.values())]
    if len(ways) == 1 or not bound.pointwise:
        return tuple(ways), len(ways)
    eagers = _probe(step, args, ways, dtype, device)
    return (*eagers, *(way for way in ways if way not in eagers)), len(eagers)


def _probe(
    step: Step, args: Args, ways: list[Args], dtype: torch.dtype, device: torch.device
) -> list[Args]:
    """The roundings that explain what eager does on this device with values near the scalars."""
    generator = torch.Generator().manual_seed(0)
    anchors = torch.tensor([1.0, *(float(value) for value in ways[-1].values())])

    def values(view: StorageView) -> torch.Tensor:
        if view.dtype is torch.bool:
            return torch.rand(_PROBE_SIZE, generator=generator) < 0.5
        picks = anchors[torch.randint(len(anchors), (_PROBE_SIZE,), generator=generator)]
        factors = torch.randn(_PROBE_SIZE, generator=generator) * 2
        factors[::2].round_()  # exact multiples of a scalar are where its rounding shows most
        return (picks * factors).to(dtype)

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.is_floating_point() else tensor

    def call(arguments: Args, change: Any) -> torch.Tensor:
        result = step.op(**map_args(arguments, torch.Tensor, change))
        return (result[0] if isinstance(result, tuple) else result).cpu()  # type: ignore[no-any-return]

    probe = map_args(args, StorageView, values)
    try:
        eager = call(probe, lambda tensor: tensor.to(device))
        guesses = [call(probe | way, widen).to(eager.dtype) for way in ways]
    except RuntimeError:
        return ways
    scores = [identical(guess, eager).float().mean().item() for guess in guesses]
    if max(scores) < _PROBE_AGREEMENT:
        return ways
    return [way for way, score in zip(ways, scores, strict=True) if score == max(scores)]
