from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.memory import programs
from dtfuzz.generate.mutate import mutate
from dtfuzz.oracle import exactness
from dtfuzz.program import codec
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from tests.oracle.reordering_compiler import judge_program

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope()


def test_the_mutants_of_an_exact_program_are_exact_and_raise_no_alarm():
    parents = [programs.generate(Seeded(seed), SCOPE) for seed in range(20)]
    made = [(p, m) for n, p in enumerate(parents) if (m := mutate(Seeded(n), SCOPE, None, p))]
    assert len(made) >= 12
    for parent, mutant in made:
        assert mutant != parent and repr(codec.loads(codec.dumps(mutant))) == repr(mutant)
        assert exactness.objection(mutant) is None and not mutant.random_incoming_grad
        assert judge_program(mutant).overall.verdict == "match"


def test_a_program_that_fits_only_on_a_gpu_is_not_run_to_mutate_it():
    scope = replace(SCOPE, devices=("cuda",))
    huge = next(filter(None, (programs._huge(Seeded(seed), scope) for seed in range(20))))
    assert mutate(Seeded(0), scope, None, huge) is None


def test_a_chain_is_joined_to_a_donor_and_keeps_its_values():
    def chain(op):
        x = Tensor("x0", DType.FP32, (5,), (96.0,))
        return Program((x,), (Node("t0", op, (Ref("x0"),)),), ("t0",))

    made = [mutate(Seeded(n), SCOPE, None, chain("sin"), chain("erf")) for n in range(30)]
    assert all(mutant.is_chain for mutant in made)
    assert any({"sin", "erf"} <= set(mutant.ops) for mutant in made)
    assert sum((96.0,) in (t.values for t in mutant.tensors) for mutant in made) > 20
