import ast
import os
import re
import runpy
import subprocess
import sys
import unittest
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.results.verdict import Kind, bug
from dtfuzz.store.filing import id_of
from tests.cli.invoke import dtfuzz
from tests.report.planted import PLANTED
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


def under_pytest():
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-v", OUT / "test_findings.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )


def under_unittest():
    tests = runpy.run_path(str(OUT / "test_inductor_findings.py"))["DtfuzzFindingTests"]
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(result)
    return result


def test_the_pytest_suite_holds_each_finding_to_its_mark():
    dtfuzz("export", OUT, "--format", "pytest")
    done = under_pytest()
    expected = {"open": "XFAIL", "fixed": "PASSED", "fixed too": "PASSED", "back": "FAILED"}
    expected |= {"quietly fixed": "FAILED", "elsewhere": "SKIPPED", "patched": "SKIPPED"}
    outcomes = dict(re.findall(r"test_finding\[(\w+)\] ([A-Z]+)", done.stdout))
    assert outcomes == {id_of(name): outcome for name, outcome in expected.items()}, done.stdout


def test_the_inductor_tests_hold_each_finding_to_its_mark():
    dtfuzz("export", OUT, "--format", "inductor")
    result = under_unittest()
    assert (result.testsRun, result.errors, len(result.skipped)) == (7, [], 2)
    assert [test.id()[-10:] for test, _ in result.failures] == [id_of("back")]
    assert [test.id()[-10:] for test, _ in result.expectedFailures] == [id_of("open")]
    assert [test.id()[-10:] for test in result.unexpectedSuccesses] == [id_of("quietly fixed")]


def test_only_the_findings_that_are_named():
    assert dtfuzz("export", OUT, id_of("fixed")[:6], id_of("open")).code == 0
    assert files().keys() == {f"{id_of('fixed')}.py", f"{id_of('open')}.py"}
    assert dtfuzz("export", OUT, "zz").refused("no finding's id")
    assert dtfuzz("export", OUT, "--setup", "absent.py").refused("cannot read --setup")


@pytest.mark.parametrize("name", ["patched", "elsewhere"])
def test_a_suite_that_ran_nothing_is_red(name):
    for form in ("pytest", "inductor"):
        dtfuzz("export", OUT, id_of(name), "--format", form)
    assert under_pytest().returncode == 1 and not under_unittest().wasSuccessful()


def test_a_back_ends_suite_loads_it_and_fails_when_a_fixed_flaw_is_back(monkeypatch, request):
    """The flaw shows on one thread only, and the tests start with two."""
    ours = replace(ENVIRONMENT, setup="ours.py")
    campaign(Path("dtfuzz.db"), case("ours", target="alone:cpu"), environment=ours)
    dtfuzz("triage", "mark", id_of("ours"), "fixed")
    Path("ours.py").write_text(PLANTED.source.replace("threads() == 1", "threads() == 0"))
    for form in ("pytest", "inductor"):
        dtfuzz("export", OUT, id_of("ours"), id_of("fixed"), "--format", form, "--setup", "ours.py")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("ours.py").write_text(PLANTED.source)
    assert "1 failed, 1 passed" in under_pytest().stdout
    monkeypatch.delitem(sys.modules, "dtfuzz_setup", raising=False)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    request.addfinalizer(partial(sys.modules.pop, "dtfuzz_setup"))
    torch.set_num_threads(2)
    assert [test.id()[-10:] for test, _ in under_unittest().failures] == [id_of("ours")]
    assert torch.get_num_threads() == 2


def test_the_users_own_files_are_not_overwritten():
    OUT.mkdir()
    (OUT / "test_findings.py").write_text("mine")
    assert dtfuzz("export", OUT, "--format", "pytest").refused("not written by dtfuzz")
    assert files() == {"test_findings.py": "mine"}
    assert dtfuzz("export", OUT / "test_findings.py").refused("cannot write")
