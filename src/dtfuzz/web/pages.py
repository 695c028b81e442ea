"""The pages that people read."""

from __future__ import annotations

import re
import sqlite3

from flask import Blueprint, Response, abort, render_template, request, url_for
from werkzeug.exceptions import BadRequest

from dtfuzz import spelling
from dtfuzz.dtypes import ARITHMETIC, DType
from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.report import detail, history, reproducer, suspects, witness
from dtfuzz.report.harness import needs
from dtfuzz.report.minimal import minimal_script
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store import growth, progress, query, state
from dtfuzz.store.findings import Filter, Status, culprits, first_screen
from dtfuzz.web import charts, heatmap
from dtfuzz.web.listing import FLAGS, LISTS, PHRASES, Page, read_page
from dtfuzz.web.snapshot import read_finding, read_state, snapshot

ROWS_SHOWN = 8  # of each list on the overview
BUILDS_CHARTED = 3
_WEB_ADDRESS = re.compile(r"https?://[!-~]+")
_ISSUE = re.compile(r"(\w[\w-]*/\w[\w.-]*)#([0-9]+)", re.ASCII)
_CHART_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

blueprint = Blueprint("pages", __name__)


@blueprint.app_template_filter()
def address(report: str) -> str | None:
    """Only these become links: escaping does nothing against `javascript:`."""
    if issue := _ISSUE.fullmatch(report):
        return f"https://github.com/{issue[1]}/issues/{issue[2]}"
    return report if _WEB_ADDRESS.fullmatch(report) else None


@blueprint.get("/")
def overview() -> str:
    with snapshot() as db:
        now = state.read(db)
        latest = state.latest_run(db, now.campaigns[-1], ROWS_SHOWN) if now.campaigns else None
        top = first_screen(db, Filter(), ROWS_SHOWN)
        cells = progress.op_by_dtype(db, latest.campaign.build) if latest else []
    return render_template(
        "overview.html",
        state=now,
        latest=latest,
        top=top,
        families=heatmap.families(cells),
        verdicts=Verdict,
        shown=ROWS_SHOWN,
        charted=BUILDS_CHARTED,
    )


@blueprint.get("/findings")
def findings() -> tuple[str, int]:
    """A filter that cannot be used is explained under the form, where it can be mended."""
    chosen = {name: list(spelling.words(request.args.getlist(name))) for name in LISTS}
    chosen |= {name: request.args.getlist(name)[:1] for name in ("since", "per_page", *FLAGS)}
    chosen |= {name: request.args.getlist(name) for name in PHRASES}
    page: Page | str
    try:
        page, status = read_page(), 200
    except BadRequest as error:
        page, status = error.description, 400
    else:  # the boxes to tick, however the address spelt them
        wanted = page.wanted
        chosen.update(kind=[*wanted.kinds], target=[*wanted.targets], dtype=[*wanted.dtypes])
        chosen["status"] = [word.lower() for word in chosen["status"]]
        chosen["class"] = [word for word, name in query.CLASSES.items() if name in wanted.classes]
        chosen.update(new=["1"] * wanted.new, by_culprit=["1"] * page.by_culprit)
    with snapshot() as db:
        graphs = progress.tallies(db, progress.Topic.GRAPHS)
        held = culprits(db)
    kept = {name: ",".join(values) for name, values in chosen.items() if any(values)}
    html = render_template(
        "findings.html",
        page=page,
        status_code=status,
        chosen=chosen,
        page_url=lambda number: url_for(".findings", **kept, page=number),  # type: ignore[arg-type]
        statuses=[query.ALL, *Status],
        kinds=list(Kind),
        classes=list(query.CLASSES),
        culprits=[*sorted({c.stage for c in held}), *map(detail.culprit_name, held), query.NONE],
        dtypes=list(DType),
        targets=sorted({name.partition("|")[0] for name in graphs}),
        ops=sorted({*CATALOGUE, *FAMILIES}),
    )
    return html, status


@blueprint.get("/findings/<prefix>")
def finding(prefix: str) -> str:
    found = read_finding(prefix)
    return render_template(
        "finding.html",
        finding=found,
        script=minimal_script(found, baseline=False).strip(),
        diagnosis=detail.diagnosis_rows(found.summary),
        merged=detail.merged(found),
        values=detail.values(found.case),
        versions=history.by_version(found),
        needs=needs(found.environment),
        raises=found.summary.kind in witness.RAISES,
        kernel=found.case.kernel.splitlines(),
        suspects=suspects.suspect_lines(found.case),
    )


@blueprint.get("/findings/<prefix>/reproducer.py")
def script(prefix: str) -> Response:
    found = read_finding(prefix)
    headers = {"Content-Disposition": f"attachment; filename={found.summary.id}.py"}
    return Response(reproducer.render_finding(found), mimetype="text/plain", headers=headers)


@blueprint.get("/heatmap")
def heat_map() -> str:
    with snapshot() as db:
        build, builds = _builds(db)
        cells = progress.op_by_dtype(db, build.id if build else None)
    counted = [s for s in Status if s not in (Status.DUPLICATE, Status.EXPECTED)]
    return render_template(
        "heatmap.html",
        families=heatmap.families(cells),
        build=build,
        builds=builds,
        dtypes=ARITHMETIC,
        shades=heatmap.SHADES,
        statuses=",".join(counted),
    )


@blueprint.get("/workers")
def workers() -> str:
    return render_template("workers.html", state=read_state())


@blueprint.get("/charts/<any(findings, coverage):name>.svg")
def chart(name: str) -> Response:
    is_findings = name == "findings"
    with snapshot() as db:
        if is_findings:
            curves = {name: growth.findings(db)}
        else:
            build, _ = _builds(db)
            curves = growth.coverage(db, build.id) if build else {}
    image = charts.draw(curves, steps=is_findings, narrow="narrow" in request.args)
    headers = {"Content-Security-Policy": _CHART_POLICY}
    return Response(image, mimetype="image/svg+xml", headers=headers)


def _builds(db: sqlite3.Connection) -> tuple[state.Build | None, list[state.Build]]:
    """The one asked for, by default the latest used, and then all."""
    builds, asked = state.builds(db, progress.campaigns(db)), request.args.get("build")
    chosen = next((build for build in builds if build.id == asked or not asked), None)
    if asked and not chosen:
        abort(404, f"this store has no build {asked!r:.40}")
    return chosen, builds
