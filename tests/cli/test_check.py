import codecs
from pathlib import Path

import pytest

from dtfuzz.dtypes import DType
from tests.checking.planted import BACKENDS
from tests.cli.invoke import dtfuzz
from tests.store.samples import campaign, case, program

CASE = """\
import torch

def fn(x):
    return (x * 2).sin()

def make_inputs(device):
    return (torch.tensor([0.0], device=device),)
"""
FIELDS = ["file", "call", "target", "verdict", "kind", "blame", "op", "source", "reason"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("case.py").write_text(CASE)
    Path("planted.txt").write_text(BACKENDS)


def check(*arguments):
    return dtfuzz("check", *arguments, "--setup", "planted.txt", "--workers", 1)


def test_text_shows_the_evidence_on_each_target():
    outcome = check("case.py", "--target", "eager:cpu", "--target", "wrong_sin:cpu")
    assert outcome.code == 1
    assert outcome.out.splitlines()[:7] == [
        "case.py (eager:cpu): match",
        "case.py (wrong_sin:cpu): bug: value, blame compiled",
        "  first op    sin at case.py:4",
        "    operands  0.0",
        "  result      output 0 at [0] (float32, shape [1]; 1 wrong)",
        "    eager     0.0",
        "    compiled  0.25",
    ]
    assert outcome.out.endswith("\n1 bug, 1 match\n")


def test_odd_and_broken_files_each_get_their_own_answer():
    broken = {
        "syntax": (b"def fn(:\n", "SyntaxError on line 1"),
        "utf16": (CASE.encode("utf-16"), "UTF-16"),
        "binary": (b"\x00\x01\xff", ""),
        "import": (b"import no_such_module\n" + CASE.encode(), "line 1: ModuleNotFoundError"),
        "device": (CASE.replace("=device", "='cuda:99'").encode(), "line 7: "),
        "arity": (CASE.replace("fn(x)", "fn(x, y)").encode(), "fails in eager: TypeError"),
        "options": (CASE.encode() + b"OPTIONS = {'nothing': 1}", "OPTIONS: "),
    }
    for name, (data, _) in broken.items():
        Path(f"{name}.py").write_bytes(data)
    Path("case.py").write_bytes(codecs.BOM_UTF8 + CASE.replace("\n", "\r\n").encode())
    outcome = check(".", "--target", "eager:cpu", "--json")
    rows = {Path(row["file"]).stem: row for row in outcome.json}
    assert outcome.code == 3
    assert list(rows["case"])[: len(FIELDS)] == FIELDS
    assert rows.pop("case")["verdict"] == "match"
    assert rows.keys() == broken.keys()
    for name, (_, cause) in broken.items():
        assert rows[name]["verdict"] == "unjudged"
        assert cause in rows[name]["reason"]


def test_the_earlier_call_comes_first():
    Path("case.py").write_text(
        CASE.replace("[0.0]", "[0.0, 1.0]")
        + "DYNAMIC = True\n"
        + "def make_earlier_inputs(device):\n    return (torch.zeros(5, device=device),)\n"
    )
    Path("planted.txt").write_text(
        "import torch\n"
        "@torch._dynamo.register_backend\n"
        "def stale(graph, examples):\n"
        "    size = len(examples[-1])\n"
        "    return lambda *args: [graph(*args)[0].new_zeros(size)]\n"
    )
    (row,) = check("case.py", "--target", "stale:cpu", "--json").json
    assert (row["kind"], row["reason"]) == ("shape", "eager gives (2,), compiled (5,)")


def test_a_reproducer_is_a_case_file_whose_main_block_stays_idle():
    campaign(Path("dtfuzz.db"), case("a", program=program("mul", 2, DType.INT64)))
    dtfuzz("export", "out")
    outcome = check("out", "--target", "eager:cpu", "--json")
    assert (outcome.code, [row["verdict"] for row in outcome.json]) == (0, ["match"])


def test_bad_usage():
    assert check("absent.py").refused("no file or folder")
    assert check("case.py", "--timeout", "soon").refused("not a duration")
    assert check("case.py", "--target", "cuda:99").refused("cuda:99 is not available")
    assert check("case.py", "--target", "nothing:cpu").refused("no back end")
    Path("planted.txt").write_text("1 / 0")
    assert check("case.py").refused("line 1: ZeroDivisionError")
