"""Inductor, on any device. On the CPU the fast path puts off and shares the C++ builds."""

from __future__ import annotations

import contextlib
import os
import shutil
import warnings
from functools import partial
from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
from torch._inductor.async_compile import AsyncCompile

from dtfuzz.errors import UserError
from dtfuzz.program.graph import Setting
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets import cpp_batch, libdevice, taps, triton_launch
from dtfuzz.targets.base import Function, Lowered, Target, Unit
from dtfuzz.targets.dynamo import narrow_to_device, primed
from dtfuzz.targets.hooks import around

CPU_BATCH = 32  # the compiler's start-up is then under a tenth of a batch's cost
OPTIMISED_EVERY = 4  # batches; some bugs come from the C++ optimiser, which is a third of a build
DEVICE_BATCH = 4  # nothing is shared; this only spreads the cost of handing over a job
# Triton's cost is by the kernel, and these let cells that share no input share one.
_ONE_KERNEL = {"aggressive_fusion": True, "score_fusion_memory_threshold": 0}
# Named after all its ops, it would pass the 150 characters of Triton's files. Inductor then misses
# its binary, and has gcc build a launcher.
_SHORT_NAMES = {"triton.descriptive_names": False}
# The methods through which generated wrappers hand over source, as their second argument.
_BUILDERS = [name for name in ("cpp_pybinding", "triton", "metal") if hasattr(AsyncCompile, name)]


class InductorTarget(Target):
    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        on_cpu = name.device_type == "cpu"
        if on_cpu:
            require_cpp_compiler()
        elif patches_compiler:
            os.environ.setdefault("TRITON_STORE_BINARY_ONLY", "1")  # and not each stage's IR
            os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")  # a tenth of a kernel's cost
        self._defers = self.shares_builds = patches_compiler and on_cpu and _can_defer()
        self.pack_options = {} if on_cpu else _ONE_KERNEL | _SHORT_NAMES
        self._waiting: list[cpp_batch.Kernel] = []
        self._explored = 0
        self.batch_size = CPU_BATCH if on_cpu else DEVICE_BATCH

    def narrow(self, scope: Scope) -> Scope:
        return narrow_to_device(scope, self.name.device_type)

    def lower(self, unit: Unit) -> Lowered:
        sources: list[str] = []
        deferred: list[cpp_batch.Kernel] = []
        launches: list[Setting] = []

        def intercept(name: str, build: Function, compiler: Any, *args: Any, **kwargs: Any) -> Any:
            sources.append(args[1])
            if self._defers and name == "cpp_pybinding" and cpp_batch.can_batch(*args):
                deferred.append(cpp_batch.Kernel(*args))
                return deferred[-1]
            return build(compiler, *args, **kwargs)

        # A wrapper that is loaded from the cache would hand over no source.
        torch._inductor.codecache.PyCodeCache.cache_clear()
        with contextlib.ExitStack() as stack:
            enter, autograd = stack.enter_context, torch._functorch.config
            enter(around(*((AsyncCompile, name, partial(intercept, name)) for name in _BUILDERS)))
            if self._defers:
                enter(autograd.patch(force_non_lazy_backward_lowering=True))
                enter(cpp_batch.standing_in())
            elif self.patches_compiler and self.device != "cpu":
                enter(triton_launch.untuned(launches))
                if self.name.device_type == "cuda":
                    enter(libdevice.linked_in_part())
            # AOTAutograd's cache is no Inductor setting, but holds Inductor's graphs.
            if unit.options.get("fx_graph_cache"):
                enter(autograd.patch(enable_autograd_cache=True))
            enter(taps.hooked_for(unit, self))
            compiled = primed(unit, options=dict(unit.options) or None)
        self._waiting += deferred

        def load() -> Function:
            for kernel in deferred:
                if kernel.failure:
                    raise kernel.failure
            return compiled

        return Lowered(tuple(dict.fromkeys(sources)), load, tuple(dict(launches).items()))

    def link(self) -> None:
        waiting, self._waiting = self._waiting, []
        optimised = not self.exploring or self._explored % OPTIMISED_EVERY == 0
        self._explored += self.exploring
        cpp_batch.build(waiting, optimised and not self.unoptimised)

    def reset(self) -> None:
        torch.compiler.reset()
        taps.forget()
        torch._inductor.codecache.PyCodeCache.cache_clear()


def require_cpp_compiler() -> str:
    """The C++ compiler that Inductor will use."""
    candidates = [name for name in torch._inductor.config.cpp.cxx if name]
    for name in candidates:
        if found := shutil.which(name):
            return found
    raise UserError(
        f"Inductor needs a C++ compiler, and {' or '.join(candidates)} was not found: install g++ "
        "(apt install g++, dnf install gcc-c++, or xcode-select --install), or set CXX"
    )


def _can_defer() -> bool:
    hooks = {
        "AsyncCompile.cpp_pybinding": AsyncCompile,
        "config.force_non_lazy_backward_lowering": torch._functorch.config,
    }
    missing = [name for name, owner in hooks.items() if not hasattr(owner, name.split(".")[1])]
    if missing:
        message = f"this torch has no {missing[0]}, so kernels are built one by one, more slowly"
        warnings.warn(message, stacklevel=1)
    return not missing
