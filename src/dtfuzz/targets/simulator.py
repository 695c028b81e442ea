"""What the simulators share: each is a Dynamo back end that runs a GPU's kernels on the CPU."""

from __future__ import annotations

import ctypes
import os
import re
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
import torch._functorch.config
from torch._inductor import compile_fx, config, ops_handler

from dtfuzz.errors import UserError, first_line
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets import cpp_batch, fake_device, taps
from dtfuzz.targets.base import (
    CompileFailure,
    Function,
    Lowered,
    MachineFault,
    Problem,
    Unit,
    Unsupported,
)
from dtfuzz.targets.dynamo import (
    DynamoTarget,
    NotBuilt,
    _chain,
    failure_from,
    narrow_to_device,
    primed,
)

# Under these Inductor times kernels, launches them by other means, or packs weights for a device.
_NEED_HARDWARE = (
    *("max_autotune", "max_autotune_gemm", "benchmark_fusion", "triton.multi_kernel"),
    *("freezing", "cpp_wrapper", "triton.cudagraphs", "triton.autotune_at_compile_time"),
)
_DEVICE_MODULES = tuple(
    os.path.join(os.path.dirname(torch.__file__), device, "") for device in ("cuda", "mps")
)
_NO_DEVICE = re.compile(
    r"not (?:linked|compiled) with|ATen_cuda|NVIDIA driver|No CUDA|CUDA error"
    r"|Multiple dispatch failed"  # on a constant, which only claims to be on the device
)


@dataclass(eq=False)
class Kernel:
    """Stands in for a kernel in Inductor's wrapper, from before it is built."""

    source: str
    launch: Callable[..., None] | None = None
    problem: Problem | MachineFault | None = None

    def run(self, *args: Any, **kwargs: Any) -> None:
        if self.problem:
            raise self.problem
        if self.launch is None:
            raise NotBuilt
        self.launch(*args, **kwargs)

    __call__ = run


def in_both_orders(launch: Callable[[bool], None], args: Iterable[Any]) -> None:
    """Run a kernel's blocks in one order and, if it overwrote data, afresh in the reverse order.

    Every block then follows every other once. Where the two runs differ at most one is right, and
    a device could give either, so some of those elements are taken from each: every third from
    the first, which no pattern of blocks lines up with.
    """
    buffers = [_elements(arg) for arg in args if isinstance(arg, torch.Tensor) and arg.numel()]
    before = [buffer.copy() for buffer in buffers]
    launch(False)
    pairs = zip(buffers, before, strict=True)
    written = [(now, old, now.copy()) for now, old in pairs if (now != old).any()]
    if all((old.view(np.uint8) == fake_device.UNWRITTEN).all() for _, old, _ in written):
        return
    for now, old, _ in written:
        now[:] = old
    launch(True)
    mixed = [(now, np.flatnonzero(now != first)[::3], first) for now, _, first in written]
    for now, where, first in mixed:  # listed first, since two arguments may be one buffer
        now[where] = first[where]


def _elements(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """The bits of its whole storage, not copied."""
    storage = tensor.untyped_storage()
    memory: Any = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return np.frombuffer(memory, f"u{tensor.itemsize}", storage.nbytes() // tensor.itemsize)


class NotSimulated(NotImplementedError):
    """`Unsupported`, in the form that is still known for it once Dynamo has wrapped it."""


class Simulator(DynamoTarget):
    """No public API generates code for a missing device, so it always uses private hooks."""

    device_type: str
    own_code: str  # an error that passes through a file with this in its path is a finding
    reports_gaps = True  # an op that the generator lacks, and does not say so, is a finding
    shares_builds = True

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        if name.device != self.device_type:
            raise UserError(f"{name} is not a target: write {name.backend}:{self.device_type}")
        if name.backend not in torch.compiler.list_backends(exclude_tags=()):
            torch._dynamo.register_backend(partial(self._compile), name.backend)
        super().__init__(name, patches_compiler=patches_compiler)
        self.batch_size = 16 if patches_compiler else 1
        self._waiting: list[Kernel] = []
        self._is_lowering = False

    @abstractmethod
    def hooks(self, graph: torch.fx.GraphModule, made: list[Kernel]) -> Sequence[fake_device.Hook]:
        """What lowering needs in place of the device. They add each new kernel to `made`."""

    @abstractmethod
    def build(self, kernels: Sequence[Kernel]) -> None:
        """Give each kernel its `launch` or its `problem`."""

    def narrow(self, scope: Scope) -> Scope:
        return replace(
            narrow_to_device(scope, self.device_type),
            # Tracing on the CPU would apply the CPU's casting rules, which are not the device's.
            modes=tuple(mode for mode in scope.modes if mode is not Mode.AUTOCAST),
            devices=("cpu", self.device_type),
            draws_settings=False,  # the commonest need the hardware
        )

    def lower(self, unit: Unit) -> Lowered:
        before, self._is_lowering = len(self._waiting), True
        try:
            with (
                torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
                cpp_batch.standing_in(),
                taps.hooked_for(unit, self),
            ):
                compiled = primed(unit, backend=partial(self._compile, options=unit.options))
        finally:
            self._is_lowering = False
        kernels = self._waiting[before:]

        def load() -> Function:
            problems = [kernel.problem for kernel in kernels if kernel.problem]
            if problems:
                raise min(problems, key=lambda problem: isinstance(problem, Unsupported))
            return compiled

        return Lowered(tuple(dict.fromkeys(kernel.source for kernel in kernels)), load)

    def link(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self.build(waiting)

    def reset(self) -> None:
        super().reset()
        taps.forget()

    def _compile(
        self, graph: torch.fx.GraphModule, inputs: list[Any], options: Mapping[str, Any] = {}
    ) -> Any:
        for key in _NEED_HARDWARE:
            if options.get(key, attrgetter(key)(config)):
                raise NotSimulated(f"{key} needs the real device")
        with torch._functorch.config.patch(enable_autograd_cache=False):
            return compile_fx.compile_fx(graph, inputs, self._lower_graph, dict(options))

    def _lower_graph(self, graph: torch.fx.GraphModule, inputs: list[Any], **details: Any) -> Any:
        made: list[Kernel] = []
        try:
            device, hooks = torch.device(self.device_type, 0), self.hooks(graph, made)
            code = fake_device.lower(device, hooks, graph, inputs, **details)
        except Exception as error:
            if reason := self._excuse(error):
                raise NotSimulated(reason) from None
            raise
        if self._is_lowering:
            self._waiting += made
        elif made:
            self.build(made)
        return code

    def _excuse(self, error: Exception) -> str | None:
        """Why an error may come from the fake device, and so is no finding.

        Dynamo lets a back end that is not torch's own decline with `NotImplementedError`. Inductor
        may not, so that error is raised anew as a failure.
        """
        links = _chain(error)
        if declined := next((link for link in links if isinstance(link, Unsupported)), None):
            return str(declined)
        files = [f.filename for link in links for f in traceback.extract_tb(link.__traceback__)]
        asks = any(file.startswith(_DEVICE_MODULES) for file in files)
        if asks or _NO_DEVICE.search(str(links[-1])):
            return f"it asks for the real device: {first_line(links[-1])}"
        failure, is_own = failure_from(error), any(self.own_code in file for file in files)
        if isinstance(failure, CompileFailure) and not is_own:
            return f"it fails before any kernel is written: {first_line(links[-1])}"
        place = traceback.extract_tb(links[-1].__traceback__)[-1].name
        is_gap = isinstance(links[-1], NotImplementedError) and files[-1] == ops_handler.__file__
        if is_gap and self.reports_gaps:
            raise CompileFailure(f"the code generator does not implement {place}") from None
        return f"{failure} (in {place})" if isinstance(failure, Unsupported) else None
