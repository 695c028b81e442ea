"""From a target's name to the target."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

import torch

from dtfuzz.errors import UserError
from dtfuzz.model.target import INDUCTOR, TargetName
from dtfuzz.targets.base import Target

# Imported only when asked for, since some need optional packages.
_BACKENDS = {
    INDUCTOR: ("inductor", "InductorTarget"),
    "aoti": ("aoti", "AotiTarget"),
    "helion": ("helion", "HelionTarget"),
    "metal-lint": ("metal_lint", "MetalLintTarget"),
}
_ANY_DYNAMO_BACKEND = ("dynamo", "DynamoTarget")


def resolve(name: TargetName, *, fast: bool) -> Target:
    module, attribute = _BACKENDS.get(name.backend, _ANY_DYNAMO_BACKEND)
    kind: type[Target] = getattr(import_module(f"dtfuzz.targets.{module}"), attribute)
    target = kind(name, fast=fast)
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


def is_usable(device: str) -> bool:
    """False once a failed kernel has poisoned the device's context."""
    try:
        if device != "cpu":
            require_device(device)
    except UserError:
        return False
    return True


def require_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(f"device {device} is not available: {cause}") from error
