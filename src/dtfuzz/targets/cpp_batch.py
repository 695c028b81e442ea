"""Build the C++ kernels of many graphs in one compiler call.

Starting the compiler costs several times what one kernel does. The batch goes through Inductor's
own code cache, so it gets Inductor's flags and header, and C++ exceptions become Python ones.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch._dynamo.output_graph import OutputGraph
from torch._inductor import cpp_builder
from torch._inductor.codecache import CppPythonBindingsCodeCache

from dtfuzz.capture.modes import holding
from dtfuzz.results.switch import UNOPTIMISED
from dtfuzz.targets.base import CompileFailure, Function, MachineFault, Unsupported
from dtfuzz.targets.dynamo import NotBuilt, failure_from
from dtfuzz.targets.hooks import around

_ENTRY = re.compile(r'extern "C"\s+(?:__declspec\(dllexport\)\s+)?void\s+kernel\(')
_INCLUDE = re.compile(r"^\s*#include .*$", re.MULTILINE)
_CULPRIT = re.compile(r"dtfuzz_kernel_(\d+):\d+(?::\d+)?: +(?:error|required from here)")
_LIBRARIES = re.compile(r"\s-ltorch\s+-ltorch_cpu\s+-ltorch_python\b")
_WORD = "int64_t"
QUICK_LEVEL = "O0"
# The settings that reach the C++ compiler's command line, which a batch has only one of.
_FLAGS = (
    "cpp.simdlen",
    "cpp.march",
    "cpp.enable_unsafe_math_opt_flag",
    "cpp.enable_floating_point_contract_flag",
    UNOPTIMISED[0],
)
# A trap needs no run-time library. The pattern makes a read of unset memory show in the result.
_SANITISER = "-fsanitize=undefined -fsanitize-undefined-trap-on-error"
_PATTERN = "-ftrivial-auto-var-init=pattern"
_extra_flags = ContextVar("extra_flags", default="")


class Kernel:
    """Stands in for a kernel in Inductor's generated wrapper, from before it is built."""

    def __init__(self, argtypes: Sequence[str], source: str) -> None:
        self.argtypes, self.source = tuple(argtypes), source
        values = ((key, getattr(torch._inductor.config, key, None)) for key in _FLAGS)
        self.flags = tuple((key, value) for key, value in values if value is not None)
        self.failure: CompileFailure | Unsupported | None = None
        self._entry: Callable[[int, int], None] | None = None
        self._number = 0

    def __call__(self, *args: Any) -> None:
        if self._entry is None:
            raise NotBuilt
        words = [arg.data_ptr() if isinstance(arg, torch.Tensor) else arg for arg in args]
        packed = (ctypes.c_int64 * len(words))(*words)
        self._entry(self._number, ctypes.addressof(packed))

    def bind(self, entry: Callable[[int, int], None], number: int) -> None:
        self._entry, self._number = entry, number


def standing_in() -> contextlib.AbstractContextManager[None]:
    """A graph compiled inside this context runs in eager for as long as its kernels are not built.

    The code after a graph break is then reached, with the right values, and joins the same batch.
    """

    def hook(backend: Function, output: OutputGraph, module: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = backend(output, module, *args, **kwargs)

        def call(*inputs: Any) -> Any:
            with contextlib.suppress(NotBuilt):
                return compiled(*inputs)
            return module(*inputs)

        return call if output.compile_subgraph_reason.graph_break else compiled

    return around((OutputGraph, "call_user_compiler", hook))


def can_batch(argtypes: Sequence[str], source: str) -> bool:
    are_words = all(t.endswith("*") or t.removeprefix("const ") == _WORD for t in argtypes)
    return are_words and len(_ENTRY.findall(source)) == 1


def build(kernels: Sequence[Kernel], optimised: bool = True) -> None:
    """Bind each kernel to its code, or give it its `failure`. `optimised`: at shipping flags."""
    for flags in dict.fromkeys(kernel.flags for kernel in kernels):
        groups: dict[tuple[tuple[str, ...], str], list[Kernel]] = {}
        for kernel in (kernel for kernel in kernels if kernel.flags == flags):
            groups.setdefault((kernel.argtypes, kernel.source), []).append(kernel)
        with torch._inductor.config.patch(dict(flags)), _linking_quickly():
            _build(list(groups.values()), optimised)


def sanitising(is_on: bool) -> contextlib.AbstractContextManager[None]:
    """Kernels that are built inside this context fail at undefined behaviour."""
    flags = [_SANITISER, _PATTERN] if is_on else []
    return holding(_extra_flags, " ".join(filter(compiler_takes, flags)))


@cache
def compiler_takes(flags: str) -> bool:
    command = [cpp_builder.get_cpp_compiler(), *flags.split(), "-fsyntax-only", "-xc++", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def _linking_quickly() -> contextlib.AbstractContextManager[object]:
    """Reading libtorch_cpu's symbols is a quarter of a small build. libtorch, a stub, loads it."""

    def run_without(run: Function, command: str, cwd: str) -> None:
        run(_LIBRARIES.sub(f" {_extra_flags.get()} -Wl,--no-as-needed -ltorch", command), cwd)

    return around((cpp_builder, "run_compile_cmd", run_without))


def _build(groups: list[list[Kernel]], optimised: bool) -> None:
    if not groups:
        return
    try:
        source = _combined([group[0] for group in groups])
        # Given a separate kernel, even an empty one, Inductor builds the rest as mere glue.
        with torch._inductor.config.patch({"aot_inductor.compile_wrapper_opt_level": QUICK_LEVEL}):
            entry = CppPythonBindingsCodeCache.load_pybinding(
                [_WORD, _WORD], source, kernel_code=None if optimised else ""
            )
    except Exception as error:
        failure = failure_from(error)
        if isinstance(failure, MachineFault):
            raise failure from error
        if len(groups) == 1:
            for kernel in groups[0]:
                kernel.failure = failure
            return
        # The diagnostics usually name the bad kernels; failing that, halve the batch.
        named = {int(number) for number in _CULPRIT.findall(str(error))}
        parts = [[groups[n]] for n in named] + [[g for n, g in enumerate(groups) if n not in named]]
        for part in parts if named else (groups[::2], groups[1::2]):
            _build(part, optimised)
        return
    for number, group in enumerate(groups):
        for kernel in group:
            kernel.bind(entry, number)


def _combined(kernels: list[Kernel]) -> str:
    includes = dict.fromkeys(i.strip() for k in kernels for i in _INCLUDE.findall(k.source))
    bodies, cases = [], []
    for n, kernel in enumerate(kernels):
        # Not inlined, so that each kernel is optimised on its own, as it is when built alone.
        entry = "__attribute__((noinline)) void run("
        body = _ENTRY.sub(entry, _INCLUDE.sub("", kernel.source))
        bodies.append(f'#line 1 "dtfuzz_kernel_{n}"\nnamespace dtfuzz_{n} {{\n{body}\n}}')
        args = ", ".join(f"({kind})words[{i}]" for i, kind in enumerate(kernel.argtypes))
        cases.append(f"case {n}: return dtfuzz_{n}::run({args});")
    dispatch = [
        '#line 1 "dtfuzz_dispatch"',
        f'extern "C" void kernel({_WORD} which, {_WORD} address) {{',
        f"const {_WORD}* words = (const {_WORD}*)address;",
        "switch (which) {",
        *cases,
        "}}",
    ]
    return "\n".join([*includes, *bodies, *dispatch, f"// {_extra_flags.get()}\n"])  # for the cache
