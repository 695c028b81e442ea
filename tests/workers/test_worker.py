from contextlib import closing
from dataclasses import replace

from dtfuzz.generate.order import Motif, Order, Source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Hit, Setup
from dtfuzz.results.verdict import Kind, bug
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

# An undefined macro is spelt out, and an optimising build defines this one as 1.
WRONG_AT_O0 = """
from torch._inductor.codegen.cpp import CppOverrides

ONE_AT_O0 = "(sizeof(C10_STRINGIZE(__OPTIMIZE__)) > 2)"
CppOverrides.sin = staticmethod(lambda x: f"std::sin({x}) + {ONE_AT_O0}")
"""


def test_a_hit_that_needs_an_unoptimised_build_is_told_from_one_that_never_fails_again():
    program = Program((Tensor("x0", DType.FP32, (), (0.5,)),), (), ("t0",))
    hits = [
        Hit("cpu", replace(program, nodes=(Node("t0", op, (Ref("x0"),)),)), bug(Kind.VALUE, "off"))
        for op in ("sin", "cos")
    ]
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", WRONG_AT_O0), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        sine, cosine = worker.run(ReduceJob(tuple(enumerate(hits)), frozenset())).resolutions
    assert (sine.unoptimised_only, sine.dropped, sine.cases) == (True, None, ())
    assert not cosine.unoptimised_only and cosine.dropped.startswith("it did not fail again")


def test_a_fault_in_the_generator_costs_one_program_and_is_told():
    broken = Setup("f.py", "from dtfuzz.generate import graphs\ngraphs.generate = lambda *_: 1 / 0")
    config = WorkerConfig(("eager:cpu",), make_scope(), setup=broken, coverage=False)
    orders = tuple(Order(1, motif=Motif(source)) for source in (Source.OPS, Source.MEMORY))
    with closing(Worker(config, 0)) as worker:
        worker.start()
        result = worker.run(FuzzJob(orders))
    assert [graph.order for graph in result.graphs] == [1]
    assert any("division by zero (f.py:2)" in notice for notice in result.notices)
