import shutil
from contextlib import closing
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.findings.outcome import Patience
from dtfuzz.findings.resolve import Resolver
from dtfuzz.generate.request import Motif, MotifKind, ProgramRequest
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Hit, Setup
from dtfuzz.results.switch import UNOPTIMISED
from dtfuzz.results.verdict import Kind, bug
from dtfuzz.sandbox.protocol import Want, WorkerConfig
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

# An undefined macro is spelt out, and an optimising build defines this one as 1.
WRONG_AT_O0 = """
from torch._inductor.codegen.cpp import CppOverrides

ONE_AT_O0 = "(sizeof(C10_STRINGIZE(__OPTIMIZE__)) > 2)"
CppOverrides.sin = staticmethod(lambda x: f"std::sin({x}) + {ONE_AT_O0}")
OVERFLOW = "[]{ volatile int most = INT_MAX; volatile int more = most + 1; return 0; }()"
CppOverrides.tan = staticmethod(lambda x: f"std::tan({x}) + {ONE_AT_O0} + {OVERFLOW}")
"""


def test_a_hit_that_needs_an_unoptimised_build_is_filed_if_its_code_has_undefined_behaviour():
    program = Program((Tensor("x0", DType.FP32, (), (0.5,)),), (), ("t0",))
    hits = [
        Hit("cpu", replace(program, nodes=(Node("t0", op, (Ref("x0"),)),)), bug(Kind.VALUE, "off"))
        for op in ("sin", "cos", "tan")
    ]
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", WRONG_AT_O0), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        sine, cosine, tangent = worker.run(
            ReduceJob(tuple(enumerate(hits)), frozenset())
        ).resolutions
    assert "-O0" in sine.excused and (sine.dropped, sine.cases) == (None, ())
    assert not cosine.excused and cosine.dropped.startswith("it did not fail again")
    ((case, _),) = tangent.cases
    assert case.confirmation == "fails" and case.program.settings == (UNOPTIMISED,)


def test_a_fault_in_the_generator_costs_one_program_and_is_told():
    broken = Setup("f.py", "from dtfuzz.generate import graphs\ngraphs.generate = lambda *_: 1 / 0")
    config = WorkerConfig(("eager:cpu",), make_scope(), setup=broken, coverage=False)
    orders = tuple(
        ProgramRequest(1, motif=Motif(source)) for source in (MotifKind.OPS, MotifKind.MEMORY)
    )
    with closing(Worker(config, 0)) as worker:
        worker.start()
        result = worker.run(FuzzJob(orders))
    assert [graph.order for graph in result.graphs] == [1]
    assert any("division by zero (f.py:2)" in notice for notice in result.notices)


def one_op(op):
    return Program(
        (Tensor("x0", DType.FP32, (), (0.5,)),), (Node("t0", op, (Ref("x0"),)),), ("t0",)
    )


def test_a_fault_anywhere_in_a_sandbox_costs_one_program_and_is_told():
    source = "from dtfuzz.sandbox.trial import Trial\n"
    source += "Trial.parts = lambda self: () if self.number else 1 / 0"
    config = WorkerConfig(("eager:cpu",), make_scope(), setup=Setup("f.py", source), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        assert len(worker.ask("eager:cpu", [one_op("sin")] * 2, want=Want.PARTS)) == 2
        result = worker.run(FuzzJob((ProgramRequest(0, one_op("cos"), verbatim=True),)))
    assert len(result.graphs) == 1
    assert any("ZeroDivisionError" in notice for notice in result.notices)


def test_a_fault_in_the_reducer_drops_one_hit_with_its_reason(monkeypatch):
    monkeypatch.setattr(Resolver, "_attribute", lambda *_: 1 / 0)
    hit = Hit("eager:cpu", one_op("sin"), bug(Kind.VALUE, "off"))
    with closing(Worker(WorkerConfig(("eager:cpu",), make_scope(), coverage=False), 0)) as worker:
        worker.start()
        (resolution,) = worker.run(ReduceJob(((1, hit),), frozenset())).resolutions
    assert "division by zero" in resolution.dropped


def test_a_slow_compilation_is_given_up_sooner_where_a_hang_is_expected():
    source = """
import time, torch
from dtfuzz.sandbox import limits

limits.LOWERING_SECONDS[limits.Patience.SHORT] = 0.2

@torch._dynamo.register_backend
def slow(graph, inputs):
    end = time.process_time() + 0.5
    while time.process_time() < end:
        sum(range(100_000))
    return graph
"""
    config = WorkerConfig(("slow:cpu",), make_scope(), setup=Setup("f.py", source), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        short, usual, _ = (worker.ask("slow:cpu", [one_op("sin")], patience=p) for p in Patience)
    assert usual[0].result.verdict == "match"
    assert [hit.judgement.kind for hit in short[0].result.hits] == [Kind.TIMEOUT]


def test_a_compilation_that_is_only_slow_is_not_filed():
    source = """
import time, torch
from dtfuzz.sandbox import limits

limits.LOWERING_SECONDS[limits.Patience.USUAL] = 0.2

@torch._dynamo.register_backend
def slow(graph, inputs):
    end = time.process_time() + 0.5
    while time.process_time() < end:
        sum(range(100_000))
    return graph
"""
    config = WorkerConfig(("slow:cpu",), make_scope(), setup=Setup("f.py", source), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        (hit,) = worker.ask("slow:cpu", [one_op("sin")])[0].result.hits
        (resolution,) = worker.run(ReduceJob(((1, hit),))).resolutions
    assert hit.judgement.kind is Kind.TIMEOUT and resolution.refuted and not resolution.cases


def test_an_absurd_allocation_is_a_finding_and_a_lack_of_memory_costs_one_program():
    source = """
import torch

@torch._dynamo.register_backend
def greedy(graph, inputs):
    def run(x):
        if "cos" in graph.code:
            raise MemoryError
        return torch.empty(2**50) if "sin" in graph.code else graph(x)
    return run
"""
    config = WorkerConfig(
        ("greedy:cpu",), make_scope(), setup=Setup("f.py", source), coverage=False
    )
    with closing(Worker(config, 0)) as worker:
        worker.start()
        absurd, lacking, sound = worker.ask("greedy:cpu", list(map(one_op, ("sin", "cos", "tan"))))
    assert "more memory than the device has" in absurd.result.hits[0].judgement.reason
    assert lacking.result is None and sound.result.verdict == "match"


def test_a_worker_goes_on_when_its_scratch_folder_is_deleted(tmp_path):
    config = WorkerConfig(("eager:cpu",), make_scope(), str(tmp_path / "s"), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        shutil.rmtree(tmp_path / "s")
        assert worker.ask("eager:cpu", [one_op("sin")])[0].result.verdict == "match"


def test_hooks_that_do_not_fit_this_torch_are_told_of():
    source = "from dtfuzz.targets import switches\nswitches._Hooks.apply_step = lambda self: None"
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", source), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        worker.ask("cpu", [one_op("sin")], off=[frozenset()])
        (notice,) = worker.run(FuzzJob(())).notices
    assert notice.startswith("no culprit can be named on this torch: TypeError")
