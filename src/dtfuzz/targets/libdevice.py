"""Link each Triton kernel with only the part of CUDA's maths library that it calls.

Triton parses the whole library for every kernel, which takes as long as compiling a small one.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from dtfuzz.targets.hooks import around

# In LLVM's text form: a function, global, type, attribute group or metadata node.
_SYMBOL = re.compile(r'(?:[@#!]|%(?=struct\.))[\w.$]+|@"[^"]*"')
_ENTRY = re.compile(
    r"^define .*?^}|^(?:declare |attributes |[@%!])[^\n]*", re.MULTILINE | re.DOTALL
)


def linked_in_part() -> contextlib.AbstractContextManager[None]:
    with contextlib.suppress(ImportError, AttributeError):
        if hasattr(llvm := import_module("triton._C.libtriton").llvm, "link_extern_libs"):
            return around((llvm, "link_extern_libs", _link))
    return contextlib.nullcontext()


def _link(link: Any, module: Any, paths: Sequence[str]) -> None:
    # Whatever goes wrong here leaves functions undefined, and Triton's own way then links them.
    with contextlib.suppress(AttributeError, ImportError, OSError, RuntimeError, ValueError):
        entries = _entries(link, tuple(paths))
        with tempfile.NamedTemporaryFile("w", suffix=".ll") as file:
            print(_excerpt(entries, _undefined(module)), file=file, flush=True)
            link(module, [file.name])
        if not _undefined(module) - {"@__nvvm_reflect", "@__assertfail", "@vprintf"}:
            return
    link(module, paths)


def _undefined(module: Any) -> set[str]:
    names = (function.name for function in module.get_functions() if function.is_declaration())
    return {f"@{name}" for name in names if not name.startswith("llvm.")}


@cache
def _entries(link: Any, paths: tuple[str, ...]) -> dict[str, str]:
    """The library as text, by symbol, from linking a module that declares all Triton can call."""
    native = import_module("triton._C.libtriton")
    bindings = inspect.getsource(import_module("triton.language.extra.cuda.libdevice"))
    names = sorted(set(re.findall(r"__nv_\w+", bindings)))
    context, llvm_context = native.ir.context(), native.llvm.context()
    native.ir.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        print("module {", *(f"llvm.func @{n}()" for n in names), "}", file=file, flush=True)
        module = native.llvm.to_module(
            native.ir.parse_mlir_module(file.name, context), llvm_context
        )
    link(module, list(paths))
    entries = _ENTRY.findall(str(module))
    del module  # before its context
    return {symbol[0]: entry for entry in entries if (symbol := _defined_by(entry))}


def _defined_by(entry: str) -> re.Match[str] | None:
    is_function = entry.startswith(("define", "declare"))  # its type comes before its name
    return _SYMBOL.search(entry, entry.index("@") if is_function else 0)


def _excerpt(entries: dict[str, str], wanted: Iterable[str]) -> str:
    reached, waiting = set(), list(wanted)
    while waiting:
        if (symbol := waiting.pop()) in entries and symbol not in reached:
            reached.add(symbol)
            waiting += _SYMBOL.findall(entries[symbol])
    # Linking has made the library's functions internal.
    return "\n".join(
        entry.replace("define internal ", "define ", 1)
        for symbol, entry in entries.items()
        if symbol in reached
    )
