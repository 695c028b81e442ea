"""A store's state in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from dtfuzz.store.findings import Status
from dtfuzz.store.state import State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(state: State) -> bytes:
    totals, workers, families = state.totals, state.workers, []

    def add(name: str, meaning: str, values: Any, *labels: str) -> None:
        """`values` is one number, or a number for each label or tuple of labels."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        families.append(family := kind(f"dtfuzz_{name}", meaning, labels=labels))
        for key, value in values.items() if labels else [((), values)]:
            family.add_metric(key if isinstance(key, tuple) else [key], value)

    graphs = {(t, v): n for t, own in totals.verdicts.items() for v, n in own.items()}
    add("graphs_total", "Graphs run.", graphs, "target", "verdict")
    cells = {
        (sweep.build, sweep.target, f"{sweep.bitwise:d}", verdict): count
        for sweep in state.sweeps
        for verdict, count in sweep.verdicts.items()
    }
    add("cells", "Cells of the sweep.", cells, "build", "target", "bitwise", "verdict")
    add("input_sets_total", "Input sets run.", totals.input_sets)
    add("cpu_seconds_total", "Workers' CPU time.", state.cpu_seconds, "phase")
    add("findings", "Findings in the store.", dict.fromkeys(Status, 0) | totals.statuses, "status")
    add("coverage", "Distinct features reached.", totals.coverage, "signal")
    add("corpus", "Graphs in the corpus.", totals.corpus)
    add("backlog", "Hits to reduce.", totals.backlog)
    add("dropped_total", "Hits given up.", totals.dropped)
    add("running", "1 while a campaign runs.", state.running)
    beat = max((campaign.updated for campaign in state.campaigns), default=0)
    add("heartbeat_timestamp_seconds", "The last write.", beat)
    add("workers", "Workers.", Counter(worker.state for worker in workers), "state")
    add("worker_memory_bytes", "Resident memory.", {w.name: w.memory for w in workers}, "worker")
    restarts = {worker.name: worker.restarts for worker in workers}
    add("worker_restarts", "Sandboxes lost in this campaign.", restarts, "worker")
    return generate_latest(SimpleNamespace(collect=lambda: families))
