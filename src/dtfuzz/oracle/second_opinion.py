"""Before the compiler is blamed, ask whether eager is the wrong side.

The legal range comes from eager's own kernels in fp64, so it shares their mistakes. More runs of
the eager function can show such a mistake:

- plain repeats, since a kernel that reads memory it never wrote gives another result each time;
- one in which mpmath works out the special functions, and Python the remainders;
- one with every element in the vector loop of its CPU kernel, and one with each in the scalar tail.
  These are separate code, and compiled code calls one or the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar

import mpmath
import torch
from torch import Tensor

from dtfuzz.capture.recorder import AtenCall, is_pointwise, recording
from dtfuzz.oracle.compare import close, comparable, gross
from dtfuzz.targets.private.pytree import tree_map_only

K = TypeVar("K")
REPEATS = 3  # of eager: what a kernel finds in unwritten memory is often the same twice
MAX_ASKED = 256  # wrong elements of one result: mpmath takes about a millisecond for each
_SMALL = 4096  # elements; a call with no more is worked out whole
_BITS = 80  # of mpmath's precision
_VECTOR = 256  # elements; a multiple of what any vector loop takes at once
NEARER = 4  # a value sides with an opinion if it is this many times nearer to it than eager is
_REFERENCES: dict[str, Callable[..., Any]] = {
    "fmod": math.fmod,  # which is exact
    "remainder": lambda a, b: a % b or math.copysign(0, a),  # eager's zero has the sign of `a`
    "digamma": mpmath.digamma,
    "erfinv": mpmath.erfinv,
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "i0": partial(mpmath.besseli, 0),
    "special_i0e": lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)),
    "special_i1": partial(mpmath.besseli, 1),
    "special_i1e": lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)),
    "special_bessel_j0": partial(mpmath.besselj, 0),
    "special_bessel_j1": partial(mpmath.besselj, 1),
    "special_bessel_y0": partial(mpmath.bessely, 0),
    "special_bessel_y1": partial(mpmath.bessely, 1),
    "special_modified_bessel_i0": partial(mpmath.besseli, 0),
    "special_modified_bessel_i1": partial(mpmath.besseli, 1),
    "special_modified_bessel_k0": partial(mpmath.besselk, 0),
    "special_modified_bessel_k1": partial(mpmath.besselk, 1),
    "special_spherical_bessel_j0": mpmath.sinc,
}


class Sign(StrEnum):
    """What shows that eager is the wrong side."""

    UNREPEATABLE = "eager gives another result when it is called again"
    REFERENCE = "an independent reference sides with the compiled result"
    LOOPS = "eager's vector loop and its scalar tail disagree, and compiled code follows one"


@dataclass(frozen=True)
class Opinion:
    """Another eager run's values for one result."""

    sign: Sign
    values: Tensor
    sides: Tensor  # where they side with the compiled result against eager's first


def asked(wrong: Tensor) -> Tensor:
    """As many of the wrong elements as a reference can be asked about, evenly spread."""
    count = wrong.flatten().cumsum(0).view(wrong.shape)
    return wrong & (count % max(1, math.ceil(int(wrong.sum()) / MAX_ASKED)) == 0)


def differs_grossly(first: Tensor, again: Tensor) -> Tensor:
    """Where two eager runs are further apart than another order of atomic adds would put them."""
    return gross(first[None], again[None])[0]


def opinions(
    run: Callable[[], Mapping[K, Any]], key: K, eager: Tensor, compiled: Tensor, wrong: Tensor
) -> Iterator[Opinion]:
    """The runs that give the compiled result at some `wrong` element of the result `key`."""
    ways = (
        (Sign.REFERENCE, partial(_by_reference, wrong)),
        (Sign.LOOPS, partial(_in_loop, _whole_vectors)),
        (Sign.LOOPS, partial(_in_loop, _strided)),
    )
    for sign, compute in ways:
        try:
            with recording(partial(_replacing, compute)):
                values = run()[key]
        except Exception:
            continue  # other values took the function another way
        values = comparable(values.detach()).to(eager.device)
        if values.shape != eager.shape:
            continue
        gaps = [(side.double() - values.double()).abs() for side in (compiled, eager)]
        is_near = close(compiled, values) | (gaps[0] * NEARER < gaps[1]) & eager.is_floating_point()
        if (sides := wrong & is_near & ~close(eager, values)).any():
            yield Opinion(sign, values, sides)


def _replacing(compute: Callable[[AtenCall], Tensor | None], call: AtenCall) -> Any:
    """Make the call, and overwrite its result with what `compute` makes of a pointwise one."""
    other = None
    if is_pointwise(call.func) and call.tensors:
        with suppress(RuntimeError):  # such as an `out=` that is yet to be resized
            other = compute(call)
    result = call.run()
    if other is not None and isinstance(result, Tensor) and result.shape == other.shape:
        result.copy_(other)
    return result


def _in_loop(lay_out: Callable[[Tensor], Tensor], call: AtenCall) -> Tensor | None:
    """The call's result from flat copies of its operands, laid out so as to choose its loop."""
    shape = torch.broadcast_shapes(*(tensor.shape for tensor in call.tensors))
    if not shape.numel() or not all(tensor.is_cpu for tensor in call.tensors):
        return None

    def flat(tensor: Tensor) -> Tensor:
        is_scalar = shape and not tensor.dim()  # with a dimension, it would promote otherwise
        return tensor if is_scalar else lay_out(tensor.expand(shape).flatten())

    args, kwargs = tree_map_only(Tensor, flat, (call.args, call.kwargs))
    result = call.func(*args, **kwargs)
    return result[: shape.numel()].reshape(shape) if isinstance(result, Tensor) else None


def _whole_vectors(flat: Tensor) -> Tensor:
    return torch.cat([flat, flat[-1].expand(_VECTOR - len(flat) % _VECTOR)])


def _strided(flat: Tensor) -> Tensor:
    return flat.repeat(2).repeat_interleave(2)[::2]  # a lone element has no stride


def _by_reference(wrong: Tensor, call: AtenCall) -> Tensor | None:
    """Eager's result, with the reference's values wherever it has a real one for finite operands.

    Of a large call, only the elements that line up with `wrong` ones are worked out.
    """
    reference = _REFERENCES.get(call.name.removesuffix("_"))
    if reference is None:
        return None
    args, kwargs = tree_map_only(Tensor, Tensor.clone, (call.args, call.kwargs))
    result: Tensor = call.func(*args, **kwargs).cpu()
    is_small = result.numel() <= _SMALL
    if not result.is_floating_point() or not (is_small or result.shape == wrong.shape):
        return None
    # Eager converts every operand, a Python number too, to the dtype of its result.
    operands = [torch.as_tensor(arg, dtype=result.dtype, device="cpu") for arg in call.args]
    rows = torch.stack([operand.expand(result.shape).double() for operand in operands], -1)
    where = rows.isfinite().all(-1) & (is_small or wrong.cpu())
    values = result.double()
    pairs = zip(rows[where].tolist(), values[where].tolist(), strict=True)
    exact = [_evaluated(reference, row, otherwise) for row, otherwise in pairs]
    values[where] = torch.tensor(exact, dtype=torch.float64, device="cpu")
    return values


def _evaluated(reference: Callable[..., Any], operands: list[float], otherwise: float) -> float:
    try:
        with mpmath.workprec(_BITS):
            return float(reference(*operands))
    except (ArithmeticError, TypeError, ValueError, mpmath.libmp.NoConvergence):
        return otherwise  # a pole, or a complex value
