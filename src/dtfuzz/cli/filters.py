"""The options that choose findings, which `triage` and `export` share."""

from __future__ import annotations

from typing import Annotated

import typer

from dtfuzz.results.verdict import Kind
from dtfuzz.store.findings import Status
from dtfuzz.store.query import ALL, CLASSES, LAST, NONE

Statuses = Annotated[
    list[str] | None,
    typer.Option("--status", metavar="A,B", help=f"Any of {', '.join(Status)}; or {ALL}."),
]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="A,B", help=f"Any of {', '.join(Kind)}.")
]
FoundOn = Annotated[
    list[str] | None, typer.Option("--target", metavar="A,B", help="Found on one of these targets.")
]
Ops = Annotated[
    list[str] | None,
    typer.Option("--op", "--ops", metavar="A,B", help="Holds one of these ops, or families."),
]
DTypes = Annotated[
    list[str] | None,
    typer.Option("--dtype", "--dtypes", metavar="A,B", help="Holds one of these dtypes."),
]
Culprits = Annotated[
    list[str] | None,
    typer.Option(
        "--culprit",
        metavar="A,B",
        help=f"Its culprit has this stage (lowering) or name (aten.rsqrt); or {NONE}.",
    ),
]
Classes = Annotated[
    list[str] | None, typer.Option("--class", metavar="A,B", help=f"Any of {', '.join(CLASSES)}.")
]
New = Annotated[bool, typer.Option("--new", help="Leave out what is known or reported upstream.")]
Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        "--new-since",
        metavar="WHEN",
        help=f"New or reopened since: a time ago (12h), a date (2026-01-31), or {LAST} for the "
        "start of the latest campaign.",
    ),
]
