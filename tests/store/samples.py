"""Cases and stores built by hand, for the tests of the store, the reports and the commands."""

import math
import sqlite3
from contextlib import closing
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Literal, Mode, Node, Program, Ref, Tensor
from dtfuzz.results.cell import Cell, CellResult, Table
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


def campaign(path, *cases, environment=ENVIRONMENT, graphs=(), arguments=None):
    """Run a campaign that finds `cases`, and return what each was recorded as."""
    with CampaignWriter(path) as writer:
        writer.begin(1, arguments or {}, environment)
        writer.record_graphs(graphs)
        recorded = [writer.record_case(one, [TRIGGER]) for one in cases]
        writer.end()
    return recorded


def cell(op, dtype=DType.BF16, verdict=Verdict.MATCH, group=None, table=Table.VALUES, **fields):
    """It fails if it is given a group, which is also the signature of the group's finding."""
    own = Cell(table, op, dtype, Mode.FORWARD, ("x",))
    if group:
        return CellResult(own, Verdict.BUG, hit=replace(hit(), group=group), **fields)
    return CellResult(own, verdict, **fields)


CELLS = (
    cell("remainder", group="a", max_ulp=179.0, reason="scalar-rounding"),
    cell("remainder_operator", group="a", max_ulp=math.inf),
    cell("remainder", DType.FP16, group="a"),
    cell("fmod", DType.FP16, group="a"),
    cell("elu>to:bf16", DType.FP64, group="b"),
    cell("remainder", DType.INT64),
    cell("torch.remainder", table=Table.ARGUMENTS),
    cell("add", verdict=Verdict.ROUNDING, max_ulp=1.0),
    cell("add", table=Table.MEMORY),
    cell("F.conv3d", verdict=Verdict.UNJUDGED, table=Table.ARGUMENTS, reason="declined"),
)


def sweep(path, *cells, environment=ENVIRONMENT, target="cpu", bitwise=False, reduces=True):
    """Run a sweep that gives `cells`."""
    with CampaignWriter(path) as writer:
        writer.begin(0, {}, environment)
        firsts = [one for one in cells if writer.record_cell(target, bitwise, one)]
        for group in (one.hit.group for one in firsts if reduces):
            writer.settle_cells(group, writer.record_case(case(group), []).finding_id, "")
        writer.end()


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def contents(path):
    tables = sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {table: set(sql(path, f"SELECT * FROM {table}")) for (table,) in tables}


def listed(path, **wanted):
    with reading(path) as db:
        return list_findings(db, Filter(**wanted))


def finding(path, prefix):
    with reading(path) as db:
        return load_finding(db, prefix)
