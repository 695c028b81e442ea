"""Inductor's CUDA target, on a real GPU."""

import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import TF32, Draw, Mode, Node, Program, Recipe, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.results.cell import Cell, Table
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import ReduceJob, SweepJob
from dtfuzz.workers.worker import Worker
from tests.cli.invoke import dtfuzz
from tests.findings.test_planted import chain, fuzz

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
TRAPS = Path(__file__).parents[1] / "faults/triton_traps.py"


@pytest.fixture(scope="module")
def worker():
    setup = Setup(TRAPS.name, TRAPS.read_text())
    with closing(Worker(WorkerConfig(("cuda", "cpu"), make_scope(), setup=setup), 0)) as worker:
        worker.start()
        yield worker


def on_gpu(worker, *programs):
    return [graph for graph in fuzz(worker, *programs) if graph.target == "cuda"]


def test_a_poisoned_context_costs_one_graph_and_is_a_crash(worker):
    graphs = on_gpu(worker, *(chain("abs", op) for op in ("sin", "atan", "acos", "cos")))
    kinds = [[hit.judgement.kind for hit in graph.hits] for graph in graphs]
    assert kinds == [[], ["crash"], ["crash"], []]
    assert graphs[0].input_sets == graphs[-1].input_sets == 64
    assert any("libdevice" in name or "tl_math" in name for name in graphs[0].features.kernel)
    hit = graphs[1].hits[0]
    assert any(map(math.isnan, hit.program.tensors[0].values))
    (((case, _),),) = (r.cases for r in worker.run(ReduceJob(((0, hit),))).resolutions)
    assert (case.program.ops, case.confirmation) == (("atan",), Replay.FAILS)
    assert case.elsewhere == (("cpu", Replay.PASSES),)


def test_check_calls_a_poisoned_context_a_crash(tmp_path):
    (tmp_path / "case.py").write_text(case_file(chain("acos")))
    (result,) = dtfuzz("check", tmp_path, "--target", "cuda", "--setup", TRAPS, "--json").json
    assert (result["verdict"], result["kind"]) == ("bug", "crash"), result


@pytest.mark.skipif(not torch.__version__.startswith("2.11"), reason="pytorch#198270 may be mended")
def test_a_large_cell_shows_a_read_fused_with_a_write_and_the_cpu_leaves_it_out(worker):
    choices = ("1572", "flip:0", "none", "x", "self", "rows-before", "input")
    cell = Cell(Table.MEMORY, "add", DType.FP32, Mode.FORWARD, choices)
    sweeps = worker.run(SweepJob(((cell,),), optimised=False)).sweeps
    assert {s.target: s.cells[0].verdict for s in sweeps} == {"cuda": "bug", "cpu": "unjudged"}


def test_a_product_may_use_tf32_where_its_program_allows_it(worker):
    x = Tensor("x0", DType.FP32, (96, 96), recipe=Recipe(Draw.NORMAL, 0, 1, 0))
    calls = (
        ("aten.mm.default", "x0", "x0"),
        ("aten.tanh.default", "t0"),
        ("aten.erfc.default", "t1"),
    )
    nodes = [Node(f"t{n}", op, tuple(map(Ref, args))) for n, (op, *args) in enumerate(calls)]
    program = Program((x,), tuple(nodes), ("t2",), settings=((TF32, True),))
    assert worker.ask("cuda", [program])[0].result.verdict in ("match", "rounding")


def test_what_only_the_cpu_can_run_is_not_a_missing_error(worker):
    x = Tensor("x0", DType.FP32, (32,), (1.0,))
    on_cpu = replace(x, name="x1", shape=(), on_cpu=True)
    node = Node("t0", "logaddexp", (Ref("x0"), Ref("x1")))
    (graph,) = on_gpu(worker, Program((x, on_cpu), (node,), ("t0",)))
    assert not graph.hits and graph.verdict in ("unjudged", "match", "rounding")


@pytest.mark.parametrize(
    "body",
    [
        "F.logsigmoid(x * w[:, None]) * 3",
        "F.batch_norm(x * 3, w.detach(), w.detach().abs()) * 3",
        "F.batch_norm(x * 3, None, None, w, w, training=True) * 3",
    ],
)
def test_ops_that_save_other_tensors_than_on_the_cpu_are_judged(body):
    from dtfuzz import check

    fn = eval(f"lambda x, w: {body}", {"F": torch.nn.functional})
    torch.manual_seed(0)
    x = torch.randn(8, 4, 33, device="cuda", dtype=torch.half, requires_grad=True)
    w = torch.randn(4, device="cuda", requires_grad=True)
    result = check(fn, (x, w), target="cuda")
    assert result.verdict in ("match", "rounding"), result
