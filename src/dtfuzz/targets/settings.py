"""The compiler's process-wide settings, and facts about the build."""

from __future__ import annotations

import importlib
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
import torch._dynamo.config
import torch._functorch.config
import torch._inductor.config
from filelock import FileLock
from torch._inductor import cpu_vec_isa
from torch._inductor.cpu_vec_isa import VecISA
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from dtfuzz.errors import UserError
from dtfuzz.kernels.signature import digest
from dtfuzz.program.graph import SWITCHBOARDS, TF32, Setting
from dtfuzz.results.target import INDUCTOR
from dtfuzz.targets.base import CompileFailure, MachineFault, Target, Unit
from dtfuzz.targets.cpp_batch import compiler_takes
from dtfuzz.targets.inductor import require_cpp_compiler

_COMPILER = ("_decomp/", "_refs/", "_inductor/", "_functorch/")
# Python 3.11 has to rewrite each function that it watches, and all of them would add a fifth to a
# program's cost. These are where dtypes, rewrites and fusions are decided.
_DECIDING = (
    "_decomp/decompositions.py",
    "_functorch/partitioners.py",
    "_refs/__init__.py",
    "_refs/nn/",
    "_refs/special/",
    "_inductor/codegen/cpp.py",
    "_inductor/codegen/cpp_utils.py",
    "_inductor/constant_folding.py",
    "_inductor/decomposition.py",
    "_inductor/dtype_propagation.py",
    "_inductor/fx_passes/",
    "_inductor/index_propagation.py",
    "_inductor/lowering.py",
    "_inductor/scheduler.py",
    "_inductor/sizevars.py",
)
_DECIDING_ON_GPUS = ("_inductor/codegen/simd.py", "_inductor/codegen/triton.py")
_COMPILER_TIMEOUT = 30  # seconds, for `--version`


def configure(cache_folder: str | None, *, keeps_graph_caches: bool = False) -> None:
    """What every process that compiles needs, with or without the fast path."""
    if cache_folder is not None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache_folder
        os.environ["TRITON_CACHE_DIR"] = os.path.join(cache_folder, "triton")
    if not keeps_graph_caches:
        # They are keyed by torch's files, so they would hide a compiler patched in memory.
        torch._inductor.config.fx_graph_cache = False
        torch._functorch.config.enable_autograd_cache = False
    torch._dynamo.config.automatic_dynamic_local_pgo = False
    # Workers are the unit of parallelism, and a process with a thread pool cannot fork.
    torch._inductor.config.compile_threads = 1
    torch.set_num_threads(1)
    os.environ["MLIR_DISABLE_MULTITHREADING"] = "1"  # Triton starts a pool for every kernel
    logging.disable(logging.CRITICAL)


def checked_options(settings: Iterable[Setting]) -> dict[str, object]:
    options: dict[str, object] = dict(settings)
    try:
        torch.compile(lambda: None, options=options or None)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise UserError(f"--inductor: {str(error).partition(', known options')[0]}") from error
    return options


@cache
def can_set(key: str, devices: tuple[str, ...]) -> bool:
    """Whether this build has a program's setting, and this machine what the setting needs."""
    if key == "cpp_wrapper" and devices != ("cpu",):
        from torch.utils.cpp_extension import CUDA_HOME

        return CUDA_HOME is not None and Path(CUDA_HOME, "include", "cuda_runtime.h").exists()
    board, _, name = key.partition(".")
    if board in SWITCHBOARDS:
        return key == TF32 or hasattr(importlib.import_module(SWITCHBOARDS[board]), name)
    return key in torch._inductor.list_options()


def compiler_version() -> str:
    try:
        command = [require_cpp_compiler(), "--version"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_COMPILER_TIMEOUT)
    except (UserError, OSError, subprocess.TimeoutExpired):
        return "none"
    return done.stdout.partition("\n")[0]


def watched_code() -> tuple[str, tuple[str, ...]]:
    """torch's folder, and the paths under it whose lines count as coverage."""
    deciding = _DECIDING + (_DECIDING_ON_GPUS if torch.accelerator.is_available() else ())
    watched = _COMPILER if hasattr(sys, "monitoring") else deciding
    return os.path.dirname(torch.__file__) + os.sep, watched


def warm_up(target: Target) -> None:
    """Compile one trivial function. If even that fails, the machine is at fault and not torch."""
    if target.device == "cpu" and target.name.backend in (INDUCTOR, "aoti"):
        _find_vector_extensions(target.patches_compiler and target.name.backend == INDUCTOR)
    if target.name.backend != INDUCTOR:
        return
    try:
        lowered = target.lower(Unit(lambda x: x + 1, [(torch.ones(32, device=target.device),)]))
        target.link()
        lowered.load()
    except (CompileFailure, MachineFault) as error:
        # The sandbox is started again after a machine's fault, such as a killed C++ compiler.
        raise (MachineFault if isinstance(error, MachineFault) else UserError)(
            f"torch.compile cannot build even `x + 1` for {target.name}: {error} "
            "(is the C++ compiler working, and are Python's headers installed?)"
        ) from error


def remembering_vector_extensions(trusts_flags: bool = False) -> AbstractContextManager[object]:
    """Inductor builds and loads test programs for this in every process: keep what passes.

    They take most of a first start. With `trusts_flags`, it is enough that the compiler takes an
    extension's flags, and the caller must then build a kernel, which is the real test.
    """
    folder = Path(default_cache_dir(), "dtfuzz-isa")
    folder.mkdir(parents=True, exist_ok=True)
    check, build = VecISA.check_build, (torch.__file__, torch.__version__, compiler_version())

    def remembering(isa: VecISA, code: str) -> bool:
        passed = folder / digest(*build, platform.node(), isa.build_arch_flags(), code)
        if trusts_flags and not passed.exists() and compiler_takes(isa.build_arch_flags()):
            return True
        with FileLock(f"{passed}.lock"):
            if not passed.exists() and check(isa, code):
                passed.touch()
        return passed.exists()

    return patch.object(VecISA, "check_build", remembering)


def _find_vector_extensions(trusts_flags: bool) -> None:
    flags = set(getattr(cpu_vec_isa, "x86_isa_checker", list)())
    known = getattr(cpu_vec_isa, "supported_vec_isa_list", ())
    with remembering_vector_extensions(trusts_flags), ThreadPoolExecutor() as threads:
        # Each takes seconds, and on a new machine every worker waits for them.
        list(threads.map(bool, (isa for isa in known if flags.issuperset(str(isa).split()))))
        cpu_vec_isa.valid_vec_isa_list()
