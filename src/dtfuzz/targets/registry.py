"""From a target's name to the target."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

import torch

from dtfuzz.errors import UserError
from dtfuzz.results.target import INDUCTOR, REWRITTEN, TargetName
from dtfuzz.targets.base import Target

# Imported only when asked for, since some need optional packages.
_BACKENDS = {
    INDUCTOR: ("inductor", "InductorTarget"),
    REWRITTEN: ("rewritten", "RewrittenGraph"),
    "aoti": ("aoti", "AotiTarget"),
    "helion": ("helion", "HelionTarget"),
    "helion-sim": ("helion_sim", "HelionSimulator"),
    "metal-lint": ("metal_lint", "MetalLintTarget"),
    "metal-sim": ("metal_sim", "MetalSimulator"),
    "triton-sim": ("triton_sim", "TritonSimulator"),
}
_ANY_DYNAMO_BACKEND = ("dynamo", "DynamoTarget")


def resolve(name: TargetName, *, patches_compiler: bool) -> Target:
    module, attribute = _BACKENDS.get(name.backend, _ANY_DYNAMO_BACKEND)
    kind: type[Target] = getattr(import_module(f"dtfuzz.targets.{module}"), attribute)
    target = kind(name, patches_compiler=patches_compiler)
    require_device(target.device)
    return target


def present() -> tuple[str, ...]:
    """Inductor on every device of this machine."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return ("cpu",) if accelerator is None else ("cpu", accelerator.type)


def device_names(devices: Iterable[str]) -> tuple[str, ...]:
    """The product names of the accelerators among these devices."""
    cards = [device for device in devices if device != "cpu"]
    getters = ((getattr(torch.get_device_module(c), "get_device_name", None), c) for c in cards)
    return tuple(dict.fromkeys(str(name(card)) if name else card for name, card in getters))


def take_card(name: TargetName, worker_index: int) -> None:
    """Spread seats over the cards. Call it first, or the first card gets a context from each."""
    accelerator = torch.accelerator.current_accelerator()
    is_open = name.index is None and accelerator and accelerator.type == name.device_type
    if is_open and not name.runs_on_cpu and (count := torch.accelerator.device_count()) > 1:
        torch.accelerator.set_device_index(worker_index % count)


def trouble_with(device: str) -> str | None:
    """Wait for the device. It may be missing, or a failed kernel may have poisoned its context."""
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        return str(error).strip().partition("\n")[0][:160] or type(error).__name__
    return None


def release_memory(device: str) -> None:
    """Workers share a card, and one would keep all that its largest program has needed."""
    if release := getattr(torch.get_device_module(device), "empty_cache", None):
        release()


def require_device(device: str) -> None:
    if trouble := trouble_with(device):
        raise UserError(f"device {device} is not available: {trouble}")
