"""Imported by the template process, so that its children find the compiler already loaded.

It must run no kernel: OpenMP pools and accelerator contexts do not survive a fork.
"""

import atexit
import contextlib
import gc
import os
import shutil
import signal
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec

import platformdirs

_MODULES = (
    "torch",
    "torch._dynamo",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.triton",
)
_HASHES = (("triton.runtime.cache", "triton_key"), ("torch._inductor.codecache", "torch_key"))

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # asks for GPUs without a context
os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")  # graphs repeat their index expressions
# For ptxas, which then takes a sixth less CPU time: it first touches fewer pages. g++ is unmoved.
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864")
gc.disable()
if (spec := find_spec("torch")) and spec.origin and spec.cached and not sys.pycache_prefix:
    # Images often hold no bytecode and let none be written beside torch: imports are 3x slower.
    is_writable = os.access(os.path.dirname(spec.origin), os.W_OK) and not sys.dont_write_bytecode
    if not is_writable and not os.path.exists(spec.cached):
        sys.dont_write_bytecode = False
        sys.pycache_prefix = str(platformdirs.user_cache_path("dtfuzz") / "bytecode")
        os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix  # Inductor's probes import torch
for module in _MODULES:
    # A child meets the same error when it imports the module itself, and can report it.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        import_module(module)
# These hash all of Triton and Inductor, once in each process that compiles for a GPU.
for module, name in _HASHES if shutil.which("nvidia-smi") else ():
    with contextlib.suppress(Exception):
        getattr(import_module(module), name)()
# There is nothing to save, and Triton's bindings would list their leaks on the user's terminal.
atexit.register(os._exit, 0)
gc.freeze()
gc.enable()
