"""A finding as the Markdown of a PyTorch issue, by the rules of its torch.compile template."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dtfuzz.program import names
from dtfuzz.report import detail, history, suspects, witness
from dtfuzz.report.harness import module, needs
from dtfuzz.report.minimal import Script
from dtfuzz.report.text import code_block, code_span
from dtfuzz.results.finding import Replay
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Kind
from dtfuzz.store.findings import Finding, Status

_LEGAL = "`legal` is what any choice of intermediate precision and rounding could give."
_SHOWN_LINES = 15  # at each end of a log or a kernel
_PICKS_INDICES = re.compile(r"(arg|cum|nan)?(max|min|sort|median)|topk|kthvalue|mode|.*max_pool.*")
_WHAT_HAPPENS = {
    Kind.VALUE: "returns a wrong value, silently",
    Kind.DTYPE: "returns another dtype than eager",
    Kind.SHAPE: "returns another shape than eager",
    Kind.ALIAS: "returns results that share memory differently from eager's",
    Kind.STRIDE: "returns other strides than eager",
    Kind.CRASH: "crashes, where eager runs",
    Kind.TIMEOUT: "hangs, where eager runs",
    Kind.COMPILE_ERROR: "fails to compile, where eager runs",
    Kind.SCALAR_ROUNDING: "rounds a Python scalar differently from eager, which changes the result",
    Kind.SPECIAL_VALUE: "differs from eager on NaN, an infinity or the sign of zero",
    Kind.MISSING_ERROR: "returns a result, where eager raises",
    Kind.ACCURACY: "is less accurate than rounding explains",
}


@dataclass(frozen=True)
class Tried:
    """The script to print, and what running it has shown."""

    script: Script
    output: str = ""
    doubt: str = ""


def draft(finding: Finding, versions: str | None, ran: Tried) -> str:
    """`versions` is what collect_env printed."""
    summary, case = finding.summary, finding.case
    backend = TargetName.parse(summary.target).real.backend
    log = _shortened(ran.output.strip().splitlines()) or case.judgement.reason
    is_earlier = dict(finding.ablation).get("aot_eager") is Replay.FAILS  # than any kernel
    marked = set() if is_earlier or summary.blame is Blame.EAGER else suspects.suspect_lines(case)
    kernel = [line.strip() for n, line in enumerate(case.kernel.splitlines()) if n in marked]
    parts = [
        f"# {code_span(f'[{backend}] {summary.title}')}",
        *(f"> Before filing: {warning}" for warning in warnings(finding, versions, ran)),
        "### Describe the bug",
        _description(finding),
        code_block(ran.script.text, "python"),
        _table("At the wrong element", "Value", detail.values(case)),
        _LEGAL if witness.element(case) else "",
        f"The suspect lines of the kernel:\n\n{code_block(_shortened(kernel))}" if kernel else "",
        "### Ablation",
        _cause(finding),
        _table("Stage or setting", "Result", finding.ablation) or "None was run.",
        _table("Target", "Result", finding.devices),
        _table("torch", "Result", history.by_version(finding).items()),
        f"### Error logs\n\n{code_block(log, 'text')}" if log else "",
        "### Versions",
        code_block(versions, "text")
        if versions
        else "Paste the output of `python -m torch.utils.collect_env` here.",
    ]
    return module("\n\n".join(filter(None, parts)))


def warnings(finding: Finding, versions: str | None, ran: Tried) -> list[str]:
    """Reasons to think again. They stand in the draft, so that it cannot be pasted past them."""
    summary, found_with = finding.summary, finding.environment.torch_version
    known, needed = history.by_version(finding), needs(finding.environment)
    newest = list(known)[-1]
    report, wrong = summary.upstream, witness.element(finding.case)
    picks = any(_PICKS_INDICES.fullmatch(names.plain(op)) for op in finding.case.program.ops)
    checks = (
        (ran.doubt, ran.doubt),
        (
            picks and wrong and wrong.dtype == "int64",
            "it may compare indices, which PyTorch's rules for a fuzzer's report leave out.",
        ),
        (
            history.is_on_own_backend(finding),
            "its back end comes from `--setup`, so the bug may not be PyTorch's.",
        ),
        (report, f"it looks like a duplicate of {code_span(report or '')}; read that first."),
        (summary.url, f"it is already reported, at {code_span(summary.url or '')}."),
        (
            summary.status in (Status.EXPECTED, Status.FIXED, Status.DUPLICATE),
            f"it is marked {summary.status}.",
        ),
        (summary.caveat, f"it is {summary.caveat}."),
        (needed, f"it was found with {code_span(needed)}, which the script does not apply."),
        (known[newest] is Replay.PASSES, f"it passes on torch {code_span(newest)}."),
        (
            wrong and witness.is_close(wrong, wrong.compiled),
            "`assert_close` passes it at default tolerances, so it does not meet PyTorch's rules "
            "for a fuzzer's report.",
        ),
        (
            versions and f"PyTorch version: {found_with}\n" not in versions,
            f"it was found with torch {code_span(found_with)}, and the versions below are "
            "another's; `--python` names the right interpreter.",
        ),
    )
    return [warning for applies, warning in checks if applies]


def _shortened(lines: list[str]) -> str:
    if len(lines) > 2 * _SHOWN_LINES:
        lines = [*lines[:_SHOWN_LINES], "...", *lines[-_SHOWN_LINES:]]
    return "\n".join(lines)


def _description(finding: Finding) -> str:
    summary, op = finding.summary, finding.case.judgement.op
    where = f"On {code_span(summary.target)}"
    if summary.blame is Blame.EAGER:
        text = f"{where}, **eager** is wrong, and not the compiled function."
    else:
        text = f"{where}, the compiled function {_WHAT_HAPPENS[summary.kind]}."
    if summary.blame is Blame.UNKNOWN:
        text += " It is not clear which side is wrong."
    if op:
        text += f" The first op that goes wrong is {code_span(names.plain(op))}."
    if any(variant.is_checked for variant in finding.variants):
        return f"{text} Reduced by `dtfuzz check`."
    label = "" if history.is_on_own_backend(finding) else " (label: `topic: fuzzer`)"
    return f"{text} Found and reduced by the dtfuzz fuzzer{label}."


def _cause(finding: Finding) -> str:
    if (found := finding.summary.diagnosis) is None:
        return ""
    facts = {
        "Narrowest part at fault": f"{found.culprit.stage}: {found.culprit.name}",
        "Its code": found.source,
        "What it does here": found.change,
        "Seen to pass with": found.workaround,
    }
    return "\n".join(f"- {name}: {code_span(fact)}" for name, fact in facts.items() if fact)


def _table(first: str, second: str, rows: Iterable[tuple[str, str]]) -> str:
    # Even inside a code span, a bar would end the cell.
    cells = [[code_span(cell.replace("|", "\N{BROKEN BAR}")) for cell in row] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in [[first, second], ["---", "---"], *cells]]
    return "\n".join(lines) if cells else ""
