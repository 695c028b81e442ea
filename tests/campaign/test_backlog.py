from dataclasses import replace
from math import inf

from dtfuzz.campaign.backlog import HITS_PER_JOB, Backlog
from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Draw, Node, Program, Recipe, Tensor
from dtfuzz.results.finding import Hit, Trigger
from dtfuzz.results.verdict import Kind, Method, bug

HIT = Hit("cpu", Program((), (Node("t0", "sin", ()),), ("t0",)), bug(Kind.VALUE, "wrong"))


def holding(hits):
    backlog = Backlog(seed=1)
    for n in range(hits):
        backlog.add(n, HIT)
    return backlog


def test_the_first_hit_goes_at_once_and_later_ones_wait_for_company_until_the_last_call():
    backlog = holding(1)
    assert len(backlog.take(0, 0.5, False, inf)) == 1
    backlog.add(1, HIT)
    assert not backlog.take(0, 0.5, False, inf)
    assert len(backlog.take(0, 0.5, False, 4)) == 1


def test_a_job_fits_the_time_left_and_the_share_for_reducing():
    assert len(holding(40).take(0, 0.5, False, inf)) == HITS_PER_JOB
    assert len(holding(40).take(0, 0.5, False, 2.5)) == 2
    assert not holding(40).take(0, 0.5, False, 0.1)
    assert holding(40).take(0, 0.5, True, 0.1)
    assert not holding(40).take(0.6, 0.5, False, inf)
    assert len(holding(40).take(0.6, 0.5, True, inf)) == HITS_PER_JOB


def hit_in(*ops, familiar=False):
    nodes = tuple(Node(f"t{n}", op, ()) for n, op in enumerate(ops))
    return replace(HIT, program=Program((), nodes, ("t0",)), familiar=familiar)


def test_the_least_familiar_hit_goes_first_however_old():
    backlog = Backlog(seed=1)
    hits = [hit_in("tan"), hit_in("cos", familiar=True), hit_in("exp"), hit_in("abs")]
    for n, hit in enumerate(hits + [hit_in("sin")] * 3):
        backlog.add(n, hit)
    backlog.learn([Trigger("cpu", Kind.VALUE, "abs", (), False, frozenset())])
    # One of the sines; the other ops; more sines; an op found guilty since; a known trigger.
    assert backlog.take(0, 0.5, True, inf) == [6, 2, 0, 5, 4, 3, 1]


def drawn(program):
    """On values that are drawn and not listed, as a long program's are."""
    x = Tensor("x0", DType.FP32, (4,), recipe=Recipe(Draw.WHOLE, -4, 4, 0))
    return replace(program, inputs=(x,))


def test_silent_wrong_results_go_before_oddities_but_do_not_starve_them():
    backlog, oddity = Backlog(seed=1), 25
    for n in range(oddity):
        exact = replace(HIT.judgement, method=Method.EQUALITY)
        backlog.add(n, replace(HIT, program=drawn(HIT.program), judgement=exact))
    backlog.add(oddity, hit_in("tan"))
    order = [n for _ in range(6) for n in backlog.take(0, 0.5, True, inf)]
    assert order.index(oddity) == 20


def test_a_long_program_is_passed_over_until_there_is_time_for_it():
    backlog, long = holding(2), hit_in(*["add_"] * 20)
    backlog.add(2, replace(long, program=drawn(long.program)))
    assert backlog.take(0, 0.5, False, 2) == [1, 0]
    assert backlog.take(0, 0.5, False, 4) == [2]


def test_seeds_hits_go_only_as_far_as_they_are_paid_for():
    backlog = holding(1)
    for n in range(1, 6):
        backlog.add(n, HIT, seeded=True)
    backlog.discard({5})
    assert backlog.take(0, 0.5, False, inf, seeded=2) == [0, 4, 3]
    assert backlog.take(0, 0.5, True, inf) == [2, 1]


def test_under_an_aim_a_hit_waits_neither_for_company_nor_for_time():
    backlog = holding(1)
    backlog.is_urgent = True
    assert backlog.take(0, 0.5, False, inf) == [0]
    backlog.add(1, HIT)
    assert backlog.take(0, 0.5, False, 0.1) == [1]


def test_jobs_are_small_where_no_build_is_shared():
    backlog = Backlog(0, job_size=4)
    for n in range(9):
        backlog.add(n, HIT)
    assert [len(backlog.take(0, 0.5, False, inf)) for _ in range(3)] == [4, 4, 0]
