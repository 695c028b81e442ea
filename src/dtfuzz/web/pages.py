"""The pages that people read."""

from __future__ import annotations

import re

from flask import Blueprint, Response, render_template, request, url_for

from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.program.dtypes import DType
from dtfuzz.report import detail, history, reproducer, suspects
from dtfuzz.report.harness import needs
from dtfuzz.report.minimal import minimal_script
from dtfuzz.results.verdict import Kind, Verdict
from dtfuzz.store import growth, progress
from dtfuzz.store.findings import Status, list_findings
from dtfuzz.web import charts, heatmap
from dtfuzz.web.listing import FILTERS, read_page
from dtfuzz.web.snapshot import read_finding, read_state, snapshot

TOP_FINDINGS = 8
_WEB_ADDRESS = re.compile(r"https?://[!-~]+")
_CHART_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

blueprint = Blueprint("pages", __name__)


@blueprint.app_template_test()
def web_address(text: str) -> bool:
    """Only these become links: escaping does nothing against `javascript:`."""
    return bool(_WEB_ADDRESS.fullmatch(text))


@blueprint.get("/")
def overview() -> str:
    with snapshot() as db:
        top = list_findings(db, limit=TOP_FINDINGS)
    return render_template("overview.html", state=read_state(), top=top, verdicts=Verdict)


@blueprint.get("/findings")
def findings() -> str:
    chosen = {name: ",".join(request.args.getlist(name)) for name in (*FILTERS, "per_page")}
    with snapshot() as db:
        graphs = progress.tallies(db, progress.Topic.GRAPHS)
    kept = {name: value for name, value in chosen.items() if value}
    return render_template(
        "findings.html",
        page=read_page(),
        chosen=chosen,
        page_url=lambda number: url_for(".findings", **kept, page=number),  # type: ignore[arg-type]
        statuses=["all", *Status],
        kinds=list(Kind),
        dtypes=list(DType),
        targets=sorted({name.partition("|")[0] for name in graphs}),
        ops=sorted({*CATALOGUE, *FAMILIES}),
    )


@blueprint.get("/findings/<prefix>")
def finding(prefix: str) -> str:
    found = read_finding(prefix)
    return render_template(
        "finding.html",
        finding=found,
        script=minimal_script(found, baseline=False).strip(),
        values=detail.values(found.case),
        versions=history.by_version(found),
        needs=needs(found.environment),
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
        cells = progress.op_by_dtype(db)
    counted = [s for s in Status if s not in (Status.DUPLICATE, Status.EXPECTED)]
    return render_template(
        "heatmap.html",
        tables=heatmap.tables(cells),
        dtypes=DType,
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
        curves = {name: growth.findings(db)} if is_findings else growth.coverage(db)
    headers = {"Content-Security-Policy": _CHART_POLICY}
    return Response(charts.draw(curves, is_findings), mimetype="image/svg+xml", headers=headers)
