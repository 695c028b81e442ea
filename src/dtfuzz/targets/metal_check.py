"""Build Metal kernels with the C++ compiler, and keep only errors that Metal shares."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from dtfuzz.targets.base import CompileFailure, MachineFault, Problem, Unsupported

LABEL = "Metal type check, not confirmed on a Mac"
_FRAME = "_inductor/codegen/mps.py"
_HEADER = Path(__file__).with_name("metal.h")
# They are left empty, since metal.h stands for all.
_STANDARD_HEADERS = ("array", "atomic", "compute", "integer", "math", "simdgroup", "stdlib")
_FLAGS = (
    *("-std=gnu++17", "-w", "-fsigned-char", "-fwrapv", "-ffp-contract=off", "-fno-exceptions"),
    "-fsingle-precision-constant",  # Metal has no double: 0.0 is a float
    "-ftrack-macro-expansion=0",  # places an error in the kernel, not in a macro of the header
    f"-I{Path(torch.__file__).with_name('include')}",
)
_ERROR = re.compile(
    r"^kernel_(\d+):(\d+):\d+: +(?:(?:fatal )?error: (.*)|required from here(?:\n.*)*?error: .*)",
    re.MULTILINE,
)
_SIGNATURE = re.compile(r"kernel void (\w+)\((.*?)\) \{", re.DOTALL)
_POINTER = re.compile(r"(?:device|constant) ([\w:]+)\* (?=\w)")
_ATOMIC = re.compile(r"(reinterpret_cast<device .*?>\(\w+)(?=\))")
_ALIAS = re.compile(r"'[^']*' \{aka ('[^']*')\}")
_INCLUDE = re.compile(r"#include .*")
# The names that Inductor gives to a kernel's own variables.
_LOCAL = r"(?:tmp\w*\d|[xyz]\d+|[xyz]index|r\d+_\w+|ks\d+|(?:in|out|in_out)_ptr\d+)"
# Errors that follow from the language alone, in g++'s words. Any other may be the header's fault.
_RULES = {
    "a float does not convert implicitly to bfloat": (
        r"no match for 'operator=' \(operand types are 'bfloat' and '(?:float|half)'\)"
        r"|conversion from '(?:float|half)' to non-scalar type 'bfloat'"
        r"|could not convert .* from '(?:float|half)' to 'bfloat'"
    ),
    "a variable is used out of its scope": rf"'{_LOCAL}' was not declared in this scope",
    "a variable is declared twice": rf"(?:redeclaration of|conflicting declaration) '.* {_LOCAL}'",
    "an integer operator is applied to a float": (
        r"invalid operands of types .* to binary 'operator(?:[&|^%]|<<|>>)'"
        r"|no match for 'operator(?:[&|^%~]|<<|>>)'"
        r"|wrong type argument to bit-complement"
    ),
    "an index is not an integer": r"use of deleted function '.*operator\[\]",
    "the kernel does not parse": r"expected ",
}
_UNDECLARED = re.compile(rf"(?!'{_LOCAL}' was).*(?:declared|not a member|does not name)")
# Names, literals and types, which vary between kernels that have the same fault.
_INCIDENTAL = re.compile(
    rf"\b{_LOCAL}\b|-?\b(?:\d[\d.]*(?:e[-+]?\d+)?|HUGE_VALF|NAN|true|false)\b"
    r"|\b(?:bool|u?char|u?short|u?int|u?long|float|half|bfloat)\b"
)


def type_check(
    compiler: str, kernels: Sequence[str], output: Sequence[str] = ("-fsyntax-only",)
) -> list[Problem | None]:
    """What is wrong with each kernel, from one run of the compiler.

    If nothing is, `output` can ask for a library, in which `thread_N` runs a thread of kernel N.
    """
    malformed = [_malformed(kernel) for kernel in kernels]
    # An unclosed bracket would swallow the kernels that follow.
    source = "".join(_as_cpp(n, kernel) for n, kernel in enumerate(kernels) if not malformed[n])
    with tempfile.TemporaryDirectory() as folder:
        for name in _STANDARD_HEADERS:
            Path(folder, f"metal_{name}").touch()
        words = [*_FLAGS, f"-I{folder}", "-include", str(_HEADER), "-xc++", "-", "-xnone", *output]
        printed = run_compiler(compiler, words, source)
    errors = defaultdict(list)
    for found in _ERROR.finditer(printed):
        message = found[3] or f"in a header: {found[0].rpartition('error: ')[2]}"
        errors[int(found[1])].append((int(found[2]), _ALIAS.sub(r"\1", message)))
    return [malformed[n] or _problem(kernel, errors[n]) for n, kernel in enumerate(kernels)]


def _as_cpp(number: int, kernel: str) -> str:
    """The kernel with its buffers checked, and a function that calls it."""
    name, parameters = _SIGNATURE.findall(kernel)[0]
    passed = []
    for n, parameter in enumerate(filter(str.strip, parameters.split(","))):
        if pointer := _POINTER.search(parameter):
            passed.append(f"sim::buffer<{pointer[1]}>{{given[{n}]}}")
        elif "[[" in parameter:
            position = "in_grid" if "in_grid" in parameter else "in_group"
            passed.append(f"*({parameter.split()[0]}*){position}")
        else:
            passed.append(f"*(long*)given[{n}].data")
    body = _ATOMIC.sub(r"\1.data", _POINTER.sub(r"sim::buffer<\1> ", _INCLUDE.sub("", kernel)))
    return (
        f'namespace kernel_{number} {{\n#line 1 "kernel_{number}"\n{body}\n'
        f'extern "C" void thread_{number}(sim::argument* given, uint* in_grid, uint* in_group) '
        f"{{ {name}({', '.join(passed)}); }}\n}}\n"
    )


def _malformed(kernel: str) -> CompileFailure | None:
    code = re.sub(r"""//.*|"[^"\n]*"|'[^'\n]*'""", "", kernel)
    if code.count("{") != code.count("}") or code.count("(") != code.count(")"):
        return _failure("its brackets do not match", "")
    return _failure("two kernels have one name", "") if code.count("kernel void") > 1 else None


def run_compiler(compiler: str, words: Sequence[str], source: str = "") -> str:
    """What it says of the kernels. Raises MachineFault if it fails for any other reason."""
    try:
        result = subprocess.run(
            [compiler, *words],
            input=source,
            capture_output=True,
            text=True,
            env={**os.environ, "LC_ALL": "C"},
        )
    except OSError as error:
        raise MachineFault(f"cannot run the C++ compiler {compiler}: {error.strerror}") from error
    if result.returncode < 0 or (result.returncode and not _ERROR.search(result.stderr)):
        first = re.search(r".*error.*|$", result.stderr)
        assert first
        raise MachineFault(f"{compiler} failed with status {result.returncode}: {first[0]}")
    return result.stderr


def _problem(kernel: str, errors: list[tuple[int, str]]) -> Problem | None:
    if not errors:
        return None
    # Later errors may only follow from the first.
    line, message = errors[0]
    rule = next((rule for rule, pattern in _RULES.items() if re.match(pattern, message)), None)
    gap = next((text for _, text in errors if _UNDECLARED.match(text)), None)
    if gap or rule is None:
        return Unsupported(f"beyond the Metal header: {gap or message}")
    return _failure(rule, "".join(kernel.splitlines()[line - 1 : line]).strip())


def _failure(rule: str, line: str) -> CompileFailure:
    where = f" in `{_INCIDENTAL.sub('_', line)}`" if line else ""
    return CompileFailure(f"{LABEL}: {rule}{where}", _FRAME)
