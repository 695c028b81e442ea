"""Run any torch code with an fp64 shadow beside each float tensor.

Each ATen op runs twice: as it is, which settles dtypes, strides and errors, and on the shadows,
where a cast between floats changes nothing. A shadow belongs to a storage, so views and writes come
out right by themselves. An op with no fp64 form, such as a custom op, runs on its rounded operands.
With a `Noise`, it also keeps track of how coarsely each value may have been rounded.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from dtfuzz.capture.copies import is_plain, tensors_in
from dtfuzz.capture.generators import RandomState
from dtfuzz.capture.recorder import (
    OP_ERRORS,
    STATISTICS,
    AtenCall,
    is_pointwise,
    may_draw,
    written_by,
)
from dtfuzz.capture.storages import contents
from dtfuzz.oracle import masks
from dtfuzz.oracle.depth import draws, precision
from dtfuzz.oracle.depth.noise import KernelNoise, Noise, RewriteNoise
from dtfuzz.oracle.library import is_attention
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves, tree_map, tree_map_only

Args = dict[str, Any]
_FINEST = 2.0**-24  # constants are folded, and formulas rearranged, at least as finely as fp32
_SIMPLE_BITS = 4  # a constant with no more significant bits is not the result of a rounding
_CONTROL_FLOW = ("cond", "while_loop", "invoke_subgraph", "scan", "map_impl")
_ORDERS = ("sort", "argsort", "topk", "kthvalue")  # of equal elements, any may come first
_INDICES = ("index", "indices")
_FILLS = {"full": "fill_value", "scalar_tensor": "s"}


@dataclass
class _Entry:
    dtype: torch.dtype
    values: Tensor | None  # flat; None where the storage itself is all that is known
    rounding: float  # how far a use of it may be from these values, relatively


class Shadow(dispatch.EagerDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        given: Iterable[Tensor],
        noise: Noise | None = None,
        *,
        fixes_draws: bool = False,
        scaled: tuple[int, float] | None = None,
    ) -> None:
        """Only `given` tensors are exact. `scaled` multiplies the results of one step."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[torch.dtype] = []  # of each float result that an op computed
        self.choices: list[Tensor] = []  # the integers and booleans that came from floats
        self.sources: set[Hashable] = set()  # constants, and ops without an fp64 form
        self.drew_freely = False  # it holds a random draw that is not a fixed one
        self.undefined: str | None = None  # a choice that torch leaves open, and no noise varies
        self.emulates_casts = False  # once set, pointwise ops and casts really round to 16 bits
        self._noise, self._fixes_draws, self._scaled = noise, fixes_draws, scaled
        self._made_integers = False
        self._entries: WeakKeyDictionary[UntypedStorage, _Entry] = WeakKeyDictionary()
        for tensor in filter(_has_shadow, given):
            self._entries[tensor.untyped_storage()] = _Entry(tensor.dtype, None, 0.0)

    def value(self, tensor: Tensor) -> Tensor:
        """Its shadow as a last use would see it, or the tensor itself if that is exact."""
        tensor = tensor.detach()
        if not _has_shadow(tensor):
            return tensor
        entry = self._entry(tensor)
        is_exact = entry.values is None and not (self._noise and entry.rounding)
        return tensor if is_exact else self._use(tensor, entry.rounding)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if dispatch.has_wrapper(types):
            return NotImplemented  # the subclass goes first, and its plain ops come back here
        call = AtenCall(func, args, kwargs or {})
        if not dispatch.has_schema(func):
            return self._higher_order(call)
        if call.is_view or "_unsafe_view" in call.name:
            return call.run()
        if func.namespace not in ("aten", "prims") or not all(map(is_plain, call.tensors)):
            return self._natively(call)
        named = call.named
        is_random = may_draw(func, named)
        # A generator of its own gives the same numbers each time, as for an incoming gradient.
        if is_random and not (self._fixes_draws and named.get("generator") is None):
            return self._natively(call)
        if self._noise and self._made_integers and not named.keys().isdisjoint(_INDICES):
            # Noise may have pushed an index out of range. The CPU raises where a GPU would die.
            func(**tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), named))
        return self._twice(call, is_random)

    def _twice(self, call: AtenCall, is_random: bool) -> Any:
        name, named, written = call.name, call.named, list(written_by(call.func))
        written += [key for key in STATISTICS if key in named and "functional" not in name]
        floats = list(filter(_has_shadow, call.tensors))
        wide = self._operands(call, floats, written)
        if name in _ORDERS and not self._noise and _has_tie(named):
            self.undefined = "the order of equal elements"
        wide_result = None
        if floats and not is_random and not is_attention(name):
            wide_result = self._widely(call, wide)
            if wide_result is None:
                return self._natively(call)
        result = call.run()
        outs = tree_leaves(result)
        if name in masks.SHIFTS:
            count = torch.as_tensor(named["other"])
            if masks.shifts_too_far(count, outs[0].dtype).any():
                self.undefined = "an undefined shift"
        if is_attention(name):
            wide_result = draws.attention(name, wide)
        elif is_random:
            wide_result = draws.fixed_results(name, wide, outs[0])
            self.drew_freely |= wide_result is None and "seed" not in name
        elif not floats and any(map(_has_shadow, tensors_in(outs))) and "empty" not in name:
            wide_result = self._widely(call, wide)
        if wide_result is None:
            return result
        if floats and not tensors_in(outs) and not written:
            return wide_result[0] if len(outs) == 1 else result  # a number read into Python
        pairs = [*zip(outs, wide_result, strict=False)]
        for key in written:
            pairs += zip(tree_leaves(named[key]), tree_leaves(wide[key]), strict=True)
        seen: set[int] = set()
        for out, value in pairs:
            is_new = isinstance(out, Tensor) and id(out) not in seen
            if is_new and isinstance(value, Tensor) and out.shape == value.shape and out.numel():
                seen.add(id(out))
                self._store(call, out, value, floats, wide)
        return result

    def _operands(self, call: AtenCall, floats: list[Tensor], written: list[str]) -> Args:
        noise = self._noise if isinstance(self._noise, KernelNoise) else None
        dtypes = (tensor.dtype for tensor in floats if tensor.dim())
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=None)

        def widen(key: str, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float64 if value.is_floating_point else value
            if noise and type(value) in (int, float) and is_pointwise(call.func) and coarsest:
                return noise.scalar(value, coarsest, self.emulates_casts)
            if not isinstance(value, Tensor):
                return value
            if _has_shadow(value):
                rounding = 0.0 if call.name in precision.MOVES else self._entry(value).rounding
                if noise and not noise.is_coherent:
                    rounding = max(rounding, precision.inner_rounding(call, value))
                value = self._use(value, rounding)
            return value.clone() if key in written else value

        return {key: tree_map(partial(widen, key), value) for key, value in call.named.items()}

    def _widely(self, call: AtenCall, wide: Args) -> list[Any] | None:
        """The call's results in fp64. None if it has no such form."""
        name = call.name.removesuffix("_")
        if name == "nextafter":
            return None
        if self._fixes_draws and (chosen := draws.as_chance(call.name, wide)) is not None:
            return [chosen]
        wide = wide | _dtype_defaults(name, call.named)
        if name in _FILLS and not isinstance(self._noise, KernelNoise):
            wide[_FILLS[name]] = self._constant(wide[_FILLS[name]], call.named.get("dtype"))
        try:
            return tree_leaves(call.func(**wide))
        except OP_ERRORS:
            return None

    def _natively(self, call: AtenCall) -> Any:
        noise, func = self._noise, call.func
        schema = dispatch.schema_of(func) if dispatch.has_schema(func) else None
        is_new = isinstance(noise, RewriteNoise) and func not in noise.familiar
        is_coarse = is_new or isinstance(noise, KernelNoise)
        self.sources |= {func} if schema else set()

        def moved(tensor: Tensor) -> Tensor:
            if not (noise and _has_shadow(tensor)) or (schema and schema.is_mutable):
                return tensor
            rounding = self._entry(tensor).rounding
            if is_coarse:
                rounding = max(rounding, precision.inner_rounding(call, tensor))
            return _filled_like(tensor, self._use(tensor, rounding))

        generators = RandomState(call.devices)
        args, kwargs = tree_map_only(Tensor, moved, (call.args, call.kwargs))
        result = func(*args, **kwargs)
        self.drew_freely |= generators.has_moved()
        for tensor in filter(_has_shadow, call.tensors):
            held = self._entry(tensor).values
            if held is not None and (not schema or schema.is_mutable) and _is_writable(tensor):
                values = _window(held, tensor)
                values.copy_(values.where(values.to(tensor.dtype) == tensor, tensor.double()))
        for out in filter(_has_shadow, tensors_in(result)):
            rounding = precision.rounding(out.dtype) if is_coarse else _FINEST
            self._entries.setdefault(out.untyped_storage(), _Entry(out.dtype, None, rounding))
        return result

    def _higher_order(self, call: AtenCall) -> Any:
        if not call.func.name().startswith(_CONTROL_FLOW):
            return self._natively(call)
        if call.func.name() == "scan" and call.args[2] and len(call.args[2][0]):
            with self:
                return _scan(*call.args[:4])

        def followed(body: Any) -> Any:
            def run(*operands: Any) -> Any:
                with self:
                    return body(*operands)

            return run if callable(body) else body

        return call.func(*map(followed, call.args), **call.kwargs)

    def _store(
        self, call: AtenCall, out: Tensor, value: Tensor, floats: list[Tensor], wide: Args
    ) -> None:
        if not _is_writable(out):
            return
        if not _has_shadow(out):
            if not out.is_complex() and floats:
                self._made_integers |= call.name in precision.CASTS and not out.is_cpu
                self.choices.append(value)
            out.copy_(value)
            return
        noise, value, moves = self._noise, value.double(), call.name in precision.MOVES
        if not moves:
            if self._scaled and self._scaled[0] == len(self.steps):
                value = value * self._scaled[1]
            self.steps.append(out.dtype)
        if isinstance(noise, KernelNoise):
            value = noise.result(call.func, call.name, wide, value, out.dtype)
        if is_rounded := self._must_round(call, out):
            value = (noise.in_fp32(value) if noise and floats else value).float()
            value = value.to(out.dtype).double()
        out.copy_(value)
        rounding = 0.0
        if noise and not is_rounded:
            inexact = [] if precision.gives_whole_numbers(call) else floats
            rounding = max((self._entry(t).rounding for t in inexact), default=0.0)
            if not moves and (rounding or not torch.equal(out.double(), value)):
                rounding = _FINEST
                if isinstance(noise, KernelNoise):
                    inner = precision.inner_rounding(call, out) if floats else 0.0
                    rounding = max(precision.rounding(out.dtype), inner)
        storage = out.untyped_storage()
        entry = self._entries.get(storage)
        if entry is None or entry.values is None or entry.dtype != out.dtype:
            flat = contents(out).to(torch.float64, copy=True)
            entry = self._entries[storage] = _Entry(out.dtype, flat, entry.rounding if entry else 0)
        assert entry.values is not None
        _window(entry.values, out).copy_(value)
        entry.rounding = max(entry.rounding, rounding)

    def _must_round(self, call: AtenCall, out: Tensor) -> bool:
        """No compiler may leave out a cast to 8 bits, which quantises as one to integers does."""
        is_cast = call.name in precision.CASTS
        if out.itemsize == 1:
            return not self._fixes_draws and is_cast
        return self.emulates_casts and out.itemsize == 2 and (is_cast or is_pointwise(call.func))

    def _entry(self, tensor: Tensor) -> _Entry:
        """A storage that is neither given nor computed here was rounded elsewhere."""
        storage = tensor.untyped_storage()
        entry = self._entries.get(storage)
        if entry is None:
            rounding = precision.rounding(tensor.dtype) if tensor.itemsize > 1 else 0.0
            if not isinstance(self._noise, KernelNoise):
                source = tensor.numel(), float(tensor.double().nan_to_num(0, 0, 0).sum())
                self.sources.add(source)
                if isinstance(self._noise, RewriteNoise) and source in self._noise.familiar:
                    rounding = 0.0
            entry = self._entries[storage] = _Entry(tensor.dtype, None, rounding)
        return entry if entry.dtype == tensor.dtype else _Entry(tensor.dtype, None, entry.rounding)

    def _use(self, tensor: Tensor, rounding: float) -> Tensor:
        held, noise = self._entry(tensor).values, self._noise
        values = tensor.double() if held is None else _window(held, tensor)
        return noise.moved(values, tensor.dtype, rounding) if noise and rounding else values

    def _constant(self, value: Any, dtype: torch.dtype | None) -> Any:
        """A fill is one of the `sources`, unless no rounding could have made it."""
        if not (isinstance(value, float) and dtype and dtype.is_floating_point):
            return value
        is_simple = not math.isfinite(value) or (math.frexp(value)[0] * 2**_SIMPLE_BITS) % 1 == 0
        if is_simple or abs(value) >= torch.finfo(dtype).max / 2:
            return value
        self.sources.add(value)
        noise = self._noise
        return noise.constant(value, dtype) if isinstance(noise, RewriteNoise) else value


def _scan(body: Any, carry: Any, xs: Sequence[Tensor], others: Any) -> tuple[Any, ...]:
    """torch's own copies rows and results where no mode sees it, which would lose their shadows."""
    count, turns = len(carry), []
    for row in zip(*(x.unbind() for x in xs), strict=True):
        results = tree_leaves(body(*carry, *row, *others))
        carry = results[:count]
        turns.append(results[count:])
    columns = zip(*turns, strict=True)
    return *carry, *(torch.stack(c) if isinstance(c[0], Tensor) else None for c in columns)


def _has_shadow(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and is_plain(tensor) and not dispatch.is_zero_tensor(tensor)


def _has_tie(named: Args) -> bool:
    """Noise is relative, so it moves no integer, zero or infinity."""
    if named.get("stable") or not named["self"].dim():
        return False
    ordered = named["self"].movedim(named.get("dim", -1), -1).sort().values
    ties = ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]]
    return bool(((ties == 0) | ties.isinf()).any() if ties.is_floating_point() else ties.numel())


def _is_writable(tensor: Tensor) -> bool:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return is_plain(tensor) and all(stride or size < 2 for size, stride in steps)


def _window(flat: Tensor, like: Tensor) -> Tensor:
    return flat.as_strided(like.shape, like.stride(), like.storage_offset())


def _filled_like(tensor: Tensor, values: Tensor) -> Tensor:
    """Library kernels ask for particular strides."""
    if not _is_writable(tensor):
        return tensor
    blank = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return blank.copy_(values)


def _dtype_defaults(name: str, named: Args) -> Args:
    """Arguments whose meaning hangs on the operand's dtype, spelt out."""
    if name == "nan_to_num" and named["self"].is_floating_point():
        limit = torch.finfo(named["self"].dtype).max
        defaults = {"posinf": limit, "neginf": -limit}
    elif name == "_fused_rms_norm":
        defaults = {"eps": torch.finfo(torch.promote_types(named["input"].dtype, torch.float)).eps}
    else:
        return {"half_to_float": False} if "half_to_float" in named else {}
    return {key: value for key, value in defaults.items() if named.get(key) is None}
