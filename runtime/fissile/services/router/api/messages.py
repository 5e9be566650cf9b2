"""A request to the API with its authenticated caller, and a handler's reply or error."""

import json
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec

from fissile.base.errors import StatusError
from fissile.http.heads import JSON, RequestHead
from fissile.model.schema.objectmeta import is_dns_subdomain
from fissile.protocol.invocations import MAX_WAIT_SECONDS
from fissile.services.router.messages.failures import RETRY_SOON, source_fields
from fissile.state.records import Body

T = TypeVar("T")

_RETRY_AFTER = {429: b"Retry-After: 60\r\n", 503: RETRY_SOON}  # the SDKs try again only after one second
_WAIT = re.compile(rb"(?:^|,)[ \t]*wait[ \t]*=[ \t]*\"?([0-9]{1,9})", re.I)


class Caller(NamedTuple):
    namespace: str  # empty for an administrator who names none
    function: str = ""  # empty for one of the namespace's users
    worker: str = ""  # and its call that waits for the reply. Empty if none is known to
    is_viewer: bool = False  # a user who has signed with the namespace's read-only key


class ApiReply(NamedTuple):
    status: int
    body: bytes | Body = b""
    fields: bytes = b""
    error_source: bytes = b""  # the part of the platform that it comes from, if it is an error and not a function's
    fission_component: bytes = b""  # Fission's word for that part, where it has another


class ApiError(StatusError):
    """`code` is for programs, as in Fission's state API."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, message)
        self.code = code

    def reply(self) -> ApiReply:
        content = {"error": str(self), "code": self.code, "component": "router", "reason": self.code}
        fields = JSON + _RETRY_AFTER.get(self.status, b"")
        return ApiReply(self.status, json.dumps(content).encode() + b"\n", fields, b"router")


def bad_request(message: str) -> ApiError:
    return ApiError(400, "bad_request", message)


def document(value: object, status: int = 200, fields: bytes = b"") -> ApiReply:
    return ApiReply(status, msgspec.json.encode(value) + b"\n", JSON + fields)


def fields_of(reply: ApiReply) -> bytes:
    source = reply.error_source.decode()
    return reply.fields + (source_fields(source, reply.fission_component.decode() or source) if source else b"")


def query_of(target: bytes) -> dict[str, str]:
    return dict(parse_qsl(target.partition(b"?")[2].decode(errors="replace"), errors="replace"))


@dataclass(frozen=True)
class ApiRequest:
    caller: Caller
    head: RequestHead
    query: dict[str, str]
    body: bytes

    def header(self, name: str) -> str:
        return (self.head.get(name.lower().encode()) or b"").decode("latin-1")

    def number(self, name: str, default: float, most: float = 1e15) -> float:
        """A query parameter. More than `most` counts as that."""
        try:
            value = float(self.query.get(name, default))
        except ValueError:
            value = -1
        if value < 0 or math.isnan(value):
            raise bad_request(f"`{name}` must be a number, and not negative")
        return min(value, most)

    def name(self, parameter: str) -> str:
        """A query parameter that names an object, or nothing."""
        if (name := self.query.get(parameter, "")) and not is_dns_subdomain(name):
            raise bad_request(f"`{parameter}` is not a name")
        return name

    @property
    def wait(self) -> float:
        """How long the caller wants a long poll to last."""
        preferred = _WAIT.search(b",".join(self.head.get_all(b"prefer")))
        return self.number("wait", int(preferred[1]) if preferred else 0, MAX_WAIT_SECONDS)

    def json(self, type_: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body.removeprefix(b"\xef\xbb\xbf"), type=type_)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise bad_request(f"the body is not valid: {error}") from None


class Route(NamedTuple):
    method: str  # or `*`
    path: str  # a regular expression, whose groups the handler is passed, still escaped
    handler: Callable[..., Awaitable[ApiReply]]
    for_functions: bool = True  # otherwise only for the namespace's users
    for_viewers: bool = False
