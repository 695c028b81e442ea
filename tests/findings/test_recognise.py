"""Two faults in one pass, and a later hit of the first."""

from contextlib import closing

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.findings import culprit, signing
from dtfuzz.findings.culprit import Answer
from dtfuzz.findings.recognise import recognise
from dtfuzz.program.graph import Draw, Literal, Node, Program, Recipe, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.reduce.search import run_together
from dtfuzz.results.finding import Hit, Replay, Setup
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.switch import INLINED_WRITES, LOWERING, Switch, Use
from dtfuzz.results.target import REWRITTEN
from dtfuzz.results.verdict import Kind, bug
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import ReduceJob
from dtfuzz.workers.worker import Worker

SETUP = """
import torch

def careless(graph):
    for op, dim in ((torch.ops.aten.cumsum.default, 0), (torch.ops.prims.rev.default, [0])):
        for node in graph.find_nodes(op="call_function", target=op):
            node.update_arg(1, dim)

torch._inductor.config.post_grad_custom_pre_pass = careless
"""


def program(op, *before):
    x = Tensor("x0", DType.FP32, (2, 2), recipe=Recipe(Draw.WHOLE, 1, 99, 1))
    names = ["x0", *(f"t{n}" for n in range(len(before) + 1))]
    nodes = [Node(names[n + 1], each, (Ref(names[n]),)) for n, each in enumerate(before)]
    nodes.append(Node(names[-1], op, (Ref(names[-2]), Literal(-1))))
    return Program((x,), tuple(nodes), (names[-1],))


def test_a_known_cure_spares_the_reduction_of_its_own_bug_only():
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", SETUP), coverage=False)
    with closing(Worker(config, 0)) as worker:

        def resolved(programs, known=frozenset()):
            hits = [outcome.result.hits[0] for outcome in worker.ask("cpu", programs)]
            job = ReduceJob(tuple(enumerate(hits)), knowledge=KnownFindings(known))
            return sorted(worker.run(job).resolutions, key=lambda resolution: resolution.hit_id)

        worker.start()
        (((first, _),),) = (each.cases for each in resolved([program("cumsum")]))
        later = [program("cumsum", "neg", "abs"), program("flip")]
        again, other = resolved(later, frozenset(first.signatures))
    assert first.diagnosis.change == "changes the operands of aten.cumsum"
    assert not again.cases and set(again.attributed) < set(first.signatures)
    assert again.attributed and not other.attributed
    assert set(other.cases[0][0].signatures).isdisjoint(first.signatures)


@pytest.mark.parametrize("graph_is_right", [True, False])
def test_a_wrong_graph_is_not_taken_for_a_known_bug_in_the_code(graph_is_right):
    uses = (Use(Switch(LOWERING, "aten.copy_")), Use(INLINED_WRITES))
    nodes = (Node("t0", "aten.clone.default", (Ref("x0"),)),)
    program = Program((Tensor("x0", DType.FP32, (2,), (1.0,)),), nodes, ("t0",))
    hit = Hit("cpu", program, bug(Kind.VALUE, "off"))

    def answer(attempt):
        is_graph = attempt.backend == REWRITTEN
        is_right = INLINED_WRITES in attempt.off or ((attempt.off or is_graph) and graph_is_right)
        return Answer(Replay.PASSES if is_right else Replay.FAILS, () if is_graph else uses)

    known = signing.cure_signature("cpu", hit.judgement, culprit.presumed(uses[1]), None)
    search = recognise(hit, {known}, None)
    (found,) = run_together([search], lambda batch: list(map(answer, batch)), lambda a: a)
    assert found == (known if graph_is_right else None)


def test_wrong_code_is_not_taken_for_a_known_bug_in_the_pass_that_led_to_it():
    uses = (Use(Switch("post-grad", "reinplace")), Use(Switch(LOWERING, "aten.copy_")))
    hit = Hit("cpu", program("flip"), bug(Kind.VALUE, "off"))

    def answer(attempt):
        is_right = attempt.backend == REWRITTEN or attempt.off
        return Answer(Replay.PASSES if is_right else Replay.FAILS, uses)

    known = signing.cure_signature("cpu", hit.judgement, culprit.presumed(uses[0]), None)
    search = recognise(hit, {known}, None)
    assert run_together([search], lambda batch: list(map(answer, batch)), lambda a: a) == [None]
