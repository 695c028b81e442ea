"""Faults that lie between ops, from a long program to a reproducer."""

from contextlib import closing
from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.graph import Form, Group, Literal, Node, Program, Ref, Span, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

# Back ends that each break one promise about memory. They need no C++ build.
SETUP = Setup(
    "careless.py",
    """
import torch

def backend(change):
    @torch._dynamo.register_backend(name=change.__name__)
    def compile_(module, inputs):
        return change(module)

@backend
def drops_clones(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.clone):
        node.target = torch.ops.aten.alias.default
    module.recompile()
    return module

@backend
def packs_outputs(module):
    return lambda *args: [output.contiguous() for output in module(*args)]

@backend
def keeps_one_buffer(module):
    kept = {}
    return lambda *args: [kept.setdefault(n, o).copy_(o) for n, o in enumerate(module(*args))]
""",
)
X = Tensor("x0", DType.BF16, (4, 6), (1, -2, 3, 0, 2))
TAIL = Group((Span((Literal(1), Literal(None), Literal(None))),))
NODES = (
    Node("t0", "mul_operator", (Ref("x0"), Literal(2))),
    Node("t1", "transpose", (Ref("t0"), Literal(0))),
    Node("t2", "clone", (Ref("t1"),)),
    Node("t3", "subscript", (Ref("t0"), TAIL)),
    Node("n0", "sub", (Ref("t3"), Literal(3)), Form.IN_PLACE, ()),
    Node("t4", "abs", (Ref("t2"),)),
)
PROGRAM = Program((X,), NODES, ("t4",))
TWICE = replace(PROGRAM, earlier=((replace(X, values=(3, 1)),),))


@pytest.fixture(scope="module")
def replayer():
    with Replayer(setup=SETUP) as replayer:
        yield replayer


@pytest.mark.parametrize(
    ("backend", "program", "kind", "most"),
    [
        ("drops_clones", PROGRAM, "value", 2),
        ("drops_clones", replace(PROGRAM, nodes=NODES[:3], outputs=("t0", "t2")), "alias", 1),
        ("packs_outputs", PROGRAM, "stride", 2),
        ("keeps_one_buffer", TWICE, "alias", 1),
    ],
)
def test_it_is_reduced_and_its_reproducer_tells_the_fault_from_its_absence(
    worker, replayer, backend, program, kind, most
):
    (case,) = resolved(worker, backend, program)
    assert (case.judgement.kind, case.confirmation) == (kind, Replay.FAILS)
    assert len(case.program.nodes) <= most
    assert replayer.replay(case) is Replay.FAILS, replayer.output
    assert "Traceback" not in replayer.output or "AssertionError" in replayer.output
    assert replayer.replay(replace(case, target="eager:cpu")) is Replay.PASSES, replayer.output


@pytest.fixture(scope="module")
def worker():
    targets = ("drops_clones:cpu", "packs_outputs:cpu", "keeps_one_buffer:cpu")
    with closing(
        Worker(WorkerConfig(targets, make_scope(), setup=SETUP, coverage=False), 0)
    ) as made:
        made.start()
        yield made


def resolved(worker, backend, program, **limit):
    graphs = worker.run(FuzzJob((ProgramRequest(0, program, verbatim=True),))).graphs
    (hit,) = (hit for graph in graphs for hit in graph.hits if hit.target == f"{backend}:cpu")
    return [case for case, _ in worker.run(ReduceJob(((0, hit),), **limit)).resolutions[0].cases]


def test_a_hit_that_is_too_dear_to_reduce_is_filed_as_far_as_it_got(worker):
    (case,) = resolved(worker, "drops_clones", PROGRAM, seconds=0)
    assert (case.judgement.kind, case.confirmation) == ("value", Replay.FAILS)
    assert len(case.program.nodes) > 2


def test_a_program_with_no_single_right_answer_is_not_judged(worker):
    head = Group((Span((Literal(None), Literal(-1), Literal(None))),))
    nodes = (
        Node("t0", "subscript", (Ref("x0"), head)),
        Node("n0", "assign", (Ref("x0"), TAIL, Ref("t0")), parts=()),
    )
    (outcome,) = worker.ask("drops_clones:cpu", [replace(PROGRAM, nodes=nodes, outputs=())])
    assert outcome.result.verdict == "unjudged"
    assert "it reads what it is writing" in outcome.result.reason
