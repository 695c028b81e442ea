"""The first level: what it holds, and that names mean what they say."""

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.sweep import listing
from dtfuzz.ops import CATALOGUE
from dtfuzz.oracle import exactness
from dtfuzz.program import codec
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import function
from dtfuzz.results.cell import Cell, Table

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def packs():
    return listing.packs(list(Table), 1, make_scope())


@pytest.fixture(scope="module")
def cells(packs):
    return [cell for pack in packs for cell in pack]


def named(name):
    table, op, dtype, mode, *choices = name.split("/")
    return Cell(Table(table), op, DType(dtype), Mode(mode), tuple(choices))


def test_it_has_15000_cells_each_with_a_name_of_its_own(cells):
    assert len({cell.name for cell in cells}) == len(cells) >= 15_000
    assert all(named(cell.name) == cell for cell in cells)


@pytest.mark.parametrize("dtype", [DType.BF16, DType.FP16, DType.INT64])
def test_every_op_is_tried_in_the_main_dtypes_wherever_eager_takes_it(cells, dtype):
    missing = CATALOGUE.keys() - {cell.op for cell in cells if cell.dtype is dtype}
    # The third level tries nearly every use, so whatever it finds the first has missed.
    scope = make_scope(ops=missing, dtypes=[dtype], modes=["forward"])
    later = listing.packs([Table.VALUES, Table.ARGUMENTS], 3, scope) if missing else []
    assert not {cell.op for pack in later for cell in pack} & missing


def test_any_first_part_is_a_fair_sample(cells):
    for table in Table:
        whole, first = (
            sum(c.table is table for c in some) / len(some) for some in (cells, cells[:2000])
        )
        assert abs(whole - first) < 0.05


def test_narrowing_only_leaves_cells_out(cells):
    scope = make_scope(ops=["fmod", "sum"], dtypes=["bf16"], modes=["forward"])
    narrowed = {cell for pack in listing.packs(list(Table), 1, scope) for cell in pack}
    assert narrowed < set(cells)
    assert {(c.op.partition(">")[0], c.dtype, c.mode) for c in narrowed} >= {
        ("sum", "bf16", "forward")
    }
    assert {(c.dtype, c.mode) for c in narrowed} == {("bf16", "forward")}


def test_either_op_of_an_idiom_asks_for_it():
    packs = listing.packs([Table.ARGUMENTS], 1, make_scope(ops=["amax"], dtypes=["fp32"]))
    assert {"amax", "mul>amax", "div>amax"} <= {cell.op for pack in packs for cell in pack}


def test_a_pack_has_one_mode_and_its_programs_can_be_stored(packs):
    assert all(len({cell.mode for cell in pack}) == 1 for pack in packs)
    for program in (listing.program_of(pack[0]) for pack in packs[::4]):
        assert function(codec.loads(codec.dumps(program))) == function(program)


def test_memory_cells_have_one_right_answer(cells):
    sample = [cell for cell in cells if cell.table is Table.MEMORY][:200]
    assert {c.name: o for c in sample if (o := exactness.objection(listing.program_of(c)))} == {}


def test_a_gpu_also_gets_large_cells_in_small_packs_of_their_own():
    ops = ["copy", "sum"]
    usual, more = (
        listing.packs([Table.MEMORY], 1, make_scope(ops=ops), for_gpu=gpu) for gpu in (False, True)
    )
    added = [pack for pack in more if pack not in usual]
    assert [pack for pack in more if pack not in added] == usual
    assert max(map(len, added)) == listing.LARGE_PACK_SIZE
    assert {cell.op for pack in added for cell in pack} == set(ops)
    assert any("back:add" in cell.choices for pack in added for cell in pack)
    assert all(listing.program_of(c).tensors[0].numel > 2**21 for pack in added for c in pack)


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        ("values/remainder/bf16/forward/x/1.7", ["torch.remainder(x0, 1.7)"]),
        ("values/div/int64/forward/fused/left:3", ["torch.maximum(x0, x0)", "torch.div(3, t0)"]),
        ("values/exp>to:int64/fp16/forward/x", ["torch.exp(x0)", "t0.to(torch.int64)"]),
        ("values/add/fp32/forward/x/zeros", ["torch.zeros_like(x0)", "torch.add(x0, t0)"]),
        ("arguments/sum/bf16/backward/3x37/x:mT/0/True", ["torch.sum(x0, 0, True)"]),
        (
            "arguments/cumsum_dtype/bool/forward/5x7/full/-1/bf16",
            ["torch.full_like(x0, 2)", "torch.cumsum(t0, -1, dtype=torch.bfloat16)"],
        ),
        (
            "memory/cumsum/fp32/forward/6/back:add/result/x/0",
            ["torch.cumsum(x0, 0)", "x0.add_(t0)"],
        ),
        (
            "memory/cumsum/fp32/forward/5200x1024/1/across",
            ["torch.cumsum(x0, 1)", "torch.sum(x0, 0, False)"],
        ),
        (
            "memory/add/fp32/forward/1572/flip:0/none/x/self/before/input",
            ["x0.add_(1)", "torch.flip(x0, (0,))", "x0.add_(t1)"],
        ),
        (
            "memory/copy/fp32/forward/6/roll:0:1/clone/transpose:0/self/none/sum",
            [
                "torch.roll(x0, 1, 0)",
                "torch.clone(t0)",
                "torch.transpose(x0, 0, -1)",
                "t2.copy_(t1)",
                "torch.sum(x0, 0, False)",
            ],
        ),
    ],
)
def test_a_name_keeps_its_meaning(name, statements):
    lines = function(listing.program_of(named(name))).splitlines()[1:-1]
    assert [line.partition(" = ")[2] for line in lines] == statements


def test_each_idiom_meets_every_choice_and_its_name_says_what_it_does(cells):
    idioms = [cell for cell in cells if cell.is_idiom]
    assert len({cell.op for cell in idioms}) >= 6
    assert {cell.choices[-1] for cell in idioms} >= {"none", "source", "result", "all"}
    program = listing.program_of(named("arguments/split>cat/fp32/forward/idiom/sizes/0/source"))
    assert function(program).splitlines()[1:] == [
        "    p0, p1 = x0.split((2, 4), 0)",
        "    t1 = torch.cat([p0, p1], 0)",
        "    t2 = x0.add_(1)",
        "    return t1",
    ]
