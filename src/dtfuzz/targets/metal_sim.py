"""`metal-sim:mps`: the Metal that Inductor writes, built as C++ and run on the CPU."""

from __future__ import annotations

import ctypes
import math
import os
import re
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch._inductor.codegen import mps
from torch.utils._ordered_set import OrderedSet
from torch.utils._pytree import tree_leaves

from dtfuzz.errors import UserError
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import CompileFailure, Lowered, MachineFault, Unit, Unsupported
from dtfuzz.targets.fake_device import Hook
from dtfuzz.targets.metal_check import run_compiler, type_check
from dtfuzz.targets.simulator import Kernel, Simulator, in_both_orders

_CORES = 10  # a base Apple GPU; it only decides when a reduction is split
_MOST_THREADS = 1024  # in a group
_KERNEL = re.compile(r"(?:\[\[max_total.*\n)?kernel void (\w+)\((?s:.*?)\n\}$", re.MULTILINE)
_KNOWN_GOOD = "kernel void f(device bfloat* out) { out[0] = static_cast<bfloat>(0.0); }"
_KNOWN_BAD = "kernel void f(device bfloat* out) { out[0] = 0.0; }"
_LIBRARY = ("-shared", "-fPIC", "-o")
_FAILURES: dict[int, Callable[[], Exception]] = {  # by the number that metal_threads.cpp returns
    1: partial(RuntimeError, "a load or store is out of the bounds of its buffer"),
    2: partial(RuntimeError, "the kernel reports an error, such as an index out of range"),
    3: partial(Unsupported, "an integer division by zero, or one that overflows, is undefined"),
}


class MetalSimulator(Simulator):
    device_type = "mps"
    own_code = mps.__file__

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        self.compiler = os.environ.get("CXX", "g++")
        try:
            good, bad = type_check(self.compiler, [_KNOWN_GOOD, _KNOWN_BAD])
        except MachineFault as fault:
            raise UserError(f"{name} needs g++ (install it, or set CXX): {fault}") from fault
        if good is not None or not isinstance(bad, CompileFailure):
            raise UserError(f"{name} reads g++'s messages, and {self.compiler} gives others")

    def narrow(self, scope: Scope) -> Scope:
        ops = tuple(op for op in scope.ops if op != "float_power")  # it computes in fp64
        return replace(super().narrow(scope), ops=ops)

    def lower(self, unit: Unit) -> Lowered:
        # Otherwise a float argument becomes an fp64 tensor, which belongs on the CPU.
        with torch._dynamo.config.patch(specialize_float=True):
            return super().lower(unit)

    def hooks(self, graph: torch.fx.GraphModule, made: list[Kernel]) -> Sequence[Hook]:
        values = tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
        if any(getattr(value, "dtype", None) is torch.float64 for value in values):
            raise Unsupported("MPS has no fp64")

        def define(source: str) -> SimpleNamespace:
            kernels: dict[str, Kernel] = {}
            for found in _KERNEL.finditer(textwrap.dedent(re.sub("#include .*", "", source))):
                kernels.setdefault(found[1], Kernel("")).source += f"{found[0]}\n"
            made.extend(kernels.values())
            return SimpleNamespace(**kernels)

        return (
            (torch.mps, "compile_shader", define),
            (torch._C, "_mps_get_core_count", lambda: _CORES),
            (torch._C, "_mps_is_on_macos_or_newer", lambda major, minor: True),
            # Some releases share these between all kernels, so that one graph, above all one that
            # fails half way, changes the next.
            (mps.MetalKernel, "multistage_reduction_entry", []),
            (mps.MetalKernel, "headers", OrderedSet(["utils"])),
        )

    def build(self, kernels: Sequence[Kernel]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "kernels.so")
            while kernels and not self.check(kernels, (*_LIBRARY, path)):
                kernels = [kernel for kernel in kernels if not kernel.problem]
            if kernels:
                launch, library = _threads(self.compiler).sim_launch, ctypes.CDLL(path)
                for n, kernel in enumerate(kernels):
                    kernel.launch = partial(_launch, launch, library[f"thread_{n}"])

    def check(self, kernels: Sequence[Kernel], output: Sequence[str]) -> bool:
        """Give each kernel that does not compile its problem. True if there are none."""
        problems = type_check(self.compiler, [kernel.source for kernel in kernels], output)
        for kernel, problem in zip(kernels, problems, strict=True):
            kernel.problem = problem
        return not any(problems)


@cache
def _threads(compiler: str) -> ctypes.CDLL:
    source = str(Path(__file__).with_name("metal_threads.cpp"))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "threads.so")
        run_compiler(compiler, ["-O1", source, *_LIBRARY, path])
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def _launch(
    launch: Any,
    thread: Any,
    *args: Any,
    threads: Sequence[int] | None = None,
    group_size: Sequence[int] | None = None,
    error_buf_idx: int | None = None,
) -> None:
    """It takes what the kernels of `torch.mps.compile_shader` take."""
    tensors = [torch.as_tensor(arg) for arg in (*args, 0)]  # the last is for the error buffer
    words = []
    for tensor in tensors:
        storage = tensor.untyped_storage()
        low = storage.data_ptr() - tensor.data_ptr()
        words += [tensor.data_ptr(), low, low + storage.nbytes()]
    grid, group = (
        [*sizes, 1, 1, 1][:3] for sizes in (threads or [tensors[0].numel()], group_size or [])
    )
    if math.prod(group) > _MOST_THREADS:
        raise RuntimeError(f"a threadgroup has more than {_MOST_THREADS} threads")
    if not all(grid):
        return
    sizes = ctypes.c_uint * 3
    groups = sizes(*(-(-count // size) for count, size in zip(grid, group, strict=True)))
    given = (ctypes.c_long * len(words))(*words)

    def run(in_reverse: bool) -> None:
        if why := launch(thread, given, groups, sizes(*group) if group_size else None, in_reverse):
            raise _FAILURES[why]()

    in_both_orders(run, tensors)
