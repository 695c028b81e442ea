from dataclasses import replace

import pytest

from dtfuzz.recheck.trend import Trend, trend
from dtfuzz.report.detail import tagged_title
from dtfuzz.results.finding import Replay
from dtfuzz.store.connection import editing
from dtfuzz.store.filing import add_replay
from dtfuzz.store.findings import Status
from dtfuzz.store.versions import Column
from tests.store.samples import campaign, case, finding

FAILS, PASSES = Replay.FAILS, Replay.PASSES
FOUND_ON, PATCHED = "2.13.0+cpu", "2.16.0 --setup patch.py"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "db"
    return finding(path, campaign(path, case())[0].finding_id)


@pytest.mark.parametrize(
    ("status", "stored", "column", "result", "expected"),
    [
        ("open", {}, "2.16.0", PASSES, Trend.FIXED),
        ("open", {}, "2.16.0", FAILS, Trend.OPEN),
        ("open", {}, "2.9.0", PASSES, Trend.ABSENT),
        ("open", {}, "2.16.0", Replay.SKIPPED, Trend.SKIPPED),
        ("open", {"2.16.0": PASSES}, "2.16.0", PASSES, Trend.FIXED),
        ("open", {"2.16.0": PASSES}, "2.17.0.dev20270101+cpu", FAILS, Trend.REGRESSED),
        ("open", {"2.16.0": PASSES}, FOUND_ON, FAILS, Trend.OPEN),
        ("open", {"2.11.0": PASSES}, FOUND_ON, FAILS, Trend.OPEN),
        ("open", {"2.16.0": PASSES, "2.17.0": FAILS}, "2.17.0", FAILS, Trend.OPEN),
        ("open", {f"{FOUND_ON} --setup fix.py": PASSES}, "2.16.0", FAILS, Trend.OPEN),
        ("open", {"2.16.0": PASSES}, "2.16.0 --setup patch.py", FAILS, Trend.REGRESSED),
        ("open", {"2.16.0": PASSES, PATCHED: FAILS}, PATCHED, FAILS, Trend.REGRESSED),
        # It was found on AVX2.
        ("open", {}, "2.16.0 @ AVX2", PASSES, Trend.FIXED),
        ("open", {}, "2.16.0 @ AVX512", PASSES, Trend.ABSENT),
        ("open", {"2.16.0 @ AVX512": PASSES}, "2.16.0 @ AVX2", FAILS, Trend.OPEN),
        ("open", {"2.16.0 @ AVX512": FAILS}, "2.16.0 @ AVX2", PASSES, Trend.ABSENT),
        ("open", {"2.15.0 @ SVE": FAILS, "2.16.0": PASSES}, "2.16.0 @ SVE", PASSES, Trend.FIXED),
        ("fixed", {}, "2.16.0", FAILS, Trend.REGRESSED),
        ("fixed", {"2.16.0": PASSES}, FOUND_ON, FAILS, Trend.OPEN),
    ],
)
def test_what_a_replay_means(found, status, stored, column, result, expected):
    summary = replace(found.summary, status=Status(status))
    known = replace(found, summary=summary, replays=tuple(stored.items()))
    assert trend(known, Column.parse(column), result, {}) is expected


def test_a_bump_from_a_version_that_passes_is_a_regression(found):
    assert trend(found, Column(FOUND_ON), FAILS, {"2.11.0": PASSES}) is Trend.REGRESSED
    assert trend(found, Column(FOUND_ON), FAILS, {"2.16.0": PASSES}) is Trend.OPEN
    flaky = replace(found, summary=replace(found.summary, confirmation=Replay.FLAKY))
    assert trend(flaky, Column(FOUND_ON), FAILS, {"2.11.0": PASSES}) is Trend.OPEN


@pytest.mark.parametrize(("machine", "gone"), [("AVX2", "2.16.0"), ("AVX512", None)])
def test_a_pass_on_another_machine_does_not_lower_its_rank(tmp_path, machine, gone):
    name = campaign(tmp_path / "db", case())[0].finding_id
    with editing(tmp_path / "db") as store:
        add_replay(store, name, str(Column("2.16.0", "", machine)), PASSES, 1.0)
    assert finding(tmp_path / "db", name).summary.passes_on == gone


def test_a_simulated_finding_is_confirmed_only_by_failing_on_its_device(tmp_path):
    path = tmp_path / "db"
    name = campaign(path, case(target="triton-sim:cuda"))[0].finding_id
    steps = [
        (FOUND_ON, Replay.SKIPPED, Trend.SKIPPED, "[simulated]"),
        ("2.11.0", PASSES, Trend.UNCONFIRMED, "[simulated, and not seen on the device]"),
        (FOUND_ON, FAILS, Trend.CONFIRMED, "[confirmed on the device]"),
        (FOUND_ON, FAILS, Trend.OPEN, "[confirmed on the device]"),
        ("2.16.0", PASSES, Trend.FIXED, "[confirmed on the device]"),
    ]
    for now, (version, result, expected, tag) in enumerate(steps):
        column = Column(version, "", "H100")
        assert trend(finding(path, name), column, result, {}) is expected
        with editing(path) as store:
            add_replay(store, name, str(column), result, now)
        assert tagged_title(finding(path, name).summary).endswith(tag)
