import ast
import os
import re
import runpy
import subprocess
import sys
import unittest
from dataclasses import replace
from pathlib import Path

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.results.verdict import Kind, bug
from dtfuzz.store.filing import id_of
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, judgement, program

OUT = Path("out")
# No compiler is needed to make these fail: eager's 6.0 is outside what they call legal.
FAILING = case("open", target="eager:cpu", judgement=judgement(blame="eager", low=7.0, high=8.0))


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raising = program("floor_divide", 0, DType.INT64)
    cases = [
        FAILING,
        case("fixed", target="eager:cpu"),
        case(
            "fixed too", target="eager:cpu", program=raising, judgement=bug(Kind.MISSING_ERROR, "")
        ),
        case("quietly fixed", target="eager:cpu", judgement=judgement(Kind.DTYPE)),
        replace(FAILING, signatures=("back",)),
        case("elsewhere", target="no_such_device"),
    ]
    campaign(Path("dtfuzz.db"), *cases)
    campaign(Path("dtfuzz.db"), case("patched"), environment=replace(ENVIRONMENT, setup="p.py"))
    for signature in ("fixed", "fixed too", "back"):
        dtfuzz("triage", "mark", id_of(signature), "fixed")


def files():
    return {path.name: path.read_text() for path in OUT.iterdir()}


def test_scripts_are_case_files_and_follow_the_filters():
    assert dtfuzz("export", OUT, "--target", "eager:cpu", "--kind", "value").code == 0
    assert list(files()) == [f"{id_of('open')}.py"]
    names = runpy.run_path(str(OUT / f"{id_of('open')}.py"))
    assert names["fn"](*names["make_inputs"]("cpu")).tolist() == [2.0, 6.0]


@pytest.mark.parametrize("form", ["script", "pytest", "inductor"])
def test_more_hits_leave_the_output_as_it_was(form):
    dtfuzz("export", OUT, "--format", form)
    before = files()
    campaign(Path("dtfuzz.db"), FAILING, replace(FAILING, program=program(scalar=5.0)))
    dtfuzz("export", OUT, "--format", form)
    assert files() == before
    nodes = [node for text in before.values() for node in ast.walk(ast.parse(text))]
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert imports and not any("dtfuzz" in line for line in imports)


def test_the_pytest_suite_holds_each_finding_to_its_mark():
    dtfuzz("export", OUT, "--format", "pytest")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", OUT],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    expected = {"open": "XFAIL", "fixed": "PASSED", "fixed too": "PASSED", "back": "FAILED"}
    expected |= {"quietly fixed": "FAILED", "elsewhere": "SKIPPED", "patched": "SKIPPED"}
    outcomes = dict(re.findall(r"test_finding\[(\w+)\] ([A-Z]+)", done.stdout))
    assert outcomes == {id_of(name): outcome for name, outcome in expected.items()}, done.stdout


def test_the_inductor_tests_hold_each_finding_to_its_mark():
    dtfuzz("export", OUT, "--format", "inductor")
    tests = runpy.run_path(str(OUT / "test_inductor_findings.py"))["DtfuzzFindingTests"]
    result = unittest.TestResult()
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(tests)
    suite.run(result)
    assert (suite.countTestCases(), result.errors, len(result.skipped)) == (7, [], 2)
    assert [test.id()[-10:] for test, _ in result.failures] == [id_of("back")]
    assert [test.id()[-10:] for test, _ in result.expectedFailures] == [id_of("open")]
    assert [test.id()[-10:] for test in result.unexpectedSuccesses] == [id_of("quietly fixed")]


def test_the_users_own_files_are_not_overwritten():
    OUT.mkdir()
    (OUT / "test_findings.py").write_text("mine")
    assert dtfuzz("export", OUT, "--format", "pytest").refused("not written by dtfuzz")
    assert files() == {"test_findings.py": "mine"}
    assert dtfuzz("export", OUT / "test_findings.py").refused("cannot write")
