"""Triton's interpreter, with bounds checks and with what it lacks for Inductor's kernels.

`TRITON_INTERPRET` is left unset, so that the same kernels can be compiled too.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from triton.runtime.jit import JITFunction

from dtfuzz.targets.base import Unsupported
from dtfuzz.targets.simulator import in_both_orders
from dtfuzz.targets.triton_language import call, reduce, scan

Array = np.ndarray[Any, Any]
# A pointer holds its argument's number above this many bits, so each access is held to its buffer.
_OFFSET_BITS = 48
_TORCH_TYPES = {
    tl.bfloat16: torch.bfloat16,
    tl.float8e4nv: torch.float8_e4m3fn,
    tl.float8e5: torch.float8_e5m2,
}
_SPECIAL = torch.special
# libdevice's functions, where NumPy or torch has none of that name and meaning.
_MATHS: dict[str, Callable[..., Any]] = {
    "cyl_bessel_i0": lambda x: _SPECIAL.i0(x).where(~x.isinf(), x.abs()),
    "cyl_bessel_i1": lambda x: _SPECIAL.i1(x).where(~x.isinf(), x),
    "erfcx": _SPECIAL.erfcx,
    "j0": lambda x: _SPECIAL.bessel_j0(x).where(~x.isinf(), 0),
    "j1": lambda x: _SPECIAL.bessel_j1(x).where(~x.isinf(), 0),
    "y0": lambda x: _SPECIAL.bessel_y0(x).where(~x.isposinf(), 0),
    "y1": lambda x: _SPECIAL.bessel_y1(x).where(~x.isposinf(), 0),
    "fast_tanh": torch.tanh,
    "finite": torch.isfinite,
    "fma": lambda a, b, c: a * b + c,
    "fmul_rn": torch.mul,
    "dmul_rn": torch.mul,
    "ilogb": lambda x: (
        (x.frexp()[1] - 1).where((x != 0) & ~x.isnan(), -(2**31)).where(~x.isinf(), 2**31 - 1)
    ),
    "llrint": torch.round,
    "nearbyint": torch.round,
    "powi": torch.pow,
    "rint": torch.round,
}
_EXACT: dict[str, Callable[..., Any]] = {  # in their own precision
    "fmod": np.fmod,
    "ldexp": np.ldexp,
    "nextafter": np.nextafter,
}
_ASSEMBLY: dict[str, Callable[..., Any]] = {
    "fma.rn.f32": _MATHS["fma"],
    "rcp.approx.ftz.f32": torch.reciprocal,
}


class KernelFault(RuntimeError):
    """What would be a device-side assert or an illegal access."""


def run(
    function: Any,
    signature: Mapping[str, str],
    given: Mapping[str, Any],
    grid: Sequence[int],
    in_order: bool = False,
) -> None:
    """Launch a `triton.jit` function on CPU tensors."""
    _builder.begin(grid)
    with _interpreting(), np.errstate(all="ignore"):
        names = function.arg_names
        args = [_builder.argument(name, signature[name], given[name]) for name in names]
        blocks = list(itertools.product(*map(range, grid)))
        # Odd ones upwards, then even ones downwards: a block follows some neighbours, and not all.
        order = blocks if in_order else blocks[1::2] + blocks[::2][::-1]

        def launch(in_reverse: bool) -> None:
            for block in reversed(order) if in_reverse else order:
                _builder.set_grid_idx(*block)
                function(*args)

        in_both_orders(launch, () if in_order or len(blocks) == 1 else given.values())


def _values(handle: Any) -> Array:
    """The interpreter holds a float that NumPy lacks as its bits."""
    kind = _TORCH_TYPES.get(handle.dtype.scalar)
    if kind is None or handle.data.dtype.kind != "u":
        return handle.data  # type: ignore[no-any-return]
    return torch.from_numpy(handle.data.copy()).view(kind).float().numpy()


def _handle(values: Any, dtype: Any) -> Any:
    dtype, values = dtype.scalar, np.asarray(values)
    held = interpreter._get_np_dtype(dtype)
    if kind := _TORCH_TYPES.get(dtype):
        rounded = torch.from_numpy(values.astype(np.float32)).to(kind)
        return TensorHandle(rounded.view(getattr(torch, held.name)).numpy(), dtype)
    return TensorHandle(values.astype(held, copy=False), dtype)


def _in_fp64(function: Callable[..., Any], operands: Sequence[Any], dtype: Any) -> Any:
    tensors = (torch.from_numpy(_values(operand).astype(np.float64)) for operand in operands)
    return _handle(function(*tensors).numpy(), dtype)


class _Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.options = interpreter.InterpreterOptions(debug=True, sanitize_overflow=False)

    def begin(self, grid: Sequence[int]) -> None:
        self.set_grid_dim(*grid)
        self._buffers = [("no argument", 0, 0, 0)]  # a name, an address, and the bytes around it

    def argument(self, name: str, kind: str, value: Any) -> Any:
        if kind == "constexpr":
            return tl.constexpr(value)
        dtype = tl.str_to_ty(kind, None)
        if not isinstance(value, torch.Tensor):
            return tl.tensor(_handle([value], dtype), dtype)
        storage = value.untyped_storage()
        low = storage.data_ptr() - value.data_ptr()
        pointer = np.array([len(self._buffers) << _OFFSET_BITS], np.uint64)
        self._buffers.append((name, value.data_ptr(), low, low + storage.nbytes()))
        return tl.tensor(TensorHandle(pointer, dtype), dtype)

    def _checked(self, pointers: Any, mask: Any, access: str) -> Any:
        """The real addresses."""
        virtual = pointers.data.view(np.int64)
        active = virtual[np.broadcast_to(mask.data, virtual.shape).astype(bool)]
        if not active.size:
            return pointers
        least, most = int(active.min()), int(active.max())
        number = (least + (1 << _OFFSET_BITS - 1)) >> _OFFSET_BITS
        name, address, low, high = self._buffers[number if 0 < number < len(self._buffers) else 0]
        start, width = number << _OFFSET_BITS, pointers.get_element_ty().primitive_bitwidth
        if least - start < low or most - start + math.ceil(width / 8) > high:
            raise KernelFault(f"a {access} is out of the bounds of {name.rstrip('0123456789')}")
        return TensorHandle((virtual + (address - start)).view(np.uint64), pointers.dtype)

    def create_masked_load(self, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        real = self._checked(pointers, mask, "load")
        return super().create_masked_load(real, mask, *args, **kwargs)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        real = self._checked(pointers, mask, "store")
        return super().create_masked_store(real, value, mask, *args)

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        real = self._checked(pointers, mask, "store")
        if op.name != "FADD" or value.dtype.scalar.primitive_bitwidth > 16:
            return super().create_atomic_rmw(op, real, value, mask, *args)
        memory, waiting, old = interpreter._interpreter, np.array(mask.data), value.clone()
        while waiting.any():  # each round takes one of the lanes that share an address
            lanes, turn = np.flatnonzero(waiting), np.zeros(waiting.shape, bool)
            turn.flat[lanes[np.unique(real.data.flat[lanes], return_index=True)[1]]] = True
            old.data = memory.load(real.data, turn, old.data, old.data.dtype)
            memory.store(real.data, self.create_fadd(old, value).data, turn)
            waiting &= ~turn
        return old

    def create_atomic_cas(self, *_: Any) -> Any:
        raise Unsupported("compare-and-swap is not simulated")

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition:
            raise KernelFault(f"device-side assert: {message}")

    def get_bf16(self, value: float) -> Any:
        return _handle([value], tl.bfloat16)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return _handle([-1], dtype)  # NumPy 2 refuses to fill an unsigned array with it

    def cast_impl(self, source: Any, dtype: Any, *_: Any) -> Any:
        return _handle(_values(source), dtype)

    create_fp_to_fp = cast_impl

    def create_fp_to_si(self, source: Any, dtype: Any) -> Any:
        """A GPU saturates, where x86 gives the least integer."""
        values, result = _values(source), self.cast_impl(source, dtype)
        if result.data.itemsize > 1:  # a byte is cut from a wider integer
            limits = np.iinfo(result.data.dtype)
            result.data[values >= np.float64(limits.max)] = limits.max
            result.data[values <= np.float64(limits.min)] = limits.min
        return result

    def binary_op(self, left: Any, right: Any, op: Any) -> Any:
        if left.data.dtype == bool and op in (np.add, np.subtract):
            op = np.not_equal  # one bit wraps around
        result = op(_values(left), _values(right))
        return _handle(result, tl.int1 if result.dtype == bool else left.dtype)

    def unary_op(self, operand: Any, op: Any) -> Any:
        return _handle(op(_values(operand)), operand.dtype)

    def create_fdiv(self, left: Any, right: Any) -> Any:
        """In fp32 a GPU multiplies by a reciprocal, which its own table rounds up or down.

        So a quotient is rounded onto a whole number only if that happens with either reciprocal.
        """
        quotient = self.create_precise_divf(left, right)
        if left.dtype.scalar != tl.float32:
            return quotient
        a, b, rounded = left.data.astype(np.float64), right.data, quotient.data
        exact, (fraction, exponent) = a / b, np.frexp(b.astype(np.float64))
        ulps = 2**23 / abs(fraction)
        reciprocal = np.where(abs(exact) < abs(rounded), np.floor(ulps), np.ceil(ulps))
        other = np.copysign(np.ldexp(a * reciprocal, -23 - exponent), exact)
        lands = (rounded == np.trunc(rounded)) & (rounded != exact) & (abs(exact) < 2**23)
        return _handle(np.where(lands, other, rounded), tl.float32)

    def create_frem(self, left: Any, right: Any) -> Any:
        """PTX has no such instruction, and LLVM's stand-in is wrong for a large quotient.

        A zero keeps its sign only if the divisor is a constant, and a power of two.
        """
        a, b = _values(left), _values(right)
        times = self.unary_op(self.create_precise_divf(left, right), np.trunc)
        rest = _values(_in_fp64(lambda a, b, n: a - n * b, [left, right, times], left.dtype))
        rest = np.where(np.abs(np.frexp(b)[0]) == 0.5, np.copysign(rest, a), rest)
        return _handle(np.where(np.isinf(b), a, rest), left.dtype)

    def create_minnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmax)

    def create_fma(self, *operands: Any) -> Any:
        return _in_fp64(_MATHS["fma"], operands, operands[0].dtype)

    def create_erf(self, operand: Any) -> Any:
        return _in_fp64(torch.erf, [operand], operand.dtype)

    def create_dot(self, left: Any, right: Any, total: Any, *_: Any) -> Any:
        return _in_fp64(lambda a, b, c: a @ b + c, [left, right, total], total.dtype)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: Sequence[Any], dtype: Any, pure: bool
    ) -> Any:
        whole = symbol.removeprefix("__nv_")
        for name in (whole, whole[:-1]):  # a last letter may give the type
            if name in _EXACT:
                return _handle(_EXACT[name](*map(_values, operands)), dtype)
            if function := _MATHS.get(name) or getattr(torch, name, None):
                return _in_fp64(function, operands, dtype)
        raise Unsupported(f"libdevice's {whole} is not simulated")

    def create_inline_asm(
        self, text: str, constraints: str, operands: Sequence[Any], dtypes: Any, *_: Any
    ) -> Any:
        if text.count(";") > 1 or (function := _ASSEMBLY.get(text.split()[0])) is None:
            raise Unsupported("inline assembly is not simulated")
        results = [_in_fp64(function, operands, dtypes[0])]
        return SimpleNamespace(get_result=results.__getitem__)


_builder = _Builder()


@cache
def _replacements() -> list[tuple[Any, str, Any]]:
    """The interpreter works its own out for every call, which takes longer than most kernels."""
    with patch.object(interpreter, "interpreter_builder", _builder):
        scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    found = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
    scope.restore()
    for name, function in vars(cuda_libdevice).items():
        if tl.core.is_builtin(function):
            bound = partial(function, _semantic=interpreter.interpreter_semantic)
            found.append((libdevice, name, bound))
    for language in (tl, tl.core):
        found += [(language, "reduce", reduce), (language, "associative_scan", scan)]
    return [
        *found,
        (interpreter.interpreter_semantic, "builder", _builder),
        (tl.tensor, "__index__", lambda tensor: int(tensor.handle.data.item())),
        (JITFunction, "__call__", call),
        (
            JITFunction,
            "__get__",
            lambda jit, owner, _: jit if owner is None else partial(jit, owner),
        ),
    ]


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    scope = interpreter._LangPatchScope()
    try:
        for change in _replacements():
            scope.set_attr(*change)
        yield
    finally:
        scope.restore()
