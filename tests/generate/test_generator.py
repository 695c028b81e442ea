from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, Phase, find, given, settings

from dtfuzz import strategies
from dtfuzz.coverage.cells import cells
from dtfuzz.dtypes import ARITHMETIC, DType
from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.mutate import mutate
from dtfuzz.inputs import runnable, values
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Form, Layout, Literal, Mode, Node, Program, Ref, Role, Tensor
from dtfuzz.program.scope import ProgramKind, admits
from dtfuzz.program.validate import validate
from dtfuzz.results.finding import Trigger
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.triggers import types_of
from dtfuzz.results.verdict import Kind
from tests.generated import ops_scope, programs

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def test_a_seed_fixes_the_graph():
    assert repr(programs(30)) == repr(programs(30))


def test_every_kind_of_operand_dtype_layout_and_mode_is_drawn():
    drawn = programs(400)
    tensors = [tensor for program in drawn for tensor in program.tensors]
    assert {t.dtype for t in tensors} == set(ARITHMETIC)
    assert {t.layout for t in tensors} == set(Layout)
    assert {t.role for t in tensors} == set(Role) - {Role.STORAGE}
    assert {mode for program in drawn for mode in program.modes} == set(Mode)
    assert {node.form for program in drawn for node in program.nodes} == set(Form)
    assert {0, 1} < {t.numel for t in tensors} and max(t.numel for t in tensors) > 4096
    assert any(t.alias_of for t in tensors) and any(t.on_cpu for t in tensors)
    assert any(program.earlier for program in drawn)
    kinds = set()
    for program in drawn[:200]:
        types = types_of({t.name: t for t in program.tensors} | runnable.intermediates(program))
        kinds |= {cell.rpartition("|")[2] for cell in cells(program, types)}
    assert kinds >= {
        "0-d tensor",
        "captured constant",
        "in-graph constant",
        "in-graph constant 0",
        "literal bool 1",
        "symbolic int argument",
        "backward",
        "float argument",
    }


@pytest.mark.parametrize(
    "narrowing",
    [
        {"ops": ["remainder", "loss"]},
        {"skip_ops": ["unary", "arithmetic"], "modes": ["backward"]},
        {"modes": ["dynamic"]},
    ],
)
def test_graphs_and_their_mutants_keep_to_the_scope(narrowing):
    scope = ops_scope(**narrowing)
    assert all(admits(scope, validate(program)) for program in programs(25, **narrowing))
    parents, scope = programs(25, **narrowing), replace(scope, kinds=tuple(ProgramKind))
    mutants = [mutate(Seeded(n), scope, p, parents[n - 1]) for n, p in enumerate(parents)]
    assert sum(mutant is not None for mutant in mutants) > 15
    assert all(admits(scope, validate(mutant)) for mutant in mutants if mutant)


def test_the_guide_steers_away_from_a_known_bug_but_never_from_required_ops():
    known = KnownFindings(
        triggers=((Trigger("cpu", Kind.VALUE, "to", ("half", "half"), False, frozenset()), "s"),)
    )

    def casts(knowledge, ops=()):
        scope = ops_scope(ops, dtypes=["bf16", "fp16"], modes=["forward"])
        drawn = (
            graphs.generate(Seeded(n), scope, Guide(scope, knowledge, ("cpu",))) for n in range(40)
        )
        return sum(program.ops.count("to") for program in drawn)

    assert casts(known) < casts(KnownFindings()) / 2
    assert casts(known, ["to"]) >= 40


def test_constants_made_for_an_op_count_against_the_length_of_a_graph():
    scope = ops_scope(["division"])
    drawn = [graphs.generate(Seeded(n), scope, Guide(scope, None), 3) for n in range(150)]
    assert max(len(program.nodes) for program in drawn) == 3
    assert all(set(program.ops) & set(scope.required) for program in drawn)


def test_some_assignments_to_an_argument_are_neither_read_nor_returned():
    def unseen(program):
        seen = {*program.outputs, *(name for node in program.nodes for name in node.refs)}
        return any(node.op == "setitem" and node.name not in seen for node in program.nodes)

    scope = ops_scope(ops=["setitem"], modes=["forward"])
    assert any(unseen(graphs.generate(Seeded(n), scope, Guide(scope, None))) for n in range(40))


def test_the_guide_does_not_starve_int64():
    scope = ops_scope(dtypes=["bf16", "int64"], modes=["forward"])
    drawn = [
        graphs.generate(Seeded(n), scope, Guide(scope, KnownFindings()), 1) for n in range(100)
    ]
    assert sum(all(t.dtype is DType.INT64 for t in p.tensors) for p in drawn) > 20


def test_the_guide_does_not_starve_ops_that_seldom_fuse():
    def share(knowledge):
        scope = ops_scope()
        drawn = (graphs.generate(Seeded(n), scope, Guide(scope, knowledge)) for n in range(250))
        families = [CATALOGUE[op].family for program in drawn for op in program.ops]
        return sum(f in ("convolution", "indexing", "product") for f in families) / len(families)

    assert share(KnownFindings()) > 0.75 * share(None)


def test_input_sets_hold_the_graphs_scalar():
    nodes = (
        Node("t0", "mul", (Ref("x0"), Literal(7))),
        Node("t1", "add", (Ref("t0"), Literal(11))),
        Node("t2", "gt", (Ref("t1"), Literal(123.0))),
    )
    program = Program((Tensor("x0", DType.BF16, (64,)),), nodes, ("t2",))
    x = torch.stack([chosen["x0"] for chosen in values.input_sets(program, 0)])
    assert len(x) == 64
    assert (x == 123.0).any() and (x == -123.0).any()
    assert x.isfinite().all(1).sum() > 48 and x.isnan().any()


def test_a_long_half_input_takes_every_value():
    program = Program(
        (Tensor("x0", DType.FP16, (2**16,)),), (Node("t0", "sin", (Ref("x0"),)),), ("t0",)
    )
    finite = 2**16 - 2**11
    counts = (
        s["x0"][s["x0"].isfinite()].view(torch.int16).unique().numel()
        for s in values.input_sets(program, 0)
    )
    assert finite in counts


@settings(QUICK, max_examples=20)
@given(strategies.graphs(ops=["division"], dtypes=["bf16", "int64"]))
def test_a_strategys_graph_runs_as_its_own_source_does(graph):
    case = {}
    exec(graph.source, case)
    expected = case["fn"](*case["make_inputs"]("cpu"))
    torch.testing.assert_close(graph.fn(*graph.inputs()), expected, rtol=0, atol=0, equal_nan=True)


@settings(QUICK, max_examples=6, phases=[Phase.generate])
@given(strategies.graphs(programs=["memory", "blocks"]))
def test_a_strategy_gives_long_programs_too(graph):
    case = {}
    exec(graph.source, case)
    results = []
    for fn, inputs in ((case["fn"], case["make_inputs"]("cpu")), (graph.fn, graph.inputs())):
        torch.manual_seed(0)
        results.append(fn(*inputs))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def test_hypothesis_shrinks_a_graph():
    graph = find(
        strategies.graphs(),
        lambda graph: len(graph.ops) > 1,
        settings=settings(QUICK, max_examples=100),
    )
    assert len(graph.ops) == 2


def test_no_integer_range_gets_a_step_that_truncates_to_zero():
    scope = ops_scope(["arange_step"], dtypes=["int64"], modes=["forward"])
    drawn = (graphs.generate(Seeded(n), scope, Guide(scope, None), 1) for n in range(40))
    steps = {node.args[2].value for program in drawn for node in program.nodes}
    assert steps == {1, 3, -2, 1000}
