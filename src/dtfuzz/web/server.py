"""Listen on a socket, and serve until a signal."""

from __future__ import annotations

import ipaddress
import logging
import signal
import socket

import waitress
from flask import Flask

from dtfuzz.errors import UserError

_MAX_BODY_BYTES = 1024  # no request needs one


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"cannot listen on {host!r:.80}, port {port}: {cause}; try another --port or --host"
        ) from error


def is_private(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def run(app: Flask, listener: socket.socket) -> None:
    # Waitress ends cleanly on KeyboardInterrupt, and a container's first process has no default
    # action for SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every short wait
    server = waitress.create_server(
        app, sockets=[listener], ident="dtfuzz", max_request_body_size=_MAX_BODY_BYTES
    )
    server.run()
