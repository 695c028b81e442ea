import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dtfuzz.results.finding import Replay
from dtfuzz.store import connection, filing, merge
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import (
    ENVIRONMENT,
    campaign,
    case,
    contents,
    finding,
    hit,
    listed,
    program,
    result,
    sql,
)

ONE, TWO, ALL = Path("one.db"), Path("two.db"), Path("dtfuzz.db")


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    """Two machines, which met one cause under different first signatures."""
    monkeypatch.chdir(tmp_path)
    for n, (path, signatures) in enumerate([(ONE, "ab"), (TWO, "ba")]):
        variants = [case(*signatures, program=program(scalar=10.0 * n + k)) for k in range(6)]
        campaign(path, *variants, case(path.stem), graphs=[result()] * 3)
        with CampaignWriter(path) as writer:
            writer.begin(1, {}, ENVIRONMENT)
            writer.reserve(10 + n)
            writer.add_features("code", ["shared", path.stem])
            writer.add_to_corpus(program(scalar=n), frozenset(), "campaign")
            writer.push_hit(hit(n))


def hits(path):
    return {f.signature: f.hits for f in listed(path)}


def test_everything_is_combined_and_a_repeat_changes_nothing():
    dtfuzz("triage", "dup", id_of("two"), id_of("b"), "--db", TWO)
    sources = contents(ONE), contents(TWO)
    assert dtfuzz("merge", ONE, TWO, "--json").json["added"]["graphs"] == 6
    assert hits(ALL) == {"a": 13, "one": 1}
    counts = dtfuzz("status", "--json").json
    assert (counts["coverage"]["code"], counts["corpus"], counts["backlog"]) == (3, 2, 2)
    with CampaignWriter(ALL) as writer:
        assert writer.next_index(1) == 11
        writer.drop_hit(1)
    merged = contents(ALL)
    assert dtfuzz("merge", TWO, ONE, ALL).code == 0
    assert contents(ALL) == merged
    assert (contents(ONE), contents(TWO)) == sources


def test_shared_history_is_counted_once():
    shutil.copy(ONE, ALL)
    campaign(ONE, case("a"))
    campaign(ALL, case("a"))
    for source, destination in [(ONE, ALL), (TWO, ALL), (ALL, TWO), (TWO, ALL), (ALL, ONE)]:
        dtfuzz("merge", source, "--db", destination)
    assert hits(ALL)["a"] == hits(TWO)["b"] == hits(ONE)["a"] == 14


def test_the_later_mark_wins():
    dtfuzz("triage", "mark", id_of("b"), "confirmed", "--note", "seen", "--db", TWO)
    dtfuzz("triage", "mark", id_of("a"), "reported", "--url", "https://a.example", "--db", ONE)
    dtfuzz("merge", ONE, TWO)
    (found,) = listed(ALL, statuses=("reported",))
    assert (found.url, found.note) == ("https://a.example", "seen")


def test_a_fixed_finding_met_later_elsewhere_is_reopened():
    dtfuzz("triage", "mark", id_of("a"), "fixed", "--db", ONE)
    dtfuzz("merge", ONE, TWO)
    assert "a" not in hits(ALL)
    campaign(TWO, case("b"))
    dtfuzz("merge", TWO, ONE)
    assert [f.signature for f in listed(ALL) if f.regressed] == ["a"]


def test_one_bad_store_and_nothing_is_merged():
    assert dtfuzz("merge", ONE, "missing.db").refused("missing.db")
    assert not ALL.exists()
    with closing(sqlite3.connect(TWO)) as db, db:
        db.execute("UPDATE cases SET program = '{}'")
    assert dtfuzz("merge", ONE, TWO).refused("two.db is damaged")
    assert listed(ALL) == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE corpus SET program = '{}'", "of its corpus cannot be read"),
        ("UPDATE backlog SET hit = '{}'", "entry 1 of its backlog cannot be read"),
        ("UPDATE cases SET campaign = 'lost' WHERE rowid = 2", "campaign 'lost' is missing"),
        ("UPDATE cases SET finding = 'lost' WHERE rowid = 2", "finding 'lost' is missing"),
        ("UPDATE signatures SET finding = 'lost' WHERE rowid = 2", "finding 'lost' is missing"),
        ("INSERT INTO replays VALUES ('lost', '2.13', 'fails', 1)", "finding 'lost' is missing"),
    ],
)
def test_no_row_of_a_damaged_store_is_dropped_silently(damage, cause):
    sql(TWO, damage)
    assert dtfuzz("merge", ONE, TWO).refused(cause)
    assert not any(contents(ALL).values())


def test_a_row_that_its_index_has_lost_is_not_dropped_silently():
    ((page,),) = sql(TWO, "SELECT rootpage FROM sqlite_master WHERE name LIKE '%index_cases_1'")
    ((size,),) = sql(TWO, "PRAGMA page_size")
    data = bytearray(TWO.read_bytes())
    data[(page - 1) * size + 4] -= 1  # the number of entries on that page
    TWO.write_bytes(data)
    assert dtfuzz("merge", TWO).refused("two.db is damaged")


def merge_while(edit, monkeypatch):
    """Merge TWO into ONE, with an edit of ONE in the middle that will not wait for a lock."""
    edits, fold = [edit], merge.merge

    def interrupted(db, other):
        fold(db, other)
        while edits:
            edits.pop()()

    monkeypatch.setattr(connection, "BUSY_SECONDS", 0)
    monkeypatch.setattr(merge, "merge", interrupted)
    assert dtfuzz("merge", TWO, "--db", ONE).code == 0


@pytest.mark.parametrize("remote", [False, True])
def test_marks_and_replays_can_be_made_during_a_merge_and_are_kept(monkeypatch, remote):
    monkeypatch.setattr(connection, "on_network", lambda path: remote)
    a, one = id_of("a"), id_of("one")
    dtfuzz("triage", "mark", id_of("b"), "expected", "--note", "theirs", "--db", TWO)

    def edit():
        assert dtfuzz("triage", "mark", a, "confirmed", "--db", ONE).code == 0
        assert dtfuzz("triage", "dup", one, a, "--db", ONE).code == 0
        with connection.editing(ONE) as db:
            filing.add_replay(db, a, "2.16.0", Replay.FAILS, 1.0)

    merge_while(edit, monkeypatch)
    found = finding(ONE, a)
    assert (found.summary.status, found.summary.note) == ("confirmed", "theirs")
    assert (found.duplicates, found.replays) == ((one,), (("2.16.0", Replay.FAILS),))
    assert hits(ONE) == {"a": 13, "two": 1}


def test_a_split_during_a_merge_is_kept(monkeypatch):
    campaign(ONE, case("other", "one", program=program(scalar=7.0)))
    merge_while(lambda: dtfuzz("triage", "split", id_of("one"), 2, "--db", ONE), monkeypatch)
    assert hits(ONE) == {"a": 12, "one": 1, "other": 1, "two": 1}


def test_no_room_for_the_working_copy(monkeypatch):
    def cramped(temporary=connection.temporary):
        (copy := temporary()).execute("PRAGMA max_page_count = 2")
        return copy

    before = contents(ONE)
    monkeypatch.setattr(connection, "temporary", cramped)
    assert dtfuzz("merge", TWO, "--db", ONE).refused("TMPDIR")
    assert contents(ONE) == before
