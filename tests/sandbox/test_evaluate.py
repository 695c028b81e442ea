"""`evaluate` in this process: which method judges a program, and what each one can see."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

import dtfuzz
from dtfuzz.dtypes import DType
from dtfuzz.inputs import runnable
from dtfuzz.oracle.method import SHORT_CALLS, choose_method
from dtfuzz.program.graph import Draw, Form, GradMode, Literal, Node, Program, Recipe, Ref, Tensor
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.evaluate import Build, Conditions, evaluate
from dtfuzz.targets import registry
from dtfuzz.targets.base import Lowered
from tests.checking.planted import BACKENDS
from tests.oracle.correct_compiler import Widening

exec(BACKENDS, {})
WHOLE = Tensor("x0", DType.BF16, (4, 4), recipe=Recipe(Draw.WHOLE, 100, 120, 0))
NORMAL = replace(WHOLE, recipe=Recipe(Draw.NORMAL, 0, 1, 0))
LISTED = Tensor("x0", DType.FP32, (4, 4), (0.0, 1.0, 2.0))


def line(tensor, *ops):
    names = ["x0", *(f"t{n}" for n in range(len(ops)))]
    nodes = tuple(Node(names[n + 1], op, (Ref(names[n]),)) for n, op in enumerate(ops))
    return Program((tensor,), nodes, (names[-1],))


def on(backend, program):
    target = registry.resolve(TargetName.parse(f"{backend}:cpu"), patches_compiler=False)
    return evaluate(program, target)


def compiled_to(fn, program, **conditions):
    build = Build(Lowered((), lambda: fn), choose_method(program))
    target = Mock(device="cpu", patches_compiler=False)
    target.name = TargetName.parse("cpu")
    return evaluate(program, target, Conditions(**conditions), build).judgement


@pytest.mark.parametrize(
    ("program", "method"),
    [
        (line(WHOLE, "aten.neg.default"), "equality"),
        (line(WHOLE, *["aten.neg.default"] * (SHORT_CALLS + 1)), "equality"),
        (line(WHOLE, "aten.sin.default"), "range"),
        (line(WHOLE, "aten.empty_like.default"), "range"),
        (line(NORMAL, *["aten.neg.default"] * SHORT_CALLS), "range"),
        (line(NORMAL, *["aten.neg.default"] * (SHORT_CALLS + 1)), "depth"),
        (line(replace(NORMAL, shape=(2**21,)), "aten.neg.default"), "depth"),
        (line(LISTED, "neg"), "range"),
    ],
)
def test_the_method_follows_from_the_program(program, method):
    assert choose_method(program) == method


@pytest.mark.parametrize(
    ("program", "method"),
    [
        (line(LISTED, "sin"), "range"),
        (line(NORMAL, "aten.sin.default"), "range"),
        (line(NORMAL, "aten.sin.default", *["aten.neg.default"] * SHORT_CALLS), "depth"),
    ],
)
def test_a_program_is_compiled_and_judged(program, method):
    assert on("aot_eager", program).judgement.verdict == "match"
    (bug,) = on("wrong_sin", program).bugs
    assert (bug.judgement.kind, bug.judgement.method) == ("value", method)
    (failure,) = on("no_sin", program).bugs
    assert (failure.judgement.kind, failure.judgement.method) == ("compile-error", method)


def test_one_ulp_is_a_bug_in_an_exact_program_and_in_the_same_call_under_check():
    program = Program(
        (WHOLE,), (Node("t0", "aten.add.Tensor", (Ref("x0"), Ref("x0"))),), outputs=("t0",)
    )
    found = compiled_to(lambda x: x + x + 1, program)
    assert (found.kind, found.method) == ("value", "equality")

    @torch._dynamo.register_backend
    def one_more(graph, inputs):
        return lambda x: [out + 1 for out in graph(x)]

    (x,) = runnable.arguments(program, "cpu")
    assert dtfuzz.check(lambda x: x + x, x, "one_more:cpu").kind == "value"
    assert dtfuzz.check(lambda x: x * 1.7, x, "one_more:cpu").verdict == "rounding"


def test_an_exact_chain_is_held_to_both_its_aliases_and_its_zeros():
    assert compiled_to(lambda x: x, line(LISTED, "abs")).kind == "alias"
    in_place = Program((LISTED,), (Node("t0", "neg", (Ref("x0"),), Form.IN_PLACE),), ("t0",))
    assert choose_method(in_place) == "equality"
    assert compiled_to(lambda x: x.neg_().add_(0.0), in_place).kind == "special-value"


def test_a_program_that_reads_what_it_is_writing_is_not_judged():
    nodes = (
        Node("t0", "aten.as_strided.default", (Ref("x0"), Literal((4,)), Literal((2,)))),
        Node("t1", "aten.as_strided.default", (Ref("x0"), Literal((4,)), Literal((1,)))),
        Node("t2", "aten.copy_.default", (Ref("t0"), Ref("t1")), Form.IN_PLACE),
    )
    found = on("aot_eager", Program((WHOLE,), nodes, ("t2",))).judgement
    assert found.verdict == "unjudged"
    assert "reads what it is writing" in found.reason


def test_a_composite_op_may_stay_unrounded_under_inference_mode():
    inputs = tuple(
        Tensor(f"x{n}", DType.BF16, shape, recipe=Recipe(Draw.NORMAL, 0, 0.3, n))
        for n, shape in enumerate([(3, 6, 7, 7), (4, 6, 3, 3)])
    )
    nodes = (
        Node("t0", "F.conv2d", (Ref("x0"), Ref("x1"))),
        Node("t1", "aten.sub.Scalar", (Ref("t0"), Literal(0.5))),
    )
    program = Program(inputs, nodes, ("t1",), grad_mode=GradMode.INFERENCE)

    def compiled(*arguments):
        """Like a real compiler, it takes composite ops apart in every grad mode."""
        with torch.inference_mode(False), torch.no_grad():
            return runnable.load(program, "cpu")(*arguments)

    found = compiled_to(compiled, program, around_compiled=lambda _: Widening())
    assert found.verdict == "rounding"
