import csv
import math
from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program.graph import Mode
from dtfuzz.report import cell_file
from dtfuzz.results.cell import Table
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.cells import CellRow

PAD = "arguments/pad/bf16/forward/5x7/x/(-1,2)"
ROW = CellRow(
    PAD, Table.ARGUMENTS, "pad", DType.BF16, Mode.FORWARD, "cpu", Verdict.MATCH, 0, None, None
)
BUG = replace(ROW, cell="other", verdict=Verdict.BUG, max_ulp=math.inf, finding="1e12345678")
EXPECTED = {(PAD, "cpu"): Verdict.MATCH, ("other", "cpu"): Verdict.BUG}


@pytest.fixture
def path(tmp_path):
    cell_file.write(tmp_path / "cells.csv", [ROW, BUG])
    return tmp_path / "cells.csv"


def separated(text, separator):
    return "\n".join(separator.join(row) for row in csv.reader(text.splitlines()))


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "sep=;\n" + separated(text, ";"),
        lambda text: separated(text, "\t"),
        lambda text: f"torch 2.13,,\n\n{text}\n,,,\n",
        lambda text: text.replace("cell,", "Cell ,").replace(",bug,", ", Bug ,"),
        lambda text: text.replace("1e12345678", "1.00E+12").replace("inf", "#NAME?"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(path, saved):
    path.write_bytes(saved(path.read_text()).encode())
    assert cell_file.read(path) == EXPECTED


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        (lambda text: text.replace(",bug,", ",broken,"), "line 3: no verdict is called 'broken'"),
        (lambda text: text.replace(",bug,", ",,"), "line 3: no verdict"),
        (lambda text: text + "other,,,,,cpu,match\n", "line 4: 'other' has another verdict"),
        (lambda text: text.partition("\n")[2], "no header"),
    ],
)
def test_a_file_that_is_ambiguous_is_refused(path, spoilt, cause):
    path.write_text(spoilt(path.read_text()))
    with pytest.raises(UserError, match=cause):
        cell_file.read(path)


def test_no_field_is_a_formula_or_differs_from_run_to_run(path):
    declined = replace(ROW, verdict=Verdict.UNJUDGED, note="=cmd() in /tmp/x1/k.cpp at 0x7f3")
    cell_file.write(path, [declined])
    assert path.read_text().endswith(",'=cmd() in ... at ...\n")


def test_only_the_file_of_a_sweep_is_replaced(path):
    cell_file.require_writable(path)
    path.write_text("name,salary\n")
    with pytest.raises(UserError, match="not the file of a sweep"):
        cell_file.require_writable(path)


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("match", "rounding", "worse"),
        ("rounding", "unjudged", "worse"),
        ("unjudged", "bug", "worse"),
        ("bug", "rounding", "better"),
        ("bug", "unjudged", None),
        ("rounding", "undefined", None),
    ],
)
def test_what_counts_as_a_change(before, after, change):
    found = cell_file.compare(
        {(PAD, "cpu"): Verdict(before)}, [replace(ROW, verdict=Verdict(after))]
    )
    assert (bool(found.worse), bool(found.better)) == (change == "worse", change == "better")


def test_a_back_end_may_have_capitals_in_its_name(path):
    row = replace(ROW, target="MyBackend:cpu")
    cell_file.write(path, [row])
    assert cell_file.compare(cell_file.read(path), [replace(row, verdict=Verdict.BUG)]).worse
