"""Put the application together, with the guards that hold for every request."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from pathlib import Path

from flask import Flask, Response, abort, make_response, render_template, request
from jinja2 import StrictUndefined
from markupsafe import Markup
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from dtfuzz.errors import UserError
from dtfuzz.report import detail, text
from dtfuzz.results.verdict import Verdict
from dtfuzz.web import api, pages
from dtfuzz.web.snapshot import STORE

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")
_HEADERS = {
    # A second defence behind escaping: nothing inline runs, and nothing loads from elsewhere.
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; style-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def create_app(store: Path, host_names: Iterable[str] = ()) -> Flask:
    app = Flask(__name__)
    app.config[STORE] = store
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "finalize": _visible}
    app.jinja_env.filters.update(
        moment=text.moment, length_of_time=text.length_of_time, number="{:,.0f}".format
    )
    app.jinja_env.globals.update(
        store_name=store.name,
        verdicts=list(Verdict),
        counted=text.counted,
        groups=detail.groups,
        culprit_name=detail.culprit_name,
    )
    app.register_blueprint(pages.blueprint)
    app.register_blueprint(api.blueprint)
    names = {"localhost", *(name.lower() for name in host_names)}

    @app.before_request
    def check_host() -> None:
        """A web page that points its own name at this address must not get to read the store."""
        match = _HOST.fullmatch(request.headers.get("Host", "").lower())
        name = (match[1] or match[2]) if match else ""
        if name not in names and not _is_address(name):
            refusal = "This name is not served. Add it with `dtfuzz serve --allow-host NAME`.\n"
            abort(Response(refusal, 400, mimetype="text/plain"))

    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, _explain)
    app.register_error_handler(UserError, lambda error: _explain(ServiceUnavailable(str(error))))
    return app


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _visible(value: object) -> object:
    """Escaping leaves direction overrides in force, with which code could read as other code."""
    return text.block(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _with_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _explain(error: HTTPException) -> Response:
    if request.path.startswith(api.PREFIXES):
        response = api.document({"error": error.description})
    else:
        response = make_response(render_template("error.html", error=error, status_code=error.code))
    response.status_code = error.code or ServiceUnavailable.code
    response.headers.extend(pair for pair in error.get_headers() if pair[0] == "Allow")
    return response
