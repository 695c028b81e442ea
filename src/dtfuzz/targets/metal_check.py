"""Type-check Metal kernels with the C++ compiler, and keep only errors that Metal shares."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

from dtfuzz.targets.base import CompileFailure, MachineFault, Unsupported

LABEL = "Metal type check, not confirmed on a Mac"
_FRAME = "_inductor/codegen/mps.py"
_HEADER = files(__package__).joinpath("metal_lint.h").read_text()
_FLAGS = (
    *("-x", "c++", "-std=gnu++17", "-fsyntax-only", "-w", "-"),
    "-fsingle-precision-constant",  # Metal has no double: 0.0 is a float
    "-ftrack-macro-expansion=0",  # places an error in the kernel, not in a macro of the header
)
_ERROR = re.compile(r"^kernel_(\d+):(\d+):\d+: (?:fatal )?error: (.*)", re.MULTILINE)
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
    "an index is not an integer": r"invalid types '.*' for array subscript",
    "the kernel does not parse": r"expected ",
}
_UNDECLARED = re.compile(rf"(?!'{_LOCAL}' was).*(?:declared|not a member|does not name)")
# Names, literals and types, which vary between kernels that have the same fault.
_INCIDENTAL = re.compile(
    rf"\b{_LOCAL}\b|-?\b(?:\d[\d.]*(?:e[-+]?\d+)?|HUGE_VALF|NAN|true|false)\b"
    r"|\b(?:bool|u?char|u?short|u?int|u?long|float|half|bfloat)\b"
)

Problem = CompileFailure | Unsupported


def type_check(compiler: str, kernels: Sequence[str]) -> list[Problem | None]:
    """What is wrong with each kernel, from one run of the compiler."""
    pieces = (
        f'namespace kernel_{n} {{\n#line 1 "kernel_{n}"\n{_INCLUDE.sub("", kernel)}\n}}\n'
        for n, kernel in enumerate(kernels)
    )
    balanced = [_is_balanced(kernel) for kernel in kernels]
    # An unclosed bracket would swallow the kernels that follow.
    source = "".join(piece for piece, ok in zip(pieces, balanced, strict=True) if ok)
    errors = defaultdict(list)
    for number, line, message in _compile(compiler, _HEADER + source):
        errors[int(number)].append((int(line), _ALIAS.sub(r"\1", message)))
    return [
        _problem(kernel, errors[n]) if balanced[n] else _failure("its brackets do not match", "")
        for n, kernel in enumerate(kernels)
    ]


def _is_balanced(kernel: str) -> bool:
    code = re.sub(r"""//.*|"[^"\n]*"|'[^'\n]*'""", "", kernel)
    return code.count("{") == code.count("}") and code.count("(") == code.count(")")


def _compile(compiler: str, source: str) -> list[tuple[str, str, str]]:
    try:
        result = subprocess.run(
            [compiler, *_FLAGS],
            input=source,
            capture_output=True,
            text=True,
            env={**os.environ, "LC_ALL": "C"},
        )
    except OSError as error:
        raise MachineFault(f"cannot run the C++ compiler {compiler}: {error.strerror}") from error
    errors = _ERROR.findall(result.stderr)
    if result.returncode < 0 or (result.returncode and not errors):
        first_line = result.stderr.strip().partition("\n")[0]
        raise MachineFault(f"{compiler} failed with status {result.returncode}: {first_line}")
    return errors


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
