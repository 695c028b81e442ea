"""The grad and autocast modes that a call is made in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Modes:
    grad: bool = True
    inference: bool = False
    autocasts: tuple[tuple[str, torch.dtype], ...] = ()

    @classmethod
    def now(cls) -> Modes:
        accelerator = torch.accelerator.current_accelerator()
        devices = ("cpu", accelerator.type) if accelerator else ("cpu",)
        on = tuple(
            (d, torch.get_autocast_dtype(d)) for d in devices if torch.is_autocast_enabled(d)
        )
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), on)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device, _ in Modes.now().autocasts:
                stack.enter_context(torch.autocast(device, enabled=False))
            for device, dtype in self.autocasts:
                stack.enter_context(torch.autocast(device, dtype))
            if self.inference != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            yield


@contextlib.contextmanager
def holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """One of dtfuzz's own modes is set to `value` inside it."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
