"""What `dtfuzz run` shows while it works: a live screen on a terminal, plain lines elsewhere."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dtfuzz.campaign.progress import Observer, Progress, RunOptions
from dtfuzz.report.detail import tagged_title
from dtfuzz.report.text import counted, length_of_time, one_line
from dtfuzz.results.finding import Case
from dtfuzz.store.findings import Summary

PLAIN_SECONDS = 30  # between status lines in a log
_LIVE_SECONDS = 0.5
_BAR = 20  # characters
_ID_DIGITS = 8
_LISTED = 20  # findings of each sort, in the summary


class Screen(Observer):
    def __init__(self, plan: RunOptions) -> None:
        self._plan = plan
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._live = (
            Live(console=self._console, auto_refresh=False, transient=True) if is_live else None
        )
        self._shown = time.monotonic()
        self._listed = 0.0  # when the sweep's cells were
        self.cases: dict[str, list[Case]] = {}  # by finding

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def notice(self, message: str) -> None:
        self._console.print(one_line(message), soft_wrap=True)

    def case(self, finding_id: str, case: Case, is_news: bool, report: str | None) -> None:
        if not self._plan.attribute:
            self.cases.setdefault(finding_id, []).append(case)
        if is_news:
            line = f"{finding_id[:_ID_DIGITS]} {case.target} {case.judgement.kind}: {case.title}"
            self.notice(f"known {line} [{report}]" if report else f"new {line}")

    def tick(self, progress: Progress) -> None:
        if time.monotonic() - self._shown < (_LIVE_SECONDS if self._live else PLAIN_SECONDS):
            return
        self._shown = time.monotonic()
        rows = self.rows(progress)
        if self._live:
            lines = (
                Text.assemble((f"{name:<10}", "bold"), one_line(text))
                for name, text in rows.items()
            )
            self._live.update(Text("\n").join((Text(), *lines)), refresh=True)
        else:
            self.notice(
                " | ".join(f"{name} {text}" for name, text in rows.items() if name != "testing")
            )

    def rows(self, progress: Progress) -> dict[str, str]:
        now, limit = time.monotonic(), self._plan.seconds
        elapsed = now - progress.started
        clock = length_of_time(elapsed) + (
            f", {length_of_time(max(limit - elapsed, 0))} left" if limit else ""
        )
        if progress.environment is None:
            return {"time": clock, "workers": "starting; the first start builds C++ headers"}
        last = progress.last_new and f", the last {length_of_time(now - progress.last_new)} ago"
        targets = ", ".join(progress.targets)
        goal = (
            f" of {self._plan.graphs}" if self._plan.graphs and len(progress.targets) == 1 else ""
        )
        rows = {
            "testing": f"torch {progress.environment.torch_version} on {targets}, "
            f"{len(progress.workers)} workers, seed {self._plan.seed}",
            "time": clock,
            "graphs": f"{progress.graphs}{goal} ({progress.graphs / elapsed:.1f}/s), "
            f"{progress.input_sets} input sets",
            "coverage": ", ".join(
                f"{count} {signal}" for signal, count in progress.coverage.items()
            ),
            "findings": f"{progress.findings} ({len(progress.new) - len(progress.known)} new, "
            f"{len(progress.known)} known upstream{last or ''})",
            "hits": f"{progress.backlog} to reduce, {progress.dropped} dropped",
        }
        if self._plan.sweep:
            rows["sweep"] = self._sweep_row(progress, now)
        if not self._plan.searches:
            rows["testing"] = rows["testing"].rpartition(", seed")[0]
            del rows["graphs"], rows["coverage"]
        if aim := progress.aim:
            rows["aim"] = f"{len(aim.reached)} statements reached, {len(aim.unreached)} not"
        return rows

    def _sweep_row(self, progress: Progress, now: float) -> str:
        done, left = progress.cells, progress.remaining
        if left is None:
            return f"{counted(done, 'cell')}; listing the others"
        self._listed = self._listed or now
        filled = _BAR * done // (done + left) if left else _BAR
        text = f"[{'#' * filled}{'-' * (_BAR - filled)}] {done:,} of {counted(done + left, 'cell')}"
        pace = (now - self._listed) / done if done else 0
        return f"{text}, about {length_of_time(left * pace)} left" if left * pace else text

    def summarise(self, progress: Progress, ranked: Sequence[Summary]) -> None:
        """What this run found, with what is known upstream set apart, then its counts."""
        groups = {
            "known upstream": [finding for finding in ranked if finding.upstream],
            "new": [finding for finding in ranked if not finding.upstream],
        }
        for heading, findings in groups.items():
            if findings:
                self.notice(f"{counted(len(findings), 'finding')}, {heading}:")
            for finding in findings[:_LISTED]:
                self._console.print(f"  {finding.id}  {tagged_title(finding)}", soft_wrap=True)
            if len(findings) > _LISTED:
                self.notice("`dtfuzz triage --since last` lists them all")
        if self._plan.reproducers:
            titles = dict.fromkeys(case.title for own in self.cases.values() for case in own)
            self.notice(f"{counted(len(titles), 'failing sibling')}{':' * bool(titles)}")
            for title in titles:
                self._console.print(f"  {one_line(title)}", soft_wrap=True)
        if missed := progress.aim and progress.aim.unreached:
            rest = f" and {len(missed) - _LISTED} more" if len(missed) > _LISTED else ""
            self.notice(f"never reached: {' '.join(missed[:_LISTED])}{rest}")
        for name, text in self.rows(progress).items():
            self._console.print(f"{name:<10}{one_line(text)}", soft_wrap=True)
