"""A store's state in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dtfuzz.store.findings import Status
from dtfuzz.store.state import State

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(state: State) -> bytes:
    registry = CollectorRegistry()
    registry.register(_StateCollector(state))
    return generate_latest(registry)


class _StateCollector(Collector):
    def __init__(self, state: State) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        state, totals = self._state, self._state.totals
        graphs = CounterMetricFamily("dtfuzz_graphs", "Graphs run.", labels=["target", "verdict"])
        for target, verdicts in totals.verdicts.items():
            for verdict, count in verdicts.items():
                graphs.add_metric([target, verdict], count)
        yield graphs
        labels = ["build", "target", "bitwise", "verdict"]
        cells = GaugeMetricFamily("dtfuzz_cells", "Cells of the sweep.", labels=labels)
        for sweep in state.sweeps:
            for verdict, count in sweep.verdicts.items():
                cells.add_metric([sweep.build, sweep.target, f"{sweep.bitwise:d}", verdict], count)
        yield cells
        yield CounterMetricFamily("dtfuzz_input_sets", "Input sets run.", totals.input_sets)
        cpu = CounterMetricFamily("dtfuzz_cpu_seconds", "Workers' CPU time.", labels=["phase"])
        for phase, seconds in state.cpu_seconds.items():
            cpu.add_metric([phase], seconds)
        yield cpu
        statuses = {status.value: totals.statuses.get(status, 0) for status in Status}
        yield _gauge("findings", "Findings in the store.", "status", statuses)
        yield _gauge("coverage", "Distinct features reached.", "signal", totals.coverage)
        yield GaugeMetricFamily("dtfuzz_corpus", "Graphs in the corpus.", totals.corpus)
        yield GaugeMetricFamily("dtfuzz_backlog", "Hits to reduce.", totals.backlog)
        yield CounterMetricFamily("dtfuzz_dropped", "Hits given up.", totals.dropped)
        yield GaugeMetricFamily("dtfuzz_running", "1 while a campaign runs.", state.running)
        beat = max((campaign.updated for campaign in state.campaigns), default=0)
        yield GaugeMetricFamily("dtfuzz_heartbeat_timestamp_seconds", "The last write.", beat)
        yield _gauge("workers", "Workers.", "state", Counter(w.state for w in state.workers))
        memory = {worker.name: worker.memory for worker in state.workers}
        yield _gauge("worker_memory_bytes", "Resident memory.", "worker", memory)
        restarts = {worker.name: worker.restarts for worker in state.workers}
        yield _gauge("worker_restarts", "Sandboxes lost in this campaign.", "worker", restarts)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"dtfuzz_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
