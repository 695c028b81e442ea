"""`triton-sim:cuda`: the Triton that Inductor writes for an H100, run by Triton's interpreter."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import scheduler
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import TRITON_MAX_BLOCK, DeviceProperties

from dtfuzz.errors import UserError
from dtfuzz.results.target import TargetName
from dtfuzz.targets import libdevice, triton_launch
from dtfuzz.targets.base import CompileFailure, Unsupported
from dtfuzz.targets.dynamo import failure_from, headline
from dtfuzz.targets.fake_device import Hook
from dtfuzz.targets.simulator import Kernel, Simulator

COMPILED_EVERY = 8  # batches of a search; compiling a kernel costs several times simulating it
BLOCKS = 4  # along each axis: few, for speed, and enough to meet in both orders
_MOST_IN_BLOCK = 2**18  # elements
_H100 = SimpleNamespace(
    name="simulated H100",
    gcnArchName="",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    L2_cache_size=50 * 2**20,
    total_memory=80 * 2**30,
)
_PROPERTIES = DeviceProperties(
    "cuda",
    0,
    cc=90,
    **{key: v for key, v in vars(_H100).items() if key in DeviceProperties._fields},
)
_VENDORS = {"NVIDIA": ("cuda", 90, 32), "AMD": ("hip", "gfx942", 64)}
_PLAIN_GRIDS = ("Grid1D", "Grid2D", "Grid3D", "Grid2DWithYZOverflow")


@dataclass
class Tuned:
    """A kernel as Inductor's decorator describes it, with one launch configuration."""

    function: Any
    config: Any
    triton_meta: dict[str, Any]
    inductor_meta: dict[str, Any]


@dataclass(eq=False)
class _TritonKernel(Kernel):
    tuned: Tuned = field(kw_only=True)


class TritonSimulator(Simulator):
    device_type = "cuda"
    own_code = "_inductor"

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        require_interpreter(name)
        self._explored = 0

    def hooks(self, graph: torch.fx.GraphModule, made: list[Kernel]) -> Sequence[Hook]:
        def define(_: AsyncCompile, name: str, source: str, device_str: str = "") -> Kernel:
            tuned = getattr(PyCodeCache.load(source), name)
            made.append(_TritonKernel(source, tuned=tuned))
            return made[-1]

        return (
            (AsyncCompile, "triton", define),
            # The newest torch's wrapper would hold the kernels as code, and hand none over.
            (PythonWrapperCodegen, "defines_triton_kernels_as_code", lambda _: False),
            (triton_heuristics, "cached_autotune", _untuned),
            (triton_helpers, "set_driver_to_gpu", lambda: None),
            (scheduler, "has_triton", lambda: True),
            (torch.utils._triton, "triton_hash_with_backend", lambda: "simulated"),
            (torch.cuda, "get_device_properties", lambda *_: _H100),
            (torch.cuda, "get_device_capability", lambda *_: (_H100.major, _H100.minor)),
            (CudaInterface, "is_bf16_supported", lambda *_, **__: True),
            (DeviceProperties, "create", lambda device: _PROPERTIES),
        )

    def build(self, kernels: Sequence[Kernel]) -> None:
        """Kernels are compiled too where the CPU target would use the shipping flags."""
        self._explored += self.exploring
        is_skipped = self.unoptimised or (self.exploring and self._explored % COMPILED_EVERY)
        for kernel in kernels:
            assert isinstance(kernel, _TritonKernel)
            kernel.launch = partial(_launch, kernel.tuned)
            kernel.problem = None if is_skipped else compile_failure(kernel.tuned)


def require_interpreter(name: TargetName) -> None:
    try:
        import_module("dtfuzz.targets.triton_interpreter")
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"{name} needs the Triton that goes with this torch "
            f"(install dtfuzz's `triton` extra): {headline(error)}"
        ) from error


def interpret(
    tuned: Tuned, given: dict[str, Any], grid: Sequence[int], in_order: bool = False
) -> None:
    """An error of the interpreter's is a finding only if Triton's compiler has one too."""
    from dtfuzz.targets.triton_interpreter import KernelFault, run

    try:
        run(tuned.function, tuned.triton_meta["signature"], given, grid, in_order)
    except (KernelFault, Unsupported, MemoryError):
        raise
    except Exception as error:
        reason = Unsupported(f"Triton's interpreter cannot run it: {headline(error)}")
        raise compile_failure(tuned) or reason from error


def _launch(tuned: Tuned, *args: Any, stream: object = None) -> None:
    kind = tuned.inductor_meta["grid_type"]
    if kind == "CooperativeReductionGrid":
        raise Unsupported("the blocks of a cooperative reduction wait for each other")
    # Each block of a split scan waits for those before it.
    interpret(tuned, *_call(tuned, args), in_order=kind == "SplitScanGrid")


def _call(tuned: Tuned, args: Sequence[Any]) -> tuple[dict[str, Any], Sequence[int]]:
    """The kernel's arguments by name, and its grid."""
    meta, chosen = tuned.inductor_meta, tuned.config.kwargs
    names = [name for name in tuned.function.arg_names if name not in chosen]
    given = {**tuned.triton_meta["constants"], **chosen}
    given |= zip([*names, *meta.get("extra_launcher_args", ())], args, strict=True)
    if meta["grid_type"] in _PLAIN_GRIDS:
        given |= _blocks(given)
    blocks = {key: given[key] for key in chosen}
    return given, triton_heuristics.GridExpr.from_meta(meta, blocks).eval_slow(given)


def _untuned(
    size_hints: Any, configs: Sequence[Any], triton_meta: Any, *_: Any, **details: Any
) -> Any:
    config = triton_launch.choose(configs, os.path.basename(details.get("filename") or ""))

    def decorate(function: Any) -> Tuned:
        config.kwargs = {k: size for k, size in config.kwargs.items() if k in function.arg_names}
        return Tuned(function, config, triton_meta, details["inductor_meta"])

    return decorate


def _blocks(given: dict[str, Any]) -> dict[str, int]:
    """Block sizes that cut even a small tensor in several, and a large one in no more."""
    sizes, room = {}, _MOST_IN_BLOCK // given.get("R0_BLOCK", _rounded_up(given.get("r0_numel", 1)))
    for axis in (axis for axis in "XYZ" if f"{axis}BLOCK" in given):
        count = given[f"{axis.lower()}numel"]
        size = max(1, min(_rounded_up(count) // BLOCKS, room))
        # Inductor leaves the mask out where any block that it would choose divides the count.
        sizes[f"{axis}BLOCK"] = size if count % TRITON_MAX_BLOCK[axis] else math.gcd(size, count)
        room //= size
    return sizes


def _rounded_up(count: int) -> int:
    return 1 << (count - 1).bit_length()


def compile_failure(tuned: Tuned) -> CompileFailure | None:
    """Compile the kernel ahead of time, which needs no device."""
    import triton
    from triton.backends.compiler import GPUTarget

    meta, config = tuned.triton_meta, tuned.config
    constants = {**meta["constants"], **config.kwargs}
    options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    options["sanitize_overflow"] = False
    for vendor, card in _VENDORS.items():
        source = triton.compiler.ASTSource(
            tuned.function, meta["signature"], constants, meta["configs"][0]
        )
        try:
            with libdevice.linked_in_part():
                triton.compile(source, GPUTarget(*card), options)
        except Exception as error:
            failure = failure_from(error, may_decline=False)
            if not isinstance(failure, CompileFailure):
                raise failure from error
            # Inductor spells some things otherwise for AMD, which this source does not show.
            if vendor == "AMD" and isinstance(error, triton.CompilationError):
                return None
            return CompileFailure(f"{failure} (for {vendor})" if vendor == "AMD" else str(failure))
        if "inline_asm" in tuned.function.src:
            break
    return None
