"""The soak sees each harm that it looks for, and tells a slow-down from a change of programs."""

from types import SimpleNamespace

import pytest

from benchmarks.soak import Sample, Soak, slowing
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.sweeping import LOST
from tests.store.samples import CELLS, ENVIRONMENT, campaign, cell, program, result, sql, sweep


@pytest.fixture
def soak(tmp_path):
    sweep(tmp_path / "db", *CELLS)
    with CampaignWriter(tmp_path / "db") as writer:
        writer.begin(1, {}, ENVIRONMENT)
        waiting = cell("pow", group="c")
        writer.record_cell("cpu", False, waiting)
        writer.push_hit(waiting.hit)
    made = Soak(SimpleNamespace(seed=1, kill_every=1, time=3600), tmp_path / "db", tmp_path)
    made.check_sweep({"cells": len(CELLS) + 1, "remaining": 5}, 0)
    assert not made.misses
    return made


@pytest.mark.parametrize(
    ("damage", "miss"),
    [
        ("DELETE FROM cells WHERE op = 'add'", "lost cells"),
        ("DELETE FROM findings", "lost findings"),
        ("UPDATE cells SET finding = NULL", "lost findings of cells"),
        ("DELETE FROM backlog", "neither a finding nor a hit"),
        ("UPDATE cells SET note = 'g++: Killed signal'", "a kill was filed"),
        (f"UPDATE cells SET verdict = '{Verdict.UNJUDGED}', note = '{LOST}'", "a kill left"),
    ],
)
def test_each_loss_is_a_miss(soak, damage, miss):
    sql(soak.db, damage)
    soak.check_sweep({"cells": len(CELLS) + 1, "remaining": 5}, 0)
    assert any(miss in words for words in soak.misses)


def test_a_sweep_that_repeats_itself_or_stands_still_is_a_miss(soak):
    soak.check_sweep({"cells": 3, "remaining": 5}, len(CELLS) + 1)
    assert soak.misses == [
        "the last campaign judged 3 cells, and stored 0",
        "the sweep did not go on",
    ]


def test_seeds_are_left_out_of_the_rate(soak):
    campaign(soak.db, graphs=[result()] * 3)
    with CampaignWriter(soak.db) as writer:
        writer.add_to_corpus(program(), frozenset({"tried"}), "seed:run")
        writer.add_to_corpus(program("add"), frozenset(), "seed:untried")
    assert soak.read_store()["drawn"] == 2


@pytest.mark.parametrize(("late_cost", "ratio"), [(30, 1), (60, 0.5)])
def test_a_slow_down_shows_in_the_rate(late_cost, ratio):
    costs = [30] * 20 + [late_cost] * (600 // late_cost)
    samples = [Sample(0, drawn=32 * n, fuzzing=sum(costs[:n])) for n in range(len(costs) + 1)]
    assert slowing(samples, "drawn", "fuzzing") == pytest.approx(ratio)
    assert slowing(samples[:5], "drawn", "fuzzing") is None
