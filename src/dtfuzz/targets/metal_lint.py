"""`metal-lint:mps`: the Metal simulator as far as its type check. Nothing is run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import Lowered, Target, Unit
from dtfuzz.targets.metal_sim import MetalSimulator
from dtfuzz.targets.simulator import Kernel


class _TypeChecker(MetalSimulator):
    reports_gaps = False

    def build(self, kernels: Sequence[Kernel]) -> None:
        self.check(kernels, ["-fsyntax-only"])


class MetalLintTarget(Target):
    """It holds a simulator and is not one, since `check` calls what a Dynamo back end returns."""

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        self._checker = _TypeChecker(name, patches_compiler=patches_compiler)
        self.batch_size = self._checker.batch_size

    def narrow(self, scope: Scope) -> Scope:
        return self._checker.narrow(scope)

    def lower(self, unit: Unit) -> Lowered:
        lowered = self._checker.lower(unit)

        def load() -> None:
            lowered.load()

        return replace(lowered, load=load)

    def link(self) -> None:
        self._checker.link()

    def reset(self) -> None:
        self._checker.reset()
