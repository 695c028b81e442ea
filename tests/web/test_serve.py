"""`dtfuzz serve` as a process, seen through a real browser."""

import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from dtfuzz.results.finding import Diagnosis
from dtfuzz.results.verdict import Culprit, Kind, Verdict
from dtfuzz.store.filing import id_of
from dtfuzz.store.progress import WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from tests.cli.invoke import dtfuzz
from tests.store import samples

pytest.importorskip("dtfuzz.web.app", reason="needs the web extra")

MARKUP = "\"'></pre></title><b id=planted>x</b><script>window.planted=1</script>{{7*7}}\u202e"
REFRESH_MS = 15_000
CRASH = id_of("crash 0")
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
        diagnosis=Diagnosis(Culprit(MARKUP, MARKUP), MARKUP, MARKUP, MARKUP),
        ablation=((MARKUP, samples.Replay.FAILS),),
    )
    crashes = [
        samples.case(f"crash {n}", severity=50, judgement=samples.judgement(Kind.COMPILE_ERROR))
        for n in range(60)
    ]
    environment = replace(samples.ENVIRONMENT, torch_version=MARKUP, cpu=MARKUP, setup=MARKUP)
    odd = samples.cell(MARKUP, verdict=Verdict.UNJUDGED, reason=MARKUP)
    samples.campaign(path, hostile, environment=environment)
    samples.sweep(path, *samples.CELLS[:4], *samples.CELLS[5:], odd, environment=environment)
    with CampaignWriter(path) as writer:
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
    complaints = [c for c in complaints if "status of 503" not in str(c)]
    assert [request for request in requests if not request.startswith(url)] == complaints == []


def tick(page, name, *values):
    page.click(f"details:has([name={name}]) summary")
    for value in values:
        page.check(f"[name={name}][value='{value}']")


def test_it_binds_to_loopback(url):
    assert url.startswith("http://127.0.0.1:")


def test_stored_markup_stays_text(page, db):
    for path in (
        "/",
        "/findings",
        f"/findings/{samples.listed(db)[0].id}",
        "/workers",
        "/heatmap",
        "/cells",
    ):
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
    page.click(".views >> text=Search of")
    page.click("td.broke a:text-is('61')")
    page.click("text=Next")
    page.wait_for_selector("text=Page 2 of 2")
    assert page.locator(".findings a.code").count() == 11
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


@pytest.mark.parametrize("width", [1280, 360])
def test_from_the_sweep_to_its_cells_to_a_finding_and_back(page, width):
    page.set_viewport_size({"width": width, "height": 740})
    page.goto("/")
    page.click("text=Heat map")
    assert page.inner_text("#broke-most tbody tr >> nth=0").split()[:4] == [
        *("remainder", "division", "3", "5")
    ]
    assert page.inner_text("#division tr:has-text('remainder') .total") == "3/5"
    page.click("[aria-label^='remainder, bf16']")
    page.wait_for_selector("h1:has-text('3 cells')")
    assert page.locator(".cells .tag").all_inner_texts() == ["bug", "bug", "match"]
    assert page.locator("td.ulps").all_inner_texts() == ["179", "inf", "0"]
    page.click("text=dtype: bf16")
    page.wait_for_selector("h1:has-text('5 cells')")
    page.click(".cells a.code >> nth=0")
    assert page.inner_text("#reach") == "fmod (fp16); remainder (bf16, fp16)"
    page.click("text=4 cells")
    page.wait_for_selector("h1:has-text('4 cells')")


def test_a_count_of_new_findings_opens_those_findings(page):
    page.goto("/")
    page.click("text=60 new findings")
    page.wait_for_selector("h1:has-text('60 findings')")
    page.uncheck("[name=run]")
    page.uncheck("[name=new]")
    page.click("button:text('Filter')")
    page.wait_for_selector("h1:has-text('61 findings')")


def mark(db, status, *options):
    assert dtfuzz("triage", "mark", CRASH, status, *options, "--db", db).code == 0


def refresh_until(page, selector):
    """The next refresh is only timed once the last has been answered."""
    for _ in range(600):
        page.clock.fast_forward(REFRESH_MS)
        page.wait_for_timeout(200)
        if page.locator(selector).count():
            return
    pytest.fail(f"{selector} never showed")


def test_a_refresh_keeps_focus_and_typing_and_can_be_paused(page, db):
    page.clock.install()
    page.goto("/findings?per_page=3")
    page.fill("[name=op]", "half typed")
    page.focus(f"a.code[href$='{CRASH}']")
    mark(db, "confirmed")
    refresh_until(page, "[data-word=confirmed]")
    assert page.evaluate("document.activeElement.textContent") == CRASH
    assert page.input_value("[name=op]") == "half typed"
    page.click("text=Pause refreshing")
    mark(db, "open")
    for _ in range(3):
        page.clock.fast_forward(REFRESH_MS)
        page.wait_for_timeout(200)
    assert page.locator("[data-word=confirmed]").count() == 1
    page.click("text=Resume refreshing")
    page.wait_for_selector("[data-word=confirmed]", state="detached")


def test_it_recovers_when_the_store_comes_back(page, db):
    page.clock.install()
    page.goto("/findings?per_page=3")
    away = db.rename(db.with_name("away.db"))
    try:
        refresh_until(page, "#trouble:has-text('there is no store')")
        assert page.locator(".findings a.code").count() == 3
        away.rename(db)
        refresh_until(page, "#trouble:empty")
        db.rename(away)
        assert page.reload().status == 503
    finally:
        if away.exists():
            away.rename(db)
    refresh_until(page, "form")
    page.wait_for_selector(".findings a.code")


def test_back_restores_the_form_with_the_list(page):
    page.goto("/findings?kind=Value&dtype=float32")
    tick(page, "kind", "compile-error")
    page.fill("[name=culprit]", "none")
    page.check("[name=by_culprit]")
    page.click("button:text('Filter')")
    page.wait_for_selector("h1:has-text('60 findings')")
    assert page.locator(".heading").all_inner_texts() == ["no culprit found"]
    page.go_back()
    page.wait_for_selector("h1:has-text('1 finding ')")
    filled = page.evaluate("[...new FormData(document.forms[0])].filter(([, value]) => value)")
    assert filled == [["kind", "value"], ["dtype", "fp32"]]
    assert page.inner_text("details:has([name=kind]) b") == "value"


def test_a_finding_shows_its_note_in_lines_and_the_source_that_failed(page, db):
    mark(db, "open", "--note", "first line\n  second line")
    page.goto(f"/findings/{CRASH}")
    assert page.inner_text(".note") == "first line\n  second line"
    assert "tmp0 * tmp1" in page.inner_text("section:has-text('failed to compile') pre")


def test_pages_fit_a_phone_and_meet_wcag_aa_by_day_and_night(page, db):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    page.set_viewport_size({"width": 360, "height": 740})
    first = f"/findings/{samples.listed(db)[0].id}"
    for path in (
        "/",
        "/findings?per_page=3",
        first,
        "/workers",
        "/cells",
        "/heatmap",
        "/heatmap?search=1",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        for title in page.locator(".findings a.plain").all():
            box = title.bounding_box()
            assert box["x"] + box["width"] <= 360, path
        # Thousands of squares would take axe a minute. One family has every sort of them.
        page.evaluate(
            "document.querySelectorAll('.heatmap section:not(#arithmetic)')"
            ".forEach((family) => family.remove())"
        )
        for scheme, rules in (("light", ["wcag2a", "wcag2aa"]), ("dark", ["wcag2aa"])):
            page.emulate_media(color_scheme=scheme)
            found = axe.run(page, options={"runOnly": rules, "resultTypes": ["violations"]})
            assert not found.violations_count, (path, scheme, found.generate_report())


def test_refusals(db, tmp_path, monkeypatch):
    assert dtfuzz("serve", "--db", tmp_path / "none.db").refused("there is no store")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert dtfuzz("serve", "--db", db, "--port", taken.getsockname()[1]).refused("in use")
    monkeypatch.setitem(sys.modules, "flask", None)
    assert dtfuzz("serve", "--db", db).refused("install the `web` extra")
