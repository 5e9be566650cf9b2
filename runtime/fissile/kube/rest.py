"""The Kubernetes REST protocol, with no I/O: requests, paging, throttling, retries, selectors, and errors as a Status.

`store/rest.py` sends these requests with aiohttp, and `client/api.py` with httpx. The embedded node's API server
uses the selectors and Status too.
"""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from fissile.kube.errors import AlreadyExists, ApiError, Conflict, Expired, Forbidden, Invalid, NotFound, Unavailable
from fissile.model.kinds import NODE, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import label_violations
from fissile.model.schema.rules import quoted

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
MAX_ATTEMPTS = 6
MAX_RETRY_SECONDS = 10

Query = Mapping[str, str]
# Each label must have that value; None asks only that the label exists.
Selector = Mapping[str, str | None]

_ERRORS: Mapping[int, type[ApiError]] = {
    **{error.status: error for error in (NotFound, Conflict, Invalid, Forbidden, Expired)},
    **dict.fromkeys((400, 405, 413, 415), Invalid),
    401: Forbidden,
}


class Request(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes | None


def build_request(
    method: str, path: str, query: Query | None = None, body: object = None, content_type: str = ""
) -> Request:
    """`path` is already quoted. Without `content_type`, the body of a PATCH is a JSON merge patch."""
    target = f"{path}?{urlencode(query)}" if query else path
    if body is None:
        return Request(method, target, {}, None)
    headers = {"Content-Type": content_type or (MERGE_PATCH if method == "PATCH" else JSON)}
    return Request(method, target, headers, msgspec.json.encode(body))


def object_path(kind: Kind[Any], namespace: str, name: str, status: bool = False) -> str:
    # Any of these would turn the path into that of a whole collection, which DELETE would empty.
    parts = {name} if kind is NODE else {namespace, name}
    if parts & {"", ".", ".."} or "/" in namespace + name or not (namespace + name).isascii():
        raise NotFound(f'{kind.plural} "{name}" not found')
    return kind.path(namespace, name) + ("/status" if status else "")


class Pager:
    """One list, page by page. While `query` is not None, GET with it, and pass on the page or the Expired error."""

    def __init__(self, kind: Kind[Any], labels: Selector | None, page_size: int) -> None:
        # The items of a list of Kubernetes' own kinds leave these two fields out.
        self._type = {"apiVersion": kind.api_version, "kind": kind.name}
        self._selector = selector_query(labels)
        self.query: Query | None = {"limit": str(page_size), **self._selector}
        self.items: list[Json] = []
        self.resource_version = ""

    def add(self, page: Json) -> None:
        metadata = page.get("metadata", {})
        self.items += (self._type | raw for raw in page.get("items") or ())
        self.resource_version = metadata.get("resourceVersion", "")
        self.query = {**(self.query or {}), "continue": token} if (token := metadata.get("continue")) else None

    def restart(self, error: Expired) -> None:
        """The snapshot behind the `continue` token was compacted. Paging again might never end, so it asks for all."""
        if "continue" not in (self.query or {}):
            raise error
        self.query, self.items = self._selector, []


class Throttle:
    """A client-side rate limit: a token bucket that hands out turns in order. A `qps` of 0 is no limit."""

    def __init__(self, qps: float, burst: int) -> None:
        self._interval = 1 / qps if qps > 0 else 0.0
        self._credit = self._interval * (max(burst, 1) - 1)
        self._next_turn = float("-inf")

    def reserve(self, now: float) -> float:
        """Takes a turn, and says how many seconds away it is."""
        turn = max(self._next_turn, now - self._credit)
        self._next_turn = turn + self._interval
        return max(turn - now, 0)


def retry_delay(method: str, error: ApiError, attempts: int) -> float | None:
    """The seconds until a failed request is sent again, or None. A write is repeated only if it surely did nothing."""
    # A server that is starting or stopping sends a 5xx with Retry-After.
    is_postponed = method == "GET" and error.status >= 500 and error.retry_after is not None
    if attempts >= MAX_ATTEMPTS or isinstance(error, Expired) or not (error.status == 429 or is_postponed):
        return None
    header = error.retry_after or ""
    seconds = int(header) if header.isascii() and header.isdigit() and len(header) < 9 else 1
    return min(seconds, MAX_RETRY_SECONDS) + random.uniform(0, 0.1)


def failure(code: int, reason: str, message: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def status_of(error: ApiError) -> Json:
    return failure(type(error).status, type(error).reason, str(error))


def error_of(status: Json) -> ApiError:
    code, reason = status.get("code", 0), str(status.get("reason", ""))
    message = str(status.get("message") or f"Got status {code} from the server")
    error = _ERRORS.get(code, Unavailable)
    if reason == "AlreadyExists":
        error = AlreadyExists
    # The API server reports these three with a 5xx, though a retry cannot help.
    elif "Too large resource version" in message:
        error = Expired
    elif "request is too large" in message or "message larger than max" in message:
        error = Invalid
    return error(message, status=code, reason=reason if code != 404 or status.get("details") else "")


def error_in(code: int, body: bytes, retry_after: str | None = None, server: str = "the server") -> ApiError:
    """The error for a response. It may hold no Status, as a proxy in between may have written it."""
    try:
        status = msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeError):
        status = {}
    if status.get("kind") != "Status" or not status.get("message"):
        status["message"] = f"Got status {code} from {server}: {' '.join(body[:200].decode(errors='replace').split())}"
    error = error_of(status | {"code": code})
    error.retry_after = retry_after
    return error


def selector_query(labels: Selector | None) -> dict[str, str]:
    return {"labelSelector": format_selector(labels)} if labels else {}


def format_selector(selector: Selector) -> str:
    # A comma in a value would otherwise become another term.
    for violation in label_violations({key: value or "" for key, value in selector.items()}, "labelSelector"):
        raise Invalid(str(violation))
    return ",".join(key if value is None else f"{key}={value}" for key, value in selector.items())


def parse_selector(text: str) -> Selector:
    selector: dict[str, str | None] = {}
    for term in text.split(",") if text.strip() else ():
        key, equals, value = (part.strip() for part in term.replace("==", "=", 1).partition("="))
        if any(label_violations({key: value}, "")) or key in selector:
            raise Invalid(f"labelSelector: cannot use {quoted(term)}: write key=value or key, and each key once")
        selector[key] = value if equals else None
    return selector
