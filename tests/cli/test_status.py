from dtfuzz.results.verdict import Verdict
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, result


def test_status_counts_the_whole_store_while_a_campaign_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("DTFUZZ_DB", str(tmp_path / "db"))
    campaign(tmp_path / "db", case(), graphs=[result()])
    with CampaignWriter(tmp_path / "db") as writer:
        writer.begin(7, {}, ENVIRONMENT)
        writer.record_graphs([result(Verdict.UNJUDGED, "no bound for erfinv")])
        writer.add_features("kernel", ["a", "b"])
        writer.heartbeat([WorkerHealth("worker-0", "reducing", 1, 0, 2**29)])
        counts, text = dtfuzz("status", "--json").json, dtfuzz("status").out
    assert (counts["graphs"], counts["input_sets"], counts["findings"]) == (2, 128, 1)
    assert counts["coverage"] == {"code": 0, "kernel": 2, "cells": 0, "decisions": 0}
    assert all(part in text for part in ("running", "no bound for erfinv", "reducing", "512"))
