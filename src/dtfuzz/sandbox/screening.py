"""Try input sets on the CPU without forking, which a process that holds a GPU cannot do.

A bad index would poison the GPU's context, and a zero divisor there would raise nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dtfuzz.capture.observe import Subject
from dtfuzz.oracle.runs import Runs, run_sets
from dtfuzz.program.graph import Program

_MAY_TRAP = frozenset({"div_trunc", "lcm"})


def accepted(program: Program, on_cpu: Subject, sets: Iterable[int]) -> list[int]:
    return list(runs(program, on_cpu, sets).results)


def runs(program: Program, on_cpu: Subject, sets: Iterable[int]) -> Runs:
    with nullcontext() if _MAY_TRAP.isdisjoint(program.ops) else _RaisingForTraps():
        return run_sets(on_cpu.fn, on_cpu, sets)


class _RaisingForTraps(TorchFunctionMode):
    """On x86, dividing the least int32 or int64 by -1 kills the process."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_lcm = getattr(func, "__name__", "").startswith("lcm")
        if is_lcm or kwargs.get("rounding_mode") == "trunc":
            dtype = torch.result_type(*args[:2])
            if dtype in (torch.int32, torch.int64):
                a, b = (torch.as_tensor(arg).to(dtype) for arg in args[:2])
                least = torch.iinfo(dtype).min
                # Euclid's algorithm may come to that division from either operand.
                if ((a == least) | (b == least) if is_lcm else (a == least) & (b == -1)).any():
                    raise OverflowError("the quotient does not fit")
        return func(*args, **kwargs)
