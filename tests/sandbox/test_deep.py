"""Model blocks in a campaign: judged at depth, and reduced until a result shows the fault."""

from contextlib import closing
from dataclasses import replace

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.graph import (
    Draw,
    GradMode,
    Literal,
    Node,
    Program,
    Recipe,
    Ref,
    Role,
    Tensor,
)
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.report.harness import harness
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker
from tests.cli.invoke import dtfuzz

SETUP = Setup(
    "tanh.py",
    """
import pytest
import torch
from torch._inductor.lowering import lowerings, mul

right = lowerings[torch.ops.aten.tanh.default]
lowerings[torch.ops.aten.tanh.default] = lambda x: mul(right(x), 1.04)
""",
)


def layers(first):
    inputs = tuple(
        Tensor(f"x{n}", DType.BF16, (24, 24), role=role, recipe=Recipe(Draw.NORMAL, 0, 0.4, n))
        for n, role in enumerate((Role.ARGUMENT, Role.PARAMETER))
    )
    calls = [
        ("aten.mm.default", "x0", "x1"),
        (f"aten.{first}.default", "t0"),
        ("aten.mm.default", "t1", "x1"),
        ("aten.sin.default", "t2"),
        ("aten.mm.default", "t3", "x0"),
    ]
    nodes = [Node(f"t{n}", op, tuple(map(Ref, args))) for n, (op, *args) in enumerate(calls)]
    # This hides the fault from any comparison of results.
    nodes.append(Node("t5", "aten.add.Tensor", (Ref("t4"), Literal(400.1))))
    return Program(inputs, tuple(nodes), ("t5",))


def test_a_slight_fault_deep_in_a_model_comes_back_as_its_op_and_a_healthy_model_passes():
    config = WorkerConfig(("cpu",), make_scope(), setup=SETUP, coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        orders = tuple(ProgramRequest(0, layers(op), verbatim=True) for op in ("atan", "tanh"))
        healthy, faulty = worker.run(FuzzJob(orders)).graphs
        assert healthy.verdict in ("match", "rounding"), healthy.reason
        (hit,) = faulty.hits
        assert (hit.judgement.is_inside, hit.judgement.method) == (True, "depth")
        ((case, _),) = worker.run(ReduceJob(((0, hit),))).resolutions[0].cases
    assert case.program.ops == ("aten.tanh.default",)
    assert (case.judgement.evidence.part, case.confirmation) == ("output", Replay.FAILS)


def test_a_fault_that_needs_a_random_op_is_filed_with_a_seeded_reproducer():
    patch = SETUP.source.replace("mul(right(x), 1.04)", "mul(right(x), 1.5 if drawn() else 1)")
    patch += """
from torch._inductor.virtualized import V
drawn = lambda: any("rand" in str(node.target) for node in V.graph.module.graph.nodes)
"""
    calls = ("aten.rand_like.default", "x0"), ("aten.add.Tensor", "x0", "t0")
    calls += (("aten.tanh.default", "t1"),)
    nodes = [Node(f"t{n}", op, tuple(map(Ref, args))) for n, (op, *args) in enumerate(calls)]
    program = Program(layers("tanh").inputs[:1], tuple(nodes), ("t2",))
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", patch), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        (hit,) = worker.ask("cpu", [program])[0].result.hits
        ((case, _),) = worker.run(ReduceJob(((0, hit),))).resolutions[0].cases
    assert case.program.options == {"fallback_random": True}
    assert (case.judgement.evidence.part, case.confirmation) == ("output", Replay.FAILS)
    made, stock = harness(case), {"torch": torch, "device": "cpu"}
    with torch.random.fork_rng():
        exec("\n".join([made.definitions, *made.prepare, *made.compiled]), stock)
    torch.testing.assert_close(stock["compiled"], stock["eager"])


@pytest.mark.skipif(torch.__version__ >= "2.14", reason="a bug of torch 2.11 to 2.13")
@pytest.mark.parametrize("target", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_backward_pass_that_draws_again_is_confirmed_through_the_public_api(target):
    x = Tensor("x0", DType.FP32, (4, 8), requires_grad=True, recipe=Recipe(Draw.NORMAL, 0, 1, 1))
    nodes = (Node("t0", "F.dropout", (Ref("x0"), Literal(0.5))),)
    program = Program((x,), nodes, ("t0",), settings=(("functorch.activation_memory_budget", 0.0),))
    with closing(Worker(WorkerConfig((target,), make_scope(), coverage=False), 0)) as worker:
        worker.start()
        (hit,) = worker.ask(target, [program])[0].result.hits
        ((case, _),) = worker.run(ReduceJob(((0, hit),))).resolutions[0].cases
    assert (case.judgement.evidence.part, case.confirmation) == ("gradient", Replay.FAILS)


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="a bug of torch 2.13")
def test_so_is_one_that_eagers_own_draws_would_cure_and_its_script_fails():
    x = Tensor("x0", DType.FP32, (4, 8), requires_grad=True, recipe=Recipe(Draw.NORMAL, 0, 1, 1))
    nodes = (Node("t0", "F.dropout", (Ref("x0"), Literal(0.5))),)
    program = Program(
        (x,), nodes, ("t0",), settings=(("functorch.aggressive_recomputation", True),)
    )
    with closing(Worker(WorkerConfig(("cpu",), make_scope(), coverage=False), 0)) as worker:
        worker.start()
        (hit,) = worker.ask("cpu", [program])[0].result.hits
        ((case, _),) = worker.run(ReduceJob(((0, hit),))).resolutions[0].cases
    cured = replace(case, program=replace(case.program, settings=()))
    with Replayer() as here:
        results = [case.confirmation, here.replay(case), here.replay(cured)]
    assert results == [Replay.FAILS, Replay.FAILS, Replay.PASSES]


def test_an_op_may_be_folded_into_frozen_16_bit_weights(tmp_path):
    x = Tensor("x0", DType.BF16, (1, 16), tuple(n / 4 - 0.75 for n in range(7)))
    recipe = Recipe(Draw.NORMAL, 0, 0.12, 9247)
    weight = Tensor("c0", DType.BF16, (16, 256), role=Role.PARAMETER, recipe=recipe)
    nodes = (
        Node("t0", "aten.mm.default", (Ref("x0"), Ref("c0"))),
        Node("t1", "aten.div.Tensor", (Ref("t0"), Literal(-1.5))),
    )
    settings = (("freezing", True), ("enable_linear_binary_folding", True))
    program = Program((x, weight), nodes, ("t1",), settings=settings)
    program = replace(program, grad_mode=GradMode.NO_GRAD)
    with closing(Worker(WorkerConfig(("cpu",), make_scope(), coverage=False), 0)) as worker:
        worker.start()
        assert worker.ask("cpu", [program])[0].result.verdict == "rounding"
    (tmp_path / "case.py").write_text(case_file(program))
    assert [result["verdict"] for result in dtfuzz("check", tmp_path, "--json").json] == [
        "rounding"
    ]
