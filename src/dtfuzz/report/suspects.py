"""Point at the lines of a generated kernel that most likely hold the bug."""

from __future__ import annotations

import re

from dtfuzz.program.graph import Literal
from dtfuzz.report.text import block
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Kind

MARK = ">> "
# Inductor names every value `tmpN` or `tmp_accN`, in C++, Triton and Metal alike.
_ASSIGNMENT = re.compile(r"\btmp\w*(?:\.\w+)? *[-+*|&]?= (.*)")
_LOAD = re.compile(r"\bin(?:_out)?_ptr\d")
_ACCESS = re.compile(r"_ptr\d+(\[| \+)")
_CAST = re.compile(r"(?:[\w:]*(?:convert|static_cast)<.*>\(tmp\d+\)|tmp\d+\.to\([\w.]+\));?")
_NUMBER = re.compile(r"(?<![\w.])-?\d+\.\d+(?:e[-+]?\d+)?")
_SHORTEST_NAME = 3  # shorter op names, such as "to" and "eq", are part of too many other words


def suspect_lines(case: Case) -> set[int]:
    """Those that name the wrong op or hold one of its float scalars; else all that compute."""
    matches = enumerate(_ASSIGNMENT.search(line) for line in case.kernel.splitlines())
    values = {n: match[1] for n, match in matches if match and not _LOAD.search(match[1])}
    computed = {n for n, value in values.items() if not _CAST.fullmatch(value)}
    op = (case.judgement.op or "").removesuffix("_backward").strip("_")
    named = {n for n in computed if len(op) >= _SHORTEST_NAME and op in values[n]}
    args = (arg for node in case.program.nodes for arg in node.args)
    scalars = {a.value for a in args if isinstance(a, Literal) and isinstance(a.value, float)}
    held = {n for n in computed if scalars & set(map(float, _NUMBER.findall(values[n])))}
    if named or (held and case.judgement.kind is Kind.SCALAR_ROUNDING):
        return named | held
    if any(node.written for node in case.program.nodes):  # then the order of accesses matters
        computed |= {n for n, line in enumerate(case.kernel.splitlines()) if _ACCESS.search(line)}
    return computed or set(values)


def marked_kernel(case: Case) -> str:
    suspects = suspect_lines(case)
    return "\n".join(
        (MARK if n in suspects else " " * len(MARK)) + block(line)
        for n, line in enumerate(case.kernel.splitlines())
        if line.strip()
    )
