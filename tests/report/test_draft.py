import traceback
from dataclasses import replace

import pytest
import torch
import torch._dynamo

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Literal, Node, Program, Ref, Role, Tensor
from dtfuzz.recheck.drafts import tried
from dtfuzz.report.draft import draft
from dtfuzz.results.finding import Diagnosis, Replay
from dtfuzz.results.verdict import Culprit, Kind, Part
from tests.store.samples import campaign, case, finding, judgement, program

HALF = Tensor("x0", DType.BF16, (2,), (1.0, 3.0), requires_grad=True)
CAPTURING_AND_CASTING = Program(
    (HALF, replace(HALF, name="c0", role=Role.PARAMETER, requires_grad=False)),
    (Node("t0", "mul", (Ref("x0"), Ref("c0"))), Node("t1", "to", (Ref("t0"), Literal(DType.FP16)))),
    ("t1",),
)


def drafted(tmp_path, one, versions="PyTorch version: 2.13.0+cpu\n", run=None):
    (recorded,) = campaign(tmp_path / "db", one)
    found = finding(tmp_path / "db", recorded.finding_id)
    return draft(found, versions, tried(found, run))


@pytest.fixture
def run(monkeypatch):
    """Runs a script here, where compiling adds `run.error` to the result."""

    def run(script):
        try:
            exec(script, run.names)
        except Exception as error:
            return Replay.FAILS, "".join(traceback.format_exception_only(error))
        finally:
            torch.set_default_dtype(torch.float32)
        return Replay.PASSES, ""

    run.names, run.error = {}, 1
    monkeypatch.setattr(torch, "compile", lambda fn, **_: lambda *x: fn(*x) * (1 + run.error))
    return run


def test_a_bug_in_a_users_own_code_is_not_labelled_as_a_fuzzers(tmp_path, run):
    (recorded,) = campaign(tmp_path / "db", case(), arguments={"check": "train.py"})
    found = finding(tmp_path / "db", recorded.finding_id)
    text = draft(found, "", tried(found, run))
    assert "Reduced by `dtfuzz check`" in text and "fuzzer" not in text


def test_it_has_what_pytorch_asks_of_a_fuzzer_report(tmp_path, run):
    text = drafted(tmp_path, case(), run=run)
    same = "assert torch._dynamo.utils.same(eager, compiled, fp64_ref=fp64, equal_nan=True)"
    for part in (same, "| `aot_eager` | `passes` |", "### Versions", "`topic: fuzzer`"):
        assert part in text
    assert "auto tmp2 = float(tmp0 * tmp1);" in text
    assert "Before filing" not in text and "random" not in text


@pytest.mark.parametrize(
    ("error", "target", "doubt"),
    [
        (0, "cpu", "its script passes here"),
        (1, "no_such_device", "its script cannot run here"),
        (5e-6, "cpu", "the fp64 baseline that PyTorch asks for accepts the result"),
    ],
)
def test_it_says_what_running_its_script_showed(tmp_path, run, error, target, doubt):
    run.error = error
    text = drafted(tmp_path, case(target=target), run=run)
    assert f"> Before filing: {doubt}" in text
    assert "torch.testing.assert_close(compiled[1], eager[1], equal_nan=True)" in text


def test_it_warns_where_indices_are_compared(tmp_path):
    graph = Program((HALF,), (Node("t0", "argmax_all", (Ref("x0"),)),), ("t0",))
    text = drafted(tmp_path, case(program=graph, judgement=judgement(dtype="int64")))
    assert "may compare indices" in text and "its script was not run" in text


def test_it_names_the_culprit_and_warns_of_a_duplicate(tmp_path):
    found = Diagnosis(Culprit("lowering", "aten.mul"), "torch/x.py:7", None, "make_fallback(mul)")
    text = drafted(tmp_path, case(diagnosis=found, upstream="pytorch/pytorch#1"))
    for part in ("`lowering: aten.mul`", "`torch/x.py:7`", "`make_fallback(mul)`"):
        assert part in text
    assert "> Before filing: it looks like a duplicate of `pytorch/pytorch#1`" in text


def test_it_warns_of_what_maintainers_would_turn_away(tmp_path):
    slight = case(judgement=judgement(Kind.ACCURACY, compiled=6.000001))
    text = drafted(tmp_path, slight, "PyTorch version: 2.16.0\n")
    assert "passes it at default tolerances" in text and "versions below are another's" in text


@pytest.mark.parametrize(
    ("graph", "part"),
    [
        (program(dtype=DType.INT64), Part.OUTPUT),
        (CAPTURING_AND_CASTING, Part.OUTPUT),
        (CAPTURING_AND_CASTING, Part.GRADIENT),
    ],
)
def test_its_script_runs_and_has_a_true_fp64_baseline(tmp_path, run, graph, part):
    drafted(tmp_path, case(program=graph, judgement=judgement(part=part)), run=run)
    assert run.names["fp64"].dtype == torch.float64
    assert run.names["fp64"].tolist() == run.names["eager"].tolist()
