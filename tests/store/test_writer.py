import math
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from dtfuzz.results.finding import Replay
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store import backlog, filing, progress
from dtfuzz.store import writer as writer_module
from dtfuzz.store.connection import reading
from dtfuzz.store.progress import Pair, Topic, WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.store import samples
from tests.store.samples import ENVIRONMENT, TRIGGER, campaign, case, finding, listed, program

NEWER = replace(ENVIRONMENT, torch_version="2.16.0")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a store?#.db"


@pytest.fixture
def writer(path):
    with CampaignWriter(path) as writer:
        writer.begin(1, {"db": path}, ENVIRONMENT)
        yield writer


def test_a_case_comes_back_exactly(path):
    odd = samples.judgement(
        eager=math.nan, compiled=-0.0, low=-math.inf, operands=(2**63 - 1, True)
    )
    stored = case(judgement=odd, elsewhere=(("cuda", Replay.PASSES),))
    (recorded,) = campaign(path, stored)
    found = finding(path, recorded.finding_id)
    assert repr(found.case) == repr(stored)
    assert found.environment == ENVIRONMENT
    assert found.devices == (("cpu", Replay.FAILS), ("cuda", Replay.PASSES))


def test_shared_signatures_make_variants_of_one_finding(path):
    worse = case("b", "c", program=program(scalar=3.0), severity=1, title="worse")
    worse = replace(worse, confirmation=None, ablation=(), judgement=samples.judgement(Kind.DTYPE))
    first, second, third, other = campaign(path, case("a", "b"), worse, case("c"), case("d"))
    assert [r.new for r in (first, second, third, other)] == [True, False, False, True]
    assert third.finding_id == filing.id_of("a")
    found = finding(path, first.finding_id)
    assert (found.summary.title, found.summary.kind, found.summary.hits) == ("worse", "dtype", 3)
    assert len(found.variants) == 2
    assert found.summary.confirmation is Replay.FAILS
    assert found.ablation == case().ablation


def test_of_equal_cases_the_one_that_needs_no_gpu_stands_for_the_finding(path):
    first, _ = campaign(path, case("a", target="cuda"), case("b", "a"))
    assert [v.case.target for v in finding(path, first.finding_id).variants] == ["cpu", "cuda"]


def test_variants_are_bounded_and_the_best_and_the_checked_stay(path):
    unchecked = [
        case(program=program(scalar=float(n)), severity=n % 9, confirmation=None, ablation=())
        for n in range(3, 40)
    ]
    elsewhere = case(target="cuda", severity=99, confirmation=None)
    first, *_ = campaign(path, case(), elsewhere, *unchecked)
    found = finding(path, first.finding_id)
    assert len(found.variants) == filing.MAX_VARIANTS
    assert found.case == unchecked[6]
    assert {case(), elsewhere} <= {variant.case for variant in found.variants}


def test_time_spent_adds_up_over_campaigns_on_one_build(path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("time.time", lambda: clock[0])
    before = []
    for version in ("2.13.0", "2.13.0", "2.16.0", "2.13.0"):
        with CampaignWriter(path) as writer:
            writer.begin(1, {}, replace(ENVIRONMENT, torch_version=version))
            before.append(writer.seconds_fuzzed())
            clock[0] += 600
            writer.end()
    assert before == [0, 600, 0, 1200]


def test_a_resumed_campaign_has_all_that_was_committed(path, writer):
    writer.reserve(40)
    writer.reserve(10)
    writer.add_features("code", ["a.py:1"])
    writer.add_to_corpus(program(), frozenset({"f"}), "seed:x")
    writer.add_to_corpus(program(), frozenset({"g"}), "campaign")
    waiting = writer.push_hit(samples.hit())
    writer.drop_hit(writer.push_hit(samples.hit(3.0)))
    writer.record_case(case("a", "b"), [TRIGGER])
    writer.record_attributed("b")
    writer.close()
    with CampaignWriter(path) as resumed:
        assert resumed.begin(1, {}, replace(ENVIRONMENT, platform="another host")) is None
        assert (resumed.next_index(1), resumed.next_index(2**70)) == (40, 0)
        none = {signal: set() for signal in ("kernel", "cells", "decisions")}
        assert resumed.features() == {"code": {"a.py:1"}, **none}
        assert [(e.program, e.features, e.origin) for e in resumed.corpus()] == [
            (program(), {"f"}, "seed:x")
        ]
        assert list(resumed.backlog()) == [(waiting, samples.hit())]
        assert resumed.knowledge() == ({"a", "b"}, ((TRIGGER, "a"),))
    assert listed(path)[0].hits == 2


def test_another_torch_keeps_findings_and_corpus_only(path, writer):
    writer.add_features("kernel", ["k"])
    writer.add_to_corpus(program(), frozenset(), "campaign")
    writer.push_hit(samples.hit())
    writer.record_case(case(), [TRIGGER])
    writer.close()
    with CampaignWriter(path) as resumed:
        notice = resumed.begin(1, {}, NEWER)
        assert "2.13.0" in notice and "2.16.0" in notice
        assert resumed.features()["kernel"] == set()
        assert list(resumed.backlog()) == []
        assert resumed.knowledge() == ({"a"}, ())
        assert (len(resumed.corpus()), resumed.finding_count()) == (1, 1)


def test_the_corpus_can_be_edited_without_a_campaign(path):
    with CampaignWriter(path) as writer:
        for scalar in (1.0, 2.0):
            writer.add_to_corpus(program(scalar=scalar), frozenset(), "user:f")
        writer.remove_from_corpus([writer.corpus()[0].id])
        assert [entry.program for entry in writer.corpus()] == [program(scalar=2.0)]


def test_a_failed_transaction_leaves_nothing(path, writer):
    with pytest.raises(KeyboardInterrupt), writer.transaction():
        writer.record_case(case(), [])
        raise KeyboardInterrupt
    assert writer.finding_count() == 0


def test_graphs_are_summed(path, writer):
    writer.record_graphs([samples.result(), samples.result(Verdict.ROUNDING, "kept in fp32")])
    writer.record_graphs([samples.result()])
    writer.record_case(case(), [])
    writer.count("cpu.reduce", 1.5)
    writer.count("cpu.reduce")
    with reading(path) as db:
        totals = progress.totals(db)
        assert (totals.graphs, totals.input_sets, totals.elements) == (3, 192, 384)
        assert totals.verdicts == {"cpu": {Verdict.MATCH: 2, Verdict.ROUNDING: 1}}
        assert progress.tallies(db, Topic.ROUNDING) == {"kept in fp32": 1}
        assert progress.tallies(db, Topic.COUNTER) == {"cpu.reduce": 2.5}
        assert progress.op_by_dtype(db) == [Pair("mul", "fp32", 3, 1)]


def test_the_store_does_not_grow_with_graphs_or_time(path, writer, monkeypatch):
    clock = SimpleNamespace(time=count(2 * 10**9, 60).__next__)
    monkeypatch.setattr(writer_module, "time", clock)
    health = WorkerHealth("w0", "fuzzing", 5, 0, 2**30)
    writer.record_case(case(), [])
    for n in range(1000):
        with writer.transaction():
            writer.record_graphs([samples.result(Verdict.UNJUDGED, f"reason \udc80 {n}")])
            writer.record_attributed("a")
            writer.heartbeat([health])
    writer.end()
    with reading(path) as db:
        reasons = progress.tallies(db, Topic.UNJUDGED)
        assert (len(reasons), sum(reasons.values())) == (writer_module.MAX_NAMES + 1, 1000)
        timeline = progress.timeline(db)
        assert len(timeline) <= writer_module.MAX_SAMPLES
        assert (timeline[0].graphs, timeline[-1].graphs) == (0, 1000)
        assert progress.workers(db) == [replace(health, state="stopped")]
        assert db.execute("SELECT count(*) FROM hits").fetchone() == (1,)


def test_a_full_backlog_keeps_the_hits_that_stand_for_cells(writer, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG", 2)
    writer.push_hit(replace(samples.hit(1.0), group="one"))
    writer.push_hit(replace(samples.hit(2.0), group="another"))
    drawn = writer.push_hit(samples.hit(op="rare"))
    assert writer.trim_backlog() == {drawn}


def test_a_full_backlog_sheds_familiar_hits_then_the_commonest_and_counts_them(writer, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG", 3)
    rare = writer.push_hit(samples.hit(op="rare"))
    ids = [writer.push_hit(samples.hit(float(n))) for n in range(6)]
    familiar = writer.push_hit(replace(samples.hit(op="also rare"), familiar=True))
    assert writer.trim_backlog() == {familiar, *ids[:-2]}
    assert [hit_id for hit_id, _ in writer.backlog()] == [rare, *ids[-2:]]
    assert list(writer.backlog([familiar, rare])) == [(rare, samples.hit(op="rare"))]
    with reading(writer.path) as db:
        assert (progress.totals(db).backlog, progress.totals(db).dropped) == (3, 5)
