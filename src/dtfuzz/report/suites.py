"""Findings as test files: a pytest suite, or methods for PyTorch's Inductor tests."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from dtfuzz.program import names, source
from dtfuzz.program.source import MARKER
from dtfuzz.report import runner, witness
from dtfuzz.report.harness import harness, loading, module, needs, portable, suite
from dtfuzz.report.history import is_on_own_backend
from dtfuzz.report.text import comment, one_line
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Kind
from dtfuzz.store.findings import Finding, Status

NAME_WORDS = 3  # of a graph's ops, in a test's name
_PYTEST_HEADING = f'''{MARKER} It needs only torch, pytest and the scripts beside it.

A finding that is still open must fail, and a fixed one must pass. The scripts run one after
another in a child process, which is this file again, so that a crash or a hang costs one test.
"""
'''
_PYTEST_TESTS = """\
@pytest.fixture(scope="module")
def runner():
    with contextlib.closing(Runner()) as runner:
        runner.ran = False
        yield runner
    if not runner.ran:
        pytest.fail("no finding could run here")


@pytest.mark.parametrize("finding", FINDINGS)
def test_finding(runner, finding):
    script = Path(__file__).with_name(f"{finding}.py").resolve(strict=True)
    code, output = runner.run(script)
    if code == CANNOT_RUN:
        pytest.skip(output.strip().rpartition("\\n")[2])
    runner.ran = True
    assert code == GONE, output
"""
_PYTEST_MARKS = """\
def still_open(reason, strict=True):
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=strict)
"""
_INDUCTOR_HEADING = f'''{MARKER} Each method can be pasted into PyTorch's test/inductor.

Drop a method's `expectedFailure` in the change that fixes its bug.
"""

import unittest

{{imports}}
try:
    from torch._inductor.test_case import TestCase, run_tests
except ImportError:  # it needs expecttest, which a plain install of torch lacks
    from unittest import TestCase
    from unittest import main as run_tests
'''
_HAS_DEVICE = """\
def has_device(name):
    return hasattr(torch, name) and getattr(torch, name).is_available()
"""
_NOTHING_RUNS = 'raise AssertionError("no finding can run here")'
_AN_EXCEPTION = re.compile(r"\w*(Error|Exception)\b")


def pytest_suite(findings: Sequence[Finding], setup: str | None = None) -> str:
    """It runs the findings' scripts, through the same runner as `recheck`."""
    text = Path(runner.__file__).read_text("utf-8")
    code = text[text.index("from __future__") : text.rindex("if __name__ ==")]
    code = code.replace("from pathlib import Path\n", "from pathlib import Path\n\nimport pytest\n")
    rows = [line for finding in findings for line in _pytest_param(finding, bool(setup))]
    is_idle = all(needs(finding.environment, bool(setup)) for finding in findings)
    return module(
        f"{_PYTEST_HEADING}\n{code}",
        _PYTEST_MARKS,
        suite("FINDINGS = [", rows) + "\n]",
        _PYTEST_TESTS,
        suite("def test_something_runs():", [_NOTHING_RUNS]) if is_idle else "",
        suite('if __name__ == "__main__":', [*loading(setup)[-1:], "serve()"]),
    )


def inductor_suite(findings: Sequence[Finding], setup: str | None = None) -> str:
    skips = [_why_skipped(finding, bool(setup)) for finding in findings]
    methods = list(map(_method, findings, skips))
    can_run = sorted({_condition(f) for f, skip in zip(findings, skips, strict=True) if not skip})
    if "" not in can_run:
        unless = [f'@unittest.skipIf({" or ".join(can_run)}, "others run")'] if can_run else []
        guard = suite("def test_something_runs(self):", [_NOTHING_RUNS])
        methods.append("\n".join([*unless, guard]))
    tests = suite("class DtfuzzFindingTests(TestCase):", ["\n\n".join(methods)])
    return module(
        _INDUCTOR_HEADING.format(imports=source.imports(tests)),
        "\n".join(loading(setup)),
        _HAS_DEVICE if "has_device(" in tests else "",
        tests,
        suite('if __name__ == "__main__":', ["run_tests()"]),
    )


def _pytest_param(finding: Finding, has_setup: bool) -> list[str]:
    summary = finding.summary
    reason = ascii(one_line(" ".join(filter(None, [summary.title, summary.url]))))
    if needed := needs(finding.environment, has_setup):
        marks = f", marks=pytest.mark.skip({f'it needs {one_line(needed)}'!a})"
    elif summary.status is Status.FIXED:
        return [f'pytest.param("{summary.id}"),  {comment(f"fixed: {summary.title}")}']
    else:
        marks = f", marks=still_open({reason}{', strict=False' if summary.caveat else ''})"
    return [f'pytest.param("{summary.id}"{marks}),']


def _method(finding: Finding, skip: str) -> str:
    summary, case = finding.summary, finding.case
    parts = harness(case, portable(finding.environment))
    words = re.sub(r"\W", "_", "_".join(map(names.called, case.program.ops[:NAME_WORDS])))
    lines = [
        *(comment(note) for note in (summary.title, summary.upstream, summary.url) if note),
        *parts.imports,
        *(f"self.addCleanup({undo})" for undo in parts.undo),
        parts.definitions.replace("\n\n\n", "\n\n"),  # nested ones are one blank line apart
        f'device = "{parts.device}"',
        *parts.prepare,
        *parts.compiled,
        *witness.assertion(case),
    ]
    marks = [f"@unittest.skip({skip!a})"] if skip else []
    if not skip and (condition := _condition(finding)):
        marks.append(f'@unittest.skipUnless({condition}, "needs {case.target}")')
    if not skip and summary.status is not Status.FIXED:
        marks.append("@unittest.expectedFailure")
    return "\n".join([*marks, suite(f"def test_{words}_{summary.id}(self):", lines)])


def _why_skipped(finding: Finding, has_setup: bool) -> str:
    summary, reason = finding.summary, finding.case.judgement.reason or ""
    if needed := needs(finding.environment, has_setup):
        return f"it needs {one_line(needed)}"
    if summary.status is Status.FIXED:
        return ""
    # On an accelerator even an exception may have poisoned the context.
    only_raises = _AN_EXCEPTION.match(reason) and summary.target.endswith("cpu")
    if summary.kind in (Kind.CRASH, Kind.TIMEOUT) and not only_raises:
        return "it may crash or hang the whole test run"
    return f"it is {summary.caveat}" if summary.caveat else ""


def _condition(finding: Finding) -> str:
    """Python that says whether its target is there. An absent one would be an expected failure."""
    target = TargetName.parse(finding.case.target)
    tests = [] if target.device_type == "cpu" else [f'has_device("{target.device_type}")']
    if is_on_own_backend(finding):
        tests.append(f'"{target.backend}" in torch.compiler.list_backends(exclude_tags=())')
    return " and ".join(tests)
