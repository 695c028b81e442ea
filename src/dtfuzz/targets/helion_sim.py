"""`helion-sim:cuda`: the Triton that Helion writes, run by Triton's interpreter."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch._inductor.codecache import PyCodeCache

from dtfuzz.results.target import TargetName
from dtfuzz.targets import triton_sim
from dtfuzz.targets.base import Function, Lowered, Unit
from dtfuzz.targets.helion import HelionTarget
from dtfuzz.targets.triton_sim import Tuned

_TILE = 2**14  # elements; a kernel of few elements a row would otherwise run thousands of tiles


class HelionSimulator(HelionTarget):
    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        triton_sim.require_interpreter(name)
        super().__init__(name, patches_compiler=patches_compiler)
        self._made: list[Tuned] = []

    def lower(self, unit: Unit) -> Lowered:
        made = self._made = []
        lowered = super().lower(unit)

        def load() -> Function | None:
            """The kernels are also compiled, as often as `triton-sim` does that."""
            other_turn = zlib.crc32(repr(lowered.kernels).encode()) % triton_sim.COMPILED_EVERY
            is_skipped = self.unoptimised or (self.exploring and other_turn)
            for tuned in () if is_skipped else made:
                if failure := triton_sim.compile_failure(tuned):
                    raise failure
            return lowered.load()

        return replace(lowered, load=load)

    def launcher(self, kernel: Any, source: str, args: tuple[Any, ...]) -> Function:
        def keep(function: Any, _: Sequence[int], *given: Any, **how: Any) -> None:
            self._made.append(_described(function, given, how))

        getattr(PyCodeCache.load(source), kernel.name)(*args, _launcher=keep)
        config, rows = kernel.configs[0], len(args[-1])
        if rows > _TILE // 16 and all(getattr(arg, "ndim", 0) < 2 for arg in args):
            config = type(config)(**{**config, "block_sizes": [_TILE]})
            source = kernel.bind(args).to_triton_code(config)
        return partial(getattr(PyCodeCache.load(source), kernel.name), _launcher=_launch)


def _launch(function: Any, grid: Sequence[int], *args: Any, **how: Any) -> None:
    given = dict(zip(function.arg_names, args, strict=True))
    triton_sim.interpret(_described(function, args, how), given, [*grid, 1, 1][:3])


def _described(function: Any, args: Sequence[Any], how: dict[str, Any]) -> Tuned:
    import triton

    pairs = list(zip(function.params, args, strict=True))
    constants = {parameter.name: arg for parameter, arg in pairs if parameter.is_constexpr}
    types = {parameter.name: triton.runtime.jit.mangle_type(arg) for parameter, arg in pairs}
    signature = types | dict.fromkeys(constants, "constexpr")
    meta = {"signature": signature, "constants": constants, "configs": [None]}
    return Tuned(function, triton.Config({}, how["num_warps"], how["num_stages"]), meta, {})
