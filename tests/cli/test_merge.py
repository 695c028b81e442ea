import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, contents, hit, listed, program, result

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
