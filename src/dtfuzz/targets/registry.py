"""From a target's name to the target."""

from __future__ import annotations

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
    if accelerator is None:
        return ("cpu",)
    count = torch.accelerator.device_count()
    suffixes = [f":{index}" for index in range(count)] if count > 1 else [""]
    return ("cpu", *(accelerator.type + suffix for suffix in suffixes))


def require_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(f"device {device} is not available: {cause}") from error
