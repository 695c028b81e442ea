"""A benchmark fails on a regression from its record, and on nothing else."""

import pytest

from benchmarks import figures

RECORDS = {
    "faults ops": {
        "suite": "eval",
        "found": {"recorded": 10, "better": "higher", "tolerance": 2},
        "false alarms": {"recorded": 0, "better": "lower", "always": True},
    }
}


@pytest.mark.parametrize(
    ("arguments", "measured", "status"),
    [
        ("ops", {"found": 8, "false alarms": 0, "seconds": 99}, 0),
        ("ops", {"found": 20, "false alarms": 0}, 0),
        ("ops", {"found": 7, "false alarms": 0}, 1),
        ("ops", {"found": float("nan"), "false alarms": 0}, 1),
        ("ops", {"found": 10, "false alarms": 1}, 1),
        ("ops", {"false alarms": 0}, 1),
        ("ops --score-only", {"found": 7, "false alarms": 0}, 1),
        ("ops --count 5", {"found": 1, "false alarms": 0}, 0),
        ("ops --count 5", {"found": 1, "false alarms": 1}, 1),
        ("blocks", {"found": 1, "false alarms": 1}, 0),
    ],
)
def test_only_a_regression_fails(arguments, measured, status):
    argv = ["benchmarks/faults.py", *arguments.split()]
    assert figures.report(measured, argv, RECORDS) == status


@pytest.mark.parametrize("command", figures.RECORDS)
def test_a_record_names_a_script_and_admits_its_own_figures(command):
    script, *arguments = command.split()
    assert (figures.FOLDER / f"{script}.py").exists()
    record = figures.RECORDS[command]
    recorded = {name: record[name]["recorded"] for name in record.keys() - {"suite"}}
    assert recorded and figures.report(recorded, [script, *arguments]) == 0
