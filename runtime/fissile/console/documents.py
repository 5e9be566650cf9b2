"""The parts that several screens share. `tools/console_types.py` gives the page every Document's type."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from msgspec import Struct

from fissile.base.errors import UserError
from fissile.client.inspect import health
from fissile.http.blocking import Response
from fissile.model.schema.fields import Status

SHOWN_BYTES = 256 * 1024  # of a body
STREAM_SECONDS = 10  # for which a response that goes on is read

Mask = Callable[[str], str]


class Document(Struct, rename="camel", forbid_unknown_fields=True):
    """Times are Unix seconds."""


class Nothing(Document): ...


class Named(Document):
    name: str


class Names(Document):
    names: list[str]


class Readiness(Document):
    state: Literal["ready", "waiting", "failing"]
    message: str = ""


class Body(Document):
    text: str | None  # None if it is not text
    size: int  # of what was read, if `is_cut`
    is_cut: bool


class Reply(Document):
    status: int
    reason: str
    headers: list[tuple[str, str]]
    body: Body


def readiness_of(status: Status) -> Readiness:
    ready = status.condition("Ready")
    if ready and ready.status == "True":
        return Readiness(state="ready")
    message = health.first_line(ready) if ready else "No service has seen it yet."
    return Readiness(state="failing" if ready and ready.status == "False" else "waiting", message=message)


def body_of(content: bytes, mask: Mask, *, is_cut: bool) -> Body:
    text = None if b"\0" in content else mask(content.decode(errors="replace"))
    return Body(text=text, size=len(content), is_cut=is_cut)


def reply_of(response: Response, mask: Mask) -> Reply:
    content, deadline, is_cut = b"", time.monotonic() + STREAM_SECONDS, False
    try:
        while not is_cut and (block := response.read1(64 * 1024)):
            content += block
            is_cut = len(content) > SHOWN_BYTES or time.monotonic() > deadline
    except UserError:  # it broke off
        is_cut = True
    return Reply(
        status=response.status,
        reason=mask(response.reason),
        headers=[(name, mask(value)) for name, value in response.headers.items()],
        body=body_of(content[:SHOWN_BYTES], mask, is_cut=is_cut),
    )


def seconds_of(timestamp: str) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


@contextmanager
def optional(notes: list[str], what: str) -> Iterator[None]:
    """For a part of a screen that the rest can do without. The page shows the note in its place."""
    try:
        yield
    except UserError as error:
        notes.append(f"{what} {error}")
