"""Elements whose legal values no sample of roundings finds. They are too wide to judge."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from dtfuzz.oracle import masks
from dtfuzz.oracle.batch import Stacked, aligned, stacked_in
from dtfuzz.oracle.bounds import DIVIDE_ULPS, Args, Bound
from dtfuzz.oracle.rules import Rows, per_row
from dtfuzz.oracle.tape import Step

_SCATTERED_INTEGER = 16  # samples this far apart cannot be trusted to hit every value between
_SCATTERED_FLOAT = 0.1  # likewise, as a share of the value


def by_algorithm(step: Step, bound: Bound, args: Args, result: Tensor) -> Iterator[Tensor]:
    """Where two sound ways to compute a step part company."""
    operands = [t for t in stacked_in(args) if t.numel()]
    if not operands:
        return

    def reaching(flags: list[Tensor]) -> Iterator[Tensor]:
        if bound.pointwise:
            yield from (aligned(flag, result.dim()) for flag in flags)
        else:
            yield per_row(masks.worst_in_row(flags), result)

    if not result.is_floating_point():
        if step.name.startswith("upsample_bi"):
            yield torch.tensor(True)  # its weights are rounded
        return
    is_padded = step.name.startswith("convolution") and (any(args["padding"]) or args["transposed"])
    if is_padded or (step.name.startswith("upsample") and not bound.local):
        # One multiplies by the zeros of the padding or the weights, and another skips them.
        yield from reaching([~t.isfinite() for t in operands])
    if step.name.endswith("_backward") and not bound.local:
        # There is no derivative at NaN or infinity: eager's own vector and scalar loops disagree.
        yield from reaching([~t.isfinite() for t in operands])
    incoming = args.get("grad_output")
    if isinstance(incoming, Stacked) and incoming.rows.numel() and bound.compound:
        # One multiplies the incoming gradient by zero, and another masks it.
        yield from reaching([~incoming.rows.isfinite()])
    if bound.compound and bound.ulps and any(map(_is_infinite, args.values())):
        # One multiplies an infinite scalar by zero, and another has branched away from it.
        yield from reaching([t == 0 for t in operands])
    is_fp16 = step.outs[0] is not None and step.outs[0].dtype is torch.float16
    if is_fp16 and bound.compound and bound.ulps > DIVIDE_ULPS:
        # A step of its formula that is kept in fp16 may underflow, and then meet the infinity.
        yield from (where & result.isinf() for where in reaching([t.isinf() for t in operands]))
    if bound.pointwise and bound.ulps > DIVIDE_ULPS:
        # A library call may flush a subnormal, which the rest of a formula then scales up.
        dtype = step.outs[0].dtype if step.outs[0] else None
        tiny = torch.finfo(torch.float64 if dtype is torch.float64 else torch.float32).tiny
        floats = [t for t in operands if t.is_floating_point()]
        subnormal = reaching([(t != 0) & (t.abs() < tiny) for t in floats])
        yield from (where & (bound.compound | (result == 0)) for where in subnormal)
    if bound.compound and not bound.pointwise and (lost := ~result.isfinite()).any():
        # From finite operands, this is an overflow inside one formula that another may avoid.
        yield from (lost & ~special for special in reaching([~t.isfinite() for t in operands]))


def by_flushing(step: Step, bound: Bound, args: Args, result: Tensor) -> Iterator[Tensor]:
    """Where a maths library built without fp32 subnormals strays beyond a flushed result."""
    if step.outs[0] is None or step.outs[0].dtype is torch.float64:
        return
    tiny = torch.finfo(torch.float32).tiny
    if step.name == "nextafter":
        # In CUDA's, the number after zero is the least normal one, and a subnormal aim is zero.
        yield from (aligned(t.abs() < tiny, result.dim()) for t in stacked_in(args))
    if bound.compound and bound.pointwise and bound.ulps > DIVIDE_ULPS:
        # An operand may scale up a step that was flushed, as in `x * sigmoid(x)`.
        for operand in stacked_in(args):
            reach = tiny * aligned(operand, result.dim()).double().abs().nan_to_num(0, 0, 0)
            yield (result != 0) & (result.abs() < reach)
    if step.name == "ldexp" and isinstance(args["other"], Stacked):
        yield aligned(args["other"].rows < math.log2(tiny), result.dim())


def _is_infinite(argument: object) -> bool:
    return isinstance(argument, float) and math.isinf(argument)


def by_chance(step: Step, bound: Bound, args: Args, result: Tensor, rows: Rows) -> Iterator[Tensor]:
    """Where the samples differ in a way that suggests values which none of them has hit."""

    def varies(values: Tensor, limit: float = 0, share: float = 0) -> Tensor:
        samples = values.double().reshape(rows.samples, rows.sets, *values.shape[1:])
        spread = samples.amax(0) - samples.amin(0) > limit + share * samples.abs().amax(0)
        return spread.expand(samples.shape).reshape(values.shape)

    def operand(name: str) -> Tensor:
        value = args[name]
        return aligned(value.rows, result.dim()) if isinstance(value, Stacked) else value

    if step.name in ("eq", "ne"):
        yield varies(operand("self") > operand("other"))
    if step.name == "pow" and isinstance(args["exponent"], Stacked):
        # A negative base has a power only where the exponent is whole.
        yield varies(operand("exponent").double().floor()) & (operand("self") < 0)
    if masks.gives_positions(step):
        if not result.is_floating_point():
            yield varies(result)
    elif not result.is_floating_point():
        yield varies(result, limit=_SCATTERED_INTEGER)
    elif bound.periodic:
        yield varies(result, share=_SCATTERED_FLOAT)
