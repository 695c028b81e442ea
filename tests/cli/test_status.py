from dtfuzz.results.verdict import Verdict
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import CELLS, ENVIRONMENT, campaign, case, result, sweep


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


def test_status_counts_cells_by_verdict_and_shows_no_empty_search(tmp_path, monkeypatch):
    monkeypatch.setenv("DTFUZZ_DB", str(tmp_path / "db"))
    sweep(tmp_path / "db", *CELLS)
    sweep(tmp_path / "db", CELLS[0], bitwise=True)
    counts, text = dtfuzz("status", "--json").json, dtfuzz("status").out
    verdicts = {"match": 3, "rounding": 1, "undefined": 0, "unjudged": 1, "bug": 5}
    usual, bitwise = counts["sweeps"]
    build = counts["builds"][0]["id"]
    assert usual == {"build": build, "target": "cpu", "bitwise": False, "verdicts": verdicts}
    assert (counts["cells"], bitwise["bitwise"], bitwise["verdicts"]["bug"]) == (11, True, 1)
    assert "cpu 3 1 0 1 5 torch 2.13.0+cpu" in " ".join(text.split())
    assert "graphs" not in text and "coverage" not in text
    campaign(tmp_path / "db", graphs=[result()])
    assert all(word in dtfuzz("status").out for word in ("graphs", "coverage", "cells on"))
