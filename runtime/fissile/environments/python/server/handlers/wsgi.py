"""WSGI over a blocking connection."""

import io
import sys
from collections.abc import Callable, Iterable
from typing import IO, Any
from urllib.parse import unquote_to_bytes

from ..connection import READ_SIZE, Connection, Request
from ..isolation import forks
from ..replies import Reply
from ..serving.blocking import read_body, send
from . import forwarded

Environ = dict[str, Any]
Application = Callable[[Environ, Any], Iterable[bytes]]


class _Body(io.RawIOBase):
    def __init__(self, connection: Connection, request: Request) -> None:
        self._connection = connection
        self._request = request
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(read_body(self._connection, self._request))
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count


def body_stream(connection: Connection, request: Request) -> IO[bytes]:
    if request.complete:
        return io.BytesIO(request.take_body())
    return io.BufferedReader(_Body(connection, request), READ_SIZE)


def make_environ(request: Request, body: IO[bytes]) -> Environ:
    path, _, query = request.target.partition(b"?")
    environ: Environ = {
        "REQUEST_METHOD": request.method.decode(),
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(path).decode("latin-1"),
        "QUERY_STRING": query.decode("latin-1"),
        "REQUEST_URI": request.target.decode("latin-1"),
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "8888",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": body,
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for name, raw in request.headers:
        if b"_" in name:
            continue  # It could spoof the same name with hyphens, which the router vouches for.
        key, value = name.decode("latin-1").upper().replace("-", "_"), raw.decode("latin-1")
        if key not in ("CONTENT_TYPE", "CONTENT_LENGTH"):
            key = "HTTP_" + key
        if key in environ:
            value = environ[key] + ("; " if key == "HTTP_COOKIE" else ",") + value
        environ[key] = value
    if environ.get("HTTP_X_FORWARDED_PROTO") == "https":
        environ["wsgi.url_scheme"] = "https"
    return environ


def make_reply(request: Request, status: str, headers: Iterable[tuple[str, str]]) -> Reply:
    return Reply(request, _encode(status), [(_encode(name), _encode(value)) for name, value in headers])


def _encode(text: str) -> bytes:
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode()


def run(application: Application, environ: Environ, connection: Connection, request: Request) -> None:
    reply: Reply | None = None

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Callable[[bytes], None]:
        nonlocal reply
        if forks.is_child():  # A framework has caught whatever it raised.
            forks.end_if_child(SystemExit(int(status.startswith("5"))))
        if exc_info and request.reply_started:
            raise exc_info[1]
        reply = make_reply(request, status, headers)
        return write

    def frame(data: bytes, last: bool = False) -> bytes:
        forks.end_if_child()
        if reply is None:
            raise RuntimeError("the WSGI application did not call start_response")
        return reply.part(data, last)

    def write(data: bytes) -> None:
        if reply and reply.bodyless:
            return
        if framed := frame(data):
            send(connection, framed)

    body = application(environ, start_response)
    forks.end_if_child()
    request.has_after_work = works_after_reply(body)
    end = b""
    try:
        if isinstance(body, list) and len(body) == 1:
            end = frame(body[0], last=True)
        else:
            for data in body:
                if data:
                    write(data)
                    if reply and reply.bodyless:
                        break
            end = frame(b"", last=True)
        if request.has_after_work:
            end, rest = b"", end
            send(connection, rest)
    finally:
        # The last byte frees the call's slot, so code that the agent has not been told of runs before it.
        try:
            if hasattr(body, "close"):
                body.close()
        finally:
            if end:
                send(connection, end)


def works_after_reply(body: object) -> bool:
    """Whether closing it runs a callback of the function's, as Werkzeug's `call_on_close` arranges."""
    return any(
        getattr(callback, "__name__", "") != "close" or getattr(getattr(callback, "__self__", None), "_on_close", None)
        for callback in getattr(body, "_callbacks", ())
    )


def serve(application: Application, connection: Connection, request: Request) -> None:
    run(application, make_environ(request, body_stream(connection, request)), connection, request)


def serve_app(application: Application, connection: Connection, request: Request) -> None:
    environ = forwarded.apply_to_environ(make_environ(request, body_stream(connection, request)))
    run(application, environ, connection, request)
