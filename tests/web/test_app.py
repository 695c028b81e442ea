import json
import math
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from html import unescape
from itertools import cycle
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.ops import CATALOGUE, FAMILIES, STATEMENTS
from dtfuzz.program.graph import Node, Ref
from dtfuzz.results.harm import Harm
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store import growth
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import Status
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.query import CLASSES
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store import samples

create_app = pytest.importorskip("dtfuzz.web.app", reason="needs the web extra").create_app

PAGES = ["/", "/findings", "/heatmap", "/workers", "/charts/findings.svg", "/charts/coverage.svg"]
PAGES += ["/cells", "/api/cells", "/heatmap?search=1"]
API = ["/api/status", "/api/findings", "/api/timeline", "/api/heatmap", "/healthz", "/metrics"]


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "dtfuzz.db"
    other = samples.case(
        "b",
        title="the other one",
        severity=20,
        program=samples.program("add", dtype=DType.BF16),
        judgement=samples.judgement(Kind.SPECIAL_VALUE, compiled=math.nan),
    )
    graphs = [samples.result(), samples.result(), samples.result(Verdict.UNJUDGED, "why")]
    samples.campaign(path, samples.case("a"), other, graphs=graphs)
    return path


@pytest.fixture
def client(db):
    return create_app(db, ["fuzz.example"]).test_client()


def test_it_only_reads(client, db):
    before, finding = db.read_bytes(), samples.listed(db)[0].id
    for path in [*PAGES, *API, f"/findings/{finding}", f"/findings/{finding}/reproducer.py"]:
        assert client.get(path).status_code == 200, path
        assert client.post(path).status_code == 405, path
    assert db.read_bytes() == before


def test_a_store_without_a_campaign_can_be_shown(tmp_path):
    CampaignWriter(tmp_path / "new.db").close()
    client = create_app(tmp_path / "new.db").test_client()
    assert {client.get(path).status_code for path in PAGES + API} == {200}


def test_the_api_agrees_with_the_command_line(client, db):
    listed = dtfuzz("triage", "--json", "--db", db).json
    assert client.get("/api/findings").json["findings"] == listed
    assert client.get("/api/status").json == dtfuzz("status", "--json", "--db", db).json
    shown = dtfuzz("triage", "show", listed[1]["id"], "--json", "--db", db).json
    text = client.get(f"/api/findings/{listed[1]['id']:.6}").text
    assert json.loads(text, parse_constant=pytest.fail) == shown
    assert client.get(f"/findings/{shown['id']}/reproducer.py").text == shown["reproducer"]


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ("kind=&op=&status=", 2),
        ("kind=value", 1),
        ("kind=value,special-value", 2),
        ("dtype=bf16&op=add", 1),
        ("dtype=bf16&op=mul", 0),
        ("op=arithmetic", 2),
        ("dtype=bfloat16&since=12h", 1),
        ("since=1", 2),
        ("target=cuda", 0),
        ("status=fixed", 0),
        ("status=all&since=last", 2),
        ("since=9999999999", 0),
    ],
)
def test_filters(client, query, total):
    assert client.get(f"/api/findings?{query}").json["total"] == total
    assert f"{total} finding" in client.get(f"/findings?{query}").text


OVERLOADS = ("aten.add.Tensor", "aten.mul_.Tensor", "aten.linalg_qr.default", "mylib.scale.default")
OVERLOADS += ("aten._softmax.default", "aten.permute.default", "aten.convolution.default")
FUNCTIONS = ("F.softmax", "F.conv2d", "F.conv3d", "torch.matmul", "Tensor.permute", "torch.max")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A finding for every op, of all kinds, dtypes and statuses, on three targets."""
    path, ops = (
        tmp_path_factory.mktemp("varied") / "dtfuzz.db",
        [*CATALOGUE, *STATEMENTS, *OVERLOADS, *FUNCTIONS],
    )
    cases = [
        samples.case(
            op,
            target=target,
            program=replace(samples.program(dtype=dtype), nodes=(Node("t0", op, (Ref("x0"),)),)),
            judgement=samples.judgement(kind),
            severity=harm,
            diagnosis=stage and samples.diagnosis(stage, f"aten.{op}"),
            upstream="pytorch/pytorch#1" if len(op) % 2 else None,
        )
        for op, dtype, kind, target, harm, stage in zip(
            ops,
            *map(cycle, (DType, Kind, ["cpu", "cuda", "aoti:cpu"], Harm)),
            cycle(["lowering", None, "post-grad", "lowering"]),
            strict=False,
        )
    ]
    samples.campaign(path, *cases[::2])
    samples.sweep(path, *samples.CELLS)
    samples.campaign(path, *cases[1::2])
    with closing(sqlite3.connect(path)) as connection, connection:
        for n, status in enumerate(Status):
            connection.execute("UPDATE findings SET status = ? WHERE rowid % 17 = ?", [status, n])
    return path


def test_the_dashboard_lists_what_triage_does_for_every_filter_and_op(varied):
    client = create_app(varied).test_client()
    ops = (*CATALOGUE, *FAMILIES, *STATEMENTS, *OVERLOADS, "aten.add", "torch.add", "mylib::scale")
    filters = [
        *([("op", op), ("status", "all")] for op in ops),
        *([("status", status)] for status in (*Status, "ALL", "open,fixed")),
        *([("kind", kind)] for kind in (*Kind, "value, Special_Value")),
        *([("dtype", name)] for dtype in DType for name in (dtype, f"torch.{dtype.torch_name}")),
        *([("target", target)] for target in ("CPU", "cuda:1", "aoti:cpu,cuda")),
        *([("since", when)] for when in ("last", "12h", "1 day ago", "2020-01-31", "1600000000")),
        *([("culprit", name)] for name in ("lowering", "Post_Grad,none", "none, lowering")),
        *([("class", name)] for name in (*CLASSES, "signed zeros,missing errors")),
        [("new", 1)],
        [("by_culprit", 1), ("dtype", "bf16")],
        [("kind", "value"), ("kind", "crash"), ("op", "unary,loss"), ("dtype", "half,BF16,long")],
    ]
    for pairs in filters:
        flags = (f"--{n.replace('_', '-')}" if v == 1 else f"--{n}={v}" for n, v in pairs)
        listed = dtfuzz("triage", "--json", "--db", varied, *flags).json
        query = urlencode([*pairs, ("per_page", 1000)])
        assert listed and client.get(f"/api/findings?{query}").json["findings"] == listed, pairs
        if pairs[0][0] != "op" or pairs[0][1] in FAMILIES:
            page = client.get(f"/findings?{query}").text
            assert re.findall('class="code" href="/findings/(\\w+)', page) == [
                f["id"] for f in listed
            ]


def test_an_op_finds_all_its_spellings_and_no_other_op(varied):
    client = create_app(varied).test_client()

    def found(op):
        listed = client.get(f"/api/findings?status=all&per_page=999&op={op}").json["findings"]
        return {finding["signature"] for finding in listed}

    assert found("add") == found("aten.add") == found("add_operator") >= {"add", "aten.add.Tensor"}
    assert found("add") == {"add", "add_operator", "add_alpha", "aten.add.Tensor"}
    assert found("add_alpha") == {"add_alpha"}
    assert found("softmax") == {"softmax", "softmax_dtype", "F.softmax", "aten._softmax.default"}
    assert found("permute") >= {"permute", "Tensor.permute", "aten.permute.default"}
    assert found("conv3d") == found("torch.nn.functional.conv3d") == {"F.conv3d"}
    assert found("max") == {"max_all", "max_values", "max_indices", "torch.max"}
    assert found("pixel_shuffle") == set()
    assert found("arithmetic") > {*FAMILIES["arithmetic"], "aten.mul_.Tensor"}
    assert found("aten.linalg_qr") == {"aten.linalg_qr.default"}
    assert found("mylib") == found("torch.ops.mylib.scale") == {"mylib.scale.default"}
    assert found("mylib.other.default") == set()


def squares(page):
    """The title, address and text of each square that is a link."""
    found = re.findall('title="([^"]+)"><a href="([^"]+)"[^>]*>(\\d*)</a>', page)
    return [(title, unescape(link), int(text or 0)) for title, link, text in found]


def test_an_op_has_one_row_and_each_square_equals_its_list(varied):
    client = create_app(varied).test_client()
    page = client.get("/heatmap?search=1").text
    rows = re.findall('scope="row" title="([^"]+)"', page)
    assert len(rows) == len(set(rows)) and {"conv2d", "conv3d", "matmul"} < set(rows)
    assert sorted(op for op in rows if "softmax" in op) == ["log_softmax", "softmax"]
    assert len(squares(page)) > len(CATALOGUE) / 2
    ranked = re.findall('class="name"><a href="([^"]+)".*?"number">(\\d+)', page, re.DOTALL)
    counts = [int(count) for _, count in ranked]
    assert counts == sorted(counts, reverse=True) and counts[0] > counts[-1]
    for link, count in [*ranked, *((link, count) for _, link, count in squares(page))]:
        assert client.get(f"/api{unescape(link)}&per_page=1").json["total"] == int(count), link


def test_each_square_of_the_sweep_equals_its_list(client, db):
    samples.sweep(db, *samples.CELLS)
    samples.sweep(db, samples.CELLS[0], target="cuda")
    listed = []
    for title, link, failing in squares(client.get("/heatmap").text):
        cells = client.get(f"/api{link}").json["cells"]
        assert f": {len(cells)} cell" in title
        assert sum(cell["verdict"] == "bug" for cell in cells) == failing
        listed += [cell["cell"] for cell in cells]
    assert sorted(listed) == sorted(one.cell.name for one in samples.CELLS)


def test_cells_are_listed_worst_first(client, db):
    samples.sweep(db, *samples.CELLS)
    text = client.get("/api/cells?op=aten.remainder&dtype=bfloat16").text
    first, second, third = json.loads(text, parse_constant=pytest.fail)["cells"]
    assert first == {
        "cell": "values/remainder/bf16/forward/x",
        "table": "values",
        "op": "remainder",
        "dtype": "bf16",
        "mode": "forward",
        "target": "cpu",
        "verdict": "bug",
        "max_ulp": 179,
        "finding": samples.listed(db)[0].id,
        "note": "scalar-rounding",
    }
    assert (second["max_ulp"], third["verdict"]) == ("inf", "match")
    totals = {"verdict=bug,unjudged": 6, "family=memory": 1, f"finding={first['finding']:.4}": 4}
    assert {q: client.get(f"/api/cells?{q}").json["total"] for q in totals} == totals
    assert len(client.get("/api/cells?per_page=4&page=3").json["cells"]) == 2
    errors = dict.fromkeys(("verdict=x", "dtype=x", "target=a:b:c:d", "bitwise=x", "page=0"), 400)
    errors |= dict.fromkeys(("build=x", "target=cuda", "finding=zz"), 404)
    for route in ("/cells", "/api/cells"):
        assert {q: client.get(f"{route}?{q}").status_code for q in errors} == errors


def test_the_heat_map_is_of_the_newest_build_with_cells_unless_another_is_picked(client, db):
    newer, newest = (replace(samples.ENVIRONMENT, torch_version=v) for v in ("2.14", "2.15"))
    samples.sweep(db, samples.cell("add"))
    samples.sweep(db, samples.cell("sub"), environment=newer)
    samples.sweep(db, samples.cell("mul"), environment=newer, target="cuda")
    samples.sweep(db, samples.cell("div"), environment=newer, bitwise=True)
    samples.campaign(db, environment=newest)
    page = client.get("/heatmap").text
    links = ["/heatmap", *map(unescape, re.findall('href="([^"]+)"[^>]*>Sweep of', page))]
    shown = [re.findall('scope="row" title="(\\w+)"', client.get(link).text) for link in links]
    assert client.get("/heatmap?target=xpu").status_code == 404
    assert shown == [["sub"], ["sub"], ["mul"], ["div"], ["add"]]


def test_a_store_that_holds_only_a_sweep_shows_no_empty_search(tmp_path):
    samples.sweep(tmp_path / "swept.db", *samples.CELLS)
    client = create_app(tmp_path / "swept.db").test_client()
    assert {client.get(path).status_code for path in PAGES + API} == {200}
    page = client.get("/").text
    assert "<strong>10</strong> cells swept" in page
    assert not re.search("graphs|coverage|covered", page, re.IGNORECASE)
    assert re.search(r'dtfuzz_cells\{.*target="cpu",verdict="bug"\} 5', client.get("/metrics").text)


def test_earlier_runs_stay_on_the_overview_and_link_to_what_they_found(client, db):
    (night,) = samples.campaign(db, samples.case("night"), samples.case("a"))[:1]
    dtfuzz("triage", "mark", night.finding_id, "fixed", "--db", db)
    samples.campaign(db, samples.case("b"), *(samples.case(f"morning {n}") for n in range(3)))
    samples.campaign(db, samples.case("night"), samples.case("b"))
    links = re.findall(r'href="([^"]+)">(?:<strong>)?(\d+)\S* new', client.get("/").text)
    found = [client.get(f"/api{unescape(link)}").json["findings"] for link, _ in links]
    assert [int(count) for _, count in links] == list(map(len, found))
    assert [{f["signature"].split()[0] for f in own} for own in found] == [
        *({"night"}, {"morning"}, {"night"}, {"a", "b"})
    ]


def test_coverage_is_shown_for_each_build(client, db):
    for version, lines in (("2.13.0+cpu", "abc"), ("2.16.0", "cd")):
        with CampaignWriter(db) as writer:
            writer.begin(1, {}, replace(samples.ENVIRONMENT, torch_version=version))
            writer.add_features("code", lines)
            writer.end()
    new, old = client.get("/api/status").json["builds"]
    assert [build["coverage"]["code"] for build in (new, old)] == [2, 3]
    assert (
        "2 code, 0 kernel, 0 cells, 0 decisions on torch 2.16.0" in dtfuzz("status", "--db", db).out
    )
    with reading(db) as store:
        assert [growth.coverage(store, b["id"])["code"][-1][1] for b in (new, old)] == [2, 3]
    assert "mul, fp32: 0 graphs" in client.get("/heatmap").text
    assert "mul, fp32: 3 graphs" in client.get(f"/heatmap?build={old['id']}").text
    assert client.get("/heatmap?build=other").status_code == 404


def test_the_overview_sets_the_latest_run_apart(client, db):
    zeros = [samples.case(f"zero {n}", severity=Harm.SIGNED_ZERO) for n in range(2)]
    known = samples.case("known", upstream="pytorch/pytorch#1")
    cases = (samples.case("a"), samples.case("fresh"), known, *zeros)
    _, fresh, *_ = samples.campaign(db, *cases, graphs=[samples.result()])
    latest, whole = client.get("/").text.split('id="store"')
    tiles = r"<strong>(\d+)</strong> (\w+)"
    assert re.findall(tiles, latest)[:3] == [("3", "new"), ("1", "known"), ("1", "graphs")]
    assert re.findall(tiles, whole)[:2] == [("6", "findings"), ("4", "graphs")]
    assert set(re.findall('href="/findings/(\\w+)', latest)) == {fresh.finding_id}
    (link,) = re.findall('href="([^"]+)">2 findings folded: signed zeros', latest)
    assert client.get(f"/api{unescape(link)}").json["total"] == 2
    assert 'href="https://github.com/pytorch/pytorch/issues/1"' in whole


def test_pages_hold_each_finding_once(client, db):
    pages = [client.get(f"/api/findings?per_page=1&page={n}").json for n in (1, 2, 3)]
    assert [[f["id"] for f in page["findings"]] for page in pages] == [
        *([summary.id] for summary in samples.listed(db)),
        [],
    ]
    assert "/findings?per_page=1&amp;op=arithmetic&amp;page=2" in (
        client.get("/findings?per_page=1&op=arithmetic").text
    )


@pytest.mark.parametrize(
    "query",
    [
        *("kind=x", "status=x", "dtype=x", "target=a:b:c:d", "since=x", "per_page=1001"),
        *("culprit=x", "class=x", "new=x", "run=x"),
        *("page=0", "page=-1", "page=²", "page=" + "9" * 5000),
        *("op=' OR 1 --", "op=remaindr", "target=" + ",".join(f"d{n}" for n in range(2000))),
        "op=" + ",".join(map(str, range(2000))),
    ],
    ids=lambda query: query[:20],
)
def test_a_bad_query_is_explained(client, query):
    answer = client.get(f"/api/findings?{query}")
    assert answer.status_code == client.get(f"/findings?{query}").status_code == 400
    assert query.partition("=")[0] in answer.json["error"]


def test_an_unknown_finding_is_not_found(client):
    assert client.get("/findings/<b>").status_code == 404
    assert "<b>" not in client.get("/findings/<b>").text
    assert "no finding" in client.get("/api/findings/zz").json["error"]


@pytest.mark.parametrize(
    ("host", "code"),
    [
        *((host, 200) for host in ("localhost:1", "127.0.0.1", "[::1]:1", "Fuzz.Example:80")),
        *(
            (host, 400)
            for host in ("other.example", "127.0.0.1.other.example", "localhost.example")
        ),
    ],
)
def test_only_known_names_are_served(client, host, code):
    assert client.get("/api/status", headers={"Host": host}).status_code == code


def test_it_follows_a_live_campaign(client, db):
    from prometheus_client.parser import text_string_to_metric_families

    def metric(name, **labels):
        families = text_string_to_metric_families(client.get("/metrics").text)
        (value,) = (s.value for f in families for s in f.samples if s[:2] == (name, labels))
        return value

    awkward = 'node"}\n/0'
    assert client.get("/healthz").json == {"ok": True, "running": False}
    with CampaignWriter(db) as writer:
        writer.begin(2, {}, samples.ENVIRONMENT)
        writer.heartbeat([WorkerHealth(awkward, "fuzzing", 5, 1, 2**20)])
        with writer.transaction():
            writer.record_graphs([samples.result()])
            assert metric("dtfuzz_graphs_total", target="cpu", verdict="match") == 2
        assert metric("dtfuzz_graphs_total", target="cpu", verdict="match") == 3
        assert metric("dtfuzz_worker_memory_bytes", worker=awkward) == 2**20
        assert metric("dtfuzz_findings", status="open") == 2
        assert metric("dtfuzz_running") == 1
        assert "fuzzing" in client.get("/workers").text


def test_a_store_that_goes_bad_is_reported(client, db):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE findings SET kind = 'nonsense'")
    assert client.get("/findings").status_code == 503
    db.unlink()
    answer = client.get("/healthz")
    assert (answer.status_code, "there is no store" in answer.json["error"]) == (503, True)


def test_curves(client, db):
    with reading(db) as store:
        assert [count for _, count in growth.findings(store)] == [0, 1, 2, 2]
    chart = ElementTree.fromstring(client.get("/charts/findings.svg").data)
    assert [path for path in chart.iterfind(".//{*}path") if "line " in path.get("class", "")]
    labels = [label.text or "" for label in chart.iterfind(".//{*}text")]
    assert len({text for text in labels if re.fullmatch(r"\w{3} \d\d \d\d:\d\d", text)}) == 4
    assert not [name for part in chart.iter() for name in part.attrib if name.endswith("href")]
