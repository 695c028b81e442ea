"""Which findings the newest torch that they were tried on no longer has."""

from __future__ import annotations

import sqlite3
from functools import lru_cache

from packaging.version import Version

from dtfuzz.results.finding import Environment, Replay
from dtfuzz.store import records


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
        "SELECT finding, version, result FROM replays WHERE result != ? AND instr(version, ' ') = 0"
        " AND finding = coalesce(?, finding)",
        [Replay.SKIPPED, only],
    )
    # Each finding's last row stands: its newest version, and of two builds of that, a failing one.
    ordered = sorted(rows, key=lambda r: (version_of(records.text(r[1])), r[2] != Replay.PASSES))
    newest = {finding: (version, result) for finding, version, result in ordered}
    passing = {f: version for f, (version, result) in newest.items() if result == Replay.PASSES}
    if not passing:
        return {}
    builds = {
        build: records.load(Environment, stored)
        for build, stored in db.execute("SELECT build, environment FROM campaigns GROUP BY build")
    }
    met_on = "SELECT DISTINCT build FROM hits JOIN campaigns ON id = campaign WHERE finding = ?"
    return {
        finding: version
        for finding, version in passing.items()
        if all(_is_past(builds[build], version) for (build,) in db.execute(met_on, [finding]))
    }


def _is_past(build: Environment, version: str) -> bool:
    """Whether a build is a plain torch older than `version`, so that a pass there means a fix."""
    is_plain = not (build.setup or build.settings)
    return is_plain and version_of(build.torch_version) < version_of(version)
