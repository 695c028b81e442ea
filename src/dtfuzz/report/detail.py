"""Findings for the terminal and for `--json`: the ranked table, and one finding in full."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from dtfuzz.dtypes import DType
from dtfuzz.program import names
from dtfuzz.program.source import INDENT
from dtfuzz.report import cell_table, history, reproducer, suspects, witness
from dtfuzz.report.harness import needs
from dtfuzz.report.minimal import minimal_script
from dtfuzz.report.table import clipped, table, table_rows
from dtfuzz.report.text import counted, moment, one_line
from dtfuzz.results.cell import FEEDS
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Culprit
from dtfuzz.store import splitting, sweeps
from dtfuzz.store.cells import CellRow
from dtfuzz.store.findings import Finding, Status, Summary

TITLE_WIDTH = 120  # three lines of the table at most; `triage show` has the rest
TARGET_WIDTH = 16


def listing(findings: Sequence[Summary], by_culprit: bool = False) -> str:
    """Under headings that give the reason for the rank, or the culprit.

    A column that says the same of every finding is left out, to make room for the titles.
    """
    columns = {
        "ID": [f.id for f in findings],
        "KIND": [str(f.kind) for f in findings],
        "TARGET": [clipped(f.target, TARGET_WIDTH) for f in findings],
        "STATUS": [f.standing for f in findings],
        "HITS": [f"{f.hits:,}" for f in findings],
        "TITLE": [tagged_title(f, by_culprit) for f in findings],
    }
    if len(set(columns["TARGET"])) == 1:
        del columns["TARGET"]
    if set(columns["STATUS"]) == {Status.OPEN}:
        del columns["STATUS"]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    header, *lines = table_rows(rows, numeric=[list(columns).index("HITS")])
    parts = [header]
    for name, group in groups(findings, by_culprit):
        parts += [table([("--", name)]), *lines[: len(group)]]
        del lines[: len(group)]
    return "\n".join(parts)


def groups(findings: Sequence[Summary], by_culprit: bool) -> list[tuple[str, list[Summary]]]:
    """Each run of findings with one heading."""
    runs = groupby(findings, lambda f: culprit_name(f.culprit) if by_culprit else f.why)
    return [(heading, list(run)) for heading, run in runs]


def culprit_name(culprit: Culprit | None) -> str:
    return f"{culprit.stage} {culprit.name}" if culprit else "no culprit found"


def summary_json(summary: Summary) -> dict[str, object]:
    fields = dict(vars(summary))
    diagnosis = fields.pop("diagnosis")
    del fields["replayed"]
    return fields | {
        "caveat": summary.caveat,
        "confirmed_on_device": summary.is_confirmed_on_device,
        "culprit": summary.culprit,
        "culprit_source": diagnosis and diagnosis.source,
        "culprit_change": diagnosis and diagnosis.change,
        "workaround": diagnosis and diagnosis.workaround,
        "why": summary.why,
        "class": summary.low_class,
    }


def finding_json(finding: Finding, cells: Sequence[CellRow]) -> dict[str, object]:
    case, pairs = finding.case, {(row.op, row.dtype) for row in _plainly_named(cells)}
    return summary_json(finding.summary) | {
        "judgement": case.judgement,
        "reproducer": reproducer.render_finding(finding),
        "ablation": dict(finding.ablation),
        "devices": dict(finding.devices),
        "versions": history.by_version(finding),
        "variants": [
            {"title": v.title, "kind": v.judgement.kind, "target": v.target, "ops": v.program.ops}
            | {"culprit": v.diagnosis and v.diagnosis.culprit}
            for v in (variant.case for variant in finding.variants)
        ],
        "separable": splitting.separable(finding),
        "signatures": finding.signatures,
        "duplicates": finding.duplicates,
        "kernel": case.kernel,
        "suspect_lines": sorted(n + 1 for n in suspects.suspect_lines(case)),
        "environment": finding.environment,
        "cells": sorted({row.cell for row in cells}),
        "reach": {op: [d for d in DType if (op, d) in pairs] for op, _ in sorted(pairs)},
    }


def reach(cells: Sequence[CellRow]) -> str:
    """The ops and dtypes of a finding's cells."""
    return cell_table.reach(_plainly_named(cells))


def _plainly_named(cells: Sequence[CellRow]) -> list[CellRow]:
    return [replace(c, op=FEEDS.join(map(names.plain, sweeps.ops_of(c.op)))) for c in cells]


def values(case: Case) -> list[tuple[str, str]]:
    """The wrong element, as named values."""
    evidence = witness.element(case)
    if evidence is None:
        return []
    where = f"{witness.place(evidence, case.program)} {witness.subscript(evidence)}".strip()
    operands = [("operands", ", ".join(map(repr, evidence.operands)))] if evidence.operands else []
    element = ("element", f"{where} {witness.extent(evidence)}")
    return [element, *operands, *witness.numbers(evidence)]


def in_full(finding: Finding, cells: Sequence[CellRow]) -> str:
    case = finding.case
    variants = [
        (str(n), v.target, str(v.judgement.kind), " ".join(v.program.modes), _variant_title(v))
        for n, v in enumerate((variant.case for variant in finding.variants), 1)
    ]
    sections = {
        "Reproducer": textwrap.indent(minimal_script(finding).text.rstrip(), INDENT),
        "Values": _indented(values(case)),
        "Sweep": _indented([(counted(len(cells), "cell"), reach(cells))]) if cells else "",
        "Ablation": _indented(finding.ablation),
        "Devices": _indented(finding.devices),
        "Versions": _indented(list(history.by_version(finding).items())),
        "Variants": _indented(variants) if variants[1:] else "",
        "Merged by a shared cause": _indented(merged(finding)),
        f"Kernel ({suspects.MARK.strip()} marks the suspect lines)": suspects.marked_kernel(case),
    }
    heading = f"{finding.summary.id}  {one_line(finding.summary.title)}\n\n{_facts(finding)}"
    return "\n\n".join([heading, *(f"{name}\n{text}" for name, text in sections.items() if text)])


def merged(finding: Finding) -> list[tuple[str, str]]:
    numbers = ", ".join(map(str, splitting.separable(finding)))
    undo = f"dtfuzz triage split {finding.summary.id} N"
    return [("variants", numbers), ("to undo", undo)] if numbers else []


def diagnosis_rows(summary: Summary) -> list[tuple[str, str | None]]:
    if not (diagnosis := summary.diagnosis):
        return []
    return [
        ("culprit", culprit_name(diagnosis.culprit)),
        ("defined at", diagnosis.source),
        ("what it did", diagnosis.change),
        ("workaround", diagnosis.workaround),
    ]


def _variant_title(case: Case) -> str:
    return (
        f"{case.title} [{culprit_name(case.diagnosis.culprit)}]" if case.diagnosis else case.title
    )


def _facts(finding: Finding) -> str:
    summary, judgement, build = finding.summary, finding.case.judgement, finding.environment
    seen = f"first {moment(summary.first_seen)}, last {moment(summary.last_seen)}"
    machine = ", ".join([build.cpu, *build.devices, build.compiler])
    rows = {
        **dict(diagnosis_rows(summary)),
        "rank": summary.why,
        "status": summary.standing,
        "repeats": summary.duplicate_of,
        "caveat": summary.caveat,
        "confirmed": "on the device" if summary.is_confirmed_on_device else None,
        "kind": summary.kind,
        "blame": summary.blame,
        "op": judgement.op,
        "reason": judgement.reason,
        "source": judgement.source if summary.kind in witness.RAISES else None,
        "target": summary.target,
        "found with": f"torch {build.torch_version} ({machine})",
        "needs": needs(build),
        "hits": f"{summary.hits:,} ({seen})",
        "signature": summary.signature,
        "duplicates": ", ".join(finding.duplicates),
        "known as": summary.upstream,
        "reported at": summary.url,
        "note": summary.note,
    }
    return table([(name, value) for name, value in rows.items() if value])


def _indented(rows: Sequence[Sequence[str]]) -> str:
    # Two empty columns make the margin, so that the table still knows how wide it may be.
    return table([("", "", *row) for row in rows])


def tagged_title(summary: Summary, by_culprit: bool = False) -> str:
    culprit = summary.culprit and clipped(culprit_name(summary.culprit), TITLE_WIDTH)
    known = summary.upstream and f"known: {clipped(summary.upstream, TITLE_WIDTH)}"
    original = summary.duplicate_of and f"of {summary.duplicate_of}"
    confirmed = summary.is_confirmed_on_device and "confirmed on the device"
    tags = (summary.why if by_culprit else culprit, confirmed, summary.caveat, known, original)
    return " ".join([clipped(summary.title, TITLE_WIDTH), *(f"[{tag}]" for tag in tags if tag)])
