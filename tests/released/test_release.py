"""Scripts, reproducers and stores made with release 0.1.0 work with today's code."""

import json
import platform
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.cli.invoke import dtfuzz
from tests.released import interface
from tests.store.test_released import ask, unpacked

RELEASE = Path(__file__).with_name("0.1.0")
PINNED = json.loads((RELEASE / "interface.json").read_text())
REPRODUCERS = sorted(RELEASE.glob("*.py"))
its_torch = pytest.mark.skipif(
    not version("torch").startswith("2.13.") or platform.machine() != "x86_64",
    reason="the bugs are those of torch 2.13 on x86-64",
)


@pytest.fixture
def store(tmp_path):
    return unpacked("1-0.1.0", tmp_path)


def lost(pinned, today):
    gone = {name: set(items) - set(today.get(name, ())) for name, items in pinned.items()}
    return {name: items for name, items in gone.items() if items}


def printed(command, *words):
    """A command's JSON, which must still have the release's keys."""
    document = dtfuzz(*command.split(), *words, "--json").json
    assert not set(PINNED["json"][command]) - set(interface.keys(document))
    return document


def test_every_command_flag_and_op_name_is_still_taken():
    assert not lost(PINNED["commands"], interface.commands())
    assert dtfuzz("ops", *PINNED["ops"]).code == 0


def test_every_json_key_is_still_printed(store, tmp_path):
    today = interface.store_documents(store, tmp_path)
    assert PINNED["json"].keys() - today.keys() == {"check", "recheck", "corpus add", "run"}
    assert not lost({name: PINNED["json"][name] for name in today}, today)


def test_every_route_still_answers_with_its_keys(store):
    pytest.importorskip("dtfuzz.web.app", reason="needs the web extra")
    assert not lost(PINNED["routes"], interface.routes(store))


def test_the_python_api_keeps_its_names_and_defaults():
    assert not lost(PINNED["python"], interface.python_api())


def test_a_file_that_is_in_its_corpus_is_not_added_again(store):
    before = ask("corpus list", store)
    (entry,) = (entry for entry in before if entry["origin"] == "user:mine")
    (added,) = printed("corpus add", Path(__file__).with_name("corpus_entry.py"), "--db", store)
    assert (added["id"], added["added"]) == (entry["id"], False)
    assert ask("corpus list", store) == before


@its_torch
def test_its_reproducers_keep_their_verdicts():
    rows = printed("check", *REPRODUCERS, "--target", "cpu", "--workers", 1, "--no-reduce")
    verdicts = {Path(r["file"]).name: [r["verdict"], r["kind"], r["blame"]] for r in rows}
    assert verdicts == PINNED["verdicts"]


@its_torch
def test_a_stored_case_still_replays(store):
    (row,) = printed("recheck", REPRODUCERS[0].stem, "--db", store)
    assert row["change"] == "still open"


@its_torch
def test_a_bug_that_it_holds_is_not_filed_again(store):
    """Stored cases come back as hits. Without triggers, each is reduced and signed afresh."""
    ids = [script.stem for script in REPRODUCERS]
    hits = {row["id"]: row["hits"] for row in ask("triage --status all", store)}
    limits = "--graphs", 0, "--no-seeds", "--workers", 1, "--target", "cpu", "--db", store
    dtfuzz("run", "--no-reduce", *limits)  # for the name of this machine's build
    with closing(sqlite3.connect(store)) as db, db:
        db.executescript("DELETE FROM triggers; DELETE FROM backlog")
        db.executemany(
            "INSERT INTO backlog (build, digest, bucket, hit)"
            " SELECT (SELECT build FROM campaigns ORDER BY started DESC), digest, '',"
            " json_object('target', target, 'program', program,"
            " 'judgement', json_extract(details, '$.judgement'))"
            " FROM cases WHERE finding = ? ORDER BY found LIMIT 1",
            [(finding,) for finding in ids],
        )
    assert printed("run", *limits)["new"] == []
    now = {row["id"]: row["hits"] for row in ask("triage --status all", store)}
    assert now.keys() == hits.keys()
    assert {finding for finding in now if now[finding] > hits[finding]} == set(ids)
