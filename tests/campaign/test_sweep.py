"""The order of the sweep's jobs and results, which makes two sweeps give the same findings."""

import math
from dataclasses import replace
from unittest.mock import Mock

import pytest

from dtfuzz.campaign import sweep as module
from dtfuzz.campaign.progress import Progress, RunOptions, SweepOptions
from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import make_scope
from dtfuzz.results.cell import Cell, CellResult, Table
from dtfuzz.results.verdict import Verdict
from dtfuzz.workers.jobs import JobResult, ReduceJob, Swept
from tests.store.samples import hit

PACKS = [(Cell(Table.VALUES, "add", DType.BF16, Mode.FORWARD, (str(n),)),) for n in range(60)]


@pytest.fixture
def listed(monkeypatch):
    def make(done=()):
        lister = Mock(poll=lambda on_gpu: (PACKS, 0.0), is_done=True)
        monkeypatch.setattr(module, "Lister", lambda *_: lister)
        filer = Mock(progress=Progress(targets=("cpu",)))
        filer.writer.swept.return_value, filer.writer.record_cell.return_value = set(done), False
        sweep = module.Sweep(RunOptions(0, make_scope(), sweep=SweepOptions()), filer)
        sweep.batch_size = 32
        sweep.poll()
        return sweep, filer

    return make


def job_of(sweep):
    return sweep.job(math.inf, math.inf)


def matching(job):
    cells = tuple(CellResult(cell, Verdict.MATCH) for pack in job.packs for cell in pack)
    return JobResult(sweeps=(Swept("cpu", cells),))


def flags(sweep):
    return {pack: job.optimised for job in iter(lambda: job_of(sweep), None) for pack in job.packs}


def test_results_are_recorded_in_the_order_of_their_jobs_and_a_lost_job_is_run_again(listed):
    sweep, filer = listed()
    first, second = job_of(sweep), job_of(sweep)
    sweep.returned(second, matching(second))
    sweep.returned(first, None)
    assert filer.progress.cells == 0 and job_of(sweep) is first
    sweep.returned(first, matching(first))
    recorded = [(call.args[-1].cell,) for call in filer.writer.record_cell.call_args_list]
    assert recorded == PACKS[: filer.progress.cells] == [*first.packs, *second.packs]
    assert filer.progress.remaining == len(PACKS) - len(recorded)


def test_a_resumed_sweep_builds_each_pack_as_a_whole_one_does(listed):
    whole, resumed = flags(listed()[0]), flags(listed(cell.name for (cell,) in PACKS[:30])[0])
    assert resumed == {pack: whole[pack] for pack in PACKS[30:]}
    assert set(whole.values()) == {True, False}


def test_the_first_hit_about_an_op_is_reduced_before_the_others(listed):
    (sweep, _), one = listed(cell.name for (cell,) in PACKS), hit()
    for n, op in enumerate(["sin", "sin", "cos", "sin"]):
        sweep.add_hit(n, replace(one, judgement=replace(one.judgement, op=op)))
    waves = []
    while job := job_of(sweep):
        assert isinstance(job, ReduceJob) and job_of(sweep) is None
        waves.append(list(dict(job.hits)))
        sweep.returned(job, JobResult())
    assert waves == [[0, 2], [1, 3]] and sweep.is_done
