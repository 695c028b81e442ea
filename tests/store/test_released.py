"""Stores that releases wrote open whole, and commands still say of them what they said.

`released/N.db.xz` is a real store of schema N, with every table in use, and never changes;
`N-V.db.xz` is one that release V wrote. With the writing code on the path,
`python -m tests.store.test_released NAME` writes `NAME.json.xz` for a new one.
"""

import json
import lzma
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from dtfuzz.program import codec
from dtfuzz.results.verdict import Method
from dtfuzz.store import progress, schema
from dtfuzz.store.connection import reading
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import finding, program

RELEASED = Path(__file__).parent / "released"
# These are rendered from what is stored, and may get better.
RENDERED = {"reproducer", "suspect_lines"}
STORES = sorted(path.name.removesuffix(".db.xz") for path in RELEASED.glob("*.db.xz"))
every_store = pytest.mark.parametrize("version", STORES)


def unpacked(version, folder):
    path = folder / "released.db"
    path.write_bytes(lzma.decompress((RELEASED / f"{version}.db.xz").read_bytes()))
    return path


def answers(path):
    listing = "triage --status all"
    shown = [f"triage show {row['id']}" for row in ask(listing, path)]
    return {command: ask(command, path) for command in (listing, "status", "corpus list", *shown)}


def ask(command, path):
    return dtfuzz(*command.split(), "--db", path, "--json").json


def released_answers(version):
    return json.loads(lzma.decompress((RELEASED / f"{version}.json.xz").read_bytes()))


def assert_keeps(now, then, place=()):
    """New keys may be added. Nothing else may change."""
    if isinstance(then, dict):
        assert now.keys() >= then.keys(), place
        for key in then.keys() - RENDERED:
            assert_keeps(now[key], then[key], (*place, key))
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for n, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, (*place, n))
    else:
        assert now == then, place


def test_every_release_has_a_store():
    """A schema that no release has written is in no user's hands, and needs none."""
    pinned = (RELEASED.parents[1] / "released").glob("*/interface.json")
    schemas = {release: int(n) for n, _, release in (name.partition("-") for name in STORES)}
    assert schemas.keys() >= {path.parent.name for path in pinned} > set()
    assert set(schemas.values()) == set(range(1, max(schemas.values()) + 1))
    assert max(schemas.values()) <= len(schema.MIGRATIONS)


@every_store
def test_commands_say_what_they_said(version, tmp_path):
    assert_keeps(answers(unpacked(version, tmp_path)), released_answers(version))


@every_store
def test_a_campaign_resumes_with_nothing_passed_over(version, tmp_path):
    path = unpacked(version, tmp_path)
    with closing(sqlite3.connect(path)) as db:
        names = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        rows = {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in names}
    assert all(rows.values())
    findings = [finding(path, row["id"]) for row in ask("triage --status all", path)]
    assert sum(len(one.variants) for one in findings) == rows["cases"]
    with reading(path) as db:
        assert len(progress.campaigns(db)) == rows["campaigns"]
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, findings[0].environment)
        assert len(list(writer.backlog())) == rows["backlog"]
        assert len(writer.corpus()) == rows["corpus"]
        assert sum(map(len, writer.features().values())) == rows["features"]
        signatures, triggers = writer.knowledge()
        assert len(signatures) == rows["signatures"] and triggers


@every_store
def test_it_merges_and_exports(version, tmp_path):
    path, merged = unpacked(version, tmp_path), tmp_path / "merged.db"
    assert dtfuzz("merge", path, "--db", merged).code == 0
    listing = "triage --status all"
    assert_keeps(ask(listing, merged), released_answers(version)[listing])
    assert dtfuzz("export", tmp_path / "out", "--db", path).code == 0
    exported = {script.stem for script in (tmp_path / "out").glob("*.py")}
    assert exported >= {row["id"] for row in ask("triage", path)} > set()


@every_store
def test_what_it_holds_is_not_stored_twice_when_the_digest_changes(version, tmp_path, monkeypatch):
    path = unpacked(version, tmp_path)
    copy = shutil.copy(path, tmp_path / "copy.db")
    digest = codec.digest
    monkeypatch.setattr(codec, "digest", lambda program: digest(program)[::-1])
    findings = [finding(path, row["id"]) for row in ask("triage --status all", path)]
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, findings[0].environment)
        for entry in writer.corpus():
            assert writer.add_to_corpus(entry.program, frozenset(), "user:again") == entry.id
        for old in (one for one in findings if not one.summary.duplicate_of):
            assert writer.record_case(old.case, []).finding_id == old.summary.id
    assert dtfuzz("merge", copy, "--db", path).code == 0
    assert_keeps(ask("corpus list", path), released_answers(version)["corpus list"])
    for old in findings:
        assert repr(finding(path, old.summary.id).variants) == repr(old.variants)  # NaN != NaN


@every_store
def test_a_program_that_is_now_signed_otherwise_joins_its_finding(version, tmp_path):
    path = unpacked(version, tmp_path)
    findings = [finding(path, row["id"]) for row in ask("triage --status all", path)]
    with CampaignWriter(path) as writer:
        writer.begin(1, {}, findings[0].environment)
        for old in (one for one in findings if not one.case.judgement.method):
            judgement = replace(old.case.judgement, method=Method.RANGE)
            again = replace(old.case, judgement=judgement, signatures=(f"new {old.summary.id}",))
            assert not writer.record_case(again, []).new


@every_store
def test_a_seed_that_now_reads_as_another_program_keeps_its_entry(version, tmp_path):
    with CampaignWriter(unpacked(version, tmp_path)) as writer:
        before = writer.corpus()
        changed, same, *_ = (entry for entry in before if entry.origin.startswith("seed:"))
        writer.add_seeds([(changed.origin, program()), (same.origin, same.program)])
        untried = replace(changed, program=program(), features=frozenset())
        assert repr(writer.corpus()) == repr([untried if e is changed else e for e in before])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        text = json.dumps(answers(unpacked(sys.argv[1], Path(folder))))
    with open(RELEASED / f"{sys.argv[1]}.json.xz", "xb") as file:
        file.write(lzma.compress(text.encode()))
