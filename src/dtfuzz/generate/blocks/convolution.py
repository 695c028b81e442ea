"""Convolutions in one to three dimensions, with what surrounds them in vision and audio models."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import activation, combine, rescale
from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.blocks.norms import batch_norm, image_norm


def _each(n: Net, x: Tensor, *values: int) -> tuple[int, ...]:
    """A value for each spatial dimension, mostly the same one."""
    if n.chance(0.2):
        return tuple(n.pick(*values) for _ in range(x.dim() - 2))
    return (n.pick(*values),) * (x.dim() - 2)


def _of_rank(name: str, x: Tensor) -> Any:
    return getattr(F, f"{name}{x.dim() - 2}d")


def convolve(n: Net, x: Tensor, out: int, keeps_size: bool = False) -> Tensor:
    channels = x.size(1)
    groups = n.pick(1, 1, 1, 1, channels, n.divisor(channels))
    groups = groups if out % groups == 0 else 1
    kernel = _each(n, x, 3, 1, 3, 1, 5) if keeps_size else _each(n, x, 3, 1, 2, 3, 1, 4, 7)
    dilation = _each(n, x, 1, 2) if n.chance(0.3) else _each(n, x, 1)
    same = tuple(k // 2 * d for k, d in zip(kernel, dilation, strict=True))
    options: dict[str, Any] = {"padding": n.pick(same, same, same, "same"), "dilation": dilation}
    if not keeps_size and n.chance(0.6):
        options |= {"stride": _each(n, x, 1, 2, 2, 3), "padding": n.pick(same, _each(n, x, 0, 1))}
    elif n.chance(0.12):
        margins = [side for pad in reversed(same) for side in n.pick((pad, pad), (2 * pad, 0))]
        x = F.pad(x, margins, mode=n.pick("constant", "reflect", "replicate", "circular"))
        del options["padding"]
    options = {key: value for key, value in options.items() if key != "dilation" or max(value) > 1}
    options |= {"groups": groups} if groups > 1 else {}
    weight = n.weight(out, channels // groups, *kernel)
    return n.tap(_of_rank("conv", x)(n.fit(x), weight, n.bias(out), **options))


def _channels(n: Net, x: Tensor) -> int:
    return n.pick(x.size(1), x.size(1), 2 * x.size(1), *n.scale.channels[:4])


def _epilogue(n: Net, y: Tensor, x: Tensor | None = None) -> Tensor:
    ones = [1] * (y.dim() - 2)
    if n.chance(0.45):
        y = batch_norm(n, y) if n.chance(0.75) else image_norm(n, y)
    if n.chance(0.2):
        y = rescale(n, y, (y.size(1), *ones), (1, y.size(1), *ones), (y.size(-1),))
    if x is not None and x.shape == y.shape and n.chance(0.7):
        y = combine(n, y, x)
    elif n.chance(0.2):
        y = combine(n, y, n.input(*n.pick(y.shape, y.shape, (*y.shape[:2], *ones)), image=True))
    return activation(n)(y) if n.chance(0.7) else y


@block(Takes.IMAGE, 7)
def convolution(n: Net, x: Tensor) -> Tensor:
    return _epilogue(n, convolve(n, x, _channels(n, x)), x)


@block(Takes.IMAGE, 1.5)
def transposed_convolution(n: Net, x: Tensor) -> Tensor:
    groups, stride = n.pick(1, 1, n.divisor(x.size(1))), _each(n, x, 2, 1, 2, 3)
    out, kernel = n.pick(1, 2, 4, 8), _each(n, x, 2, 3, 4, 1)
    y = _of_rank("conv_transpose", x)(
        n.fit(x),
        n.weight(x.size(1), out, *kernel, std=(2 * x.size(1) / groups) ** -0.5),
        n.bias(out * groups),
        stride=stride,
        padding=_each(n, x, 0, 1),
        output_padding=tuple(n.choices.below(step) for step in stride),
        groups=groups,
        dilation=_each(n, x, 1, 1, 1, 2),
    )
    return _epilogue(n, y)


@block(Takes.IMAGE, 2.5)
def residual_convolutions(n: Net, x: Tensor) -> Tensor:
    out = _channels(n, x)
    y = _epilogue(n, convolve(n, x, _channels(n, x), keeps_size=True))
    skip = x if out == x.size(1) else convolve(n, x, out, keeps_size=True)
    return _epilogue(n, convolve(n, y, out, keeps_size=True), skip)


@block(Takes.IMAGE, 1.5)
def branches(n: Net, x: Tensor) -> Tensor:
    count = n.pick(1, 2, 3)
    made = [_epilogue(n, convolve(n, x, _channels(n, x), keeps_size=True)) for _ in range(count)]
    y = torch.cat([x, *made] if count == 1 or n.chance(0.4) else made, dim=1)
    if n.chance(0.3):
        y = y.unflatten(1, (n.divisor(y.size(1), 4), -1)).transpose(1, 2).flatten(1, 2)
    return y


@block(Takes.IMAGE, 1)
def squeeze_and_excite(n: Net, x: Tensor) -> Tensor:
    spatial = tuple(range(2, x.dim()))
    pooled = (
        x.mean(spatial, keepdim=True) if n.chance(0.5) else _of_rank("adaptive_avg_pool", x)(x, 1)
    )
    hidden = activation(n)(convolve(n, pooled, n.pick(2, 4), keeps_size=True))
    gate = n.pick(torch.sigmoid, F.hardsigmoid)
    return x * gate(convolve(n, hidden, x.size(1), keeps_size=True))  # type: ignore[no-any-return,operator]


@block(Takes.IMAGE, 3)
def pool(n: Net, x: Tensor) -> Tensor:
    x = convolve(n, x, _channels(n, x)) if n.chance(0.4) else x
    kind = n.pick("max", "avg")
    if n.chance(0.3):
        return _of_rank(f"adaptive_{kind}_pool", x)(x, _each(n, x, 1, 2, 3, 7))  # type: ignore[no-any-return]
    kernel = _each(n, x, 2, 3, 3, 5, 6)
    options: dict[str, Any] = {
        "stride": _each(n, x, 2, 1, 2, 3),
        "padding": tuple(n.pick(0, size // 2) for size in kernel),
        "ceil_mode": n.chance(0.3),
    }
    if kind == "avg" and n.chance(0.4):
        options["count_include_pad"] = False
    elif kind == "max" and n.chance(0.15):
        options["dilation"] = 2
    return _of_rank(f"{kind}_pool", x)(x, kernel, **options)  # type: ignore[no-any-return]


@block(Takes.IMAGE, 1.5)
def resample(n: Net, x: Tensor) -> Tensor:
    smooth = ("linear", n.pick("bilinear", "bilinear", "bicubic"), "trilinear")[x.dim() - 3]
    options: dict[str, Any] = {"mode": n.pick("nearest", smooth, smooth, "nearest-exact", "area")}
    if options["mode"] == smooth:
        options["align_corners"] = n.chance(0.4)
    if n.chance(0.5):
        return F.interpolate(x, scale_factor=n.pick(2.0, 0.5, 1.5, 3.0), **options)
    if n.chance(0.5):
        return F.interpolate(x, size=_each(n, x, *n.scale.sides), **options)
    coarse = _of_rank("avg_pool", x)(x, 2)
    return torch.cat([F.interpolate(coarse, size=x.shape[2:], **options), x], dim=1)


@block(Takes.IMAGE, 1.2)
def rearrange(n: Net, x: Tensor) -> Tensor:
    batch, channels, rows, columns = x.shape
    match n.choices.below(5):
        case 0:
            return F.pixel_shuffle(convolve(n, x, 4 * n.pick(1, 2, 3)), 2)
        case 1:
            return F.pixel_unshuffle(x[..., : rows // 2 * 2, : columns // 2 * 2], 2)
        case 2:
            patches = F.unfold(x, 3, padding=1, stride=(step := n.pick(1, 2)))
            return F.fold(patches * n.gain(9 * channels, 1), (rows, columns), 3, 1, 1, step) / 4
        case 3:
            grid = n.given(batch, 5, 6, 2, low=-1.1, high=1.1, dtype=x.dtype)
            edge = n.pick("zeros", "border", "reflection")
            return F.grid_sample(x, grid, padding_mode=edge, align_corners=n.chance(0.5))
    # Shifted windows.
    x = torch.roll(F.pad(x, (0, -columns % 4, 0, -rows % 4)), (-2, -2), (2, 3))
    windows = x.reshape(batch, channels, x.size(2) // 4, 4, x.size(3) // 4, 4)
    return windows.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels, 4, 4)


@block(Takes.IMAGE, 1.2)
def exported_convolution(n: Net, x: Tensor) -> Tensor:
    """As `torch.export` writes a model: in ATen's own calls, and with a check before each cast."""
    aten, out, x = torch.ops.aten, _channels(n, x), n.fit(x)
    y = aten.conv2d.default(x, n.weight(out, x.size(1), 3, 3), n.bias(out), [n.pick(1, 2)] * 2)
    statistics = n.constant(out), n.constant(out, low=0.5, high=1.5)
    y = aten.batch_norm.default(y, n.gain(out), n.weight(out), *statistics, False, 0.1, 1e-5, False)
    n.record("aten._assert_tensor_metadata.default", y, None, None, y.dtype)
    return aten.to.dtype(y, torch.float32)  # type: ignore[no-any-return]


@block(Takes.IMAGE, 0.5)
def change_format(n: Net, x: Tensor) -> Tensor:
    last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return x.contiguous(memory_format=n.pick(last, torch.contiguous_format))
