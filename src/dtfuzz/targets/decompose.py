"""The ATen calls that Inductor is left with once it has decomposed a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx

Call = tuple[str, tuple[Any, ...]]  # an op's name and its positional arguments' eager values


def decomposed_calls(fn: Callable[..., Any], args: tuple[Any, ...]) -> list[Call]:
    """Empty if the function cannot be traced."""
    calls: list[Call] = []

    class Noting(torch.fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            if hasattr(target, "overloadpacket"):
                calls.append((target.overloadpacket.__name__, tuple(args)))
            return super().call_function(target, args, kwargs)

    try:
        graph = make_fx(fn, decomposition_table=select_decomp_table())(*args)
        with torch.no_grad():
            Noting(graph).run(*args)
    except Exception:
        return []
    return calls
