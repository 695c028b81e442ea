"""A real bug counts when a finding of the store has a signature of its case."""

import sqlite3
from contextlib import closing

import pytest

from benchmarks import rediscovery
from benchmarks.known_bugs import NEW, Bug, bugs
from dtfuzz.store.writer import CampaignWriter


def filing(*signatures, is_seen=True):
    cases = [{"title": "its own title", "signatures": signatures}] if signatures else []
    return {"is_seen": is_seen, "remarks": [], "cases": cases}


@pytest.fixture
def owners(tmp_path):
    """Two runs, an hour apart. The second files `late`, and `twin` is marked as its duplicate."""
    CampaignWriter(path := tmp_path / "store.db").close()
    with closing(sqlite3.connect(path)) as db:
        db.executescript("""
            INSERT INTO campaigns (id, started, ended) VALUES ('a', 0, 60), ('b', 3600, 3700);
            INSERT INTO findings (id, title, first_seen, duplicate_of) VALUES
                ('early', 'the early title', 10, NULL), ('late', 'the late title', 3630, NULL),
                ('twin', 'the twin title', 3650, 'late');
            INSERT INTO signatures VALUES ('e', 'early'), ('l', 'late'), ('t', 'twin');
        """)
    return rediscovery.owners_in(path)


@pytest.mark.parametrize(
    ("signatures", "expected"),
    [(("unknown", "e", "l"), ("early", 10)), (("l", "e"), ("late", 90)), (("t",), ("late", 90))],
)
def test_the_first_known_signature_gives_the_finding_and_its_time(owners, signatures, expected):
    _, finding = rediscovery.match(filing(*signatures), owners)
    assert (finding["id"], finding["seconds"]) == expected


@pytest.mark.parametrize(
    ("filed", "why"),
    [
        (filing(is_seen=False), "not noticed"),
        (filing(), "could not be expressed"),
        (filing("unknown"), "not triggered"),
    ],
)
def test_a_miss_says_why(owners, capsys, filed, why):
    bug = next(bug for bug in bugs() if not bug.is_aside)
    assert rediscovery.score({bug: filed}, owners, reveals=False) == {}
    assert f"{bug.name}: MISSED, {why}" in capsys.readouterr().out


def test_a_bug_that_is_put_aside_is_counted_and_not_named(owners, capsys):
    hidden, shown = (next(bug for bug in bugs() if bug.is_aside is side) for side in (True, False))
    found = rediscovery.score({hidden: filing("e"), shown: filing("l")}, owners, reveals=False)
    printed = capsys.readouterr().out
    assert found == {hidden: 10, shown: 90}
    assert hidden.name not in printed and "the early title" not in printed
    assert "its own title" in printed and "the late title" in printed


def test_a_new_case_lies_in_the_folder_that_its_hash_gives():
    paths = list(NEW.rglob("*.py"))
    assert paths and all(Bug(path).is_aside == (path.parent.name == "aside") for path in paths)
