"""The verdict on each public report in seeds/, from the real compiler."""

import csv
import runpy

import pytest
import torch

import dtfuzz
from dtfuzz.campaign.importing import seed_files
from dtfuzz.capture.loading import CaseFile
from dtfuzz.checking.supervisor import check_files

SEEDS = seed_files()[0].parent
with (SEEDS / "expected.tsv").open() as table:
    ROWS = list(csv.DictReader(table, delimiter="\t"))
ADMITTED = {
    "not-bug": {"match", "rounding", "undefined"},
    "disputed": {"match", "rounding", "undefined", "bug"},
}
FIRST_WRONG = {
    "add_zeros_keeps_negzero.py": ("special-value", "add"),
    "bf16_margin_loss_grad.py": ("scalar-rounding", "add"),
    "bf16_remainder_scalar.py": ("scalar-rounding", "remainder"),
    "const_inf_to_int_sum.py": ("compile-error", "sum"),
    "float_floordiv_inf.py": ("special-value", "div"),
    "int8_bmm_dtype.py": ("dtype", "bmm"),
    "int8_clamp_wide_bounds.py": ("missing-error", "clamp"),
    "script_hinge_report.py": ("scalar-rounding", "add"),
}

pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith("2.13.")
    or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="the verdicts are those of torch 2.13 on x86-64",
)


def rows(*, bugs):
    chosen = [row for row in ROWS if (row["verdict_2.13_cpu"] == "bug") == bugs]
    return pytest.mark.parametrize("row", chosen, ids=[row["file"] for row in chosen])


@rows(bugs=True)
def test_a_bug_is_found_and_located(row):
    path = SEEDS / row["file"]
    ((result,),) = check_files([path], [row["target"]], None, 600, 1)
    assert (result.verdict, result.blame) == ("bug", "compiled"), result
    assert result.op
    assert result.source.startswith(f"{path}:")
    if row["file"] in FIRST_WRONG:
        assert (result.kind, result.op) == FIRST_WRONG[row["file"]]


@rows(bugs=False)
def test_no_false_alarm(row):
    """In this process, which saves a second of the compiler's start-up for each."""
    case, expected = CaseFile.of(runpy.run_path(str(SEEDS / row["file"]))), row["verdict_2.13_cpu"]
    result = dtfuzz.check(case.fn, case.inputs("cpu"), row["target"], dynamic=case.dynamic)
    assert result.verdict in ADMITTED.get(expected, {expected}), result
