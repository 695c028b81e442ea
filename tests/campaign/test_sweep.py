"""The order of the sweep's jobs and results, which makes two sweeps give the same findings."""

import math
from dataclasses import replace
from unittest.mock import Mock

import pytest

from dtfuzz.campaign import sweep as module
from dtfuzz.campaign.progress import SweepOptions
from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import make_scope
from dtfuzz.results.cell import Cell, Table
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.workers.jobs import JobResult, ReduceJob
from tests.store.samples import hit

PACKS = [(Cell(Table.VALUES, "add", DType.BF16, Mode.FORWARD, (str(n),)),) for n in range(60)]


@pytest.fixture
def listed(monkeypatch):
    def make(done=()):
        monkeypatch.setattr(module, "Child", lambda *_: Mock(receive=lambda _: (PACKS, 0.0)))
        sweep = module.Sweep(SweepOptions(), make_scope())
        sweep.resume(set(done))
        sweep.poll()
        return sweep

    return make


def job_of(sweep):
    return sweep.job(math.inf, math.inf, KnownFindings)


def flags(sweep):
    return {pack: job.optimised for job in iter(lambda: job_of(sweep), None) for pack in job.packs}


def test_results_are_released_in_the_order_of_their_jobs_and_a_lost_job_is_run_again(listed):
    sweep = listed()
    first, second = job_of(sweep), job_of(sweep)
    assert sweep.returned(second, JobResult()) and not list(sweep.released())
    assert sweep.returned(first, None) and job_of(sweep) is first
    sweep.returned(first, JobResult())
    assert [job for job, _ in sweep.released()] == [first, second]
    assert sweep.remaining == len(PACKS) - len(first.packs) - len(second.packs)


def test_a_resumed_sweep_builds_each_pack_as_a_whole_one_does(listed):
    whole, resumed = flags(listed()), flags(listed(cell.name for (cell,) in PACKS[:30]))
    assert resumed == {pack: whole[pack] for pack in PACKS[30:]}
    assert set(whole.values()) == {True, False}


def test_the_first_hit_about_an_op_is_reduced_before_the_others(listed):
    sweep, one = listed(cell.name for (cell,) in PACKS), hit()
    for n, op in enumerate(["sin", "sin", "cos", "sin"]):
        sweep.add_hit(n, replace(one, judgement=replace(one.judgement, op=op)))
    waves = []
    while job := job_of(sweep):
        assert isinstance(job, ReduceJob) and job_of(sweep) is None
        waves.append(list(dict(job.hits)))
        sweep.returned(job, JobResult())
        list(sweep.released())
    assert waves == [[0, 2], [1, 3]] and sweep.is_done
