import math
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.findings.naming import make_case
from dtfuzz.results.harm import Harm, harm_at
from dtfuzz.results.verdict import Kind, Method, bug
from tests.findings.test_naming import failure_of, showing


def test_what_would_harm_a_model_comes_first_and_the_low_classes_are_named():
    plain, crash = failure_of(("mul", 2.0)), bug(Kind.CRASH, "dies")
    failures = [
        plain,
        failure_of(("mul", 2.0), judgement=crash),
        failure_of(("mul", 2), dtype=DType.INT8),
        replace(plain, program=replace(plain.program, settings=(("freezing", True),))),
        failure_of(("mul", 2.0), judgement=bug(Kind.ALIAS, "shares memory")),
        failure_of(("mul", 2.0), judgement=bug(Kind.ALIAS, "shares memory only in eager")),
        failure_of(("digamma",), judgement=crash),
        failure_of(("mul", 2.0), judgement=showing(2.0, 2.001, Kind.VALUE)),
        failure_of(("mul", 1e30)),
        failure_of(("mul", 1e30), judgement=crash),
        failure_of(("mul", 2.0), judgement=bug(Kind.STRIDE, "other strides")),
        failure_of(("mul", 0.3), judgement=bug(Kind.SCALAR_ROUNDING, "eager rounds")),
        failure_of(("mul", float("inf"))),
        failure_of(("mul", 2.0), judgement=bug(Kind.MISSING_ERROR, "eager raises")),
        failure_of(("mul", 2.0), judgement=showing(-0.0, 0.0)),
        failure_of(("mul", 2.0), judgement=showing(0.3, 0.3000001, Kind.VALUE)),
    ]
    ranks = [make_case("cpu", failure, None).severity for failure in failures]
    assert ranks == sorted(set(ranks))
    assert "common ops" in harm_at(ranks[0]).why and "common" not in harm_at(ranks[2]).why
    low = [name for rank in ranks if (name := harm_at(rank).low_class)]
    assert low == ["scalar rounding", "missing errors", "signed zeros"]


def test_every_rank_has_its_own_words_and_so_has_one_from_a_later_release():
    assert len({harm.why for harm in Harm}) == len(Harm)
    assert harm_at(Harm.ORDINARY + 1) is Harm.ORDINARY


def test_a_nan_out_of_ordinary_values_is_no_special_case():
    def rank(eager, compiled):
        judgement = showing(eager, compiled, Kind.SPECIAL_VALUE)
        return make_case("cpu", failure_of(("mul", 2.0), judgement=judgement), None).severity

    assert (rank(1.0, math.nan), rank(math.nan, 1.0)) == (Harm.EVERYDAY, Harm.SPECIAL_VALUES)


def test_what_needs_fullgraph_or_dynamic_is_not_found_with_default_settings():
    for judgement in (bug(Kind.VALUE, "wrong"), bug(Kind.CRASH, "dies")):
        plain = failure_of(("mul", 2.0), judgement=judgement)
        for change in ({}, {"fullgraph": True}, {"dynamic": True}):
            case = make_case("cpu", replace(plain, program=replace(plain.program, **change)), None)
            assert ("default settings" in harm_at(case.severity).why) == (not change)


def test_an_element_from_the_wrong_place_is_no_small_error():
    judgement = replace(showing(2000.0, 2001.0, Kind.VALUE), method=Method.EQUALITY)
    moved = failure_of(("permute", (0,)), judgement=judgement)
    assert make_case("cpu", moved, None).severity == Harm.EVERYDAY
