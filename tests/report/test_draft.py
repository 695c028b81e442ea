import re
from dataclasses import replace

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Literal, Node, Program, Ref, Role, Tensor
from dtfuzz.report.draft import draft
from dtfuzz.results.finding import Diagnosis
from dtfuzz.results.verdict import Culprit, Kind, Part
from tests.store.samples import campaign, case, finding, judgement, program

HALF = Tensor("x0", DType.BF16, (2,), (1.0, 3.0), requires_grad=True)
CAPTURING_AND_CASTING = Program(
    (HALF, replace(HALF, name="c0", role=Role.PARAMETER, requires_grad=False)),
    (Node("t0", "mul", (Ref("x0"), Ref("c0"))), Node("t1", "to", (Ref("t0"), Literal(DType.FP16)))),
    ("t1",),
)


def drafted(tmp_path, one, versions="PyTorch version: 2.13.0+cpu\n"):
    (recorded,) = campaign(tmp_path / "db", one)
    return draft(finding(tmp_path / "db", recorded.finding_id), versions)


def test_it_has_what_pytorch_asks_of_a_fuzzer_report(tmp_path):
    text = drafted(tmp_path, case())
    for part in ("fp64_ref=fp64", "| `aot_eager` | `passes` |", "### Versions"):
        assert part in text
    assert "torch.testing.assert_close(compiled[1], eager[1], equal_nan=True)" in text
    assert "Before filing" not in text
    assert "oncall" not in text and "topic:" not in text  # only maintainers can set labels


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
def test_its_script_runs_and_has_a_true_fp64_baseline(tmp_path, graph, part):
    text = drafted(
        tmp_path, case(target="eager:cpu", program=graph, judgement=judgement(part=part))
    )
    names = {"__name__": "__main__"}
    try:
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    finally:
        torch.set_default_dtype(torch.float32)
    assert names["fp64"].dtype == torch.float64
    assert names["fp64"].tolist() == names["eager"].tolist()
