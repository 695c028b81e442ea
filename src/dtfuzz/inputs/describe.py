"""Describe a real tensor as a program's input."""

from __future__ import annotations

import zlib
from dataclasses import replace

import torch

from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.program.graph import Draw, Recipe, Tensor

MAX_VALUES = 2**18  # kept of one tensor; a larger one becomes a recipe for values like its own
_MAX_PINS = 8


def is_describable(value: object) -> bool:
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.dtype in DTYPES and value.layout == torch.strided  # type: ignore[attr-defined]


def describe(name: str, value: torch.Tensor, most: int = MAX_VALUES) -> Tensor:
    """With its values, and without its layout."""
    tensor = Tensor(
        name, DTYPES[value.dtype], tuple(value.shape), requires_grad=value.requires_grad
    )
    flat = value.detach().flatten()
    if len(flat) <= most:
        return replace(tensor, values=tuple(flat.tolist()))
    return replace(tensor, recipe=_recipe(flat, zlib.crc32(name.encode()) % 1000))


def _recipe(flat: torch.Tensor, seed: int) -> Recipe:
    """It keeps the range of whole numbers, the spread of others, and some that are not finite."""
    sample = flat[:: max(1, len(flat) // MAX_VALUES) | 1].double().cpu()
    finite = sample[sample.isfinite()]
    pins: tuple[tuple[int, float], ...] = ()
    if len(finite) < len(sample):
        odd = (~flat.float().isfinite()).nonzero().flatten()[:_MAX_PINS].tolist()
        pins = tuple((position, float(flat[position])) for position in odd)
    if not len(finite):
        return Recipe(Draw.WHOLE, 0, 0, seed, pins)
    low, high = float(finite.min()), float(finite.max())
    if torch.equal(finite, finite.round()) and max(-low, high) < 2**53:
        return Recipe(Draw.WHOLE, int(low), int(high), seed, pins)
    if low >= 0:
        return Recipe(Draw.UNIFORM, _short(low), _short(high), seed, pins)
    spread = float(finite.std(correction=0))
    return Recipe(Draw.NORMAL, _short(float(finite.mean())), _short(spread), seed, pins)


def _short(value: float) -> float:
    return float(f"{value:.3g}")
