import json
import math
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from dtfuzz.program.dtypes import DType
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store import growth
from dtfuzz.store.connection import reading
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store import samples

create_app = pytest.importorskip("dtfuzz.web.app", reason="needs the web extra").create_app

PAGES = ["/", "/findings", "/heatmap", "/workers", "/charts/findings.svg", "/charts/coverage.svg"]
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
        ("op=' OR 1 --", 0),
        ("target=cuda", 0),
        ("status=fixed", 0),
        ("status=all&since=last", 2),
        ("since=9999999999", 0),
    ],
)
def test_filters(client, query, total):
    assert client.get(f"/api/findings?{query}").json["total"] == total
    assert f"{total} finding" in client.get(f"/findings?{query}").text


def test_pages_hold_each_finding_once(client, db):
    pages = [client.get(f"/api/findings?per_page=1&page={n}").json for n in (1, 2, 3)]
    assert [[f["id"] for f in page["findings"]] for page in pages] == [
        *([summary.id] for summary in samples.listed(db)),
        [],
    ]
    assert "/findings?op=arithmetic&amp;per_page=1&amp;page=2" in (
        client.get("/findings?per_page=1&op=arithmetic").text
    )


@pytest.mark.parametrize(
    "query",
    [
        *("kind=x", "status=x", "dtype=x", "target=a:b:c:d", "since=x", "per_page=1001"),
        *("page=0", "page=-1", "page=²", "page=" + "9" * 5000),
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
    assert not [name for part in chart.iter() for name in part.attrib if name.endswith("href")]
