"""Layers in int8, int4 and fp8, with their scales."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import activation
from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.builder import Refused


def _scales(n: Net, *shape: int, width: int, dtype: torch.dtype | None = None) -> Tensor:
    typical = float(f"{width**-0.5 / 70:.1g}")
    return n.constant(*shape, low=typical / 2, high=typical * 2, dtype=dtype)


def _bytes(n: Net, *shape: int) -> Tensor:
    return n.constant(*shape, low=-127, high=127, dtype=torch.int8)


@block(Takes.FEATURES, 1.5, deployed=True)
def int8_weights(n: Net, x: Tensor) -> Tensor:
    x, width, out, way = n.fit(x), x.size(-1), n.width(), n.choices.below(4)

    def layer() -> Tensor:
        scales = _scales(n, out, width=width)
        if way == 0:
            return F.linear(x, _bytes(n, out, width).to(x.dtype) * scales[:, None], n.bias(out))
        if way == 1:
            return (x @ _bytes(n, width, out).to(x.dtype)) * scales
        return F.linear(x, _bytes(n, out, width).to(dtype=x.dtype)) * scales

    n.keep(*(layer() for _ in range(n.pick(0, 0, 2))))
    return layer()


@block(Takes.FEATURES, 0.6)
def int4_weights(n: Net, x: Tensor) -> Tensor:
    width, out = x.size(-1), n.width()
    packed = n.constant(out, width // 2, low=0, high=255, dtype=torch.uint8)
    nibbles = torch.stack([packed & 15, packed >> 4], dim=-1).view(out, n.divisor(width, 4), -1)
    centred = nibbles.to(torch.int8) - 8 if n.chance(0.5) else nibbles.to(n.dtype) - 8
    weight = centred * _scales(n, out, nibbles.size(1), 1, width=width) * 16
    return F.linear(n.fit(x), weight.view(out, width), n.bias(out))


@block(Takes.FEATURES, 1.2, deployed=True)
def int8_product(n: Net, x: Tensor) -> Tensor:
    rows, width, out = x.reshape(-1, x.size(-1)), x.size(-1), n.width()
    if n.chance(0.5):
        scale = rows.abs().amax(dim=-1, keepdim=True).float().clamp(min=1e-5) / 127
        small = torch.round(rows / scale).clamp(-127, 127).to(torch.int8)
    else:
        small = n.given(*rows.shape, low=-127, high=127, dtype=torch.int8)
        scale = n.given(*n.pick((rows.size(0), 1), ()), low=0.01, high=0.02)
    product: Tensor = n.record(
        "torch._int_mm",
        small,
        _bytes(n, out, width).t() if n.chance(0.5) else _bytes(n, width, out),
    )
    y = product.to(scale.dtype) if n.chance(0.7) else product
    y = y * scale * _scales(n, out, width=width, dtype=scale.dtype)
    y = y + n.weight(out) if n.chance(0.5) else y
    return y.to(x.dtype).view(*x.shape[:-1], out)


class _Exported:
    """Static int8, as `torch.export`'s quantisers write it: each float op between two casts."""

    def __init__(self, n: Net) -> None:
        self.n, self.ops = n, torch.ops.quantized_decomposed
        is_supported = hasattr(self.ops, "quantize_per_tensor") and n.scope.devices == ("cpu",)
        if not is_supported or n.trains or n.autocasts:
            raise Refused

    def grid(self) -> tuple[float, int, int, int, torch.dtype]:
        top = self.n.pick(255, 255, 127)  # quantisers keep to seven bits where sums may overflow
        return (
            self.n.pick(0.05, 0.03125, 0.11),
            self.n.pick(top // 2 + 1, 100, 0),
            0,
            top,
            torch.uint8,
        )

    def snapped(self, x: Tensor, grid: tuple[object, ...] | None = None) -> Tensor:
        n, (scale, zero, *limits), overload = self.n, grid or self.grid(), "default"
        if not grid and n.chance(0.15):  # as dynamic quantisation passes them
            scale = n.given(low=0.01, high=0.1, dtype=torch.float32)
            zero, overload = n.given(low=0, high=127, dtype=torch.int64), "tensor"
        small = getattr(self.ops.quantize_per_tensor, overload)(x, scale, zero, *limits)
        return getattr(self.ops.dequantize_per_tensor, overload)(small, scale, zero, *limits)  # type: ignore[no-any-return]

    def layer(self, function: Any, x: Tensor, *shape: int, **options: Any) -> Tensor:
        n, out = self.n, shape[0]
        scales = _scales(n, out, width=math.prod(shape[1:]), dtype=torch.float32)
        zeros = n.constant(out, low=0, high=0, dtype=torch.int64)
        grid = scales, zeros, 0, -127, 127, torch.int8
        weight = self.ops.dequantize_per_channel.default(_bytes(n, *shape), *grid)
        bias = n.weight(out, dtype=torch.float32) if n.chance(0.6) else None
        return function(x, weight, bias, **options)  # type: ignore[no-any-return]


@block(Takes.FEATURES, 1, deployed=True)
def exported_int8_layers(n: Net, x: Tensor) -> Tensor:
    int8, width = _Exported(n), x.size(-1)
    if n.chance(0.2):
        half = int8.ops.convert_element_type.no_fuse(n.weight(8, width).float(), torch.float16)
        return F.linear(x.float(), half.float())
    snapped = int8.snapped(x.float())
    act: Any = n.pick(F.relu, F.gelu, torch.positive)
    y = int8.snapped(act(int8.layer(F.linear, snapped, width, width)))
    y = int8.layer(F.linear, y, width, width)
    y = y + n.pick(snapped, n.input(*x.shape, dtype=torch.float32)) if n.chance(0.7) else y
    return int8.snapped(F.relu(y)) if n.chance(0.5) else y


@block(Takes.IMAGE, 1, deployed=True)
def exported_int8_convolutions(n: Net, x: Tensor) -> Tensor:
    int8, size = _Exported(n), n.pick(1, 3)
    shape, grid = (x.size(1), x.size(1), size, size), int8.grid()
    snapped = int8.snapped(x.float())
    act = n.pick(F.relu, F.hardswish, F.silu, F.relu6)
    y = int8.snapped(act(int8.layer(F.conv2d, snapped, *shape, padding=size // 2)))
    y = int8.layer(F.conv2d, y, *shape, padding=size // 2)
    y = int8.snapped(F.relu(y + snapped) if n.chance(0.6) else y, grid)
    if n.chance(0.5):
        y = int8.snapped(F.max_pool2d(y, 3, 2, 1), grid)
    if n.chance(0.5):
        other = int8.snapped(n.input(*y.shape, dtype=torch.float32), grid)
        y = int8.snapped(torch.cat([y, other], 1), grid)
    return int8.snapped(y.reshape(*y.shape[:2], -1), grid) if n.chance(0.5) else y


@block(Takes.FEATURES, 0.6)
def observer(n: Net, x: Tensor) -> Tensor:
    """The extreme of each channel and of the whole, of which the compiler may compute one."""
    wide = n.input(n.pick(130, 260), n.pick(32, 33, 16)) if n.chance(0.6) else x
    each, whole = n.pick(
        *[(torch.amax, torch.max), (torch.amin, torch.min)] * 2, (torch.amax, torch.min)
    )
    n.keep(each(wide, n.pick(0, -1), n.chance(0.5)))
    return x / (whole(wide).abs() + 1)


@block(Takes.FEATURES, 1)
def fp8(n: Net, x: Tensor) -> Tensor:
    dtype = n.pick(torch.float8_e4m3fn, torch.float8_e5m2)
    top, width = torch.finfo(dtype).max, x.size(-1)
    rows = x.detach().reshape(-1, width).float()
    largest = rows.abs().amax(-1, keepdim=True) if n.chance(0.5) else rows.abs().max()
    if n.may_write and not largest.dim() and n.chance(0.5):
        history = n.state(4, low=1.0, high=4.0, dtype=torch.float32)
        history.copy_(torch.roll(history, 1))
        history[0] = largest
        largest = history.max()
    scale = largest.clamp(min=1e-4) / top
    small = n.tap((rows / scale).clamp(-top, top).to(dtype), 0.3)
    if largest.dim() or n.chance(0.5):
        return x + (small.to(x.dtype) * scale.to(x.dtype)).view(x.shape)
    weight = n.constant(16 * n.pick(1, 2), width, dtype=torch.float8_e4m3fn)
    shrink = n.constant(low=0.1, high=0.3, dtype=torch.float32)
    y = n.record("torch._scaled_mm", small, weight.t(), scale, shrink, out_dtype=x.dtype)
    return activation(n)(y.view(*x.shape[:-1], -1))
