"""What programs read: the JSON API, /healthz and /metrics."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, Response

from dtfuzz.report import detail, text
from dtfuzz.store import progress
from dtfuzz.web import metrics
from dtfuzz.web.listing import Page, read_cells, read_findings
from dtfuzz.web.snapshot import read_finding, read_state, snapshot

PREFIXES = ("/api/", "/healthz", "/metrics")

blueprint = Blueprint("api", __name__)


def document(content: object) -> Response:
    return Response(text.strict_json(content), mimetype="application/json")


@blueprint.get("/api/status")
def status() -> Response:
    return document(read_state().document())


@blueprint.get("/api/findings")
def findings() -> Response:
    page, _ = read_findings()
    return document({"findings": list(map(detail.summary_json, page.rows))} | _paging(page))


@blueprint.get("/api/cells")
def cells() -> Response:
    page, sweeps = read_cells()
    return document({"cells": page.rows, "sweeps": sweeps} | _paging(page))


@blueprint.get("/api/findings/<prefix>")
def finding(prefix: str) -> Response:
    return document(detail.finding_json(*read_finding(prefix)))


@blueprint.get("/api/timeline")
def timeline() -> Response:
    with snapshot() as db:
        samples = progress.timeline(db)
    return document(samples)


@blueprint.get("/api/heatmap")
def heatmap() -> Response:
    with snapshot() as db:
        pairs = progress.op_by_dtype(db)
    return document(pairs)


@blueprint.get("/healthz")
def health() -> Response:
    with snapshot() as db:
        running = any(campaign.running for campaign in progress.campaigns(db))
    return document({"ok": True, "running": running})


@blueprint.get("/metrics")
def prometheus() -> Response:
    return Response(metrics.exposition(read_state()), content_type=metrics.CONTENT_TYPE)


def _paging(page: Page[Any]) -> dict[str, int]:
    return {"total": page.total, "page": page.number, "pages": page.pages}
