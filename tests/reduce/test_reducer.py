"""The reducer on programs that are no plain chains, with made-up bugs that need no compiler."""

from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.orders import blind_case
from dtfuzz.inputs import runnable
from dtfuzz.oracle import exactness
from dtfuzz.program import codec
from dtfuzz.program.graph import Draw, Form, Literal, Node, Program, Recipe, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.program.validate import validate
from dtfuzz.reduce.data import tiny_sizes
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.reducer import reduce
from dtfuzz.reduce.search import run_together
from dtfuzz.results.verdict import Kind, Method, bug

pytestmark = pytest.mark.filterwarnings("ignore")
AT_DEPTH = replace(bug(Kind.VALUE, "made up"), method=Method.DEPTH)


def reduced(program, failure):
    search = reduce(failure(program), lambda old, new: True)
    return run_together([search], lambda batch: list(map(failure, batch)), codec.digest)[0]


def shrunk(program, fails):
    def failure(p):
        if not fails(validate(p)) or exactness.objection(p):
            return None
        tensors = {t.name: t for t in p.tensors} | runnable.intermediates(p)
        return Failure(p, bug(Kind.VALUE, "made up"), tensors)

    return reduced(program, failure).program


def writes_what_was_flipped(program):
    flipped = set()
    for node in program.nodes:
        flipped |= set(node.refs[:1]) if node.op == "flip" else set()
        if node.written in flipped:
            return True
    return False


def test_long_programs_come_down_to_the_two_statements_and_one_plain_write():
    scope = make_scope(programs=["memory"])
    drawn = (blind_case(1, n, scope) for n in range(200))
    for _, program in zip(range(2), filter(writes_what_was_flipped, drawn), strict=False):
        small = shrunk(program, writes_what_was_flipped)
        assert (small.ops[0], small.nodes[-1].written) == ("flip", small.tensors[0].name)
        assert len(small.nodes) == 2
        assert [(t.dtype, t.recipe) for t in small.tensors] == [(DType.FP32, None)]
        assert (small.earlier, small.settings, small.modes) == ((), (), ("forward",))


@pytest.mark.parametrize("dtype", list(DType))
def test_a_program_of_any_dtype_is_reduced(dtype):
    nodes = (Node("t0", "clone", (Ref("x0"),)), Node("t1", "clone", (Ref("t0"),)))
    program = Program((Tensor("x0", dtype, (2,), (dtype.fit(1),)),), nodes, ("t1",))

    def failure(p):
        return Failure(p, bug(Kind.VALUE, "made up"), {t.name: t for t in p.tensors})

    assert len(reduced(program, failure).program.nodes) == 1


def test_edits_that_clash_make_no_invalid_program():
    x, y, z = (Tensor(f"x{n}", DType.FP32, (2,), (1.0, 2.0)) for n in range(3))
    nodes = (
        Node("t0", "clone", (Ref("x0"),)),
        Node("n0", "index_copy", (Ref("x0"), Literal(0), Ref("x1"), Ref("x2")), Form.IN_PLACE, ()),
    )
    program = Program((x, y, z), nodes, ("t0",))

    def failure(p):
        is_kept = len(validate(p).nodes) == 2
        tensors = {t.name: t for t in p.tensors}
        return Failure(p, bug(Kind.VALUE, "made up"), tensors) if is_kept else None

    small = reduced(program, failure)
    assert small.program.nodes[1].args == (Ref("x0"), Literal(1))


def test_sizes_are_halved_until_a_threshold_shows_and_a_needed_setting_stays():
    x = Tensor("x0", DType.BF16, (3, 40000), recipe=Recipe(Draw.WHOLE, -4, 4, 1))
    nodes = (Node("t0", "neg", (Ref("x0"),)), Node("t1", "flip", (Ref("t0"), Literal(-1))))
    settings = (("cpp.threads", 2), ("fx_graph_cache", True))
    program = Program((x,), nodes, ("t1",), settings=settings)
    program = replace(program, dynamic=None, earlier=((replace(x, shape=(2, 5)),), ()))

    def fails(p):
        return "flip" in p.ops and p.tensors[0].shape[-1] > 8192 and "cpp.threads" in p.options

    small = shrunk(program, fails)
    assert (small.ops, small.tensors[0].shape) == (("flip",), (10000,))
    assert (small.settings, small.earlier, small.dynamic) == (settings[:1], (), False)


def test_a_bug_near_the_start_of_a_model_takes_few_candidates():
    ops = ["neg"] * 3 + ["sin"] + ["neg"] * 36
    names = ["x0", *(f"t{n}" for n in range(len(ops)))]
    nodes = tuple(Node(names[n + 1], op, (Ref(names[n]),)) for n, op in enumerate(ops))
    x = Tensor("x0", DType.FP32, (2,), recipe=Recipe(Draw.NORMAL, 0, 1, 1))
    program = Program((x,), nodes, ("t39",))
    tried = []

    def failure(p):
        tried.append(len(p.nodes))
        tensors = {t.name: t for t in p.tensors} | runnable.intermediates(p)
        return Failure(p, AT_DEPTH, tensors) if "sin" in p.ops else None

    small = reduced(program, failure)
    assert small.program.ops == ("sin",)
    assert len(tried) < 25 and sum(tried) < 4 * len(ops)


def test_of_many_settings_that_each_do_the_harm_one_is_left_and_no_idle_mode():
    settings = tuple((f"pre_grad_fusion_options.pass_{letter}", True) for letter in "abcdefghijkl")
    x, node = Tensor("x0", DType.FP32, (2,), (1.0, 2.0)), Node("t0", "clone", (Ref("x0"),))
    program = Program((x,), (node,), ("t0",), settings=settings)
    small = shrunk(replace(program, fullgraph=True), lambda p: bool(p.settings))
    assert (len(small.settings), small.fullgraph) == (1, False)


def test_a_statement_that_a_long_bug_needs_is_tried_once_and_not_in_every_round():
    ops = ["sin", "cos", "tanh", "atan", "erf", "sigmoid", "neg", "abs"]
    names = ["x0", *(f"t{n}" for n in range(len(ops)))]
    nodes = tuple(Node(names[n + 1], op, (Ref(names[n]),)) for n, op in enumerate(ops))
    x = Tensor("x0", DType.BF16, (40, 50), recipe=Recipe(Draw.NORMAL, 0, 1, 1))
    tried = []

    def failure(p):
        tried.append(p.ops)
        tensors = {t.name: t for t in p.tensors} | runnable.intermediates(p)
        return Failure(p, AT_DEPTH, tensors) if list(p.ops) == ops else None

    program = Program((x,), nodes, (names[-1],))
    small = reduced(program, failure)
    assert [(t.dtype, t.shape) for t in small.program.tensors] == [(DType.FP32, (2, 2))]
    assert tried.count(tuple(op for op in ops if op != "atan")) == 1


def test_an_idle_setting_goes_even_if_it_stands_between_needed_ones():
    settings = tuple((f"pre_grad_fusion_options.pass_{letter}", True) for letter in "abcdef")
    x, node = Tensor("x0", DType.FP32, (2,), (1.0, 2.0)), Node("t0", "clone", (Ref("x0"),))
    program = Program((x,), (node,), ("t0",), settings=settings)
    assert (
        shrunk(program, lambda p: set(settings[::2]) <= set(p.settings)).settings == settings[::2]
    )


@pytest.mark.parametrize(("least", "left"), [(300, 1572), (9, 10)])
def test_a_program_that_may_race_becomes_small_or_stays_as_it_is(least, left):
    x = Tensor("x0", DType.INT8, (1572, 1572), recipe=Recipe(Draw.WHOLE, -4, 4, 1))
    program = Program((x,), (Node("t0", "flip", (Ref("x0"), Literal(0))),), ("t0",))

    def failure(p):
        shape = p.tensors[0].shape
        fails = p.ops == ("flip",) and len(shape) == 2 and min(shape) >= least
        return Failure(p, bug(Kind.VALUE, "made up"), {"x0": p.tensors[0]}) if fails else None

    assert reduced(program, failure).program.tensors[0].shape == (left, left)


def test_a_smaller_size_leaves_the_largest_integer_as_it_is():
    end = Literal(2**63 - 1)
    node = Node("t0", "aten.slice.Tensor", (Ref("x0"), Literal(0), Literal(1), end))
    x = Tensor("x0", DType.FP32, (500,), recipe=Recipe(Draw.WHOLE, 0, 9, 0))
    program = Program((x,), (node,), ("t0",))
    (edit,) = tiny_sizes(Failure(program, bug(Kind.VALUE, "made up"), {"x0": x}))
    assert (edit(program).tensors[0].shape, edit(program).nodes) == ((2,), (node,))
