"""`helion-sim:cuda`: the Triton that Helion writes, run by Triton's interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch._inductor.codecache import PyCodeCache

from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import Function
from dtfuzz.targets.helion import HelionTarget
from dtfuzz.targets.triton_sim import Tuned, compile_failure, interpret, require_interpreter


class HelionSimulator(HelionTarget):
    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        require_interpreter(name)
        super().__init__(name, patches_compiler=patches_compiler)

    @property
    def device(self) -> str:
        return "cpu"

    def launcher(self, kernel: Any, source: str) -> Function:
        host = getattr(PyCodeCache.load(source), kernel.name)
        return partial(host, _launcher=partial(_launch, set()))


def _launch(compiled: set[Any], kernel: Any, grid: Sequence[int], *args: Any, **how: Any) -> None:
    """Each kernel is first compiled, as it would be for a GPU."""
    import triton

    given = dict(zip(kernel.arg_names, args, strict=True))
    constants = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
    types = {name: triton.runtime.jit.mangle_type(value) for name, value in given.items()}
    signature = types | dict.fromkeys(constants, "constexpr")
    config = triton.Config({}, how["num_warps"], how["num_stages"])
    meta = {"signature": signature, "constants": constants, "configs": [None]}
    tuned = Tuned(kernel, config, meta, {})
    if kernel not in compiled and (failure := compile_failure(tuned)):
        raise failure
    compiled.add(kernel)
    interpret(tuned, given, [*grid, 1, 1][:3])
