"""The commands around a campaign, as a user calls them."""

import json
import subprocess
import sys

import pytest

from dtfuzz.program.source import function
from tests.generated import blind_programs


def dtfuzz(folder, *args):
    return subprocess.run(
        [sys.executable, "-m", "dtfuzz", *args], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ops remaindr", "did you mean remainder"),
        ("--dtypes bf17", "no dtype is called 'bf17'"),
        ("--modes sideways", "no mode is called"),
        ("--time soon", "not a duration"),
        ("--target a:b:c", "not a target"),
        ("--baseline no-setup", "so it needs one"),
        ("--aim a.b --blind", "cannot go with --blind"),
        ("--setup absent.py", "cannot read --setup"),
        ("--workers 1 --target nonsense:cpu", "no back end is called 'nonsense'"),
    ],
)
def test_bad_usage_gets_one_line_that_names_the_cause(tmp_path, flags, cause):
    run = dtfuzz(tmp_path, "run", "--graphs", "1", *flags.split())
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr and len(run.stderr.splitlines()) == 1


def test_generate_writes_the_graphs_of_a_blind_campaign(tmp_path):
    files = json.loads(
        dtfuzz(
            tmp_path, "generate", "out", "--count", "4", "--seed", "9", "--programs=ops", "--json"
        ).stdout
    )["files"]
    for name, program in zip(files, blind_programs(9, 4), strict=True):
        assert function(program) in (tmp_path / name).read_text()


def test_ops_lists_the_catalogue(tmp_path):
    listed = json.loads(dtfuzz(tmp_path, "ops", "division", "--json").stdout)
    assert {"name": "fmod", "family": "division", "call": "torch.fmod(x, y)"} in listed


def test_doctor_catches_its_own_planted_fault(tmp_path):
    run = dtfuzz(tmp_path, "doctor", "--target", "cpu")
    assert run.returncode == 0, run.stdout
    assert "a planted fault is caught" in run.stdout
