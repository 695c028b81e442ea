import math
from dataclasses import replace

import pytest
import torch

from dtfuzz.capture.loading import CaseFile
from dtfuzz.dtypes import DType
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.memory import programs
from dtfuzz.generate.orders import blind_case
from dtfuzz.inputs import runnable
from dtfuzz.oracle import exactness
from dtfuzz.program import codec, source
from dtfuzz.program.graph import Mode, Node, Program, Ref, Tensor
from dtfuzz.program.scope import admits, make_scope
from tests.oracle.reordering_compiler import judge_program

pytestmark = pytest.mark.filterwarnings("ignore")


def drawn(count, **narrowing):
    scope = make_scope(programs=["memory"], **narrowing)
    return scope, [blind_case(3, n, scope) for n in range(count)]


@pytest.fixture(scope="module")
def sample():
    return drawn(60)[1]


def test_they_are_long_write_often_and_vary_their_calls(sample):
    assert all(6 <= len(program.nodes) <= 40 for program in sample)
    assert sum(any(node.written for node in program.nodes) for program in sample) > 45
    assert {mode for program in sample for mode in program.modes} >= {Mode.BACKWARD, Mode.DYNAMIC}
    assert any(program.earlier for program in sample)


def test_a_compiler_that_takes_every_liberty_raises_no_alarm(sample):
    assert {judge_program(program).overall.verdict for program in sample} == {"match"}


def test_json_and_the_case_file_give_the_very_calls_that_the_fuzzer_made(sample):
    for program in sample:
        assert repr(codec.loads(codec.dumps(program))) == repr(program)
        exec(source.case_file(program), names := {})
        case = CaseFile.of(names)
        theirs = [*case.earlier_calls("cpu"), case.inputs("cpu")]
        ours = [call[: len(program.arguments)] for call in runnable.calls(program, "cpu")]
        torch.testing.assert_close(theirs, ours, rtol=0, atol=0, check_stride=True)


def test_a_loaded_program_calls_the_newest_definition_of_its_custom_op():
    """torch frees the older one, so a call of that would crash now and then."""
    node = Node("t0", "custom_shifted", (Ref("x0"),))
    program = Program((Tensor("x0", DType.FP32, (3,), (1, 2, 3)),), (node,), ("t0",))
    fn, text, x = runnable.load(program, "cpu"), source.case_file(program), torch.arange(3.0)
    try:
        exec(text.replace("x.roll(1)", "x.roll(2)"), {})
        assert fn(x).tolist() == [1, 2, 0]
    finally:
        exec(text, {})
    assert fn(x).tolist() == [2, 0, 1]


def test_they_keep_to_the_scope():
    scope, some = drawn(
        8, ops=["tril"], skip_ops=["cat", "clone"], dtypes=["fp16"], modes=["forward"]
    )
    assert all(admits(scope, program) for program in some)
    assert not {"cat", "cat_all", "clone", "clone_as"} & {op for p in some for op in p.ops}


@pytest.mark.parametrize("mode", ["autocast", "emulate-casts"])
def test_a_mode_that_rounds_is_left_to_other_kinds_of_program(mode):
    assert drawn(2, modes=[mode])[1] == [None, None]


def test_an_op_that_rounds_is_left_to_other_kinds_of_program():
    assert drawn(1, ops=["erf"])[1] == [None]
    scope = make_scope(["erf"])
    assert all("erf" in blind_case(3, n, scope).ops for n in range(4))


@pytest.mark.parametrize(("device", "least", "most"), [("cuda", 30, 55), ("cpu", 0, 3)])
def test_a_gpu_often_gets_more_blocks_than_it_runs_at_once(device, least, most):
    scope = replace(make_scope(), devices=(device,))
    shapes = [programs._draw_shape(Seeded(seed), scope) for seed in range(200)]
    assert least <= sum(math.prod(shape) > 2**21 for shape in shapes) <= most


def test_only_a_gpu_gets_sizes_past_32_bits():
    scope = replace(make_scope(programs=["memory"]), devices=("cuda",))
    huge = next(filter(None, (programs._huge(Seeded(seed), scope) for seed in range(20))))
    assert huge.tensors[0].numel > 2**31
    assert exactness.objection(huge) is None
