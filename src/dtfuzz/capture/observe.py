"""Call a function and collect all that a caller can see: outputs, gradients, mutated inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from dtfuzz.capture.modes import Modes, holding
from dtfuzz.inputs.autocast import autocast_contained
from dtfuzz.results.verdict import Part
from dtfuzz.targets.private.pytree import tree_leaves

Key = tuple[Part, int]
Results = dict[Key, Any]  # tensors, and whatever else the function returned
_backward_modes: ContextVar[Modes | None] = ContextVar("backward_modes", default=None)


@dataclass(frozen=True)
class Subject:
    """An uncompiled function and the input sets to call it on."""

    fn: Callable[..., Any]
    # Fresh arguments for one input set. Sets differ only in their tensors' values.
    arguments: Callable[[int], tuple[Any, ...]]
    random_incoming_grad: bool = False


def backward_under(modes: Modes) -> contextlib.AbstractContextManager[None]:
    """Inside it, `observe` runs backward passes under the autocast of these modes."""
    return holding(_backward_modes, Modes(autocasts=modes.autocasts))


def observe(fn: Callable[..., Any], args: tuple[Any, ...], random_incoming_grad: bool) -> Results:
    inputs = {n: arg for n, arg in enumerate(tree_leaves(args)) if isinstance(arg, torch.Tensor)}
    # Before the call: an in-place op can make an input require grad.
    learning = {n: tensor for n, tensor in inputs.items() if tensor.requires_grad}
    with autocast_contained():
        outputs = tree_leaves(fn(*args))
    results: Results = {(Part.OUTPUT, n): output for n, output in enumerate(outputs)}
    roots = [o for o in outputs if isinstance(o, torch.Tensor) and o.requires_grad]
    gradients: tuple[torch.Tensor | None, ...] = (None,) * len(learning)
    if learning and roots:
        incoming = [_incoming_grad(root, random_incoming_grad) for root in roots]
        modes, leaves = _backward_modes.get(), list(learning.values())
        with modes.entered() if modes else contextlib.nullcontext():
            gradients = torch.autograd.grad(roots, leaves, incoming, allow_unused=True)
    for (n, tensor), gradient in zip(learning.items(), gradients, strict=True):
        # Eager leaves an unused input without a gradient where a compiled graph gives zeros.
        results[Part.GRADIENT, n] = torch.zeros_like(tensor) if gradient is None else gradient
    results.update({(Part.INPUT, n): tensor for n, tensor in inputs.items()})
    return results


def _incoming_grad(output: torch.Tensor, random: bool) -> torch.Tensor:
    if not random:
        return torch.ones((), dtype=output.dtype, device=output.device).expand(output.shape)
    values = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return values.to(output.dtype).to(output.device, non_blocking=True)
