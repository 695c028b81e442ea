"""Which findings the newest torch that they were tried on no longer has."""

from __future__ import annotations

import sqlite3
from functools import lru_cache
from typing import NamedTuple, Self

from packaging.version import Version

from dtfuzz.results.finding import Environment, Replay
from dtfuzz.store import records


class Column(NamedTuple):
    """What a replay ran on. Its text is the key under which the result is stored."""

    version: str
    options: str = ""  # --setup and --inductor
    machine: str = ""  # the CPU's vector extension, or the accelerator; releases to 0.2 kept none

    @classmethod
    def parse(cls, text: str) -> Self:
        build, _, machine = text.partition(" @ ")
        version, _, options = build.partition(" ")
        return cls(version, options, machine)

    def __str__(self) -> str:
        return " @ ".join(filter(None, [f"{self.version} {self.options}".strip(), self.machine]))


@lru_cache(maxsize=256)
def version_of(column: str) -> Version:
    """The torch version in a replay's column, which may go on with the options that it ran with."""
    try:
        return Version(Version(column.partition(" ")[0]).public)
    except ValueError:
        return Version("0")


def gone(db: sqlite3.Connection, only: str | None = None) -> dict[str, str]:
    """By finding, the plain torch that it passes on, if that is newer than all where it failed."""
    rows = db.execute(
        "SELECT finding, version, result FROM replays WHERE result != ?"
        " AND finding = coalesce(?, finding)",
        [Replay.SKIPPED, only],
    )
    # Each finding's last row stands: its newest version, and of two builds of that, a failing one.
    ordered = sorted(rows, key=lambda r: (version_of(records.text(r[1])), r[2] != Replay.PASSES))
    plain = ((finding, Column.parse(key), result) for finding, key, result in ordered)
    newest = {finding: (column, result) for finding, column, result in plain if not column.options}
    passing = {f: column for f, (column, result) in newest.items() if result == Replay.PASSES}
    if not passing:
        return {}
    builds = {
        build: records.load(Environment, stored)
        for build, stored in db.execute("SELECT build, environment FROM campaigns GROUP BY build")
    }
    met_on = "SELECT DISTINCT build FROM hits JOIN campaigns ON id = campaign WHERE finding = ?"
    return {
        finding: column.version
        for finding, column in passing.items()
        if all(_is_past(builds[build], column) for (build,) in db.execute(met_on, [finding]))
    }


def _is_past(build: Environment, column: Column) -> bool:
    """Whether a build is a plain, older torch on that machine, so that a pass there means a fix."""
    is_plain = not (build.setup or build.settings)
    is_alike = column.machine in ("", build.cpu, *build.devices)
    return is_plain and is_alike and version_of(build.torch_version) < version_of(column.version)
