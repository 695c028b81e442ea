import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dtfuzz.results.verdict import Blame
from dtfuzz.store.filing import id_of
from tests.cli.invoke import dtfuzz
from tests.report.planted import PLANTED
from tests.store.samples import ENVIRONMENT, campaign, case, finding, judgement, listed

DB, CPU = Path("dtfuzz.db"), torch.backends.cpu.get_cpu_capability()
STILL_WRONG = judgement(blame=Blame.EAGER, low=7.0, high=8.0)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    campaign(
        DB,
        case("gone", target="eager:cpu"),
        case("there", target="eager:cpu", judgement=STILL_WRONG),
        case("back", target="eager:cpu", judgement=STILL_WRONG),
        case("elsewhere", target="no_such_device"),
        environment=replace(ENVIRONMENT, torch_version="2.0.0", cpu=CPU),
    )
    dtfuzz("triage", "mark", id_of("back"), "fixed")


def test_results_are_recorded_by_version_and_a_regression_fails_the_gate():
    done = dtfuzz("recheck", "--python", sys.executable, "--fail-on-new", "--mark-fixed")
    assert done.code == 1
    assert done.out.endswith("1 regressed, 1 fixed, 1 still open, 1 skipped\n")
    assert max(map(len, done.out.splitlines())) <= 80
    assert finding(DB, id_of("gone")).replays == ((f"{torch.__version__} @ {CPU}", "passes"),)
    unresolved = {f.signature: f.regressed for f in listed(DB)}
    assert unresolved == {"there": False, "back": True, "elsewhere": False}
    again = ("recheck", id_of("back"), "--fail-on-new")
    assert dtfuzz(*again).code == 1
    assert len(dtfuzz("triage", "accept", "--json").json["accepted"]) == 3
    assert dtfuzz(*again).code == 0


def test_a_finding_of_a_setup_file_is_marked_under_it():
    Path("ours.py").write_text(PLANTED.source.replace("x + 1", "x"))
    ours = replace(ENVIRONMENT, torch_version="2.0.0", cpu=CPU, setup="ours.py")
    campaign(DB, case("ours", target="plus_one:cpu"), environment=ours)
    done = dtfuzz("recheck", id_of("ours"), "--setup", "ours.py", "--mark-fixed")
    assert done.out.endswith("1 fixed\n") and finding(DB, id_of("ours")).summary.status == "fixed"


def test_a_patched_torch_has_its_own_column_and_moves_no_mark():
    Path("fix.py").write_text("import torch\ntorch.mul = lambda x, y: x * y + 1\n")
    asked = (id_of("there")[:5], id_of("elsewhere"))
    done = dtfuzz("recheck", *asked, "--setup", "fix.py", "--mark-fixed", "--fail-on-new", "--json")
    assert done.code == 3
    assert [row["change"] for row in done.json] == ["fixed", "skipped"]
    column = f"{torch.__version__} --setup fix.py"
    assert done.json[0]["versions"] == {"2.0.0": "fails", column: "passes"}
    assert finding(DB, id_of("there")).summary.status == "open"
    assert f"{id_of('there')} is not marked" in done.err


def test_an_interpreter_without_torch():
    bare = Path("bare")
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    bare.chmod(0o755)
    assert dtfuzz("recheck", "--python", "./bare").refused("No module named 'torch'")
    assert dtfuzz("recheck", "--python", "./missing").refused("not a Python interpreter")
