"""A long campaign, sweep included, whose processes are killed. It must come to no harm.

The coordinator's kills all fall in the first half, so that the second half is one unbroken
process in which a leak would show. Whenever the campaign is seen over its memory cap, its largest
process is killed, as the system would do. Arguments after `--` go to `dtfuzz run`.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from dtfuzz import spelling
from dtfuzz.errors import UserError
from dtfuzz.store import backlog, progress
from dtfuzz.store.connection import reading
from dtfuzz.workers.allotment import WORKER_MEMORY
from dtfuzz.workers.sweeping import LOST

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

MB = 2**20
# Memory and caches are saw-toothed, since sandboxes are recycled; this much is not a trend.
FLAT_GROWTH, FLAT_SLACK = 1.1, 32 * MB
MIN_TREND_SECONDS = 10 * 60  # a quarter of a shorter run holds too few jobs to compare
MIN_RATE_SECONDS = 400  # of CPU: a dozen jobs, whose costs differ by a sixth from one to the next
STOP_SECONDS = 10
STALL_SECONDS = 15 * 60
SAMPLE_SECONDS = 2
KILL_WORDS = re.compile(r'(?:SIGKILL|\b[Kk]illed\b|\bterminated\b|exit 255)[^"]*')
# What a store may never lose, once it has had it.
KEPT = {
    "findings": "SELECT id FROM findings",
    "corpus entries": "SELECT id FROM corpus",
    "cells": "SELECT target || ' ' || name FROM cells",
    "findings of cells": "SELECT name || ' ' || finding FROM cells WHERE finding IS NOT NULL",
}


@dataclass(frozen=True)
class Sample:
    at: float
    memory: int = 0
    disk: int = 0
    graphs: int = 0
    drawn: int = 0  # the graphs that are not seeds
    cells: int = 0
    fuzzing: float = 0  # CPU-seconds
    sweeping: float = 0
    working: float = 0  # CPU-seconds of every kind of job


def session(leader):
    """The live processes that descend from `leader`, even those that have lost their parent."""
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


def orphans(leader):
    deadline = time.monotonic() + STOP_SECONDS
    while (left := session(leader)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return left


def total(measure, items):
    amount = 0
    for item in items:
        with contextlib.suppress(OSError, psutil.Error):  # processes and files come and go
            amount += measure(item)
    return amount


def proportional_memory(process):
    """The pages that forked processes share count once."""
    return process.memory_full_info().pss


class Soak:
    def __init__(self, args, db, scratch):
        self.args, self.db, self.scratch = args, db, scratch
        self.random = random.Random(args.seed)
        self.samples = [Sample(time.monotonic())]
        self.kept = {name: set() for name in KEPT}
        self.victims, self.misses = [], []
        self.over_cap = 0
        self.next_kill = time.monotonic() + args.kill_every

    def say(self, words):
        print(f"[soak {time.monotonic() - self.samples[0].at:5.0f}s] {words}", flush=True)

    def miss(self, words):
        if words not in self.misses:
            self.misses.append(words)
            self.say(f"MISS: {words}")

    def run(self):
        args, started = self.args, self.samples[0].at
        for leg in range(1, args.restarts + 1):
            self.leg(started + args.time / 2 * leg / (args.restarts + 1), signal.SIGKILL)
        self.leg(started + args.time, signal.SIGTERM)

    def leg(self, until, ending):
        args = self.args
        flags = ["--db", self.db, "--scratch", self.scratch, "--seed", args.seed]
        command = [args.python, "-m", "dtfuzz", "run", *flags, "--workers", args.workers, "--json"]
        cells_before = self.read_store()["cells"] if self.samples[-1].working else 0
        coordinator = subprocess.Popen(
            [*map(str, command), *args.extra], stdout=subprocess.PIPE, start_new_session=True
        )
        try:
            self.torment(coordinator, until, must_recover=ending is signal.SIGTERM)
            if coordinator.poll() is not None:
                self.miss(f"the campaign ended by itself, with status {coordinator.returncode}")
                return
            self.say(f"{ending.name} to the coordinator")
            coordinator.send_signal(ending)
            status = coordinator.wait(STOP_SECONDS)
            if ending is signal.SIGTERM and status != 0:
                self.miss(f"the campaign ended with status {status} on SIGTERM")
            elif ending is signal.SIGTERM:
                self.check_sweep(json.loads(coordinator.stdout.readline()), cells_before)
        except subprocess.TimeoutExpired:
            self.miss(f"the campaign outlived {ending.name} by {STOP_SECONDS} s")
        finally:
            coordinator.kill()
            coordinator.wait()
            for process in orphans(coordinator.pid):
                with contextlib.suppress(psutil.Error):
                    self.miss(f"orphaned: {process.name()} ({process.pid})")
                    process.kill()

    def torment(self, coordinator, until, must_recover):
        """Until the time is up and the campaign has shown that it works."""
        at_start = at_kill = self.samples[-1].working
        worked, killed = time.monotonic(), False
        while coordinator.poll() is None:
            time.sleep(SAMPLE_SECONDS * self.random.uniform(0.5, 1.5))
            before, now = self.samples[-1], self.sample(coordinator.pid)
            worked = now.at if now.working > before.working else worked
            if now.at - worked > STALL_SECONDS:
                self.miss(f"no job was finished in {STALL_SECONDS} s")
                return
            if now.memory > self.args.cap * self.args.workers * MB:
                self.kill_the_largest(coordinator.pid)
            if now.working == at_start:
                continue
            if now.at >= self.next_kill and (now.at < until or not killed):
                self.kill_a_worker(coordinator.pid)
                at_kill, killed = now.working, True
                self.next_kill = max(self.next_kill, now.at - SAMPLE_SECONDS) + self.args.kill_every
            elif now.at >= until and (now.working > at_kill or not must_recover):
                return

    def kill_a_worker(self, leader):
        """Any descendant will do: a sandbox, its forked copy, a compiler, the template."""
        candidates = [process for process in session(leader) if process.pid != leader]
        for victim in self.random.sample(candidates, len(candidates)):
            with contextlib.suppress(psutil.Error):
                name, memory = victim.name(), victim.memory_info().rss
                victim.kill()
                self.victims.append(name)
                self.say(f"SIGKILL to {name} ({victim.pid}, {memory / MB:.0f} MB)")
                return

    def kill_the_largest(self, leader):
        victim = max(session(leader), key=lambda process: total(proportional_memory, [process]))
        with contextlib.suppress(psutil.Error):
            victim.kill()
            self.over_cap += 1
            self.say(f"over the memory cap: SIGKILL to {victim.pid}")

    def sample(self, leader):
        files = [Path(root, name) for root, _, names in os.walk(self.scratch) for name in names]
        disk = total(lambda path: path.lstat().st_size, [*files, self.db, Path(f"{self.db}-wal")])
        memory = total(proportional_memory, session(leader))
        try:
            counts = self.read_store()
        except UserError:
            if self.samples[-1].working:
                raise
            counts = {}  # it is still being made
        sample = Sample(time.monotonic(), memory, disk, **counts)
        if sample.graphs < self.samples[-1].graphs:
            self.miss("the count of graphs went down")
        self.samples.append(sample)
        return sample

    def read_store(self):
        """Check that nothing has been lost, and return the counts of a sample."""
        with reading(self.db) as db:
            for name, seen in self.kept.items():
                now = {key for (key,) in db.execute(KEPT[name])}
                if lost := seen - now:
                    self.miss(f"lost {name}: {', '.join(sorted(lost)):.500}")
                seen |= now
            for (text,) in db.execute(
                "SELECT title || details FROM cases UNION ALL SELECT hit FROM backlog"
                " UNION ALL SELECT note FROM cells WHERE note IS NOT NULL"
            ):
                if match := KILL_WORDS.search(text):
                    self.miss(f"a kill was filed as a result: {match[0]}")
            totals, counters = progress.totals(db), progress.tallies(db, progress.Topic.COUNTER)
            (seeds,) = db.execute(
                "SELECT count(*) FROM corpus WHERE origin != 'campaign' AND features != '[]'"
            ).fetchone()
        return {
            "graphs": totals.graphs,
            "drawn": totals.graphs - seeds * len(totals.verdicts),
            "cells": totals.cells,
            "fuzzing": counters.get("cpu.fuzz", 0),
            "sweeping": counters.get("cpu.sweep", 0),
            "working": sum(n for name, n in counters.items() if name.startswith("cpu.")),
        }

    def check_sweep(self, summary, cells_before):
        """Every cell that the last campaign judged is new, and no kill has cost one its verdict."""
        cells = self.read_store()["cells"]
        if summary["cells"] != (new := cells - cells_before):
            self.miss(f"the last campaign judged {summary['cells']} cells, and stored {new}")
        if summary["remaining"] != 0 and not new and self.args.time >= MIN_TREND_SECONDS:
            self.miss("the sweep did not go on")
        with reading(self.db) as db:
            for (name,) in db.execute("SELECT name FROM cells WHERE note = ?", [LOST]):
                self.miss(f"a kill left {name} unjudged")
            waiting = {hit.group for _, hit in backlog.load(db, range(backlog.last_id(db) + 1))}
            query = "SELECT name, signature FROM cells WHERE verdict = 'bug' AND finding IS NULL"
            for name, group in db.execute(query):
                if group not in waiting:
                    self.miss(f"{name} fails, and has neither a finding nor a hit to reduce")

    def check_store(self):
        self.read_store()
        with reading(self.db) as db:
            (integrity,) = db.execute("PRAGMA integrity_check").fetchone()
            campaigns = db.execute(
                "SELECT id, next_index FROM campaigns WHERE seed = ? ORDER BY started",
                [str(self.args.seed)],
            ).fetchall()
            handed_out = 0
            for campaign, next_index in campaigns:
                (graphs,) = db.execute(
                    "SELECT coalesce(max(n), 0) FROM (SELECT total(amount) n FROM tallies"
                    " WHERE topic = 'graphs' AND campaign = ?"
                    " GROUP BY substr(name, 1, instr(name, '|')))",
                    [campaign],
                ).fetchone()
                # One that had gone back over old indices would have run more graphs than new ones.
                if graphs > (new := max(0, next_index - handed_out)):
                    self.miss(f"campaign {campaign} ran {graphs:.0f} graphs on {new} new indices")
                handed_out = max(handed_out, next_index)
        if integrity != "ok":
            self.miss(f"integrity check: {integrity}")
        if left := [path.name for path in self.scratch.glob("dtfuzz-sandbox-*")]:
            self.miss(f"left in the scratch folder: {' '.join(left)}")
        print(f"{len(campaigns)} campaigns, {len(self.victims)} worker processes killed")
        print(f"{self.over_cap} more killed for passing the memory cap")
        print(f"{self.samples[-1].graphs} graphs on {handed_out} indices")
        print(", ".join(f"{len(seen)} {name}" for name, seen in self.kept.items()))
        print(f"store {self.db.stat().st_size / MB:.1f} MB, integrity check: {integrity}")

    def check_trends(self):
        """Check that memory and disk are flat, and return the figures of the rates."""
        first, span = self.samples[0].at, self.samples[-1].at - self.samples[0].at
        if self.args.time < MIN_TREND_SECONDS:
            print("too short to judge memory, disk and rate")
            return {}
        third, late = (
            [s for s in self.samples if n / 4 <= (s.at - first) / span <= (n + 1) / 4]
            for n in (2, 3)
        )
        for name in ("memory", "disk"):
            before, after = (statistics.mean(getattr(s, name) for s in q) for q in (third, late))
            peak = max(getattr(s, name) for s in self.samples)
            print(
                f"{name}: mean {before / MB:.0f} MB in the third quarter, {after / MB:.0f} MB in "
                f"the fourth; peak {peak / MB:.0f} MB"
            )
            if after > before * FLAT_GROWTH + FLAT_SLACK:
                self.miss(f"{name} is not flat")
        figures = {
            "late rate over early rate": slowing(self.samples, "drawn", "fuzzing"),
            "late sweep over early sweep": slowing(self.samples, "cells", "sweeping"),
        }
        return {name: ratio for name, ratio in figures.items() if ratio is not None}


def slowing(samples, count, clock):
    """The rate in the second half of one phase's CPU time, over that in the first.

    The wall rate would move with other load, and with the share spent on reducing. Seeds are not
    counted: they are a fifth of a new store's graphs, and cost a fraction of the others.
    """
    points = [(getattr(sample, clock), getattr(sample, count)) for sample in samples]
    seconds, done = points[-1]
    if seconds < MIN_RATE_SECONDS:
        print(f"{seconds:.0f} CPU-seconds of {clock} are too few to judge its rate")
        return None
    half, early = min(points, key=lambda point: abs(point[0] - seconds / 2))
    before, after = early / half, (done - early) / (seconds - half)
    print(f"{clock}: {before:.2f} a CPU-second over {early}, then {after:.2f} over {done - early}")
    return after / before if before else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=spelling.duration, default="40m")
    parser.add_argument("--kill-every", type=spelling.duration, default="1m", metavar="T")
    parser.add_argument("--restarts", type=int, default=5, help="kills of the coordinator")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cap", type=int, default=WORKER_MEMORY // MB, help="MB for each worker")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--db", type=Path, help="keep the store here; it must be new")
    parser.add_argument("--python", default=sys.executable, help="runs the campaign")
    parser.add_argument("extra", nargs="*", metavar="-- RUN-ARGUMENTS")
    args = parser.parse_args()
    if args.db and args.db.exists():
        parser.error(f"{args.db} exists, and its counts would distort the early rate")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the campaign is ended too
    with tempfile.TemporaryDirectory(prefix="dtfuzz-soak-") as folder:
        soak = Soak(args, args.db or Path(folder, "soak.db"), Path(folder, "scratch"))
        soak.run()
        soak.check_store()
        trend = soak.check_trends()
    for miss in soak.misses:
        print(f"MISS: {miss}")
    return report({"harms": len(soak.misses), **trend})


if __name__ == "__main__":
    sys.exit(main())
