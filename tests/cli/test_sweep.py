"""`dtfuzz sweep` as a user calls it, on Inductor with planted faults and on a vendor's back end."""

import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli import invoke
from tests.faults import flawed_backend, planted

FAULTS = {"gt": "at_least_for_greater", "lgamma": "segfault", "log2": "lowering_raises"}
NARROW = "--tables values --modes forward --workers 1"
VENDOR = f"{NARROW} --target flawed:cpu --setup {flawed_backend.__file__} --dtypes bf16,int64"


def sweep(folder, flags):
    words = [sys.executable, "-m", "dtfuzz", "sweep", *flags.split()]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vendor")
    done = sweep(folder, f"{VENDOR} --ops add_alpha,div_trunc,erf,abs --out a.csv")
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_each_fault_is_one_finding_and_costs_the_other_cells_of_its_pack_nothing(tmp_path):
    (tmp_path / "faults.py").write_text(planted.setup_text(*FAULTS.values()))
    flags = f"--ops {','.join(FAULTS)},abs --dtypes bf16 --setup faults.py --out a.csv"
    done = sweep(tmp_path, f"{NARROW} {flags} --target cpu --fail-on-new --json")
    assert done.returncode == 1, done.stderr
    summary, found = json.loads(done.stdout), rows(tmp_path / "a.csv")
    assert (summary["cells"], summary["remaining"], summary["backlog"]) == (len(found), 0, 0)
    assert {row["verdict"] for row in found if row["op"] == "abs"} == {"match"}
    assert all(row["finding"] for row in found if row["verdict"] not in ("match", "rounding"))
    # At the one value that 1.7 rounds to, `>=` gives what an unrounded scalar would.
    plain = [row for row in found if row["verdict"] == "bug" and row["note"] != "scalar-rounding"]
    findings = [{row["finding"] for row in plain if row["op"] == op} for op in FAULTS]
    assert [len(own) for own in findings] == [1, 1, 1] and len(set().union(*findings)) == 3
    # It is wrong at one value in 65,536.
    (rare,) = (row for row in found if row["cell"].endswith("/3") and row["op"] == "gt")
    assert rare["verdict"] == "bug"


def test_the_table_shows_what_a_back_ends_flaws_touch_and_what_it_declines(vendor):
    folder, printed = vendor
    found = [row for row in rows(folder / "a.csv") if ">" not in row["op"]]
    failing = {(row["op"], row["dtype"]) for row in found if row["verdict"] == "bug"}
    assert failing == {("add_alpha", "bf16"), ("add_alpha", "int64"), ("div_trunc", "int64")}
    declined = [row for row in found if row["note"].startswith("unsupported")]
    assert {row["op"] for row in declined} == {"erf"}
    assert all("no kernel for erf" in row["note"] for row in declined)
    assert "add_alpha (bf16, int64)" in printed and "division" in printed


def test_a_sweep_resumes_and_another_of_the_same_build_writes_the_same_file(vendor):
    folder, _ = vendor
    flags = f"{VENDOR} --ops add_alpha,div_trunc,erf,abs --json"
    assert sweep(folder, f"{flags} --db b.db --out b.csv --workers 2").returncode == 0
    assert (folder / "b.csv").read_bytes() == (folder / "a.csv").read_bytes()
    with closing(sqlite3.connect(folder / "b.db")) as db, db:
        lost = db.execute("DELETE FROM cells WHERE op = 'abs'").rowcount
    expected = (folder / "a.csv").read_text().replace(",bug,", ",match,", 1)
    (folder / "old.csv").write_text(expected.replace(",unjudged,", ",match,"))
    again = sweep(folder, f"{flags} --db b.db --out b.csv --expect old.csv")
    summary = json.loads(again.stdout)
    assert (again.returncode, summary["cells"], summary["better"]) == (1, lost, [])
    assert len(summary["worse"]) == 1 + summary["verdicts"]["unjudged"]
    assert (folder / "b.csv").read_bytes() == (folder / "a.csv").read_bytes()


def test_bitwise_makes_a_last_bit_a_bug(tmp_path):
    text = Path(flawed_backend.__file__).read_text() + (
        "\ndef flawed(op, args, kwargs):\n"
        "    return op(*args).nextafter(op(*args) * 2) if op is aten.sqrt.default else None\n"
    )
    (tmp_path / "off.py").write_text(text)
    flags = f"{NARROW} --target flawed:cpu --setup off.py --ops sqrt --dtypes fp32 --json"
    for more, verdict in (("", "rounding"), ("--bitwise", "bug")):
        summary = json.loads(sweep(tmp_path, f"{flags} {more}").stdout)
        assert summary["verdicts"][verdict] == summary["cells"] > 0
        assert len(summary["new"]) == bool(more)


def test_stopped_early_it_exits_3(tmp_path):
    done = sweep(tmp_path, "--time 1s --workers 1 --target cpu")
    assert done.returncode == 3 and "goes on from here" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tables value", "no table is called 'value'"),
        ("--expect absent.csv", "cannot read absent.csv"),
        ("--out absent/a.csv", "its folder does not exist"),
        ("--out dtfuzz.db", "is the store"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    assert invoke.dtfuzz("sweep", *flags.split()).refused(cause)
    assert not list(tmp_path.iterdir())
