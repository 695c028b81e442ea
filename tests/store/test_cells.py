"""Schema 2: the sweep's cells, and the released stores that have no table for them."""

import shutil

import pytest

from dtfuzz.errors import UserError
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import cells, schema
from dtfuzz.store.connection import reading
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import CELLS, campaign, case, cell, contents, listed, sql, sweep
from tests.store.test_released import ask, every_store, unpacked

A, B = map(id_of, "ab")


@pytest.fixture
def path(tmp_path):
    sweep(tmp_path / "swept.db", *CELLS)
    return tmp_path / "swept.db"


def rows(path, **wanted):
    with reading(path) as db:
        return list(cells.rows(db, **wanted))


def findings(path):
    return {row.cell: row.finding for row in rows(path) if row.verdict is Verdict.BUG}


@every_store
def test_reading_does_not_migrate_a_released_store(version, tmp_path):
    old = unpacked(version, tmp_path)
    before, first = old.read_bytes(), listed(old)[0].id
    assert ask("status", old)["sweeps"] == ask(f"triage show {first}", old)["cells"] == []
    assert ask("triage --dtype fp32,int64,bf16", old) and rows(old) == []
    assert (old.read_bytes(), list(tmp_path.iterdir())) == (before, [old])


@every_store
def test_a_writer_migrates_a_released_store_whole(version, tmp_path):
    old = unpacked(version, tmp_path)
    before = contents(old)
    workers = {(*row, "") for row in before["workers"]}
    CampaignWriter(old).close()
    assert sql(old, "PRAGMA user_version") == [(len(schema.MIGRATIONS),)]
    assert contents(old) == before | {"cells": set(), "workers": workers}
    sweep(old, *CELLS)
    assert len(rows(old)) == len(CELLS)


@every_store
def test_released_and_swept_stores_merge_either_way(version, path, tmp_path):
    old, new = unpacked(version, tmp_path), shutil.copy(path, tmp_path / "new.db")
    before, ids = old.read_bytes(), {f.id for f in listed(old, statuses=()) + listed(path)}
    assert dtfuzz("merge", old, "--db", new).code == 0
    assert old.read_bytes() == before
    assert dtfuzz("merge", path, "--db", old).code == 0
    for merged in (old, new):
        assert {f.id for f in listed(merged, statuses=())} == ids
        assert rows(merged) == rows(path)


def test_cells_survive_a_merge_and_a_repeat_changes_nothing(path, tmp_path):
    merged = tmp_path / "merged.db"
    assert dtfuzz("merge", path, "--db", merged, "--json").json["added"]["cells"] == len(CELLS)
    once = contents(merged)
    assert once["cells"] == contents(path)["cells"]
    assert dtfuzz("merge", path, "--db", merged).code == 0
    assert contents(merged) == once


def test_merged_cells_take_the_id_that_their_finding_has_here(path, tmp_path):
    campaign(tmp_path / "here.db", case("older", "a"))
    dtfuzz("merge", path, "--db", tmp_path / "here.db")
    assert set(findings(tmp_path / "here.db").values()) == {id_of("older"), B}


@pytest.mark.parametrize("direction", [1, -1])
def test_a_merge_gives_a_whole_group_the_finding_that_one_store_has(path, tmp_path, direction):
    waiting = tmp_path / "waiting.db"
    sweep(waiting, CELLS[0], cell("div", group="a"), reduces=False)
    source, destination = (path, waiting)[::direction]
    dtfuzz("merge", source, "--db", destination)
    assert findings(destination) == findings(path) | {"values/div/bf16/forward/x": A}


def test_cells_follow_a_duplicate_until_that_is_undone(path):
    before = findings(path)
    dtfuzz("triage", "dup", B, A, "--db", path)
    assert findings(path) == dict.fromkeys(before, A)
    assert len(rows(path, finding=A)) == len(before)
    assert [f["id"] for f in ask("triage --op elu", path)] == [A]
    dtfuzz("triage", "mark", B, "open", "--db", path)
    assert findings(path) == before


@pytest.mark.parametrize(
    "change",
    [
        *(f"{column} = 'odd'" for column in ("cell_table", "dtype", "mode", "verdict", "max_ulp")),
        *(f"{column} = x'ff00'" for column in ("name", "op", "note")),
        *("target = 'a:b:c:d'", "max_ulp = -1"),
    ],
)
def test_a_damaged_cell_is_refused_in_one_line(path, tmp_path, change):
    sql(path, f"UPDATE cells SET {change} WHERE name = '{CELLS[0].cell.name}'")
    with pytest.raises(UserError, match=r"swept\.db is damaged"):
        rows(path)
    assert dtfuzz("triage", "show", A, "--db", path).refused("swept.db is damaged")
    assert dtfuzz("merge", path, "--db", tmp_path / "merged.db").refused("swept.db is damaged")


@pytest.mark.parametrize(
    "change", ["build = x'ff'", "bitwise = 7", "signature = x'ff'", "finding = '0123456789'"]
)
def test_a_merge_checks_the_columns_that_are_never_shown(path, tmp_path, change):
    sql(path, f"UPDATE cells SET {change} WHERE finding = '{A}'")
    assert dtfuzz("merge", path, "--db", tmp_path / "merged.db").refused("swept.db is damaged")
