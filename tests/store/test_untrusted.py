"""A store is data: whatever its cells hold stays text, or is refused in one line."""

import ast
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from dtfuzz.results.finding import Diagnosis, Replay
from dtfuzz.results.verdict import Culprit
from dtfuzz.store import schema
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import (
    CELLS,
    ENVIRONMENT,
    campaign,
    case,
    hit,
    judgement,
    program,
    result,
    sweep,
)

DB, ID = Path("dtfuzz.db"), id_of("a")
ODD = (
    'coding: utf-7\n"""\'\r\\\nMARKER()\x1b[2J\x9b\u202e\u2028```\n<b>MARKER</b> @MARKER |[bold]\\'
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python_files():
    for form in ("pytest", "inductor"):
        dtfuzz("export", "out", "--format", form)
    return list(Path("out").glob("*.py"))


def names_in(path):
    tree = ast.parse(path.read_bytes())
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


@pytest.mark.parametrize("setup", [None, ODD])
def test_odd_text_stays_text(setup):
    verdict = replace(judgement(dtype=ODD), op=ODD, reason=ODD, source=ODD)
    stages = ((ODD, Replay.FAILS),)
    odd = case(title=ODD, judgement=verdict, kernel=ODD, ablation=stages, elsewhere=stages)
    odd = replace(odd, diagnosis=Diagnosis(Culprit(ODD, ODD), ODD, ODD, ODD))
    campaign(DB, odd, environment=replace(ENVIRONMENT, torch_version=ODD, cpu=ODD, setup=setup))
    with CampaignWriter(DB) as writer:
        writer.link_report(ID, ODD)
    for status in ("fixed", "open"):
        dtfuzz("triage", "mark", ID, status, "--note", ODD, "--url", "https://a/`'\"<b>MARKER")
        assert len(python_files()) == 3
        assert not any("MARKER" in names_in(path) for path in python_files())
    markdown = dtfuzz("triage", "report", ID, "--no-env", "--no-run").out
    shown = [dtfuzz("triage").out, dtfuzz("triage", "show", ID).out, dtfuzz("status").out, markdown]
    assert all("MARKER" in text and text.replace("\n", "").isprintable() for text in shown)
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {t.type for t in tokens if "MARKER" in t.content} == {"code_inline", "fence"}


@pytest.mark.parametrize(
    ("column", "old", "new"),
    [
        ("program", '"mul"', '"MARKER"'),
        ("program", "x0", "MARKER()"),
        ("program", "2.0", '{"text":"MARKER()"}'),
        ("details", '"index":[1]', '"index":["MARKER()"]'),
        ("details", '"low":6.0', '"low":"MARKER()"'),
        ("details", '"position":0', '"position":"MARKER()"'),
        ("target", "cpu", 'cpu"+MARKER()+"'),
    ],
)
def test_code_in_place_of_data_is_refused(column, old, new):
    campaign(DB, case("a"), case("b"))
    with closing(sqlite3.connect(DB)) as db, db:
        statement = f"UPDATE cases SET {column} = replace({column}, ?, ?) WHERE finding = ?"
        db.execute(statement, [old, new, ID])
    assert dtfuzz("triage", "show", ID).refused("damaged")
    assert dtfuzz("merge", DB, "--db", "other.db").refused("damaged")
    done = dtfuzz("export", "out")
    assert done.code == 3 and f"left out {ID}" in done.err
    assert [path.stem for path in Path("out").iterdir()] == [id_of("b")]


def test_no_spoilt_column_gets_a_traceback():
    campaign(Path("good.db"), case("a"), graphs=[result()])
    sweep(Path("good.db"), *CELLS)
    with CampaignWriter(Path("good.db")) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        writer.push_hit(hit())
        writer.add_to_corpus(program(), frozenset(), "campaign")
    with closing(sqlite3.connect("good.db")) as db:
        query = "SELECT name FROM pragma_table_info(?) WHERE NOT (pk AND type = 'INTEGER')"
        columns = [(t, c) for t in sorted(schema.TABLES) for (c,) in db.execute(query, [t])]
    commands = [("triage",), ("triage", "show", ID), ("status",), ("merge", DB, "--db", "other.db")]
    refusals = 0
    for table, column in columns:
        shutil.copy("good.db", DB)
        with closing(sqlite3.connect(DB)) as db, db:
            if not db.execute(f"UPDATE OR IGNORE {table} SET {column} = x'ff00'").rowcount:
                continue
        for command in commands:
            done = dtfuzz(*command)
            assert done.code == 0 or done.refused(""), (table, column, command)
            refusals += done.code == 2
    assert refusals
