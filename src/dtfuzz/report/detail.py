"""Findings for the terminal and for `--json`: the ranked table, and one finding in full."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from dtfuzz.program.source import INDENT
from dtfuzz.report import history, reproducer, suspects, witness
from dtfuzz.report.harness import needs
from dtfuzz.report.minimal import minimal_script
from dtfuzz.report.table import clipped, table
from dtfuzz.report.text import moment, one_line
from dtfuzz.results.finding import Case
from dtfuzz.store.findings import Finding, Status, Summary

TITLE_WIDTH = 120  # three lines of the table at most; `triage show` has the rest
TARGET_WIDTH = 16


def listing(findings: Sequence[Summary]) -> str:
    """A column that says the same of every finding is left out, to make room for the titles."""
    columns = {
        "ID": [f.id for f in findings],
        "KIND": [str(f.kind) for f in findings],
        "TARGET": [clipped(f.target, TARGET_WIDTH) for f in findings],
        "STATUS": [_status(f) for f in findings],
        "HITS": [f"{f.hits:,}" for f in findings],
        "TITLE": [" ".join([clipped(f.title, TITLE_WIDTH), *_tags(f)]) for f in findings],
    }
    if len(set(columns["TARGET"])) == 1:
        del columns["TARGET"]
    if set(columns["STATUS"]) == {Status.OPEN}:
        del columns["STATUS"]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return table(rows, numeric=[list(columns).index("HITS")])


def summary_json(summary: Summary) -> dict[str, object]:
    return vars(summary) | {"caveat": summary.caveat}


def finding_json(finding: Finding) -> dict[str, object]:
    case = finding.case
    return summary_json(finding.summary) | {
        "judgement": case.judgement,
        "reproducer": reproducer.render_finding(finding),
        "ablation": dict(finding.ablation),
        "devices": dict(finding.devices),
        "versions": history.by_version(finding),
        "variants": [
            {"title": v.title, "kind": v.judgement.kind, "target": v.target, "ops": v.program.ops}
            for v in (variant.case for variant in finding.variants)
        ],
        "signatures": finding.signatures,
        "duplicates": finding.duplicates,
        "kernel": case.kernel,
        "suspect_lines": sorted(n + 1 for n in suspects.suspect_lines(case)),
        "environment": finding.environment,
    }


def values(case: Case) -> list[tuple[str, str]]:
    """The wrong element, as named values."""
    evidence = witness.element(case)
    if evidence is None:
        return []
    shape = f"{evidence.dtype}, shape {list(evidence.shape)}"
    where = f"{witness.place(evidence, case.program)} {witness.subscript(evidence)}".strip()
    rows = {
        "element": f"{where} ({shape}; {evidence.differing:,} wrong)",
        "operands": ", ".join(map(repr, evidence.operands)),
        "eager": repr(evidence.eager),
        "compiled": repr(evidence.compiled),
        "fp64": "" if evidence.fp64 is None else repr(evidence.fp64),
        "legal": witness.legal_range(evidence),
        "distance": "" if evidence.ulps is None else f"{evidence.ulps:g} ulp",
    }
    return [(name, value) for name, value in rows.items() if value]


def in_full(finding: Finding) -> str:
    case = finding.case
    variants = [
        (v.target, str(v.judgement.kind), " ".join(v.program.modes), v.title)
        for v in (variant.case for variant in finding.variants[1:])
    ]
    sections = {
        "Reproducer": textwrap.indent(minimal_script(finding, baseline=False).rstrip(), INDENT),
        "Values": _indented(values(case)),
        "Ablation": _indented(finding.ablation),
        "Devices": _indented(finding.devices),
        "Versions": _indented(list(history.by_version(finding).items())),
        "Variants": _indented(variants),
        f"Kernel ({suspects.MARK.strip()} marks the suspect lines)": suspects.marked_kernel(case),
    }
    heading = f"{finding.summary.id}  {one_line(finding.summary.title)}\n\n{_facts(finding)}"
    return "\n\n".join([heading, *(f"{name}\n{text}" for name, text in sections.items() if text)])


def _facts(finding: Finding) -> str:
    summary, judgement, build = finding.summary, finding.case.judgement, finding.environment
    seen = f"first {moment(summary.first_seen)}, last {moment(summary.last_seen)}"
    machine = ", ".join([build.cpu, *build.devices, build.compiler])
    rows = {
        "status": _status(summary),
        "repeats": summary.duplicate_of,
        "caveat": summary.caveat,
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


def _status(summary: Summary) -> str:
    return "regressed" if summary.regressed and summary.status is Status.OPEN else summary.status


def _tags(summary: Summary) -> list[str]:
    known = summary.upstream and f"known: {clipped(summary.upstream, TITLE_WIDTH)}"
    original = summary.duplicate_of and f"of {summary.duplicate_of}"
    return [f"[{tag}]" for tag in (summary.caveat, known, original) if tag]
