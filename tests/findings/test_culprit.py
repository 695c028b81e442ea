"""The search's reasoning, against a compiler that is only a list of the switches that cure."""

from dataclasses import astuple

import pytest

from dtfuzz.findings.culprit import EMULATED, SCALAR, Answer, examine
from dtfuzz.reduce.search import run_together
from dtfuzz.results.finding import Replay
from dtfuzz.results.switch import (
    DECOMPOSITION,
    FUNCTIONALISED,
    LOWERING,
    PATTERN,
    POST_GRAD,
    TRACER,
    WRITE_ORDER,
    Switch,
    Use,
)

USES = (
    Use(Switch(DECOMPOSITION, "aten.elu")),
    Use(Switch(POST_GRAD, "reorder")),
    Use(Switch(POST_GRAD, "patterns"), makes=("aten.addmm",)),
    Use(Switch(PATTERN, "addmm"), makes=("aten.addmm",)),
    Use(Switch(LOWERING, "aten.neg")),
    Use(Switch(LOWERING, "aten.expm1"), "torch/x.py:1", call="fall back"),
    Use(Switch(LOWERING, "aten.slice"), is_view=True),
    Use(Switch(LOWERING, "prims.convert_element_type")),
    Use(Switch("scheduler", "fusion"), setting=("max_fusion_size", 1), is_optimisation=True),
)


def diagnosed(cures, uses=USES, settings=(), failing=("inductor",), asked=None):
    def answer(attempt):
        (asked if asked is not None else []).append(attempt)
        changed = {s.name for s in attempt.off or ()} | {*dict(attempt.settings), *attempt.unset}
        fails = attempt.backend in failing and changed.isdisjoint(cures)
        return Answer(Replay.FAILS if fails else Replay.PASSES, uses)

    search = examine("inductor", settings, [EMULATED, SCALAR])
    (found,) = run_together([search], lambda batch: list(map(answer, batch)), lambda a: a)
    return found.cure and found.cure.diagnosis


@pytest.mark.parametrize(
    ("cures", "culprit"),
    [
        (["aten.elu"], (DECOMPOSITION, "aten.elu")),
        (["aten.elu", "aten.expm1"], (LOWERING, "aten.expm1")),
        (["aten.neg", "aten.expm1", "prims.convert_element_type"], (LOWERING, "aten.expm1")),
        (["aten.neg", "aten.slice"], (LOWERING, "aten.neg")),
        (["aten.elu", "reorder", "patterns", "addmm"], (PATTERN, "addmm")),
        (["reorder", "aten.neg", "aten.expm1", "fusion"], ("scheduler", "fusion")),
        (["pattern_matcher"], (PATTERN, "addmm")),
        (["cpp.simdlen"], ("codegen", "vectorisation")),
        (["aten.neg", "aten.expm1", "freezing"], ("setting", "freezing")),
        (["aten.expm1", "freezing"], (LOWERING, "aten.expm1")),
    ],
)
def test_a_switch_that_cures_by_accident_is_not_blamed(cures, culprit):
    assert astuple(diagnosed(cures, settings=["freezing"]).culprit) == culprit


def test_what_no_switch_cures_is_put_down_to_the_whole_back_end():
    found = diagnosed([])
    assert astuple(found.culprit) == ("inductor", "as a whole")
    assert found.workaround == 'torch.compile(fn, backend="aot_eager")'


def test_a_bug_before_inductor_is_put_down_to_the_first_stage_that_shows_it():
    stages = "aot_eager", "aot_eager_decomp_partition", "inductor"
    found = diagnosed([], failing=stages)
    assert found.culprit.stage == "aot-autograd"
    assert found.workaround == 'torch.compile(fn, backend="eager")'
    found = diagnosed([], failing=("eager", *stages))
    assert (found.culprit.stage, found.workaround) == ("dynamo", None)


def test_a_workaround_is_one_that_was_seen_to_work():
    assert diagnosed(["addmm"]).workaround == 'torch.compile(fn, backend="aot_eager")'
    assert '"pattern_matcher": False' in diagnosed(["addmm", "pattern_matcher"]).workaround
    assert diagnosed(["aten.expm1"]).workaround == "fall back"


def test_a_model_of_many_ops_is_halved_and_nothing_is_tried_twice():
    asked = []
    uses = tuple(Use(Switch(LOWERING, f"aten.op{n}")) for n in range(64))
    assert diagnosed(["aten.op21"], uses, asked=asked).culprit.name == "aten.op21"
    assert len(set(asked)) == len(asked) < 24


def test_a_pattern_is_blamed_although_another_would_take_its_place():
    twin = Use(Switch(PATTERN, "twin"))

    def answer(attempt):
        off = {switch.name for switch in attempt.off or ()}
        is_cured = attempt.backend != "inductor" or "patterns" in off or off >= {"addmm", "twin"}
        uses = (*USES, twin) if "addmm" in off else USES
        return Answer(Replay.PASSES if is_cured else Replay.FAILS, uses)

    search = examine("inductor", (), ())
    (found,) = run_together([search], lambda batch: list(map(answer, batch)), lambda a: a)
    assert astuple(found.cure.diagnosis.culprit) == (PATTERN, "addmm")


def test_a_fault_in_tracing_is_put_down_to_the_part_that_the_case_needs():
    stages = "aot_eager", "aot_eager_decomp_partition", "inductor"
    floats = Use(Switch(TRACER, "floats"), setting=("dynamo.flag", True), is_optimisation=True)
    uses = (*USES, floats, Use(FUNCTIONALISED, takes=("aten.unfold",)))
    found = diagnosed(["floats"], uses, failing=stages)
    assert (found.culprit.name, found.workaround) == ("floats", "torch._dynamo.config.flag = True")
    assert diagnosed(["aten.elu"], uses, failing=stages).culprit.stage == DECOMPOSITION
    found = diagnosed(["fusion"], uses, failing=stages)
    assert found.culprit.name == "functionalization" and "aten.unfold" in found.change


def test_an_op_that_stands_for_any_is_not_blamed_for_the_order_of_writes():
    add = Use(Switch(LOWERING, "aten.add"))
    assert diagnosed(["aten.add"], [add]).culprit.name == "aten.add"
    assert diagnosed(["aten.add"], [add, Use(WRITE_ORDER)]).culprit.name == WRITE_ORDER.name


def test_of_two_passes_that_are_each_enough_to_do_the_harm_the_first_is_blamed():
    uses = tuple(Use(Switch(POST_GRAD, name)) for name in "abc")

    def answer(attempt):
        off = {switch.name for switch in attempt.off or ()}
        is_cured = attempt.backend != "inductor" or off >= {"b", "c"}
        return Answer(Replay.PASSES if is_cured else Replay.FAILS, uses)

    search = examine("inductor", (), ())
    (found,) = run_together([search], lambda batch: list(map(answer, batch)), lambda a: a)
    assert found.cure.diagnosis.culprit.name == "b"


@pytest.mark.parametrize("is_narrow", [True, False])
def test_only_a_narrow_optimisation_joins_cases_whatever_their_ops(is_narrow):
    part = Use(Switch("memory", "reuse"), is_optimisation=True, is_narrow=is_narrow)

    def mark(op):
        def answer(attempt):
            is_cured = attempt.backend != "inductor" or attempt.off
            uses = (Use(Switch(LOWERING, op)), part)
            return Answer(Replay.PASSES if is_cured else Replay.FAILS, uses)

        search = examine("inductor", (), ())
        return run_together([search], lambda b: list(map(answer, b)), lambda a: a)[0].cure.mark

    assert (mark("aten.exp") == mark("aten.pow")) == is_narrow


def test_what_fails_only_unoptimised_is_put_down_to_undefined_behaviour_and_no_op():
    flag = "aot_inductor.debug_compile"
    assert "undefined" in diagnosed([flag, "aten.expm1"], settings=[flag]).culprit.name
    assert diagnosed(["aten.expm1"], settings=[flag]).culprit.name == "aten.expm1"


def test_a_broad_optimisation_does_not_join_cases_by_the_op_that_stands_for_any():
    def mark(other):
        uses = (*(Use(Switch(LOWERING, op)) for op in (other, "aten.add")), USES[-1])

        def answer(attempt):
            off = {switch.name for switch in attempt.off or ()}
            is_cured = attempt.backend != "inductor" or off & {"aten.add", "fusion"}
            return Answer(Replay.PASSES if is_cured else Replay.FAILS, uses)

        search = examine("inductor", (), ())
        return run_together([search], lambda b: list(map(answer, b)), lambda a: a)[0].cure.mark

    assert mark("prims.rev") == mark("prims.rev") != mark("aten.slice_scatter")
