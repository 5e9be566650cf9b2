"""The client of the router's API: invocations, statistics, dead letters and state."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec

from fissile.base.errors import UserError, with_full_stop
from fissile.client.api import Api
from fissile.client.router import SignedClient
from fissile.http.blocking import Response
from fissile.model.invoking import API_PREFIX
from fissile.protocol.invocations import (
    MAX_LISTED,
    MAX_WAIT_SECONDS,
    Count,
    Description,
    Input,
    Page,
    Retried,
    Statistics,
    parse_id,
)

T = TypeVar("T")

RESPONSE_SECONDS = MAX_WAIT_SECONDS + 30


class Refused(UserError):
    def __init__(self, status: int, code: str, message: str) -> None:
        hint = "See `fissile check`." if status == 503 else ""
        super().__init__(with_full_stop(message[:1].upper() + message[1:]), hint)
        self.status, self.code = status, code


class RouterApi:
    """Of one namespace, or of all for None. Its methods raise UserError.

    A viewer may read statistics, counts, pages and descriptions. All else is Refused with 403.
    """

    def __init__(self, api: Api, namespace: str | None) -> None:
        self._namespace = namespace or ""
        self._client = SignedClient(api, self._namespace, or_as_viewer=True)

    @contextmanager
    def open(
        self, method: str, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None, **query: object
    ) -> Iterator[Response]:
        """An error of the platform's raises, unless it stands for a stored call's result."""
        given = {name: os.fsencode(str(value)) for name, value in query.items() if value}
        target = f"{API_PREFIX}{path}?{urlencode({'namespace': self._namespace} | given)}"
        with self._client.open(method, target, body, headers, RESPONSE_SECONDS) as reply:
            if reply.status >= 400 and not reply.getheader("X-Fissile-State"):
                raise _refusal(reply)
            yield reply

    def ask(self, type_: type[T], method: str, path: str, document: object = None, **query: Any) -> T:
        with self.open(method, path, b"" if document is None else json.dumps(document).encode(), **query) as reply:
            return msgspec.json.decode(reply.read(), type=type_)

    def page(self, limit: int, cursor: str = "", **filters: object) -> Page:
        """The latest first. The filters are function, kind, state, since, and one of timer, parent and log_id."""
        return self.ask(Page, "GET", "/v1/invocations", limit=min(limit, MAX_LISTED), cursor=cursor, **filters)

    def invocations(self, limit: int, **filters: object) -> Iterator[Description]:
        """The latest first."""
        cursor = ""
        while limit > 0:
            page = self.page(limit, cursor, **filters)
            yield from page.invocations
            limit, cursor = limit - len(page.invocations), page.cursor
            if not cursor:
                return

    def input(self, invocation_id: str) -> Input | None:
        """None if its request is not kept."""
        try:
            return self.ask(Input, "GET", f"{invocation_path(invocation_id)}/input")
        except Refused as refusal:
            if refusal.code == "no_input":
                return None
            raise

    def retry_all(self, **filters: object) -> int:
        """Queues each dead letter again, and gives how many. The filters are function and since."""
        count, cursor = 0, ""
        while True:
            batch = self.ask(Retried, "POST", "/v1/invocations/retry", cursor=cursor, **filters)
            count, cursor = count + batch.count, batch.cursor
            if not cursor:
                return count

    def counts(self) -> list[Count]:
        return self.ask(list[Count], "GET", "/v1/counts")

    def statistics(self, since: float, function: str = "", *, step: int = 0, until: int = 0) -> list[Statistics]:
        """Each function's total, or its calls in each `step` of so many seconds, which is a multiple of 60."""
        query = {"since": int(since), "function": function, "step": step, "until": until}
        return self.ask(list[Statistics], "GET", "/v1/statistics", **query)


def invocation_path(text: str) -> str:
    if not (found := parse_id(text.strip().lower())):
        raise UserError(f"{text[:80]!r} is not an invocation's id.", "`fissile invocation list` shows them.")
    return f"/v1/invocations/{found}"


def _refusal(reply: Response) -> Refused:
    content = reply.read(4096)
    try:
        document = json.loads(content)
        return Refused(reply.status, document.get("code", ""), document["error"])
    except (ValueError, KeyError, AttributeError):
        return Refused(
            reply.status, "", f"the router responded {reply.status} {content.decode(errors='replace')[:200]}"
        )
