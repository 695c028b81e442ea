"""Each way that a store can be unusable gets one line that says why, and loses nothing."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from dtfuzz.errors import UserError
from dtfuzz.store import connection, schema
from dtfuzz.store.connection import reading
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, listed, sql
from tests.store.test_released import every_store, unpacked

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


def test_an_older_store_is_migrated_all_or_nothing(tmp_path, monkeypatch):
    old = unpacked("1", tmp_path)
    before = sql(old, "SELECT sql FROM sqlite_master")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "SELECT * FROM nowhere"])
    with pytest.raises(UserError, match="nowhere"):
        CampaignWriter(old)
    assert sql(old, "PRAGMA user_version") == [(1,)]
    assert sql(old, "SELECT sql FROM sqlite_master") == before


@every_store
def test_a_new_store_has_the_tables_and_indices_of_a_migrated_one(version, path, tmp_path):
    def layout(store):
        columns = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c"
        indices = (
            "SELECT i.name, i.[unique], c.* FROM sqlite_master m,"
            " pragma_index_list(m.name) i, pragma_index_info(i.name) c"
        )
        return set(sql(store, columns)), set(sql(store, indices))

    CampaignWriter(old := unpacked(version, tmp_path)).close()
    assert layout(path) == layout(old)


def test_a_read_that_fails_in_a_campaign_names_the_store(path):
    sql(path, "UPDATE triggers SET pattern = 'x'")
    with pytest.raises(UserError, match="db is damaged"), CampaignWriter(path) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        writer.knowledge()
    campaign(path)  # its lock is free


def test_a_merge_backs_up_what_a_killed_campaign_left_in_the_log(path, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline()
        holder.kill()
    assert len(listed(shutil.copy(path, path.with_name("copy")))) == 1
    assert dtfuzz("merge", path, "--db", path.with_name("backup")).code == 0
    assert len(listed(path)) == 2 and listed(path.with_name("backup")) == listed(path)


@pytest.fixture(params=["read-only file", "read-only folder", "network"])
def unshared(request, monkeypatch):
    """Reads a store as one that cannot share its writer's memory. No mode bits bind root."""

    @contextmanager
    def read(path):
        barred = {"read-only file": path, "read-only folder": path.parent}.get(request.param)
        with ExitStack() as stack:
            with monkeypatch.context() as patch:
                patch.setattr(os, "access", lambda asked, mode: asked != barred)
                patch.setattr(connection, "on_network", lambda path: barred is None)
                db = stack.enter_context(reading(path))
            yield db

    return read


def signatures(db):
    return {signature for (signature,) in db.execute("SELECT signature FROM findings")}


@every_store
def test_a_store_that_cannot_be_written_is_read_with_no_file_made(version, tmp_path, unshared):
    old = unpacked(version, tmp_path)
    before = old.read_bytes()
    with unshared(old) as db:
        assert signatures(db) and db.execute("SELECT * FROM cells").fetchall() == []
        assert list(tmp_path.iterdir()) == [old]
    assert old.read_bytes() == before


def test_an_unlocked_read_that_a_write_overlaps_is_refused(path, unshared):
    with pytest.raises(UserError, match="changed while it was being read"), unshared(path):
        campaign(path, case("b", kernel="x" * 50_000))
    with unshared(path) as db:
        assert signatures(db) == {"a", "b"}


def test_a_log_is_read_without_its_shared_memory(path, unshared, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        writer.record_case(case("in the log"), [])
        copies = {Path(shutil.copy(f"{path}{suffix}", folder)) for suffix in ("", "-wal")}
    with unshared(folder / "db") as db:
        assert signatures(db) == {"a", "in the log"}
        assert set(folder.iterdir()) == copies


def test_a_store_with_a_rollback_journal_is_read_under_its_locks(path, unshared):
    sql(path, "PRAGMA journal_mode = DELETE")
    with (
        unshared(path),
        unshared(path),
        closing(sqlite3.connect(path, timeout=0)) as writer,
        pytest.raises(sqlite3.OperationalError, match="locked"),
    ):
        writer.execute("BEGIN EXCLUSIVE")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_slurm_recipe_keeps_its_results_when_it_is_cancelled(tmp_path, pytestconfig, stop):
    """Its `dtfuzz run` is played by a writer that has one finding and waits."""
    root = pytestconfig.rootpath
    (recipe,) = re.findall(
        "```sh\n(#!/bin/bash.*?)```", (root / "docs/service.md").read_text(), re.S
    )
    holder = HOLDER.replace("sys.argv[1]", "sys.argv[sys.argv.index('--db') + 1]")
    script = tmp_path / "dtfuzz"
    script.write_text(f"#!{sys.executable}\nimport sys; sys.path[0] = {str(root)!r}\n{holder}")
    script.chmod(0o755)
    (tmp_path / "results").mkdir()
    environ = os.environ | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    environ["PATH"] = f"{tmp_path}{os.pathsep}{environ['PATH']}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path, "env": environ}
    with subprocess.Popen(["bash", "-c", recipe], process_group=0, **pipes) as job:
        assert job.stdout.readline()
        os.killpg(job.pid, stop)
        job.wait()
    assert dtfuzz("merge", *tmp_path.glob("results/*.db"), "--db", tmp_path / "all.db").code == 0
    assert [f.signature for f in listed(tmp_path / "all.db")] == ["committed"]
