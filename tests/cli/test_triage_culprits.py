"""Culprits, ranks and merges, as `triage` stores and shows them."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dtfuzz.campaign.progress import Progress, RunOptions
from dtfuzz.cli.screen import Screen
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay
from dtfuzz.results.harm import Harm
from dtfuzz.store import filing
from dtfuzz.store.connection import editing
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import ENVIRONMENT, campaign, case, diagnosis, finding, judgement, program

DB, REPORT = Path("dtfuzz.db"), "https://example.org/issues/1"
A, B, C, D, E = map(id_of, "abcde")
RSQRT, REUSE = diagnosis("lowering", "aten.rsqrt"), diagnosis("memory", "buffer reuse")
NOT_FINITE = judgement(eager=float("nan"), compiled=float("-inf"))


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    campaign(
        DB,
        case("a", "cure", severity=Harm.EVERYDAY, diagnosis=REUSE),
        case("b", severity=Harm.ORDINARY),
        case("c", severity=Harm.METADATA, diagnosis=RSQRT, upstream=REPORT, judgement=NOT_FINITE),
        case("d", severity=Harm.CRASH, diagnosis=REUSE),
    )


def ids(*options):
    return [found["id"] for found in dtfuzz("triage", "--json", *options).json]


def shown(prefix):
    return dtfuzz("triage", "show", prefix, "--json").json


def test_the_culprit_and_the_reason_for_the_rank_are_shown():
    _, plain, found, _ = dtfuzz("triage", "--json").json
    assert found["culprit"] == {"stage": "lowering", "name": "aten.rsqrt"}
    assert (found["workaround"], found["culprit_source"]) == (RSQRT.workaround, RSQRT.source)
    assert (plain["culprit"], plain["workaround"]) == (None, None)
    text = dtfuzz("triage", "show", C).out
    assert all(s in text for s in ("lowering aten.rsqrt", RSQRT.source, RSQRT.workaround))
    assert found["why"] in text
    listing = dtfuzz("triage").out
    assert f"--  {found['why']}\n{C}" in listing and "[lowering aten.rsqrt]" in listing


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *((typed, [C]) for typed in ("lowering", "rsqrt", "aten::rsqrt", "Lowering:aten.rsqrt")),
        *((typed, [A, D]) for typed in ("buffer reuse", "buffer-reuse", "memory, buffer reuse")),
        ("rsqrt,none", [B, C]),
        ("post-grad", []),
    ],
)
def test_filter_by_culprit(typed, expected):
    assert ids("--culprit", typed) == expected


def test_a_misspelt_culprit_or_class_is_refused():
    assert dtfuzz("triage", "--culprit", "aten.rsqt").refused("did you mean aten.rsqrt")
    assert dtfuzz("triage", "--class", "odd").refused("choose from scalar-rounding")


def test_group_by_culprit():
    assert ids("--by-culprit") == [A, D, C, B]
    lines = dtfuzz("triage", "--by-culprit").out.splitlines()
    headings = [line[4:] for line in lines if line.startswith("--")]
    assert headings == ["memory buffer reuse", "lowering aten.rsqrt", "no culprit found"]


def test_new_leaves_out_what_is_known_or_reported():
    dtfuzz("triage", "mark", D, "reported", "--url", REPORT)
    assert ids("--new") == [A, B]
    assert dtfuzz("export", "out", "--new", "--json").json["findings"] == sorted([A, B])


def test_a_run_ends_with_its_own_findings_as_the_store_ranks_them(capsys):
    campaign(DB, case("d", severity=Harm.EVERYDAY, title="worse", program=program("add")))
    with CampaignWriter(DB) as writer:
        Screen(RunOptions(1, make_scope())).summarise(Progress(), writer.ranked([B, C, D]))
    assert capsys.readouterr().err.splitlines()[:5] == [
        "1 finding, known upstream:",
        f"  {C}  {case().title} [lowering aten.rsqrt] [known: {REPORT}]",
        "2 findings, new:",
        f"  {D}  worse [memory buffer reuse]",
        f"  {B}  {case().title}",
    ]


def test_a_diagnosis_outlasts_better_cases_and_comes_to_a_case_that_had_none():
    better = [case("c", severity=Harm.EVERYDAY, program=program(scalar=n)) for n in range(3, 25)]
    campaign(DB, *better, case("b", diagnosis=REUSE), case("b"))
    assert finding(DB, C).summary.diagnosis == RSQRT and not finding(DB, C).case.diagnosis
    assert finding(DB, B).summary.diagnosis == REUSE


def test_low_classes_take_one_line_each():
    zeros = [case(f"zero {n}", severity=Harm.SIGNED_ZERO) for n in range(3)]
    campaign(DB, *zeros, case("e", severity=Harm.MISSING_ERROR))
    listing, zero = dtfuzz("triage").out, id_of("zero 0")
    assert "3  folded: signed zeros  add --class signed-zeros" in listing
    assert E in listing and zero not in listing and "lists all 8" in listing
    for options in ("--class signed-zeros", "--limit 0", "--op mul", "--json"):
        assert zero in dtfuzz("triage", *options.split()).out
    assert len(ids("--class", "Signed zero, missing_errors")) == 4


@pytest.mark.parametrize(
    ("replays", "met_on", "gone_in"),
    [
        ({"2.16.0": "passes"}, {}, "2.16.0"),
        ({"2.14.0": "fails", "2.100.0": "passes", "3.0": "skipped"}, {}, "2.100.0"),
        ({"2.9.0": "passes"}, {}, None),
        ({"2.14.0": "passes", "2.16.0": "fails"}, {}, None),
        ({"2.16.0 --setup fix.py": "passes"}, {}, None),
        ({"2.14.0": "passes"}, {"torch_version": "2.16.0"}, None),
        ({"2.16.0": "passes"}, {"setup": "patch.py", "setup_digest": "1"}, None),
    ],
)
def test_what_the_newest_torch_no_longer_has_ranks_last(replays, met_on, gone_in):
    campaign(DB, case("a"), environment=replace(ENVIRONMENT, **met_on))
    with editing(DB) as store:
        for version, result in replays.items():
            filing.add_replay(store, A, version, Replay(result), 1.0)
    assert ids() == ([B, C, D, A] if gone_in else [A, B, C, D])
    assert shown(A)["passes_on"] == gone_in
    assert shown(A)["why"].startswith(f"gone in torch {gone_in}") == bool(gone_in)


def test_an_automatic_merge_is_undone_for_good():
    joined = case("e", "cure", program=program("add"), title="the other", upstream=REPORT)
    campaign(DB, joined, replace(joined, program=program("add", 3.0)))
    shutil.copy(DB, "before.db")
    assert (shown(A)["separable"], shown(A)["hits"], shown(A)["upstream"]) == ([2, 3], 3, REPORT)
    assert f"triage split {A} N" in dtfuzz("triage", "show", A).out
    for arguments, cause in (((A, 1), "from 2, 3"), ((A, 0), "from 2, 3"), ((B, 1), "no merge")):
        assert dtfuzz("triage", "split", *arguments).refused(cause)
    assert dtfuzz("triage", "split", A, 2).out == f"{E} is now apart from {A}: the other\n"

    def parts():
        return [(len(f["variants"]), f["signatures"], f["upstream"]) for f in map(shown, (A, E))]

    assert parts() == [(1, ["a", "cure"], None), (2, ["e"], REPORT)]
    assert [shown(one)["hits"] for one in (A, E)] == [1, 2]
    with CampaignWriter(DB) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        assert "a" not in {signature for _, signature in writer.knowledge()[1]}
        assert writer.record_case(joined, []).finding_id == E
    assert dtfuzz("merge", "before.db").code == 0
    assert parts() == [(1, ["a", "cure"], None), (2, ["e"], REPORT)]


def test_a_merge_by_hand_is_not_split_behind_its_mark():
    dtfuzz("triage", "dup", B, A)
    campaign(DB, case("b", program=program("add")))
    assert dtfuzz("triage", "split", A, 2).refused(f"mark {B} open")
    dtfuzz("triage", "mark", B, "open")
    assert dtfuzz("triage", "split", A, 2, "--json").json["id"] == B
    assert [len(shown(one)["variants"]) for one in (A, B)] == [1, 2]
