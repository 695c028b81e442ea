"""A coverage-guided dtype fuzzer for torch.compile.

The public API is `check`, `CheckResult` and `dtfuzz.strategies`. Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtfuzz.api import CheckResult, check

__all__ = ["CheckResult", "check"]


def __getattr__(name: str) -> object:
    """These import torch, which the command line must not wait for."""
    if name == "strategies":
        return import_module("dtfuzz.strategies")
    if name in __all__:
        return getattr(import_module("dtfuzz.api"), name)
    raise AttributeError(f"module 'dtfuzz' has no attribute {name!r}")
