"""`dtfuzz serve` as a process, seen through a real browser."""

import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store import samples

pytest.importorskip("dtfuzz.web.app", reason="needs the web extra")

MARKUP = "\"'></pre></title><b id=planted>x</b><script>window.planted=1</script>{{7*7}}\u202e"
OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    """A campaign that seems to be running, with markup wherever a store holds free text."""
    path = tmp_path_factory.mktemp("store") / "dtfuzz.db"
    hostile = samples.case(
        title=MARKUP,
        kernel=samples.KERNEL + MARKUP,
        judgement=replace(samples.judgement(), reason=MARKUP, op=MARKUP),
        ablation=((MARKUP, samples.Replay.FAILS),),
    )
    crashes = [
        samples.case(f"crash {n}", severity=50, judgement=samples.judgement(Kind.CRASH))
        for n in range(60)
    ]
    with CampaignWriter(path) as writer:
        environment = replace(samples.ENVIRONMENT, torch_version=MARKUP, cpu=MARKUP, setup=MARKUP)
        writer.begin(1, {"argv": MARKUP}, environment)
        writer.record_graphs([samples.result(Verdict.UNJUDGED, MARKUP)])
        writer.count(MARKUP)
        first, *_ = [writer.record_case(case, []) for case in (hostile, *crashes)]
        writer.link_report(first.finding_id, "javascript:window.planted=1")
        writer.heartbeat([WorkerHealth(MARKUP, MARKUP, 1, 0, 0)])
    return path


@pytest.fixture(scope="module")
def url(db):
    command = [sys.executable, "-m", "dtfuzz", "serve", "--db", db, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        yield server.stderr.readline().split()[-1]
        server.send_signal(signal.SIGTERM)
        assert (server.communicate(timeout=30)[1], server.returncode) == ("", 0)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser, url):
    """It must load only from the server, and without a complaint."""
    page = browser.new_page(base_url=url, permissions=["clipboard-read", "clipboard-write"])
    page.set_default_timeout(120_000)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    yield page
    page.close()
    assert [request for request in requests if not request.startswith(url)] == complaints == []


def tick(page, name, *values):
    page.click(f"details:has([name={name}]) summary")
    for value in values:
        page.check(f"[name={name}][value='{value}']")


def test_it_binds_to_loopback(url):
    assert url.startswith("http://127.0.0.1:")


def test_stored_markup_stays_text(page, db):
    for path in ("/", "/findings", f"/findings/{samples.listed(db)[0].id}", "/workers"):
        page.goto(path)
        text = page.inner_text("main")
        assert "<b id=planted>x</b><script>window.planted=1</script>{{7*7}}\\u202e" in text, path
        assert "\u202e" not in text
        assert page.locator("#planted, main script, [href^=javascript]").count() == 0
        assert page.evaluate("window.planted") is None


def test_from_the_heat_map_to_a_copied_reproducer(page):
    page.goto("/")
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True, True]
    page.click("text=Heat map")
    page.click("td.broke a:text-is('61')")
    page.click("text=Next")
    page.wait_for_selector("text=Page 2 of 2")
    assert page.locator(".findings tbody tr").count() == 11
    tick(page, "kind", "value")
    page.click("button:text('Filter')")
    page.wait_for_selector("h1:has-text('1 finding ') >> nth=0")
    page.wait_for_url("**kind=value**")
    page.click(".findings a.code")
    page.wait_for_url("**/findings/*")
    page.click("text=Copy")
    page.wait_for_selector("text=Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "torch.compile" in copied
    compile(copied, "copied.py", "exec")
    assert "tmp0 * tmp1" in "".join(page.locator("#kernel mark").all_inner_texts())


def test_refusals(db, tmp_path, monkeypatch):
    assert dtfuzz("serve", "--db", tmp_path / "none.db").refused("there is no store")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert dtfuzz("serve", "--db", db, "--port", taken.getsockname()[1]).refused("in use")
    monkeypatch.setitem(sys.modules, "flask", None)
    assert dtfuzz("serve", "--db", db).refused("install the `web` extra")
