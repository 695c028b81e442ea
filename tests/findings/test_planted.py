"""Planted compiler faults, found, reduced and told apart end to end."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import astuple

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay, Setup, Trigger
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.verdict import Kind
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker
from tests.faults.planted import setup_text

FAULTS = {
    "four_ulps_in_bf16": ("atan",),
    "segfault": ("lgamma",),
    "bad_cpp": ("acos",),
    "wrong_eager_kernel": ("tan",),
    "fused_input_is_doubled": ("neg", "acosh"),
}


def chain(*ops):
    names = ["x0", *(f"t{n}" for n in range(len(ops)))]
    nodes = tuple(Node(names[n + 1], op, (Ref(names[n]),)) for n, op in enumerate(ops))
    return Program((Tensor("x0", DType.BF16, (2, 19), (0.5,)),), nodes, (names[-1],))


def fuzz(worker, *programs):
    return worker.run(FuzzJob(tuple(ProgramRequest(0, p, verbatim=True) for p in programs))).graphs


@pytest.fixture(scope="module")
def worker():
    setup = Setup("faults.py", setup_text(*FAULTS, "hang"))
    with closing(
        Worker(
            WorkerConfig(
                ("cpu",),
                make_scope(
                    programs=["ops"],
                ),
                setup=setup,
                coverage=False,
            ),
            0,
        )
    ) as worker:
        worker.start()
        yield worker


@pytest.fixture(scope="module")
def resolved(worker):
    graphs = fuzz(
        worker,
        *(
            chain("abs", *ops)
            for ops in (["atan"], ["lgamma"], ["acos"], ["tan"], ["exp", "acosh"])
        ),
    )
    hits = tuple(enumerate(graph.hits[0] for graph in graphs))
    return [
        filed
        for resolution in worker.run(ReduceJob(hits)).resolutions
        for filed in resolution.cases
    ]


def test_each_fault_is_reduced_blamed_confirmed_and_signed_apart(resolved):
    cases = [case for case, _ in resolved]
    assert [case.program.ops for case in cases] == list(FAULTS.values())
    assert [case.judgement.kind.family for case in cases] == [
        "value",
        "crash",
        "compile-error",
        "value",
        "value",
    ]
    assert [case.judgement.blame for case in cases] == ["compiled"] * 3 + ["eager", "compiled"]
    assert {case.confirmation for case in cases} == {Replay.FAILS}
    signatures = [signature for case in cases for signature in case.signatures]
    assert len(signatures) == len(set(signatures))
    assert cases[0].title.startswith("atan(bf16): ")
    assert [case.diagnosis and astuple(case.diagnosis.culprit) for case in cases] == [
        *(("lowering", f"aten.{op}") for op in ("atan", "lgamma", "acos")),
        None,
        ("lowering", "aten.acosh"),
    ]
    assert "make_fallback(torch.ops.aten.atan" in cases[0].diagnosis.workaround
    assert cases[1].diagnosis.source.startswith("faults.py:")
    stages = dict(cases[0].ablation)
    assert (stages["aot_eager"], stages["inductor"]) == (Replay.PASSES, Replay.FAILS)


def test_a_known_fault_is_counted_without_reducing_it(worker, resolved):
    triggers = tuple((trigger, case.signatures[0]) for case, found in resolved for trigger in found)
    knowledge = KnownFindings(
        frozenset(s for case, _ in resolved for s in case.signatures), triggers
    )
    (graph,) = fuzz(worker, chain("sin", "atan", "neg"))
    (resolution,) = worker.run(ReduceJob(((1, graph.hits[0]),), knowledge=knowledge)).resolutions
    assert (resolution.cases, resolution.attributed) == ((), resolved[0][0].signatures[:1])


def test_several_targets_get_the_same_graphs_whatever_is_known_of_each():
    scope = make_scope(programs=["ops"], dtypes=["bf16"], modes=["forward"])
    known = (
        Trigger("eager:cpu", Kind.VALUE, op, ("half",), False, frozenset()) for op in scope.ops
    )
    knowledge = KnownFindings(triggers=tuple((trigger, "s") for trigger in known))
    config = WorkerConfig(("eager:cpu", "aot_eager:cpu"), scope, coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        graphs = worker.run(FuzzJob(tuple(map(ProgramRequest, range(4))), knowledge)).graphs
    assert [g.target for g in graphs] == ["eager:cpu"] * 4 + ["aot_eager:cpu"] * 4
    assert [g.program for g in graphs[:4]] == [g.program for g in graphs[4:]]


def test_an_earlier_call_that_eager_refuses_is_no_compile_error(worker):
    x, y = Tensor("x0", DType.FP32, (5,)), Tensor("x1", DType.FP32, (5,))
    product = Node("t0", "mul", (Ref("x0"), Ref("x1")))
    (graph,) = fuzz(
        worker,
        Program(
            (x, y), (product,), ("t0",), dynamic=True, earlier=((Tensor("x1", DType.FP32, (6,)),),)
        ),
    )
    assert (graph.verdict, graph.hits) == ("unjudged", ())


def test_a_crash_a_hang_and_a_bad_build_each_cost_one_graph(worker):
    graphs = fuzz(worker, *(chain(op) for op in ("sin", "lgamma", "erfinv", "acos", "cos")))
    assert [[hit.judgement.kind for hit in g.hits] for g in graphs] == [
        [],
        ["crash"],
        ["timeout"],
        ["compile-error"],
        [],
    ]
    assert graphs[0].input_sets == graphs[-1].input_sets == 64


def test_the_baseline_gate_fails_on_a_planted_fault_and_its_reproducer_needs_the_setup(tmp_path):
    def dtfuzz(*args):
        return subprocess.run(
            [sys.executable, "-m", "dtfuzz", *args], cwd=tmp_path, capture_output=True, text=True
        )

    (tmp_path / "patch.py").write_text(setup_text("xor_is_or_in_int64"))
    flags = "--ops bitwise_xor --dtypes int64 --modes forward --graphs 3 --seed 1"
    flags += " --workers 1 --target cpu --no-seeds --programs ops --aim patch.py"
    run = dtfuzz(
        "run",
        *flags.split(),
        "--setup",
        "patch.py",
        "--baseline",
        "no-setup",
        "--fail-on-new",
        "--json",
    )
    assert run.returncode == 1, run.stderr
    summary = json.loads(run.stdout)
    assert summary["graphs"] == 3 and min(summary["coverage"].values()) > 0
    assert max(summary["aim"]["reached"].values()) == 3 and summary["aim"]["unreached"]
    new = [f for f in json.loads(dtfuzz("triage", "--json").stdout) if f["id"] in summary["new"]]
    assert [finding["ops"] for finding in new] == [["bitwise_xor"]]
    assert dtfuzz("export", "out").returncode == 0
    assert "patch.py" in (tmp_path / "out" / f"{new[0]['id']}.py").read_text()
