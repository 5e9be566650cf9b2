"""Calls that a user makes by hand: a test request, or a timer's run."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple
from urllib.parse import quote, urlencode

from fissile.base.errors import UserError
from fissile.client.api import Api, view
from fissile.http.blocking import Response
from fissile.model import invoking
from fissile.model.kinds import FUNCTION
from fissile.model.resources.delivery import is_async
from fissile.model.resources.timetrigger import TimeTrigger, tick_headers, timer_error


class Request(NamedTuple):
    target: str  # a function's name, with any `:ALIAS` or `:VERSION`
    method: str
    suffix: str  # the escaped subpath and query
    headers: dict[str, str]
    body: bytes
    is_async: bool


def send(api: Api, namespace: str, request: Request, timeout: float | None = None) -> AbstractContextManager[Response]:
    """With no timeout it allows for a cold start and the function's own timeout."""
    from fissile.client import releases
    from fissile.client.router import call_function

    name, _, qualifier = request.target.partition(":")
    function = view(FUNCTION, api.get(FUNCTION, namespace, name))
    spec = releases.resolve(api, function, qualifier)[0].spec.snapshot if qualifier else function.spec
    return call_function(
        api,
        namespace,
        request.target,
        method=request.method,
        suffix=request.suffix,
        headers=request.headers | ({invoking.MODE_HEADER: "async"} if request.is_async else {}),
        body=request.body,
        timeout=timeout or spec.load_seconds + spec.call_seconds,
    )


def run_of(timer: TimeTrigger) -> Request:
    """As its schedule would make it now."""
    if error := timer_error(timer.spec):
        raise UserError(error.message)
    spec, name, now = timer.spec, timer.metadata.name, int(time.time())
    headers = tick_headers(name, now) | {
        invoking.TRIGGER_HEADER: f"timer/{name}",
        invoking.RUN_HEADER: invoking.run_name(now, os.urandom(4).hex()),
    }
    method, suffix = spec.method.upper() or "POST", suffix_of(spec.subpath, [])
    return Request(spec.function_ref.target, method, suffix, headers, b"", is_async(timer.metadata))


def suffix_of(subpath: str, query: list[str]) -> str:
    path, _, own_query = subpath.partition("?")
    if {".", ".."} & set(path.split("/")):
        raise UserError(f"The subpath {subpath!r} has a `.` or `..` in it.", "Give the path in full.")
    pairs = urlencode([os.fsencode(text).partition(b"=")[::2] for text in query])
    joined = "&".join(filter(None, (quote(os.fsencode(own_query), safe="=&%+"), pairs)))
    return (f"/{quote(os.fsencode(path.lstrip('/')), safe='/%')}" if path else "") + (f"?{joined}" if joined else "")


def parse_header(text: str) -> tuple[str, str]:
    if not (parts := re.fullmatch(r"([-!#$%&'*+.^`|~\w]+):([^\x00-\x08\x0a-\x1f\x7f]*)", text, re.ASCII)):
        raise ValueError("NAME:VALUE on one line")
    return parts[1], parts[2].strip()


def headers_of(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, text in pairs:
        value = os.fsencode(text).decode("latin-1")  # the bytes as typed
        headers[name.title()] = f"{headers[name.title()]}, {value}" if name.title() in headers else value
    for framing in ("Content-Length", "Transfer-Encoding"):  # the body decides these
        headers.pop(framing, None)
    return headers
