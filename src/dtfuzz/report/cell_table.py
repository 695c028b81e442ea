"""A sweep's results for the terminal: families by dtype, the findings, and what has changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from dtfuzz.dtypes import DType
from dtfuzz.report.cell_file import Change
from dtfuzz.report.table import table
from dtfuzz.report.text import counted
from dtfuzz.results.cell import family_of
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.cells import CellRow


def by_family(target: str, rows: Sequence[CellRow]) -> str:
    """Each entry is the cells with a bug out of those judged, or just the latter if none has."""
    counts: dict[tuple[str, DType], Counter[Verdict]] = defaultdict(Counter)
    for row in rows:
        counts[family_of(row.table, row.op), row.dtype][row.verdict] += 1
    dtypes = [dtype for dtype in DType if any(dtype is other for _, other in counts)]

    def entry(verdicts: Counter[Verdict]) -> str:
        judged, bugs = verdicts.total() - verdicts[Verdict.UNJUDGED], verdicts[Verdict.BUG]
        return f"{bugs}/{judged}" if bugs else str(judged) if judged else "?" if verdicts else "."

    families = sorted({family for family, _ in counts})
    body = [(family, *(entry(counts[family, dtype]) for dtype in dtypes)) for family in families]
    return table([(target, *dtypes), *body], numeric=range(1, len(dtypes) + 1))


def failing(rows: Iterable[CellRow]) -> str:
    """The ops and dtypes that each finding shows in, most cells first."""
    groups = defaultdict(list)
    for row in (row for row in rows if row.verdict is Verdict.BUG):
        groups[row.finding or "to reduce"].append(row)
    ranked = sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    body = [(finding, str(len(own)), reach(own)) for finding, own in ranked]
    return table([("finding", "cells", "ops and dtypes"), *body], numeric=[1]) if body else ""


def changes(heading: str, found: Sequence[Change]) -> str:
    groups = defaultdict(list)
    for change in found:
        groups[f"{change.before} -> {change.row.verdict}"].append(change.row)
    lines = [f"{counted(len(found), 'cell')} got {heading}"]
    for transition, own in sorted(groups.items()):
        lines += [f"  {transition}  {row.target}  {row.cell}" for row in own]
    return "\n".join(lines)


def reach(rows: Sequence[CellRow]) -> str:
    """Such as `fmod, remainder (bf16, fp16); div (int64)`."""
    dtypes = defaultdict(set)
    for row in rows:
        dtypes[row.op].add(row.dtype)
    ops = defaultdict(list)
    for op in sorted(dtypes):
        ops[", ".join(dtype for dtype in DType if dtype in dtypes[op])].append(op)
    return "; ".join(f"{', '.join(names)} ({shared})" for shared, names in ops.items())
