"""The private names through which a user's script reaches Inductor, and the base of a view."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch

Function = Callable[..., Any]
INDUCTOR_CONFIG = "torch._inductor.config"


def mode_options(mode: str) -> dict[str, Any]:
    """The Inductor settings that a `mode` of `torch.compile` stands for."""
    return torch._inductor.list_mode_options(mode)


def aoti_functions() -> tuple[Function, Function]:
    """AOTInductor's functions that make a package and that load one."""
    return torch._inductor.aoti_compile_and_package, torch._inductor.aoti_load_package


def aoti_replaced(package: Function, load: Function) -> AbstractContextManager[Any]:
    """Inside it, scripts get these in place of `aoti_functions`."""
    return patch.multiple(torch._inductor, aoti_compile_and_package=package, aoti_load_package=load)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that autograd knows it as a view of."""
    return tensor._base
