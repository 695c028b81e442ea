"""Cases and stores built by hand, for the tests of the store, the reports and the commands."""

from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.results.finding import Case, Diagnosis, Environment, Hit, Replay, Trigger
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import Blame, Culprit, Evidence, Judgement, Kind, Part, Verdict
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import Filter, list_findings, load_finding
from dtfuzz.store.writer import CampaignWriter

ENVIRONMENT = Environment("2.13.0+cpu", "abc123", "3.11.2", "Linux", "AVX2", "g++ 12")
TRIGGER = Trigger("cpu", Kind.VALUE, "mul", ("half", "float scalar"), False, frozenset({"inf"}))
KERNEL = """\
extern "C" void kernel(const float* in_ptr0, float* out_ptr0)
{
    auto tmp0 = in_ptr0[0];
    auto tmp1 = static_cast<float>(2.0);
    auto tmp2 = float(tmp0 * tmp1);
    out_ptr0[0] = tmp2;
}
"""


def program(op="mul", scalar=2.0, dtype=DType.FP32, values=(1.0, 3.0), **tensor):
    node = Node("t0", op, (Ref("x0"), Literal(scalar)))
    return Program((Tensor("x0", dtype, (len(values),), values, **tensor),), (node,), ("t0",))


def judgement(kind=Kind.VALUE, blame=Blame.COMPILED, **evidence):
    witness = Evidence(Part.OUTPUT, 0, "float32", (2,), (1,), 6.0, 7.0, 6.0, 6.0, 6.0, differing=2)
    return Judgement(Verdict.BUG, kind, blame, "mul", evidence=replace(witness, **evidence))


def case(*signatures, **changes):
    plain = Case(
        "cpu",
        program(),
        judgement(),
        "mul(fp32, 2.0): wrong value",
        10,
        signatures or ("a",),
        KERNEL,
        ("mul",),
        Replay.FAILS,
        (("aot_eager", Replay.PASSES), ("inductor", Replay.FAILS)),
    )
    return replace(plain, **changes)


def diagnosis(stage, name):
    workaround = 'torch.compile(fn, options={"cpp.simdlen": 1})'
    return Diagnosis(Culprit(stage, name), "torch/_inductor/lowering.py:12", "on fp32", workaround)


def hit(scalar=2.0, op="mul"):
    return Hit("cpu", program(scalar=scalar), replace(judgement(), op=op))


def result(verdict=Verdict.MATCH, reason=None):
    cells = frozenset({"mul|fp32|tensor", "mul|fp32|float"})
    return GraphResult("cpu", program(), verdict, reason, 64, 128, 1, Features(cells=cells))


def campaign(path, *cases, environment=ENVIRONMENT, graphs=()):
    """Run a campaign that finds `cases`, and return what each was recorded as."""
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, environment)
        writer.record_graphs(graphs)
        recorded = [writer.record_case(one, [TRIGGER]) for one in cases]
        writer.end()
    return recorded


def listed(path, **wanted):
    with reading(path) as db:
        return list_findings(db, Filter(**wanted))


def finding(path, prefix):
    with reading(path) as db:
        return load_finding(db, prefix)
