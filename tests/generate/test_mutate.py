from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate import options, splicing
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.memory import programs
from dtfuzz.generate.mutate import is_ordinary, mutate
from dtfuzz.generate.mutations import Draft, other_dtype
from dtfuzz.oracle import exactness
from dtfuzz.oracle.method import choose_method
from dtfuzz.program import codec
from dtfuzz.program.graph import Draw, Form, Literal, Node, Program, Recipe, Ref, Tensor
from dtfuzz.program.scope import make_scope
from tests.oracle.reordering_compiler import judge_program

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope()


def test_mutants_are_defined_can_be_stored_and_raise_no_alarm():
    parents = [programs.generate(Seeded(seed), SCOPE, 10) for seed in range(20)]
    made = [(p, m) for n, p in enumerate(parents) if (m := mutate(Seeded(n), SCOPE, p, parents[0]))]
    exact = [mutant for _, mutant in made if exactness.is_exact(mutant) and not mutant.contexts]
    assert len(made) >= 16 and len(exact) >= 10
    for parent, mutant in made:
        assert mutant != parent and repr(codec.loads(codec.dumps(mutant))) == repr(mutant)
        assert exactness.objection(mutant, may_round=True) is None
    for mutant in exact:
        assert not mutant.random_incoming_grad
        assert judge_program(mutant).overall.verdict == "match"


def test_a_program_that_fits_only_on_a_gpu_is_not_run_to_mutate_it():
    scope = replace(SCOPE, devices=("cuda",))
    huge = next(filter(None, (programs._huge(Seeded(seed), scope) for seed in range(20))))
    assert mutate(Seeded(0), scope, huge) is None


def call(op, shape, dtype=DType.FP32):
    inputs = (Tensor(f"x{n}", dtype, shape, (96.0,)) for n in (0, 1))
    return Program(tuple(inputs), (Node("t0", op, (Ref("x0"), Ref("x1"))),), ("t0",))


def test_a_donor_is_fitted_to_a_value_of_the_parent():
    parent, donor = call("hypot", (3, 5), DType.BF16), call("maximum", (7, 2))
    for seed in range(10):
        splicing.join(draft := Draft(Seeded(seed), SCOPE, parent, donor))
        first, second = draft.program.nodes
        assert {first.op, second.op} == {"hypot", "maximum"}
        assert not {*first.refs, first.name}.isdisjoint(second.refs)
        assert {(t.dtype, t.shape) for t in draft.program.tensors} == {(DType.BF16, (3, 5))}


def test_most_mutants_of_a_bug_at_odd_values_have_ordinary_ones():
    made = [
        mutate(Seeded(seed), SCOPE, call("hypot", (3, 5)), call("add", (2,))) for seed in range(40)
    ]
    assert 0 < sum((96.0,) in (t.values for t in mutant.tensors) for mutant in made) < 12


def test_a_write_that_reads_its_own_target_is_no_mutant():
    x = Tensor("x0", DType.FP32, (4, 4), recipe=Recipe(Draw.NORMAL, 0, 1, 0))
    flipped = Node("t0", "transpose", (Ref("x0"), Literal(0)))
    write = Node("t1", "add", (Ref("x0"), Ref("t0")), Form.IN_PLACE)
    assert "reads what it is writing" in exactness.objection(
        Program((x,), (flipped, write), ()), may_round=True
    )
    assert exactness.objection(Program((x,), (flipped,), ("t0",)), may_round=True) is None


def test_nor_is_such_a_write_judged_when_a_reducer_leaves_it():
    x = Tensor("x0", DType.FP32, (4, 4), recipe=Recipe(Draw.NORMAL, 0, 1, 0))
    write = Node("t0", "custom_reverse_into", (Ref("x0"), Ref("x0")), parts=())
    with pytest.raises(exactness.Unjudgeable, match="reads its target"):
        choose_method(Program((x,), (write,), ()))


def test_an_option_that_the_catalogue_lacks_comes_from_the_schema():
    x = Tensor("x0", DType.FP32, (1, 6, 6), (1.0, 2.0, 3.0))
    pool = Node("t0", "avg_pool2d", (Ref("x0"), Literal(2), Literal(0), Literal(False)))
    passed = set()
    for seed in range(30):
        options.other_option(draft := Draft(Seeded(seed), SCOPE, Program((x,), (pool,), ("t0",))))
        if is_ordinary(codec.loads(codec.dumps(draft.program))):
            passed |= set(dict(draft.program.nodes[0].keywords))
    assert passed >= {"divisor_override", "count_include_pad", "stride"}


def test_an_input_that_becomes_unsigned_is_drawn_as_such():
    x = Tensor("x0", DType.FP32, (64,), recipe=Recipe(Draw.NORMAL, 0, 1, 7))
    program = Program((x,), (Node("t0", "neg", (Ref("x0"),)),), ("t0",))
    other_dtype(draft := Draft(Seeded(0), make_scope(dtypes=["uint8"]), program))
    assert draft.program.tensors[0].recipe == Recipe(Draw.WHOLE, 0, 4, 7)
