"""What programs read: the JSON API, /healthz and /metrics."""

from __future__ import annotations

import json
from dataclasses import asdict

from flask import Blueprint, Response

from dtfuzz.report import detail
from dtfuzz.store import progress
from dtfuzz.web import metrics
from dtfuzz.web.listing import read_page
from dtfuzz.web.snapshot import read_finding, read_state, snapshot

PREFIXES = ("/api/", "/healthz", "/metrics")
_NOT_FINITE = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}  # as `--json` spells them

blueprint = Blueprint("api", __name__)


def document(content: object) -> Response:
    strict = json.loads(json.dumps(content), parse_constant=_NOT_FINITE.get)
    return Response(json.dumps(strict), mimetype="application/json")


@blueprint.get("/api/status")
def status() -> Response:
    state = read_state()
    more = {"campaigns": len(state.campaigns), "running": state.running}
    fields = asdict(state)
    return document(fields.pop("totals") | fields | more)


@blueprint.get("/api/findings")
def findings() -> Response:
    page = read_page()
    listed = [detail.summary_json(summary) for summary in page.findings]
    return document(
        {"findings": listed, "total": page.total, "page": page.number, "pages": page.pages}
    )


@blueprint.get("/api/findings/<prefix>")
def finding(prefix: str) -> Response:
    return document(detail.finding_json(read_finding(prefix)))


@blueprint.get("/api/timeline")
def timeline() -> Response:
    with snapshot() as db:
        samples = progress.timeline(db)
    return document([vars(sample) for sample in samples])


@blueprint.get("/api/heatmap")
def heatmap() -> Response:
    with snapshot() as db:
        cells = progress.op_by_dtype(db)
    return document([vars(cell) for cell in cells])


@blueprint.get("/healthz")
def health() -> Response:
    with snapshot() as db:
        running = any(campaign.running for campaign in progress.campaigns(db))
    return document({"ok": True, "running": running})


@blueprint.get("/metrics")
def prometheus() -> Response:
    return Response(metrics.exposition(read_state()), content_type=metrics.CONTENT_TYPE)
