"""The ATen calls that Inductor is left with once a function has been traced and decomposed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx

from dtfuzz.targets.base import Function

Call = tuple[str, tuple[Any, ...], dict[str, Any]]  # an op's name and its arguments' eager values


class _Traced(BaseException):
    """Stops a compilation. No `except Exception` in Dynamo may swallow it."""


def after_dynamo(fn: Function, args: Sequence[Any]) -> tuple[Function, Sequence[Any]]:
    """Dynamo takes some ops apart by itself. What it cannot trace whole is returned as it is."""
    traced = fn, args

    def keep(graph: Function, inputs: Sequence[Any]) -> Function:
        nonlocal traced
        traced = graph, inputs
        raise _Traced

    with contextlib.suppress(_Traced, Exception):
        torch.compile(fn, backend=keep, dynamic=False, fullgraph=True)(*args)
    return traced


def decomposed_calls(fn: Function, args: Sequence[Any]) -> list[Call]:
    """Empty if the function cannot be traced."""
    calls: list[Call] = []

    class Noting(torch.fx.Interpreter):
        def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
            if hasattr(target, "overloadpacket"):
                calls.append((target.overloadpacket.__name__, tuple(args), dict(kwargs)))
            return super().call_function(target, args, kwargs)

    try:
        graph = make_fx(fn, decomposition_table=select_decomp_table())(*args)
        with torch.no_grad():
            Noting(graph).run(*args)
    except Exception:
        return []
    return calls
