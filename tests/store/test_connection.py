"""Each way that a store can be unusable gets one line that says why, and loses nothing."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from dtfuzz.errors import UserError
from dtfuzz.store import connection, schema
from dtfuzz.store.connection import reading
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, listed, sql

HOLDER = """
import sys
from pathlib import Path
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, CampaignWriter, case

writer = CampaignWriter(Path(sys.argv[1]))
writer.begin(1, {}, ENVIRONMENT)
writer.record_case(case("committed"), [])
with writer.transaction():
    writer.record_case(case("in flight"), [])
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    campaign(tmp_path / "db", case())
    return tmp_path / "db"


def assert_refused(path, cause):
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    before, beside = path.read_bytes(), set(path.parent.iterdir())
    for attempt in (listed, lambda path: campaign(path, case("b"))):
        with pytest.raises(UserError, match=cause):
            attempt(path)
    assert (path.read_bytes(), set(path.parent.iterdir())) == (before, beside)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes").write_text("These are somebody's notes. " * 10)
    assert_refused(tmp_path / "notes", "not an SQLite database")
    sql(tmp_path / "theirs", "CREATE TABLE findings (id)")
    assert_refused(tmp_path / "theirs", "another program's")


def test_paths_that_cannot_be_a_store(tmp_path):
    with pytest.raises(UserError, match="not a regular file"):
        CampaignWriter(tmp_path)
    with pytest.raises(UserError, match="there is no folder"):
        CampaignWriter(tmp_path / "missing" / "db")
    with pytest.raises(UserError, match="there is no store"):
        listed(tmp_path / "db")
    assert list(tmp_path.iterdir()) == []


def test_a_newer_store(path):
    sql(path, "PRAGMA user_version = 999")
    assert_refused(path, "newer dtfuzz")


def test_a_corrupt_store(path):
    os.truncate(path, path.stat().st_size // 2)
    assert_refused(path, "corrupt")


def test_sql_that_comes_with_a_store_is_never_run(path):
    sql(path, "CREATE TRIGGER wipe AFTER INSERT ON hits BEGIN DELETE FROM cases; END")
    assert_refused(path, "trigger")
    sql(path, "DROP TRIGGER wipe")
    sql(path, "ALTER TABLE findings RENAME TO moved")
    sql(path, "CREATE VIEW findings AS SELECT * FROM moved")
    assert_refused(path, "lacks the table findings")


def test_a_locked_store(path, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(UserError, match="locked"):
            campaign(path)
        assert len(listed(path)) == 1


def test_a_full_disk(path):
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        writer._db.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk
        with pytest.raises(UserError, match="disk is full"):
            writer.record_case(case("b", kernel="x" * 50_000), [])
    assert [f.signature for f in listed(path)] == ["a"]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_one_campaign_at_a_time_and_a_killed_one_leaves_no_lock(path, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(UserError, match="in use by another dtfuzz"):
            CampaignWriter(path)
        holder.kill()
    campaign(path)
    assert {f.signature for f in listed(path)} == {"a", "committed"}


@pytest.mark.parametrize(
    ("system", "mode"), [("ext4", "wal"), ("nfs4", "delete"), ("lustre", "delete")]
)
def test_no_write_ahead_log_on_a_network_file_system(path, monkeypatch, system, mode):
    mounts = {"/": "nfs", str(path.parent): system, f"{path.parent}x": "nfs"}
    partitions = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    campaign(path, case("b"))
    assert sql(path, "PRAGMA journal_mode") == [(mode,)]
    assert len(listed(path)) == 2


def test_an_older_store_is_migrated_all_or_nothing(path, monkeypatch):
    def add_column(db):
        db.table("findings").add_column("extra", str)

    def fail(db):
        db.execute("SELECT * FROM nowhere")

    current = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, add_column, fail])
    with pytest.raises(UserError):
        listed(path)
    assert sql(path, "PRAGMA user_version") == [(len(current),)]
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, add_column])
    with reading(path) as db:
        assert db.execute("SELECT signature, extra FROM findings").fetchall() == [("a", None)]


def test_a_merge_backs_up_what_a_killed_campaign_left_in_the_log(path, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline()
        holder.kill()
    assert len(listed(shutil.copy(path, path.with_name("copy")))) == 1
    assert dtfuzz("merge", path, "--db", path.with_name("backup")).code == 0
    assert len(listed(path)) == 2 and listed(path.with_name("backup")) == listed(path)
