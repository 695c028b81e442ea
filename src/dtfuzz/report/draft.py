"""A finding as the Markdown of a PyTorch issue, by the rules of its torch.compile template."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterable

from dtfuzz.errors import UserError, last_line
from dtfuzz.report import detail, history, witness
from dtfuzz.report.harness import module, needs
from dtfuzz.report.minimal import has_baseline, minimal_script
from dtfuzz.report.runner import environ_for
from dtfuzz.report.text import code_block, code_span
from dtfuzz.results.finding import Replay
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Kind
from dtfuzz.store.findings import Finding, Status

COLLECT_ENV_SECONDS = 120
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


def draft(finding: Finding, versions: str | None) -> str:
    """`versions` is what collect_env printed."""
    summary, case = finding.summary, finding.case
    backend = TargetName.parse(summary.target).backend
    reason = case.judgement.reason
    parts = [
        f"# {code_span(f'[{backend}] {summary.title}')}",
        *(f"> Before filing: {warning}" for warning in warnings(finding, versions)),
        "### Describe the bug",
        _description(finding),
        code_block(minimal_script(finding, baseline=True), "python"),
        _table("At the wrong element", "Value", detail.values(case)),
        _method(finding),
        "### Ablation",
        _cause(finding),
        _table("Stage or setting", "Result", finding.ablation) or "None was run.",
        _table("Target", "Result", finding.devices),
        _table("torch", "Result", history.by_version(finding).items()),
        f"### Error logs\n\n{code_block(reason, 'text')}" if reason else "",
        "### Versions",
        code_block(versions, "text")
        if versions
        else "Paste the output of `python -m torch.utils.collect_env` here.",
    ]
    return module("\n\n".join(filter(None, parts)))


def warnings(finding: Finding, versions: str | None) -> list[str]:
    """Reasons to think again. They stand in the draft, so that it cannot be pasted past them."""
    summary, found_with = finding.summary, finding.environment.torch_version
    known, needed = history.by_version(finding), needs(finding.environment)
    newest = list(known)[-1]
    report = summary.upstream
    checks = (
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
            _within_tolerance(finding),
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


def collect_env(python: str) -> str:
    # In an empty folder, since `-m` would take a `torch` in the current one for the real thing.
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [python, "-m", "torch.utils.collect_env"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                cwd=folder,
                env=environ_for(python),
                timeout=COLLECT_ENV_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UserError(f"collect_env failed ({error}); --no-env leaves it out") from error
    if done.returncode:
        raise UserError(f"collect_env failed ({last_line(done.stderr)}); --no-env leaves it out")
    return done.stdout.removeprefix("Collecting environment information...\n")


def _within_tolerance(finding: Finding) -> bool:
    evidence = witness.element(finding.case)
    return evidence is not None and witness.is_close(evidence, evidence.compiled)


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
        text += f" The first op that goes wrong is {code_span(op)}."
    return text + " Found and reduced by the dtfuzz fuzzer."


def _cause(finding: Finding) -> str:
    found = next(filter(None, (variant.case.diagnosis for variant in finding.variants)), None)
    if found is None:
        return ""
    facts = {
        "Narrowest part at fault": f"{found.culprit.stage}: {found.culprit.name}",
        "Its code": found.source,
        "What it does here": found.change,
        "Seen to pass with": found.workaround,
    }
    return "\n".join(f"- {name}: {code_span(fact)}" for name, fact in facts.items() if fact)


def _method(finding: Finding) -> str:
    if witness.element(finding.case) is None:
        return ""
    text = (
        "`legal` is what any choice of intermediate precision and rounding could give. "
        "Nothing is random, and no tied index is compared."
    )
    if not _within_tolerance(finding):
        text += " The script uses the default tolerances."
    if finding.summary.kind is Kind.SCALAR_ROUNDING and has_baseline(finding.case):
        text += (
            " The fp64 baseline does not round the scalar either, so it may side with the compiled"
            " function; the difference is from eager's semantics, not from rounding error."
        )
    return text


def _table(first: str, second: str, rows: Iterable[tuple[str, str]]) -> str:
    # Even inside a code span, a bar would end the cell.
    cells = [[code_span(cell.replace("|", "\N{BROKEN BAR}")) for cell in row] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in [[first, second], ["---", "---"], *cells]]
    return "\n".join(lines) if cells else ""
