import sys
from pathlib import Path

import pytest

from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import campaign, case, program

CASE = """\
import torch

def fn(x):
    return torch.linalg.matrix_exp(x).abs()

def make_inputs(device):
    return (torch.ones(2, 2, device=device),)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CASE)


def test_add_takes_an_op_outside_the_catalogue_and_adds_once():
    first = dtfuzz("corpus", "add", "mine.py")
    assert first.code == 0
    assert "with 2 ops" in first.out
    assert "already there" in dtfuzz("corpus", "add", ".").out
    (entry,) = dtfuzz("corpus", "list", "--json").json
    assert (entry["origin"], entry["features"]) == ("user:mine", 0)
    assert entry["ops"] == ["aten.linalg_matrix_exp.default", "abs"]
    assert entry["id"] in dtfuzz("corpus", "list").out


def test_bad_input():
    Path("bad.py").write_text("def (")
    assert dtfuzz("corpus", "add", "absent.py").refused("no file or folder")
    assert dtfuzz("corpus", "trim").refused("there is no store")
    assert dtfuzz("corpus", "add", "bad.py").refused("SyntaxError on line 1")
    mixed = dtfuzz("corpus", "add", "bad.py", "mine.py", "--json")
    assert (mixed.code, [row["added"] for row in mixed.json]) == (3, [False, True])


@pytest.mark.parametrize("form", ["script", "pytest", "inductor"])
def test_add_reads_an_export_back(form):
    cases = [case(op, program=program(op)) for op in ("mul", "remainder")]
    campaign(Path("found.db"), *cases)
    assert dtfuzz("export", "out", "--format", form, "--db", "found.db").code == 0
    assert dtfuzz("corpus", "add", "out").code == 0
    with CampaignWriter(Path("dtfuzz.db")) as writer:
        stored = [entry.program for entry in writer.corpus()]
    assert sorted(p.ops for p in stored) == [("mul",), ("remainder",)]
    assert {p.nodes for p in stored} == {c.program.nodes for c in cases}


def test_trim_keeps_every_feature_and_every_entry_of_the_users():
    entries = [
        ("mul", "ab", "campaign"),
        ("add", "ab", "campaign"),
        ("sub", "c", "campaign"),
        ("div", "c", "seed:s"),
        ("pow", "", "user:u"),
    ]
    with CampaignWriter(Path("dtfuzz.db")) as writer:
        for op, features, origin in entries:
            writer.add_to_corpus(program(op), frozenset(features), origin)
    assert dtfuzz("corpus", "trim", "--json").json == {"dropped": 2, "kept": 3}
    assert [e["ops"] for e in dtfuzz("corpus", "list", "--json").json] == [
        ["add"],
        ["div"],
        ["pow"],
    ]


def test_a_call_with_huge_tensors_is_refused_at_the_limit():
    Path("mine.py").write_text(
        CASE.replace("2, 2,", "2**24 + 1,").replace("linalg.matrix_exp", "neg")
    )
    assert dtfuzz("corpus", "add", "mine.py").refused("over the limit of 16,777,216")


def test_a_commands_graphs_are_added_as_distinct_pieces():
    Path("job.py").write_text(
        "import torch\n"
        "from torch._higher_order_ops.scan import scan\n"
        "step = lambda state, item: (state.tanh() + item, state * 2)\n"
        "fn = torch.compile(lambda x: scan(step, x[0].clone(), x)[1], fullgraph=True)\n"
        "fn(torch.randn(5, 3))\n"
    )
    outcome = dtfuzz("corpus", "add", "--json", "--", sys.executable, "job.py")
    assert outcome.code == 0
    pieces = [row["ops"] for row in outcome.json]
    assert sum(len(ops) == 1 and "tanh" in ops[0] for ops in pieces) == 1
    assert len(dtfuzz("corpus", "list", "--json").json) == len(pieces)
