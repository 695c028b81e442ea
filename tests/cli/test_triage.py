import pytest
from rich.cells import cell_len

from dtfuzz.dtypes import DType
from dtfuzz.results.finding import Replay
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store.samples import (
    CELLS,
    ENVIRONMENT,
    campaign,
    case,
    judgement,
    listed,
    program,
    result,
    sweep,
)

A, B, C, D = map(id_of, "abcd")
URL = "https://example.org/issues/1"


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modulo = case(
        "b",
        program=program("remainder_operator", 1.7, DType.BF16),
        judgement=judgement(Kind.SCALAR_ROUNDING),
        title="remainder(bf16, 1.7): scalar not rounded to bf16, \N{CJK UNIFIED IDEOGRAPH-4E00}"
        * 4,
        severity=20,
    )
    graphs = [result(Verdict.ROUNDING, "kept in fp32")] * 2
    campaign(tmp_path / "dtfuzz.db", modulo, case("a"), graphs=graphs)
    campaign(
        tmp_path / "dtfuzz.db",
        case("c", target="metal-lint:mps", severity=30),
        case("d", target="cuda:1", severity=40, confirmation=Replay.FLAKY),
    )
    return tmp_path / "dtfuzz.db"


def ids(*options):
    return [finding["id"] for finding in dtfuzz("triage", "--json", *options).json]


def test_the_table_is_ranked_labelled_and_fits_80_columns():

    dtfuzz("triage", "mark", A, "confirmed")
    lines = dtfuzz("triage").out.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert [line[:10] for line in lines if line[:10] in (A, B, C, D)] == [A, B, C, D]
    text = " ".join(" ".join(lines).split())
    assert "[not confirmed on a Mac]" in text and "[flaky]" in text


def test_json_has_the_promised_fields():
    first = dtfuzz("triage", "--json").json[0]
    promised = {"id": A, "kind": "value", "blame": "compiled", "target": "cpu", "signature": "a"}
    promised |= {"status": "open", "hits": 1, "ops": ["mul"], "title": case().title}
    assert promised.items() <= first.items()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--kind scalar-rounding", [B]),
        ("--target cuda,metal-lint:mps", [C, D]),
        ("--target inductor:cpu", [A, B]),
        ("--op remainder", [B]),
        ("--op division --dtype bfloat16", [B]),
        ("--op aten.remainder --dtype torch.bfloat16 --kind Scalar_Rounding --target CPU", [B]),
        ("--op mul --dtype bf16", []),
        ("--since last", [C, D]),
        ("--since 1h --limit 3", [A, B, C]),
        ("--since 2999-01-01", []),
        ("--status fixed", []),
    ],
)
def test_filters(options, expected):
    assert ids(*options.split()) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--kind odd", "no kind is called"),
        ("--status odd", "no status is called"),
        ("--dtype fp7", "no dtype is called"),
        ("--op remaindr", "did you mean remainder"),
        ("--target a:b:c", "not a target"),
        ("--since yesterday", "since takes"),
        ("show %", "no finding's id"),
        (f"mark {A} odd", "no status is called"),
        (f"mark {A} reported", "--url"),
        (f"mark {A} reported --url javascript:alert(1)", "not an http"),
        (f"mark {A} duplicate", "triage dup"),
        (f"dup {A} {A}", "itself"),
        (f"report {A} --python no/such/python", "not a Python interpreter"),
        (f"--db other.db show {A}", "no store at other.db"),
    ],
)
def test_bad_input(arguments, cause):
    assert dtfuzz("triage", *arguments.split()).refused(cause)


def test_an_ambiguous_prefix_names_the_candidates(db):
    twin = next(str(n) for n in range(1000) if id_of(str(n))[0] == A[0])
    campaign(db, case(twin))
    assert dtfuzz("triage", "show", A[0]).refused(id_of(twin))


def test_by_design_differences_appear_only_on_request():
    assert "kept in fp32" not in dtfuzz("triage").out
    causes = dtfuzz("triage", "--by-design", "--json").json
    assert causes == [{"graphs": 2, "verdict": "rounding", "cause": "kept in fp32"}]


def test_show(db):
    with CampaignWriter(db) as writer:
        writer.link_report(A, "pytorch/pytorch#185517")
    campaign(
        db, case("a", program=program(dtype=DType.FP16), title="the fp16 variant", severity=11)
    )
    text = dtfuzz("triage", "show", A[:4].upper()).out
    parts = ("torch.mul(x0, 2.0)", "compiled  7.0", "aot_eager  passes", "fp16 variant", "#185517")
    assert all(part in text for part in parts), text
    marked = [line.split()[2] for line in text.splitlines() if line.startswith(">>")]
    assert marked == ["tmp1", "tmp2"]
    assert dtfuzz("triage", "show", A, "--json").json["judgement"]["evidence"]["compiled"] == 7.0
    assert "#185517" in dtfuzz("triage").out
    assert "#185517" in dtfuzz("triage", "report", A, "--no-env", "--no-run").out


def test_a_wrongly_rounded_scalar_is_the_suspect(db):
    campaign(db, case("e", judgement=judgement(Kind.SCALAR_ROUNDING)))
    assert dtfuzz("triage", "show", id_of("e"), "--json").json["suspect_lines"] == [4]


def test_marks_are_made_during_a_campaign_and_outlast_it(db):
    with CampaignWriter(db) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        assert dtfuzz("triage", "mark", A[:4], "reported", "--url", URL, "--note", "hi").code == 0
        assert dtfuzz("triage", "mark", B, "expected").code == 0
        writer.record_case(case("a"), [])
    campaign(db, case("a"), case("b"))
    assert [(f.status, f.url, f.note) for f in listed(db)[:1]] == [("reported", URL, "hi")]
    assert B not in ids() and B in ids("--status", "all")


def test_a_fixed_finding_that_returns_is_a_regression(db):
    dtfuzz("triage", "mark", A, "fixed")
    with CampaignWriter(db) as writer:
        writer.begin(1, {}, ENVIRONMENT)
        assert "a" not in {signature for _, signature in writer.knowledge()[1]}
        assert [writer.record_case(case("a"), []).reopened for _ in range(2)] == [True, False]
    assert "regressed" in dtfuzz("triage").out
    assert ids("--since", "last") == [A]


def test_duplicates_count_towards_their_original_until_undone(db):
    dtfuzz("triage", "dup", C, B)
    dtfuzz("triage", "dup", B, A)
    assert dtfuzz("triage", "dup", A, C).refused("already a duplicate")
    (recorded,) = campaign(db, case("c"))
    assert (recorded.finding_id, recorded.new) == (A, False)
    assert [(f.id, f.hits) for f in listed(db)] == [(A, 4), (D, 1)]
    dtfuzz("triage", "mark", B, "open")
    assert [(f.id, f.hits) for f in listed(db)] == [(A, 3), (B, 1), (D, 1)]


def test_a_finding_lists_the_ops_and_dtypes_of_its_cells(db):
    assert "Sweep" not in dtfuzz("triage", "show", A).out
    sweep(db, *CELLS)
    assert "4 cells  fmod (fp16); remainder (bf16, fp16)" in dtfuzz("triage", "show", A).out
    shown = dtfuzz("triage", "show", A, "--json").json
    assert shown["reach"] == {"fmod": ["fp16"], "remainder": ["bf16", "fp16"]}
    assert shown["cells"] == sorted(one.cell.name for one in CELLS[:4])
    assert "1 cell of the sweep differed" in dtfuzz("triage", "--by-design").out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--op fmod", [A]),
        ("--dtype fp16", [A]),
        ("--op division --dtype fp16 --target cuda", [A]),
        ("--op fmod --dtype bf16", []),
        ("--op fmod --target cpu", []),
        ("--op remainder --dtype int64", []),
        ("--op elu --dtype fp64", [B]),
        ("--op to", [B]),
    ],
)
def test_filters_find_a_finding_through_its_cells(db, options, expected):
    sweep(db, *CELLS, target="cuda")
    assert ids(*options.split()) == expected


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_of_finding_has_a_draft(db, kind):
    campaign(db, case("e", judgement=judgement(kind)))
    done = dtfuzz("triage", "report", id_of("e"), "--no-env", "--no-run")
    assert "the compiled function " in done.out
