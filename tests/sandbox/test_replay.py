"""Every sort of reproducer, run for real: it fails under a planted fault and passes without."""

import math
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program.graph import Literal, Node, Program, Ref, Role, Scalar, Tensor
from dtfuzz.recheck.drafts import tried
from dtfuzz.report.runner import Runner
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.results.verdict import Blame, Kind, Part, bug
from dtfuzz.sandbox.replay import Replayer
from tests.report.planted import PLANTED
from tests.store.samples import campaign, case, finding, judgement, program

X = Tensor("x0", DType.FP32, (2,), (1.0, 3.0))
# Its second output, and the gradient of its third argument, are the ones looked at.
TWO_WAY = Program(
    (Scalar("s0", 2.0), replace(X, requires_grad=True), replace(X, name="x1", requires_grad=True)),
    (Node("t0", "mul", (Ref("x0"), Ref("s0"))), Node("t1", "mul", (Ref("x1"), Literal(2.0)))),
    ("t0", "t1"),
    random_incoming_grad=True,
)
CAPTURING = Program(
    (X, replace(X, name="c0", role=Role.BUFFER)),
    (Node("t0", "add", (Ref("x0"), Ref("c0"))),),
    ("t0",),
)
ZERO = program(values=(1.0, 0.0))
FAULTS = {
    "value": ("plus_one", program(), judgement()),
    "second output": ("plus_one", TWO_WAY, judgement(position=1)),
    "captured": ("plus_one", CAPTURING, judgement()),
    "no witness": ("plus_one", TWO_WAY, bug(Kind.VALUE, "differs")),
    "signed zero": ("negates", ZERO, judgement(Kind.SPECIAL_VALUE, low=0.0, high=1.0)),
    "gradient": ("steeper", TWO_WAY, judgement(part=Part.GRADIENT, position=2)),
    "input": ("touches_input", program(), judgement(part=Part.INPUT)),
    "dtype": ("widens", program(), judgement(Kind.DTYPE)),
    "shape": ("unsqueezes", program(), judgement(Kind.SHAPE)),
    "stride": ("spreads", program(), judgement(Kind.STRIDE)),
    "error": ("raises", program(), bug(Kind.COMPILE_ERROR, "raises")),
    "earlier call": (
        "remembers",
        replace(program(), dynamic=True, earlier=((replace(program().inputs[0], shape=(3,)),),)),
        judgement(),
    ),
}


@pytest.fixture(scope="module")
def replayer():
    with Replayer(setup=PLANTED) as replayer:
        yield replayer


def test_only_a_script_that_asks_for_the_graph_caches_has_them(tmp_path):
    script = tmp_path / "script.py"
    with closing(Runner()) as runner:
        for options, is_on in (("{'fx_graph_cache': True}", True), ("{}", False)):
            script.write_text(
                f"import torch\nOPTIONS = {options}\ndef main():\n"
                f"    assert torch._functorch.config.enable_autograd_cache is {is_on}\n"
            )
            assert runner.run(script) == (0, "")


def test_a_scripts_settings_do_not_reach_the_next(tmp_path):
    config, lines = "torch._dynamo.config", ["import torch._dynamo.config"]
    scripts = {
        "sets": [*lines, f"{config}.specialize_int = True", "def main(): pass"],
        "reads": [*lines, f"def main(): assert not {config}.specialize_int"],
    }
    with closing(Runner()) as runner:
        for name, script in scripts.items():
            (tmp_path / name).write_text("\n".join(script))
            assert runner.run(tmp_path / name)[0] == 0


def replay(replayer, backend, graph, verdict):
    return replayer.replay(case(target=f"{backend}:cpu", program=graph, judgement=verdict))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_seen_and_its_absence_too(replayer, name):
    backend, graph, verdict = FAULTS[name]
    assert replay(replayer, backend, graph, verdict) is Replay.FAILS
    assert ("Traceback" in replayer.output) == (name in ("error", "no witness")), replayer.output
    assert replay(replayer, "eager", graph, verdict) is Replay.PASSES, replayer.output


@pytest.mark.parametrize("name", ["value", "dtype", "stride", "error", "missing error"])
def test_the_drafts_script_tells_the_same(replayer, tmp_path, name):
    raising = "forgiving", program("floor_divide", 0, DType.INT64), bug(Kind.MISSING_ERROR, "")
    backend, graph, verdict = FAULTS.get(name, raising)
    cases = (
        case(b, target=f"{b}:cpu", program=graph, judgement=verdict) for b in (backend, "eager")
    )
    faulty, sound = (
        tried(finding(tmp_path / "db", one.finding_id), replayer.run)
        for one in campaign(tmp_path / "db", *cases)
    )
    assert 'File "repro.py"' in faulty.output and "passes here" in sound.doubt


def test_the_log_of_a_crash_holds_only_the_scripts_own_frames(replayer):
    result, log = replayer.run("import os\nos.abort()\n")
    assert result is Replay.FAILS
    assert log.strip().splitlines()[-1] == '  File "repro.py", line 2 in <module>'


def test_a_log_does_not_say_where_torch_is_installed(replayer):
    _, log = replayer.run("import torch\ntorch.testing.assert_close(1, 2)\n")
    assert 'File "torch/testing/_comparison.py"' in log


def test_legal_rounding_may_remain(replayer):
    assert replay(replayer, "plus_one", program(), judgement(high=7.0)) is Replay.PASSES


def test_nan_passes_where_eager_has_it(replayer):
    verdict = judgement(low=None, high=None, nan_legal=True)
    assert replay(replayer, "eager", program(scalar=math.nan), verdict) is Replay.PASSES
    assert replay(replayer, "plus_one", program(), verdict) is Replay.FAILS


def test_the_sign_of_a_zero_gradient_is_ignored(replayer):
    graph = program(scalar=0.0, requires_grad=True)
    verdict = judgement(part=Part.GRADIENT, low=1.0, high=1.0)
    assert replay(replayer, "negates", graph, verdict) is Replay.PASSES


def test_when_eager_is_blamed_it_is_eager_that_must_be_legal(replayer):
    wrong = judgement(blame=Blame.EAGER, low=7.0, high=7.0)
    assert replay(replayer, "eager", program(), wrong) is Replay.FAILS
    assert replay(replayer, "plus_one", program(), judgement(blame=Blame.EAGER)) is Replay.PASSES


def test_a_missing_error(replayer):
    graph = program("floor_divide", 0, DType.INT64)
    verdict = bug(Kind.MISSING_ERROR, "eager raises")
    assert replay(replayer, "forgiving", graph, verdict) is Replay.FAILS
    assert replay(replayer, "eager", graph, verdict) is Replay.PASSES


@pytest.mark.parametrize("target", ["no_such_device", "no_such_backend:cpu"])
def test_what_is_absent_is_skipped(replayer, target):
    assert replayer.replay(case(target=target)) is Replay.SKIPPED
    assert replayer.output.startswith("cannot run here")


def test_a_crash_and_a_hang_cost_one_case_each():
    warm = Setup(
        "warm.py", PLANTED.source + "torch.compile(torch.cos, backend='eager')(torch.ones(1))"
    )
    with Replayer(setup=warm, timeout=3) as replayer:
        assert replay(replayer, "aborts", program(), judgement()) is Replay.FAILS
        assert replay(replayer, "hangs", program(), judgement()) is Replay.FAILS
        assert "Timeout" in replayer.output


def test_a_failing_setup_file_is_the_users_error():
    broken = Setup("broken.py", "raise KeyError('no such lowering')")
    with Replayer(sys.executable, broken) as replayer, pytest.raises(UserError, match="lowering"):
        replayer.replay(case())
