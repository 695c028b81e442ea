"""Type-check the Metal that Inductor writes, on any machine. Nothing is run on a GPU."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import torch

from dtfuzz.errors import UserError
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets import metal_source
from dtfuzz.targets.base import CompileFailure, Lowered, MachineFault, Target, Unit
from dtfuzz.targets.dynamo import narrow_to_device
from dtfuzz.targets.metal_check import Problem, type_check

_KNOWN_GOOD = "kernel void f(device bfloat* out) { out[0] = static_cast<bfloat>(0.0); }"
_KNOWN_BAD = "kernel void f(device bfloat* out) { out[0] = 0.0; }"


@dataclass
class _Graph:
    kernels: tuple[str, ...]
    problem: Problem | MachineFault | None = None

    def load(self) -> None:
        if self.problem is not None:
            raise self.problem


class MetalLintTarget(Target):
    """No public API writes Metal without a Mac, so `patches_compiler` only sizes a batch."""

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        if name.device_type != "mps":
            raise UserError(f"{name} is not a target: write metal-lint:mps")
        self.batch_size = 16 if patches_compiler else 1
        self._compiler = os.environ.get("CXX", "g++")
        self._pending: list[_Graph] = []
        try:
            good, bad = type_check(self._compiler, [_KNOWN_GOOD, _KNOWN_BAD])
        except MachineFault as fault:
            raise UserError(f"{name} needs g++ (install it, or set CXX): {fault}") from fault
        if good is not None or not isinstance(bad, CompileFailure):
            raise UserError(f"{name} reads g++'s messages, and {self._compiler} gives others")

    @property
    def device(self) -> str:
        return "cpu"

    def narrow(self, scope: Scope) -> Scope:
        return replace(
            narrow_to_device(scope, "mps"),
            ops=tuple(op for op in scope.ops if op != "float_power"),  # it computes in fp64
            # Tracing on the CPU would apply the CPU's casting rules, which are not those of MPS.
            modes=tuple(mode for mode in scope.modes if mode is not Mode.AUTOCAST),
            draws_settings=False,
        )

    def lower(self, unit: Unit) -> Lowered:
        graph = _Graph(metal_source.generate(unit))
        self._pending.append(graph)
        return Lowered(graph.kernels, graph.load)

    def link(self) -> None:
        graphs, self._pending = self._pending, []
        try:
            kernels = [kernel for graph in graphs for kernel in graph.kernels]
            problems = iter(type_check(self._compiler, kernels))
        except MachineFault as fault:
            for graph in graphs:
                graph.problem = fault
            return
        for graph in graphs:
            found = [problem for _ in graph.kernels if (problem := next(problems))]
            found.sort(key=lambda problem: not isinstance(problem, CompileFailure))
            graph.problem = found[0] if found else None

    def reset(self) -> None:
        self._pending.clear()
        torch.compiler.reset()
