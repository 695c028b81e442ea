"""The pages that people read."""

from __future__ import annotations

import re
import sqlite3
from urllib.parse import urlencode

from flask import Blueprint, Response, abort, render_template, request
from werkzeug.exceptions import BadRequest

from dtfuzz import spelling
from dtfuzz.dtypes import DType
from dtfuzz.ops import FAMILIES
from dtfuzz.program import names
from dtfuzz.report import detail, history, reproducer, suspects, witness
from dtfuzz.report.harness import needs
from dtfuzz.report.minimal import minimal_script
from dtfuzz.results.verdict import Kind
from dtfuzz.store import growth, progress, query, state, sweeps
from dtfuzz.store.findings import Filter, Status, Summary, culprits, first_screen
from dtfuzz.store.progress import Topic
from dtfuzz.web import charts, heatmap, listing
from dtfuzz.web.listing import CELL_LISTS, FLAGS, LISTS, PHRASES, Page
from dtfuzz.web.snapshot import read_finding, read_state, snapshot

ROWS_SHOWN = 8  # of each list on the overview, and of the ops that broke most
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


@blueprint.app_template_global()
def url_with(**changes: object) -> str:
    """This page's address with some of its query changed. None removes a part."""
    parts: dict[str, object] = {**request.args.to_dict(flat=False), **changes}
    kept = {name: value for name, value in parts.items() if value is not None}
    return f"{request.script_root}{request.path}?{urlencode(kept, doseq=True)}"


@blueprint.get("/")
def overview() -> str:
    with snapshot() as db:
        now = state.read(db)
        runs = [state.read_run(db, c, ROWS_SHOWN) for c in now.campaigns[::-1][:ROWS_SHOWN]]
        top = first_screen(db, Filter(), ROWS_SHOWN)
        searched = [build for build in now.builds if _has_searched(db, build)]
        pairs = progress.op_by_dtype(db, searched[0].id) if searched else []
    return render_template(
        "overview.html",
        state=now,
        runs=runs,
        top=top,
        searched=searched,
        families=heatmap.of_search(pairs, {}),
        shown=ROWS_SHOWN,
        charted=BUILDS_CHARTED,
    )


@blueprint.get("/findings")
def findings() -> tuple[str, int]:
    """A filter that cannot be used is explained under the form, where it can be mended."""
    chosen = {name: list(spelling.words(request.args.getlist(name))) for name in LISTS}
    chosen |= {
        name: request.args.getlist(name)[:1] for name in ("since", "run", "per_page", *FLAGS)
    }
    chosen |= {name: request.args.getlist(name) for name in PHRASES}
    page: Page[Summary] | str
    try:
        (page, wanted), status = listing.read_findings(), 200
    except BadRequest as error:
        page, status = error.description, 400
    else:  # the boxes to tick, however the address spelt them
        chosen.update(kind=[*wanted.kinds], target=[*wanted.targets], dtype=[*wanted.dtypes])
        chosen["status"] = [word.lower() for word in chosen["status"]]
        chosen["class"] = [word for word, name in query.CLASSES.items() if name in wanted.classes]
        chosen |= {name: ["1"] * listing.flag(name) for name in FLAGS}
    with snapshot() as db:
        targets = {seen.target for seen in sweeps.sightings(db)}
        held = culprits(db)
        run = next((c for c in progress.campaigns(db) if c.id in chosen["run"]), None)
    html = render_template(
        "findings.html",
        page=page,
        status_code=status,
        chosen=chosen,
        run=run,
        statuses=[query.ALL, *Status],
        kinds=list(Kind),
        classes=list(query.CLASSES),
        culprits=[*sorted({c.stage for c in held}), *map(detail.culprit_name, held), query.NONE],
        dtypes=list(DType),
        targets=sorted(targets),
        ops=sorted({*names.entries_by_name(), *FAMILIES}),
    )
    return html, status


@blueprint.get("/findings/<prefix>")
def finding(prefix: str) -> str:
    found, swept = read_finding(prefix)
    return render_template(
        "finding.html",
        finding=found,
        cells=len(swept),
        reach=detail.reach(swept),
        script=minimal_script(found).text.strip(),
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
    found, _ = read_finding(prefix)
    headers = {"Content-Disposition": f"attachment; filename={found.summary.id}.py"}
    return Response(reproducer.render_finding(found), mimetype="text/plain", headers=headers)


@blueprint.get("/heatmap")
def heat_map() -> str:
    """The sweep, if the build has one and `search` is not asked for."""
    with snapshot() as db:
        now, build = state.read(db), _build_asked(db)
        sweep = None if listing.flag("search") else next(iter(listing.sweeps_asked(db)), None)
        if not sweep and request.args.get("target"):
            abort(404, "this store has no sweep of that build and target")
        if sweep:
            families = heatmap.of_sweep(sweeps.verdicts_by_place(db, sweep))
        else:
            pairs = progress.op_by_dtype(db, build.id if build else None)
            families = heatmap.of_search(pairs, progress.findings_by_pair(db))
        searched = [b for b in now.builds if _has_searched(db, b) or (b == build and not sweep)]
    return render_template(
        "heatmap.html",
        state=now,
        sweep=sweep,
        build=None if sweep else build,
        searched=searched,
        families=families,
        ranked=heatmap.broke_most(families)[:ROWS_SHOWN],
        shades=heatmap.SHADES,
        statuses=",".join(progress.COUNTED),
    )


@blueprint.get("/cells")
def cells() -> str:
    page, chosen = listing.read_cells()
    filters = {name: request.args.getlist(name) for name in (*CELL_LISTS, "finding")}
    return render_template(
        "cells.html",
        state=read_state(),
        page=page,
        sweeps=chosen,
        filters={name: ", ".join(words) for name, words in filters.items() if any(words)},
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
            build = _build_asked(db)
            curves = growth.coverage(db, build.id) if build else {}
    image = charts.draw(curves, steps=is_findings, narrow="narrow" in request.args)
    headers = {"Content-Security-Policy": _CHART_POLICY}
    return Response(image, mimetype="image/svg+xml", headers=headers)


def _has_searched(db: sqlite3.Connection, build: state.Build) -> bool:
    return any(build.coverage.values()) or bool(progress.tallies(db, Topic.GRAPHS, build.id))


def _build_asked(db: sqlite3.Connection) -> state.Build | None:
    """By default, the latest used."""
    builds, asked = state.builds(db, progress.campaigns(db)), request.args.get("build")
    chosen = next((build for build in builds if build.id == asked or not asked), None)
    if asked and not chosen:
        abort(404, f"this store has no build {asked!r:.40}")
    return chosen
