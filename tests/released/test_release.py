"""Scripts, reproducers and stores made with each release work with today's code."""

import json
import platform
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.cli.invoke import dtfuzz
from tests.released import interface
from tests.store.test_released import ask, unpacked

FOLDER = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/interface.json"))
its_torch = pytest.mark.skipif(
    not version("torch").startswith("2.13.") or platform.machine() != "x86_64",
    reason="the bugs are those of torch 2.13 on x86-64",
)


@dataclass(frozen=True)
class Release:
    version: str
    pinned: dict
    reproducers: list[Path]

    def printed(self, command, *words):
        """A command's JSON, which must still have the release's keys."""
        document = dtfuzz(*command.split(), *words, "--json").json
        assert not set(self.pinned["json"][command]) - set(interface.keys(document))
        return document


@pytest.fixture(params=RELEASES)
def release(request):
    own = FOLDER / request.param
    pinned = json.loads((own / "interface.json").read_text())
    return Release(request.param, pinned, sorted(own.glob("*.py")))


@pytest.fixture
def store(release, tmp_path):
    return unpacked(f"1-{release.version}", tmp_path)


def lost(pinned, today):
    gone = {name: set(items) - set(today.get(name, ())) for name, items in pinned.items()}
    return {name: items for name, items in gone.items() if items}


def test_every_command_flag_and_op_name_is_still_taken(release):
    assert not lost(release.pinned["commands"], interface.commands())
    assert dtfuzz("ops", *release.pinned["ops"]).code == 0


def test_every_json_key_is_still_printed(release, store, tmp_path):
    today = interface.store_documents(store, tmp_path)
    assert release.pinned["json"].keys() - today.keys() == {"check", "recheck", "corpus add", "run"}
    assert not lost({name: release.pinned["json"][name] for name in today}, today)


def test_every_route_still_answers_with_its_keys(release, store):
    pytest.importorskip("dtfuzz.web.app", reason="needs the web extra")
    assert not lost(release.pinned["routes"], interface.routes(store))


def test_the_python_api_keeps_its_names_and_defaults(release):
    assert not lost(release.pinned["python"], interface.python_api())


def test_a_file_that_is_in_its_corpus_is_not_added_again(release, store):
    before = ask("corpus list", store)
    (entry,) = (entry for entry in before if entry["origin"] == "user:mine")
    (added,) = release.printed("corpus add", FOLDER / "corpus_entry.py", "--db", store)
    assert (added["id"], added["added"]) == (entry["id"], False)
    assert ask("corpus list", store) == before


@its_torch
def test_its_reproducers_keep_their_verdicts(release):
    rows = release.printed(
        "check", *release.reproducers, "--target", "cpu", "--workers", 1, "--no-reduce"
    )
    verdicts = {Path(r["file"]).name: [r["verdict"], r["kind"], r["blame"]] for r in rows}
    assert verdicts == release.pinned["verdicts"]


@its_torch
def test_a_stored_case_still_replays(release, store):
    (row,) = release.printed("recheck", release.reproducers[0].stem, "--db", store)
    assert row["change"] == "still open"


@its_torch
def test_a_bug_that_it_holds_is_not_filed_again(release, store):
    """Stored cases come back as hits. Without triggers, each is reduced and signed afresh."""
    ids = [script.stem for script in release.reproducers]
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
    assert release.printed("run", *limits)["new"] == []
    now = {row["id"]: row["hits"] for row in ask("triage --status all", store)}
    assert now.keys() == hits.keys()
    assert {finding for finding in now if now[finding] > hits[finding]} == set(ids)
