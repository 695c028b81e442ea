"""Any registered Dynamo back end, and what all targets share about Dynamo's errors."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import psutil
import torch
import torch._dynamo
from torch._dynamo import symbolic_convert
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import CALLED_BY, Judgement, Kind, bug, unjudged
from dtfuzz.targets.base import (
    CompileFailure,
    Function,
    Lowered,
    MachineFault,
    Target,
    TooSlow,
    Unit,
    Unsupported,
)

_HELPERS = "utils/"
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_MACHINE_FAULT = re.compile(
    r"Killed signal terminated|terminated program cc1|Cannot allocate memory|out of memory"
    r"|virtual memory exhausted|No space left on device|Disk quota exceeded|std::bad_alloc"
    r"|can't allocate memory|No working C\+\+ compiler|Resource temporarily unavailable"
    r"|cannot execute .cc1plus.|fatal error: .*: No such file or directory|Too many open files",
    re.IGNORECASE,
)
_ASKED_BYTES = re.compile(r"you tried to allocate (\d+) bytes")
_ASKED_OF_GPU = re.compile(r"allocate ([\d.]+) GiB\..* total capacity of ([\d.]+) GiB|than 1EB")
# AOTAutograd refuses some writes and some gradients by design, with a plain error that says so.
_DECLARED_LIMIT = re.compile(
    r"this is banned|not possible to functionalize|does not yet handle|where we guessed its"
)
# How a check inside a C++ kernel starts: with a function, a temporary file and a line.
_KERNEL_PLACE = re.compile(r"^\w+, \S+:\d+, ")
_MACHINE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.EAGAIN)
_OWN_BACKEND = re.compile(r"(aot)?inductor|eager|aot_eager\w*|cudagraphs")
_LACKS = {"mps": (DType.FP64,)}


class DynamoTarget(Target):
    batch_size = 8  # nothing is shared; this only spreads the cost of handing over a job

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        if name.backend not in torch.compiler.list_backends(exclude_tags=()):
            raise UserError(
                f"no back end is called {name.backend!r}: use aoti, helion, helion-sim, "
                "metal-lint, metal-sim, triton-sim, or one that torch.compiler.list_backends() "
                "lists or --setup registers"
            )

    def narrow(self, scope: Scope) -> Scope:
        modes = tuple(mode for mode in scope.modes if mode is not Mode.EMULATE_CASTS)
        return replace(
            narrow_to_device(scope, self.name.device_type), modes=modes, draws_settings=False
        )

    def lower(self, unit: Unit) -> Lowered:
        compiled = primed(unit, backend=self.name.backend)
        return Lowered((), lambda: compiled)

    def reset(self) -> None:
        torch.compiler.reset()


def narrow_to_device(scope: Scope, device_type: str) -> Scope:
    lacks = _LACKS.get(device_type, ())
    if device_type == "xpu" and not torch.xpu.get_device_properties().has_fp64:
        lacks = (DType.FP64,)
    return replace(scope, dtypes=tuple(dtype for dtype in scope.dtypes if dtype not in lacks))


class NotBuilt(BaseException):
    """A kernel was called before its batch was built. No `except Exception` may swallow it."""


def primed(unit: Unit, **how: Any) -> Function:
    prime(fn := torch.compile(unit.fn, dynamic=unit.dynamic, fullgraph=unit.fullgraph, **how), unit)
    return fn


def prime(compiled: Function, unit: Unit) -> None:
    """Make `compiled` compile, forward and backward, for each of the unit's calls."""
    counted = counters["stats"]["unique_graphs"]
    # Dynamo keeps the names of the floats that it had to specialise, and programs share names.
    symbolic_convert.TensorifyState.clear()
    for args in unit.calls:
        with compiler_errors(), contextlib.suppress(NotBuilt):
            outputs = tree_leaves(compiled(*args))
            roots = [o for o in outputs if isinstance(o, torch.Tensor) and o.requires_grad]
            leaves = [a for a in tree_leaves(args) if isinstance(a, torch.Tensor)]
            leaves = [a for a in leaves if a.requires_grad and a.is_leaf]
            if roots and leaves:
                ones = [torch.ones_like(root) for root in roots]
                torch.autograd.grad(roots, leaves, ones, allow_unused=True)
    if counters["stats"]["unique_graphs"] == counted:
        raise Unsupported("Dynamo compiled nothing and ran the function in eager")


@contextlib.contextmanager
def compiler_errors() -> Iterator[None]:
    """Classify the compiler's errors. One from running compiled code is left to the real run."""
    try:
        yield
    except Exception as error:
        failure = failure_from(error, _is_from_vendor(error))
        if isinstance(failure, MachineFault) or is_from_compiler(error):
            raise failure from error


def explain(error: Exception, while_compiling: bool = False) -> Judgement:
    """The verdict on an error from compiling or from running compiled code. Raises MachineFault."""
    classified = isinstance(error, CompileFailure | Unsupported | MachineFault)
    failure = error if classified else failure_from(error, _is_from_vendor(error))
    if isinstance(failure, Unsupported):
        return unjudged(f"unsupported: {failure}")
    if not isinstance(failure, CompileFailure):
        raise failure
    if isinstance(failure, TooSlow):
        return bug(Kind.TIMEOUT, str(failure))
    if classified or while_compiling or is_from_compiler(error):
        return bug(Kind.COMPILE_ERROR, str(failure), failure.frame)
    return bug(Kind.CRASH, str(failure))


def is_from_compiler(error: BaseException) -> bool:
    frames = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
    compiling = ("convert_frame.py", "compile_fx.py", "graph_compile.py", "backends/common.py")
    is_dynamos = isinstance(error, torch._dynamo.exc.TorchDynamoException)
    return is_dynamos or any(name.endswith(compiling) for name in frames)


def _is_from_vendor(error: BaseException) -> bool:
    """Whether a back end that is not torch's own raised it, while compiling."""
    chain = _chain(error)
    if names := [link.backend_name for link in chain if hasattr(link, "backend_name")]:
        return not any(_OWN_BACKEND.fullmatch(name) for name in names)
    # Nothing wraps the error of a backward graph that is compiled when it first runs.
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    is_backward = any(file.endswith("backends/common.py") for file in files)
    return is_backward and not any(file.endswith("compile_fx.py") for file in files)


def failure_from(
    error: BaseException, may_decline: bool = True
) -> CompileFailure | Unsupported | MachineFault:
    """A compiler that `may_decline` a function does so by raising NotImplementedError."""
    chain = _chain(error)
    root = chain[-1]
    message = headline(root)
    if _asks_too_much(str(root)):
        return CompileFailure(
            "it asks for more memory than the device has", _innermost_frame(chain)
        )
    if any(map(_is_machine_fault, chain)):
        return MachineFault(message)
    # Dynamo also wraps a failed meta kernel in `Unsupported`, on the way to a fatal error.
    declined = any(isinstance(link, torch._dynamo.exc.Unsupported) for link in (error, root))
    # This is how it refuses a branch on a tensor's value, and asks the user for a `torch._check`.
    declined |= "data-dependent" in message and (
        isinstance(error, torch._dynamo.exc.UserError) or message.startswith("GuardOnData")
    )
    declined |= bool(_DECLARED_LIMIT.search(str(root)))
    # A lowering that gives up is a failure: Inductor could have called eager's kernel instead.
    in_lowering = any(type(link).__name__ == "LoweringException" for link in chain)
    gives_up = any(isinstance(link, NotImplementedError) for link in chain)
    if declined or (may_decline and gives_up and not in_lowering):
        return Unsupported(message)
    return CompileFailure(message, _innermost_frame(chain))


def headline(error: BaseException) -> str:
    """One line that says what went wrong: for a C++ build, the compiler's first error."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    diagnostics = (line.partition("error: ")[2] for line in lines if ": error: " in line)
    text = next(diagnostics, lines[-1] if type(error).__name__ == "CompilationError" else lines[0])
    return f"{type(error).__name__}: {_KERNEL_PLACE.sub('', text)}"[:300].removesuffix(": ")


def _asks_too_much(message: str) -> bool:
    """One allocation that even an empty device could not give. Eager, which ran, made none."""
    if on_cpu := _ASKED_BYTES.search(message):
        return int(on_cpu[1]) > psutil.virtual_memory().total
    on_gpu = _ASKED_OF_GPU.search(message)
    return bool(on_gpu and (not on_gpu[1] or float(on_gpu[1]) > float(on_gpu[2])))


def _is_machine_fault(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS:
        return True
    # A compiler driver that was killed prints nothing at all.
    printed = str(getattr(error, "output", "")).lower()
    silent = type(error).__name__ == "CppCompileError" and "error" not in printed
    return silent or isinstance(error, MemoryError) or bool(_MACHINE_FAULT.search(str(error)))


def _chain(error: BaseException) -> list[BaseException]:
    """The error and the ones it wraps, innermost last."""
    chain: list[BaseException] = []
    link: Any = error
    while link is not None and link not in chain:
        chain.append(link)
        if type(link).__name__ == "CppCompileError":
            break  # what it wraps says only that a process failed
        wraps = type(link).__module__.startswith("torch.")
        inner = getattr(link, "inner_exception", None) or link.__cause__
        link = inner or (link.__context__ if wraps else None)
    return chain


def _innermost_frame(chain: list[BaseException]) -> str | None:
    """With its caller if it is a shared helper, whose one check unlike bugs run into."""
    frames = [
        f"{path}:{frame.name}"
        for error in reversed(chain)
        for frame in reversed(traceback.extract_tb(error.__traceback__))
        if (path := frame.filename.removeprefix(_TORCH_FOLDER)) != frame.filename
        and path not in ("_ops.py", "__init__.py")
    ]
    callers = [frame for frame in frames if not frame.startswith(_HELPERS)]
    return CALLED_BY.join(dict.fromkeys(frames[:1] + callers[:1])) or None
