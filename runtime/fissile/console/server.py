"""The console's HTTP server. It has a thread for each request, as the client that it shares with the CLI blocks."""

import errno
import logging
import socket
from pathlib import Path
from typing import Literal

import msgspec
from flask import Flask, Response, redirect, request, send_from_directory
from werkzeug import exceptions, wrappers
from werkzeug.serving import BaseWSGIServer, make_server

from fissile.base.errors import UserError
from fissile.client.invocations import Refused
from fissile.client.target import NoTarget
from fissile.console import access
from fissile.console.access import Access
from fissile.console.connection import Connection
from fissile.console.documents import Document
from fissile.console.operations import READS, WRITES, types_of
from fissile.http.blocking import Unreachable
from fissile.kube.errors import ApiError
from fissile.model.schema.objectmeta import is_dns_label

HOST, PORT = "127.0.0.1", 8890
MAX_REQUEST_BYTES = 4 * 1024**2
STATIC = Path(__file__).parent / "static"

Cause = Literal["signed-out", "unreachable", "forbidden", "missing", "refused"]
_STATUSES: dict[Cause, int] = {"signed-out": 401, "unreachable": 503, "forbidden": 403, "missing": 404, "refused": 400}


class Failure(Document):
    cause: Cause
    message: str


def cause_of(error: UserError) -> Cause:
    status = error.status if isinstance(error, ApiError | Refused) else 400
    if isinstance(error, Unreachable | NoTarget) or status in (502, 503, 504):
        return "unreachable"
    return "forbidden" if status in (401, 403) else "missing" if status == 404 else "refused"


def listen(connection: Connection, allowed: Access, port: int | None) -> BaseWSGIServer:
    """With no port it takes its usual one, or else any."""
    try:
        listener = socket.create_server((HOST, PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(connection, allowed, 0)
        raise UserError(f"Cannot listen on port {port}: {error.strerror}.", "Choose another with --port.") from None
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its line for each request would hold the token
    with listener:
        return make_server(HOST, 0, application(connection, allowed), threaded=True, fd=listener.fileno())


def application(connection: Connection, allowed: Access) -> Flask:
    app = Flask(__name__, static_folder=STATIC)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES

    def cookie_name() -> str:
        """Consoles on several ports share the browser's cookies."""
        return f"fissile-console-{request.server[1] if request.server else ''}"

    def has_cookie() -> bool:
        return allowed.has_cookie(request.cookies.get(cookie_name(), ""))

    @app.before_request
    def check_origin() -> Response | None:
        host = request.headers.get("Host", "")
        if access.is_loopback(host) and access.is_own_origin(request.headers.get("Origin"), host, request.method):
            return None
        return _failure("forbidden", "The console answers only its own page, at a loopback address.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(access.HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.endpoint == "static" else "no-store"
        return response

    @app.get("/")
    @app.get("/n/<path:_screen>")
    def page(_screen: str = "") -> wrappers.Response:
        if allowed.redeem(request.args.get("token", "")):
            response = redirect(f"/n/{connection.default_namespace}#key={allowed.key}", 303)
            response.set_cookie(cookie_name(), allowed.cookie, httponly=True, samesite="Lax")
            return response
        if request.path == "/" and has_cookie():
            return redirect(f"/n/{connection.default_namespace}")
        # It holds no data, and says by itself how to sign in.
        response = send_from_directory(STATIC, "index.html", conditional=False)
        response.status_code = 200 if has_cookie() else 401
        return response

    @app.route("/api/<namespace>/<name>", methods=["GET", "POST"])
    def call(namespace: str, name: str) -> Response:
        if not (has_cookie() and allowed.has_key(request.headers.get(access.KEY_HEADER, ""))):
            return _failure("signed-out", "Open the link that `fissile console` printed.")
        if not (operation := (WRITES if request.method == "POST" else READS).get(name)):
            raise exceptions.NotFound
        if not is_dns_label(namespace):
            return _failure("missing", f"{namespace[:80]!r} cannot be a namespace.")
        try:
            if request.method == "POST":
                parameters = msgspec.json.decode(request.get_data(), type=types_of(operation)[0])
            else:
                parameters = msgspec.convert(request.args.to_dict(), types_of(operation)[0], strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _failure("refused", f"The request is not valid: {error}.")
        try:
            return _json(operation(connection.scope(namespace), parameters))
        except UserError as error:
            return _failure(cause_of(error), str(error))

    @app.errorhandler(exceptions.HTTPException)
    def as_failure(error: exceptions.HTTPException) -> Response:
        messages = {
            413: f"The request is over {MAX_REQUEST_BYTES >> 20} MiB.",
            500: "The console failed. Its terminal has the details.",
        }
        failure = Failure(cause="refused", message=messages.get(error.code or 0, f"{error.name}."))
        return _json(failure, error.code or 500)

    return app


def _json(document: Document, status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, content_type="application/json")


def _failure(cause: Cause, message: str) -> Response:
    return _json(Failure(cause=cause, message=message), _STATUSES[cause])
