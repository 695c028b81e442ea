"""`dtfuzz serve`."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from dtfuzz.cli.options import DEFAULT_DB, Db
from dtfuzz.errors import UserError
from dtfuzz.store.connection import reading

DEFAULT_PORT = 8765
_LAST_PORT = 2**16 - 1
_EXTRA = ("flask", "prometheus_client", "pygal", "waitress")


def serve(
    host: Annotated[
        str,
        typer.Option("--host", metavar="ADDRESS", help="Where to listen. There is no login."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", min=0, max=_LAST_PORT, metavar="N", help="0 picks a free one.")
    ] = DEFAULT_PORT,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-host",
            metavar="NAME",
            help="Answer to this name too, besides localhost and IP addresses. Repeatable.",
        ),
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Serve a read-only dashboard, a JSON API and metrics, beside a campaign or after it."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise UserError(f"the dashboard needs {', '.join(missing)}: install the `web` extra")
    from dtfuzz.web import server
    from dtfuzz.web.app import create_app

    with reading(db):
        pass
    with server.listen(host, port) as listener:
        app = create_app(db, [host, *(allow_host or ())])
        if not server.is_private(listener):
            print("anyone who can reach this address can read the store", file=sys.stderr)
        print(f"serving {db} at {server.url(listener)}", file=sys.stderr, flush=True)
        server.run(app, listener)
