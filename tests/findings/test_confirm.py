"""A bug that two devices show alike is one finding, with no GPU needed to say so."""

from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.findings.confirm import Confirmer
from dtfuzz.findings.naming import make_case
from dtfuzz.findings.outcome import Outcome
from dtfuzz.results.finding import Hit, Replay
from dtfuzz.results.outcome import GraphResult, Resolution
from dtfuzz.results.verdict import Culprit, Kind, Verdict, bug
from tests.findings.test_naming import failure_of, showing


def confirmed(target, failures):
    """The case as found on `target`, where `failures` says what each target makes of it."""

    def ask(kind, programs, backend="inductor", **_):
        failure = failures[kind] if backend == "inductor" else None
        if failure is None:
            return [Outcome(0, GraphResult(kind, p, Verdict.MATCH)) for p in programs]
        hits = (Hit(kind, failure.program, failure.judgement),)
        result = replace(GraphResult(kind, failure.program, Verdict.BUG), hits=hits)
        return [Outcome(0, result, failure.tensors, failure.kernels, failure.aten_ops)] * len(
            programs
        )

    found = Resolution(0, ((make_case(target, failures[target], None), ()),))
    confirmer = Confirmer(
        target, [other for other in failures if other != target], ask, None, "2.13.0"
    )
    (resolution,) = confirmer.confirmed([found], frozenset())
    return resolution.cases[0][0]


def is_one_finding(*cases):
    return bool(set.intersection(*(set(case.signatures) for case in cases)))


UNROUNDED = replace(bug(Kind.SCALAR_ROUNDING, "eager rounds the scalar 3.14"), op="mul")
WIDER = bug(Kind.DTYPE, "eager gives bfloat16, compiled float32")


@pytest.mark.parametrize(
    ("here", "there", "is_shared"),
    [
        (showing(1.0, 2.0), showing(1.0, 2.0000002), True),
        (showing(float("nan"), 0.0), showing(float("nan"), 0.0), True),
        (UNROUNDED, UNROUNDED, True),
        (WIDER, WIDER, True),
        (showing(2.0, 0.0), showing(2.0, 2e12), False),
        (showing(1.0, 0.0), showing(1.0, -0.0), False),
        (bug(Kind.CRASH, "dies of SIGFPE"), bug(Kind.CRASH, "breaks the device"), False),
    ],
)
def test_two_devices_share_a_finding_if_they_go_wrong_alike(here, there, is_shared):
    failures = {"cpu": failure_of(("mul", 3.14), judgement=here)}
    failures["cuda"] = replace(failures["cpu"], judgement=there)
    cases = [confirmed(target, failures) for target in failures]
    assert cases[0].elsewhere == (("cuda", Replay.FAILS),)
    assert is_one_finding(*cases) == is_shared


def test_what_is_shared_takes_in_no_other_bug_of_the_op():
    wrong = failure_of(("floor_divide", 3), judgement=showing(1.0, 2.0))
    on_both = confirmed("cpu", {"cpu": wrong, "cuda": wrong})
    assert not is_one_finding(on_both, confirmed("cuda", {"cpu": None, "cuda": wrong}))
    ints = failure_of(("floor_divide", 3), dtype=DType.INT64, judgement=showing(1, 2))
    assert not is_one_finding(on_both, confirmed("cuda", {"cpu": ints, "cuda": ints}))


def test_another_back_end_shares_nothing():
    wrong = failure_of(("exp",), judgement=showing(1.0, 2.0))
    failures = {"cuda": wrong, "helion:cuda": wrong}
    assert not is_one_finding(*(confirmed(target, failures) for target in failures))


def test_each_experiment_keeps_the_settings_that_it_does_not_try():
    needed = ("functorch.recompute_views", True)
    failure = failure_of(("exp",), judgement=showing(1.0, 2.0))
    program = replace(failure.program, settings=(needed, ("pre_grad_fusion_options.a", True)))
    hits = (Hit("cpu", program, failure.judgement),)

    def ask(kind, programs, backend="inductor", **_):
        match = GraphResult(kind, program, Verdict.MATCH)
        wrong = replace(match, verdict=Verdict.BUG, hits=hits)
        fail = (backend == "inductor" and needed in p.settings for p in programs)
        return [Outcome(0, wrong if fails else match) for fails in fail]

    found = Resolution(0, ((make_case("cpu", replace(failure, program=program), None), ()),))
    (resolution,) = Confirmer("cpu", [], ask, None, "2.13.0").confirmed([found], frozenset())
    case = resolution.cases[0][0]
    assert dict(case.ablation)["inductor"] is Replay.FAILS
    assert case.diagnosis.culprit == Culprit("setting", needed[0])


def test_a_case_that_passes_through_the_public_api_is_named_and_not_filed():
    def ask(kind, programs, **_):
        return [Outcome(0, GraphResult(kind, program, Verdict.MATCH)) for program in programs]

    case = make_case("cpu", failure_of(("exp",)), None)
    (left,) = Confirmer("cpu", [], ask, None, "2.13.0").confirmed(
        [Resolution(0, ((case, ()),))], frozenset()
    )
    assert (left.cases, left.refuted) == ((), (case.title,))


@pytest.mark.parametrize("fails_on_stock", [True, False])
def test_under_a_patch_a_case_is_known_only_if_it_fails_without_it(monkeypatch, fails_on_stock):
    failure = failure_of(("mul", 3.14), judgement=WIDER)

    def ask(kind, programs, is_stock=False, **_):
        hits = (Hit(kind, failure.program, WIDER),) * (fails_on_stock or not is_stock)
        result = GraphResult(kind, failure.program, Verdict.BUG if hits else Verdict.MATCH)
        return [Outcome(0, replace(result, hits=hits))] * len(programs)

    monkeypatch.setattr("dtfuzz.findings.upstream.report_of", lambda *_: "org/repo#1")
    found = Resolution(0, ((make_case("cpu", failure, "patch"), ()),))
    (resolution,) = Confirmer("cpu", [], ask, "patch", "2.13.0").confirmed([found], frozenset())
    assert resolution.cases[0][0].upstream == ("org/repo#1" if fails_on_stock else None)
