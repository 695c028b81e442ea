import runpy
from dataclasses import replace

import pytest
import torch

from dtfuzz.generate import graphs, orders
from dtfuzz.generate.blocks import attention, convolution, programs
from dtfuzz.generate.blocks.net import BLOCKS
from dtfuzz.generate.blocks.samples import samples
from dtfuzz.generate.choices import Seeded
from dtfuzz.inputs import runnable
from dtfuzz.program import codec, edit, source
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import admits, make_scope

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope(programs=["blocks"])


@pytest.fixture(autouse=True)
def toy_sizes(monkeypatch):
    monkeypatch.setattr(programs, "SCALES", {programs.TOY: 1})


@pytest.mark.parametrize("first", BLOCKS, ids=lambda block: block.__name__)
def test_every_block_gives_a_program_that_can_be_stored_and_run(first):
    program = programs.generate(Seeded(len(first.__name__)), SCOPE, first=first)
    assert codec.loads(codec.dumps(program)) == program
    assert graphs.eager_accepts(program, as_it_is=True)


@pytest.mark.parametrize("entry", ["index_reduce.mean", "masked.sum", "mT", "randn", "unbind"])
def test_an_opinfo_sample_gives_a_program_that_calls_its_op(entry):
    program = programs.from_samples(Seeded(1), SCOPE, samples()[entry])
    word = entry.removesuffix(".mean")
    assert any(op.endswith(word) for op in program.ops)
    assert codec.loads(codec.dumps(program)) == program
    assert graphs.eager_accepts(program, as_it_is=True)


def test_memory_that_a_sample_leaves_empty_is_filled_before_it_is_read():
    ops = programs.from_samples(Seeded(1), SCOPE, samples()["empty_like"]).ops
    assert ops[ops.index("torch.empty_like") + 1] == "Tensor.fill_"


@pytest.mark.parametrize("second", [convolution.pool, convolution.resample])
def test_a_block_for_images_declines_what_is_none(second):
    stack = programs._Stack(programs.new_net(Seeded(1), SCOPE))
    assert stack.add(convolution.convolution) and stack.add(lambda n, x: x.mean())
    assert not any(stack.add(second) for _ in range(8))


def test_a_seed_gives_one_program():
    assert orders.blind_case(3, 1, SCOPE) == orders.blind_case(3, 1, SCOPE)
    assert orders.blind_case(3, 1, SCOPE) != orders.blind_case(3, 2, SCOPE)


@pytest.mark.parametrize(
    "flags",
    [
        {"dtypes": ["fp16", "int64", "int32"]},
        {"modes": ["backward"]},
        {"modes": ["dynamic"]},
        {"ops": ["erfinv", "cummax_values"]},
        {"skip_ops": ["activation"]},
    ],
    ids=str,
)
def test_programs_keep_to_the_narrowing_flags(flags):
    scope = make_scope(**flags, programs=["blocks"])
    drawn = [programs.generate(Seeded(seed), scope) for seed in range(8)]
    assert all(admits(scope, program) for program in drawn)


def test_a_case_file_with_regions_computes_what_its_statements_do(tmp_path):
    scope = make_scope(modes=["backward", "autocast"], programs=["blocks"])
    drawn = (programs.generate(Seeded(seed), scope) for seed in range(500))
    program = next(p for p in drawn if any(node.context and node.autocast for node in p.nodes))
    assert Mode.AUTOCAST in program.modes
    (path := tmp_path / "case.py").write_text(source.case_file(program))
    case = runpy.run_path(str(path))
    torch.manual_seed(0)
    outputs = case["fn"](*case["make_inputs"]("cpu"))
    torch.manual_seed(0)
    live = runnable.make(program.inputs, "cpu")
    for node in program.nodes:
        runnable.step(program, node, live)
    expected = [live[name] for name in program.outputs]
    outputs = list(outputs) if len(expected) > 1 else [outputs]
    torch.testing.assert_close(outputs, expected, rtol=0, atol=0)
    assert "checkpoint" not in source.case_file(edit.without_regions(program))


def test_a_program_for_export_is_passed_its_state_and_has_no_inputs_that_overlap():
    def drawn(scope):
        made = (orders.blind_case(2, index, scope) for index in range(40))
        return [program for program in made if program]

    def overlap(program):
        owners = [
            t.alias_of or t.name
            for t in (*program.arguments, *program.captured)
            if hasattr(t, "role")
        ]
        return len(set(owners)) < len(owners)

    scope = make_scope(modes=["forward"], programs=["memory"])
    usual, exported = drawn(scope), drawn(replace(scope, is_exported=True))
    assert any(program.state for program in usual) and any(map(overlap, usual))
    assert len(exported) > 20 and not any(p.state or overlap(p) for p in exported)


def test_fused_attention_has_no_more_scores_than_the_oracle_can_hold(monkeypatch):
    def fuses(seed):
        ops = programs.generate(Seeded(seed), SCOPE, first=attention.attention).ops
        return "F.scaled_dot_product_attention" in ops

    assert any(map(fuses, range(6)))
    monkeypatch.setattr(attention, "MAX_SCORES", 0)
    assert not any(map(fuses, range(6)))
