"""Findings as test files: a pytest suite, or methods for PyTorch's Inductor tests."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from dtfuzz.program import source
from dtfuzz.program.source import MARKER
from dtfuzz.report import runner, witness
from dtfuzz.report.harness import Harness, harness, module, needs, portable, suite
from dtfuzz.report.minimal import close_assertion
from dtfuzz.report.text import comment, one_line
from dtfuzz.results.finding import Case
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
        yield runner


@pytest.mark.parametrize("finding", FINDINGS)
def test_finding(runner, finding):
    script = Path(__file__).with_name(f"{finding}.py").resolve(strict=True)
    code, output = runner.run(script)
    if code == CANNOT_RUN:
        pytest.skip(output.strip().rpartition("\\n")[2])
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


def pytest_suite(findings: Sequence[Finding]) -> str:
    """It runs the findings' scripts, through the same runner as `recheck`."""
    text = Path(runner.__file__).read_text("utf-8")
    code, guard, main = text[text.index("from __future__") :].rpartition("if __name__ ==")
    code = code.replace("from pathlib import Path\n", "from pathlib import Path\n\nimport pytest\n")
    rows = [line for finding in findings for line in _pytest_param(finding)]
    table = suite("FINDINGS = [", rows) + "\n]"
    return module(f"{_PYTEST_HEADING}\n{code}", _PYTEST_MARKS, table, _PYTEST_TESTS, guard + main)


def inductor_suite(findings: Sequence[Finding]) -> str:
    methods = "\n\n".join(map(_method, findings)) or "pass"
    tests = suite("class DtfuzzFindingTests(TestCase):", [methods])
    return module(
        _INDUCTOR_HEADING.format(imports=source.imports(tests)),
        _HAS_DEVICE if "has_device(" in tests else "",
        tests,
        suite('if __name__ == "__main__":', ["run_tests()"]),
    )


def _pytest_param(finding: Finding) -> list[str]:
    summary = finding.summary
    reason = ascii(one_line(" ".join(filter(None, [summary.title, summary.url]))))
    if needed := needs(finding.environment):
        marks = f", marks=pytest.mark.skip({f'it needs {one_line(needed)}'!a})"
    elif summary.status is Status.FIXED:
        return [f'pytest.param("{summary.id}"),  {comment(f"fixed: {summary.title}")}']
    else:
        marks = f", marks=still_open({reason}{', strict=False' if summary.caveat else ''})"
    return [f'pytest.param("{summary.id}"{marks}),']


def _method(finding: Finding) -> str:
    summary, case = finding.summary, finding.case
    parts = harness(case, portable(finding.environment))
    words = re.sub(r"\W", "_", "_".join(case.program.ops[:NAME_WORDS]))
    notes = [comment(note) for note in (summary.title, summary.upstream, summary.url) if note]
    # Nested definitions are one blank line apart.
    definitions = module(parts.body, *parts.helpers).replace("\n\n\n", "\n\n")
    lines = [
        *notes,
        *parts.imports,
        definitions,
        f'device = "{parts.device}"',
        *_checks(case, parts),
    ]
    method = suite(f"def test_{words}_{summary.id}(self):", lines)
    # Its body makes these settings. The decorators take them back.
    patches = (f"@{m}.patch({key}={source.literal(v)})" for m, key, v in case.program.switches)
    return "\n".join([*_decorators(finding, parts.device), *patches, method])


def _decorators(finding: Finding, device: str) -> list[str]:
    summary = finding.summary
    skip = f'@unittest.skipUnless(has_device("{device}"), "needs {device}")'
    marks = [] if device == "cpu" else [skip]
    if needed := needs(finding.environment):
        return [f"@unittest.skip({f'it needs {one_line(needed)}'!a})"]
    if summary.status is Status.FIXED:
        return marks
    if summary.kind in (Kind.CRASH, Kind.TIMEOUT):
        return ['@unittest.skip("it may crash or hang the whole test run")']
    if summary.caveat:
        return [f'@unittest.skip("it is {summary.caveat}")']
    return [*marks, "@unittest.expectedFailure"]


def _checks(case: Case, parts: Harness) -> list[str]:
    kind, blame = case.judgement.kind, case.judgement.blame
    if kind is Kind.MISSING_ERROR:
        raises = "with self.assertRaises(Exception):"
        return [suite(raises, [parts.eager]), *parts.prepare, suite(raises, parts.compiled)]
    lines = [parts.eager, *parts.prepare, *parts.compiled]
    if kind in witness.RAISES:
        return lines
    if evidence := witness.element(case):
        legal = (evidence.low, evidence.high, *([float("nan")] if evidence.nan_legal else []))
        defaults_decide = all(witness.is_close(evidence, value) for value in legal)
        if defaults_decide and not witness.is_close(evidence, evidence.compiled):
            return [*lines, close_assertion(evidence)]
        steps, gone = witness.element_test(evidence, blame)
        return [*lines, *steps, f"self.assertTrue({gone}, got)"]
    if witness.witness(case):
        return [*lines, f"self.assertEqual(compiled.{kind}, eager.{kind})"]
    return [*lines, "torch.testing.assert_close(compiled, eager, equal_nan=True)"]
