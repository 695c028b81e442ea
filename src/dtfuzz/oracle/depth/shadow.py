"""Run any torch code with an fp64 shadow beside each float tensor.

Each ATen op runs twice: as it is, which settles dtypes, strides and errors, and on the shadows,
where a cast between floats changes nothing. A shadow belongs to a storage, so views and writes come
out right by themselves. An op with no fp64 form, such as a custom op, runs on its rounded operands.

With `Noise`, each use of a value that a compiler might have rounded is also moved at random, by a
few times that rounding. The spread of a few such runs is the room that a correct result has. No op
needs an entry for that.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from dtfuzz.capture.copies import is_plain, tensors_in
from dtfuzz.capture.recorder import STATISTICS, by_name, may_draw, written_by
from dtfuzz.capture.storages import contents
from dtfuzz.oracle import masks
from dtfuzz.oracle.depth import draws, precision
from dtfuzz.oracle.library import is_attention
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves, tree_map, tree_map_only

Args = dict[str, Any]
# Noise is this many times a rounding, so that a few runs cross every threshold that rounding can.
AMPLITUDE = 4
_COHERENT_AMPLITUDE = 0.5  # with a result's margin, the mean of errors that are each the largest
_FIRST_SEED = 1_618_033_988  # with a small one, the noise would repeat the user's own draws
_FINEST = 2.0**-24  # constants are folded, and formulas rearranged, at least as finely as fp32
_SIMPLE_BITS = 4  # a constant with no more significant bits is not the result of a rounding
_CONTROL_FLOW = ("cond", "while_loop", "invoke_subgraph", "scan", "map_impl")
_ORDERS = ("sort", "argsort", "topk", "kthvalue")  # of equal elements, any may come first
_INDICES = ("index", "indices")
_FILLS = {"full": "fill_value", "scalar_tensor": "s"}
_OP_ERRORS = (RuntimeError, IndexError, TypeError, ValueError, AssertionError)


@dataclass(frozen=True)
class Noise:
    """What kernels may do: round at every op, each in its own dtype."""

    seed: int
    # Rounding errors need not average out: adding a bias to 16-bit values rounds them all one way.
    is_coherent: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class RewriteNoise(Noise):
    """What a rewrite may do: fold constants, and call ops that have no fp64 form."""

    familiar: frozenset[Hashable]  # the `Shadow.sources` that the original has too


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
        emulates_casts: bool = False,
    ) -> None:
        """Only `given` tensors are exact. `scaled` multiplies the results of one step.

        If it `emulates_casts`, a pointwise op or a cast that gives 16 bits really rounds to them.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[tuple[str, torch.dtype]] = []  # the ops that computed floats
        self.choices: list[Tensor] = []  # the integers and booleans that came from floats
        self.sources: set[Hashable] = set()  # constants, and ops without an fp64 form
        self.drew_freely = False  # it holds a random draw that is not a fixed one
        self.met_tie = False  # an op chose among equal elements, which no noise tells apart
        self.shifted_too_far = False  # by a count for which the result is undefined
        self._noise, self._fixes_draws, self._scaled = noise, fixes_draws, scaled
        self._made_integers, self.emulates_casts = False, emulates_casts
        self._generators: dict[torch.device, torch.Generator] = {}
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
        kwargs = kwargs or {}
        if dispatch.has_wrapper(types):
            return NotImplemented  # the subclass goes first, and its plain ops come back here
        if not dispatch.has_schema(func):
            return self._higher_order(func, args, kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags or "_unsafe_view" in func.name():
            return func(*args, **kwargs)
        if not all(map(is_plain, tensors_in((args, kwargs)))):
            return self._natively(func, args, kwargs)
        named = by_name(func, args, kwargs)
        name = func.overloadpacket.__name__
        is_random = may_draw(func, named)
        # A generator of its own gives the same numbers each time, as for an incoming gradient.
        is_fixed = self._fixes_draws and named.get("generator") is None
        if func.namespace not in ("aten", "prims") or (is_random and not is_fixed):
            return self._natively(func, args, kwargs)
        if self._noise and self._made_integers and not named.keys().isdisjoint(_INDICES):
            # Noise may have pushed an index out of range. The CPU raises where a GPU would die.
            func(**tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), named))
        return self._twice(func, name, named, args, kwargs, is_random)

    def _twice(
        self, func: Any, name: str, named: Args, args: Any, kwargs: Args, is_random: bool
    ) -> Any:
        written = list(written_by(func))
        written += [key for key in STATISTICS if key in named and "functional" not in name]
        floats = list(filter(_has_shadow, tensors_in(list(named.values()))))
        wide = self._operands(func, name, named, written)
        self.met_tie |= name in _ORDERS and not self._noise and _has_tie(named)
        wide_result = None
        if floats and not is_random and not is_attention(name):
            wide_result = self._widely(func, name, wide, named)
            if wide_result is None:
                return self._natively(func, args, kwargs)
        result = func(*args, **kwargs)
        outs = tree_leaves(result)
        if name in masks.SHIFTS:
            count = torch.as_tensor(named["other"])
            self.shifted_too_far |= bool(masks.shifts_too_far(count, outs[0].dtype).any())
        if is_attention(name):
            wide_result = draws.attention(name, wide)
        elif is_random:
            wide_result = draws.fixed_results(name, wide, outs[0])
            self.drew_freely |= wide_result is None and "seed" not in name
        elif not floats and any(map(_has_shadow, tensors_in(outs))) and "empty" not in name:
            wide_result = self._widely(func, name, wide, named)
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
                self._store(func, name, out, value, floats, wide)
        return result

    def _operands(self, func: Any, name: str, named: Args, written: list[str]) -> Args:
        moves = precision.only_moves(name)
        coarsest = min(
            (t.dtype for t in tensors_in(list(named.values())) if _has_shadow(t) and t.dim()),
            key=lambda dtype: -torch.finfo(dtype).eps,
            default=None,
        )
        is_pointwise = torch.Tag.pointwise in func.tags

        def widen(key: str, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float64 if value.is_floating_point else value
            if type(value) in (int, float) and is_pointwise and coarsest:
                return self._scalar(value, coarsest)
            if not isinstance(value, Tensor):
                return value
            if _has_shadow(value):
                rounding = 0.0 if moves else self._entry(value).rounding
                if type(self._noise) is Noise and not self._noise.is_coherent:
                    rounding = max(rounding, precision.inner_rounding(func, name, value))
                value = self._use(value, rounding)
            return value.clone() if key in written else value

        return {key: tree_map(lambda v: widen(key, v), value) for key, value in named.items()}  # noqa: B023

    def _widely(self, func: Any, name: str, wide: Args, named: Args) -> list[Any] | None:
        if name == "nextafter":
            return None
        if self._fixes_draws and (chosen := draws.as_chance(name, wide)) is not None:
            return [chosen]
        wide = wide | _dtype_defaults(name, named)
        if name in _FILLS and isinstance(self._noise, RewriteNoise | None):
            wide[_FILLS[name]] = self._constant(wide[_FILLS[name]], named.get("dtype"))
        try:
            return tree_leaves(func(**wide))
        except _OP_ERRORS:
            return None

    def _natively(self, func: Any, args: Any, kwargs: Args) -> Any:
        name = getattr(func, "overloadpacket", func).__name__
        schema = dispatch.schema_of(func) if dispatch.has_schema(func) else None
        is_new = isinstance(self._noise, RewriteNoise) and func not in self._noise.familiar
        self.sources |= {func} if schema else set()

        def moved(tensor: Tensor) -> Tensor:
            if not (self._noise and _has_shadow(tensor)) or (schema and schema.is_mutable):
                return tensor
            rounding = self._entry(tensor).rounding
            if type(self._noise) is Noise or is_new:
                rounding = max(rounding, precision.inner_rounding(func, name, tensor))
            return _filled_like(tensor, self._use(tensor, rounding))

        operands = tensors_in((args, kwargs))
        devices = {tensor.device for tensor in operands} | {kwargs.get("device") or "cpu"}
        states = generator_states(devices)
        args, kwargs = tree_map_only(Tensor, moved, (args, kwargs))
        result = func(*args, **kwargs)
        self.drew_freely |= not all(map(torch.equal, states, generator_states(devices)))
        for tensor in filter(_has_shadow, operands):
            entry = self._entry(tensor)
            if entry.values is not None and (not schema or schema.is_mutable):
                values = _window(entry.values, tensor)
                values = torch.where(values.to(tensor.dtype) == tensor, values, tensor.double())
                _window(entry.values, tensor).copy_(values) if _is_writable(tensor) else None
        for out in filter(_has_shadow, tensors_in(result)):
            is_coarse = type(self._noise) is Noise or is_new
            rounding = precision.rounding(out.dtype) if is_coarse else _FINEST
            self._entries.setdefault(out.untyped_storage(), _Entry(out.dtype, None, rounding))
        return result

    def _higher_order(self, func: Any, args: Any, kwargs: Args) -> Any:
        if not func.name().startswith(_CONTROL_FLOW):
            return self._natively(func, args, kwargs)

        def followed(body: Any) -> Any:
            def call(*operands: Any) -> Any:
                with self:
                    return body(*operands)

            return call if callable(body) else body

        return func(*map(followed, args), **kwargs)

    def _store(
        self, func: Any, name: str, out: Tensor, value: Tensor, floats: list[Tensor], wide: Args
    ) -> None:
        if not _is_writable(out):
            return
        if not _has_shadow(out):
            if not out.is_complex() and floats:
                self._made_integers |= precision.is_cast(name) and not out.is_cpu
                self.choices.append(value)
            out.copy_(value)
            return
        value, moves = value.double(), precision.only_moves(name)
        if not moves:
            if self._scaled and self._scaled[0] == len(self.steps):
                value = value * self._scaled[1]
            self.steps.append((name, out.dtype))
        rounding = 0.0
        if type(self._noise) is Noise:
            value = self._as_computed(func, name, value, out, wide)
        if is_rounded := self._must_round(func, name, out):
            value = self._rounded(value, out.dtype, floats)
        out.copy_(value)
        if self._noise and not is_rounded:
            rounding = max((self._entry(t).rounding for t in floats), default=0.0)
            if not moves and (rounding or not torch.equal(out.double(), value)):
                rounding = precision.rounding(out.dtype) if type(self._noise) is Noise else _FINEST
                if type(self._noise) is Noise and floats:
                    inner = precision.inner_rounding(func, name, out)
                    rounding = max(rounding, inner)
        storage = out.untyped_storage()
        entry = self._entries.get(storage)
        if entry is None or entry.values is None or entry.dtype != out.dtype:
            flat = contents(out).to(torch.float64, copy=True)
            entry = self._entries[storage] = _Entry(out.dtype, flat, entry.rounding if entry else 0)
        assert entry.values is not None
        _window(entry.values, out).copy_(value)
        entry.rounding = max(entry.rounding, rounding)

    def _must_round(self, func: Any, name: str, out: Tensor) -> bool:
        """No compiler may leave out a cast to 8 bits, which quantises as one to integers does."""
        if out.itemsize == 1:
            return not self._fixes_draws and precision.is_cast(name)
        is_promised = precision.is_cast(name) or torch.Tag.pointwise in func.tags
        return self.emulates_casts and out.itemsize == 2 and is_promised

    def _rounded(self, value: Tensor, dtype: torch.dtype, operands: list[Tensor]) -> Tensor:
        """As it is stored. An inexact value was rounded to fp32 first, which may have tipped it."""
        if self._noise and operands:
            moved = value * (1 + precision.rounding(torch.float32) * self._moves(value))
            value = torch.where(value.float() == value, value, moved)
        return value.float().to(dtype).double()

    def _as_computed(self, func: Any, name: str, value: Tensor, out: Tensor, wide: Args) -> Tensor:
        """With the errors that no relative change of an operand stands for."""
        limits = torch.finfo(out.dtype)
        if limits.bits < 32 and precision.is_running_sum(name, wide):
            sizes = tree_map_only(Tensor, lambda t: t.abs() if t.is_floating_point() else t, wide)
            value = value + (func(**sizes) * limits.eps / 2 * self._moves(value)).nan_to_num(
                0, 0, 0
            )
        is_huge = value.abs() > limits.max * (1 + limits.eps / 4)
        return torch.where(is_huge, value * torch.inf, value) if limits.bits > 8 else value

    def _entry(self, tensor: Tensor) -> _Entry:
        """A storage that is neither given nor computed here was rounded elsewhere."""
        storage = tensor.untyped_storage()
        entry = self._entries.get(storage)
        if entry is None:
            rounding = precision.rounding(tensor.dtype) if tensor.itemsize > 1 else 0.0
            if type(self._noise) is not Noise:
                source = tensor.numel(), float(tensor.double().nan_to_num(0, 0, 0).sum())
                self.sources.add(source)
                if isinstance(self._noise, RewriteNoise) and source in self._noise.familiar:
                    rounding = 0.0
            entry = self._entries[storage] = _Entry(tensor.dtype, None, rounding)
        return entry if entry.dtype == tensor.dtype else _Entry(tensor.dtype, None, entry.rounding)

    def _use(self, tensor: Tensor, rounding: float) -> Tensor:
        held = self._entry(tensor).values
        values = tensor.double() if held is None else _window(held, tensor)
        if not (self._noise and rounding):
            return values
        limits = torch.finfo(tensor.dtype)
        size = values.abs()
        if type(self._noise) is Noise:  # subnormal numbers are coarser, or flushed to zero
            smallest = limits.tiny if limits.tiny > 1e-30 else limits.tiny / rounding
            size = torch.where(size == 0, size, size.clamp(min=smallest))
        if self._noise.is_coherent and limits.bits < 32:
            rounding *= _COHERENT_AMPLITUDE * (1, -1)[self._pick(2)]
            return values + (size * rounding).nan_to_num(0, 0, 0)
        return values + (size * rounding * self._moves(values)).nan_to_num(0, 0, 0)

    def _scalar(self, value: float, dtype: torch.dtype) -> float:
        """Kernels may or may not round a Python number to their dtype."""
        if type(self._noise) is not Noise or not abs(value) < torch.finfo(dtype).max:
            return value
        error = torch.tensor(value, dtype=torch.float64).to(dtype).item() - value
        shares = (0, 1) if self.emulates_casts else (0, 1, AMPLITUDE, -1)
        return value + error * shares[self._pick(len(shares))] if error else value

    def _constant(self, value: Any, dtype: torch.dtype | None) -> Any:
        """A fill that may be what folding left of several ops, each rounded."""
        if not (isinstance(value, float) and dtype and dtype.is_floating_point):
            return value
        is_simple = not math.isfinite(value) or (math.frexp(value)[0] * 2**_SIMPLE_BITS) % 1 == 0
        if is_simple or abs(value) >= torch.finfo(dtype).max / 2:
            return value
        self.sources.add(value)
        if not isinstance(self._noise, RewriteNoise) or value in self._noise.familiar:
            return value
        return value * (1 + precision.rounding(dtype) * AMPLITUDE * (1, -1)[self._pick(2)])

    def _moves(self, like: Tensor) -> Tensor:
        moves = torch.empty(like.shape, dtype=torch.float32, device=like.device)
        return moves.uniform_(-AMPLITUDE, AMPLITUDE, generator=self._generator(like.device))

    def _pick(self, options: int) -> int:
        generator = self._generator(torch.device("cpu"))
        return int(torch.randint(options, (), generator=generator, device="cpu"))

    def _generator(self, device: torch.device) -> torch.Generator:
        assert self._noise
        if device not in self._generators:
            seed = _FIRST_SEED + self._noise.seed
            self._generators[device] = torch.Generator(device).manual_seed(seed)
        return self._generators[device]


def generator_states(devices: Iterable[torch.device | str]) -> list[Tensor]:
    """They change when, and only when, something draws."""
    others = sorted({str(device) for device in devices if str(device) not in ("cpu", "meta")})
    modules: list[Any] = [torch.get_device_module(torch.device(name).type) for name in others]
    states = [module.get_rng_state(name) for module, name in zip(modules, others, strict=True)]
    return [torch.get_rng_state(), *states]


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
