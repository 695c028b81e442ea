from math import inf

from dtfuzz.campaign.backlog import HITS_PER_JOB, Backlog
from dtfuzz.program.graph import Node, Program
from dtfuzz.results.finding import Hit
from dtfuzz.results.verdict import Kind, bug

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
    assert len(backlog.take(0, 0.5, False, 30)) == 1


def test_a_job_fits_the_time_left_and_the_share_for_reducing():
    assert len(holding(40).take(0, 0.5, False, inf)) == HITS_PER_JOB
    assert len(holding(40).take(0, 0.5, False, 14)) == 2
    assert not holding(40).take(0.6, 0.5, False, inf)
    assert len(holding(40).take(0.6, 0.5, True, inf)) == HITS_PER_JOB
