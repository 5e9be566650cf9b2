"""`/v1/async/dlq`: Fission's API for the async calls that were given up."""

import math
from dataclasses import dataclass

from msgspec import Struct

from fissile.model.unsupported import TOPICS
from fissile.protocol.invocations import MAX_LISTED, parse_id
from fissile.services.router.api.invocations import cursor_of, not_found, of_caller, page_before
from fissile.services.router.api.messages import ApiReply, ApiRequest, Route, bad_request, document
from fissile.services.router.invocations import documents
from fissile.services.router.invocations.service import Invocations
from fissile.state.history import List
from fissile.state.records import Invocation
from fissile.state.upkeep import DeleteOldest, ListGroups

PATH = "/v1/async/dlq/"


class _Ids(Struct):
    ids: list[str] = []


@dataclass(eq=False)
class DeadLettersApi:
    invocations: Invocations

    def routes(self) -> list[Route]:
        return [
            Route("GET", PATH + "list", self._list, for_functions=False),
            Route("GET", PATH + "show", self._show, for_functions=False),
            Route("POST", PATH + "redrive", self._redrive, for_functions=False),
            Route("POST", PATH + "purge", self._purge, for_functions=False),
        ]

    async def _list(self, request: ApiRequest) -> ApiReply:
        _check_queue(request)
        limit = int(request.number("limit", 100, MAX_LISTED)) or 100
        listing = List(
            namespace=request.caller.namespace,
            function=request.name("function"),
            kind="async",
            state="failed",
            before=page_before(request.query.get("token", "")),
            limit=limit,
        )
        calls = await self.invocations.database.state.run(listing)
        token = cursor_of(calls[-1]) if len(calls) == limit else ""
        return document({"messages": [documents.dead_letter(call) for call in calls], "nextToken": token})

    async def _show(self, request: ApiRequest) -> ApiReply:
        if not (call := await self._find(request, request.query.get("id", ""))):
            raise not_found()
        return document(documents.dead_letter(call) | {"envelope": documents.envelope(call)})

    async def _redrive(self, request: ApiRequest) -> ApiReply:
        if not 0 < len(ids := request.json(_Ids).ids) <= MAX_LISTED:
            raise bad_request(f"`ids` must list 1 to {MAX_LISTED} ids")
        count = 0
        for text in ids:
            if (call := await self._find(request, text)) and (changed := await self.invocations.redrive(call.id)):
                count += changed.was_changed
        return document({"count": count})

    async def _purge(self, request: ApiRequest) -> ApiReply:
        _check_queue(request)
        if not request.caller.namespace:
            raise bad_request("a purge is for one `namespace`; use `fissile fn dlq purge`")
        database, function, count = self.invocations.database, request.name("function"), 0
        for group in await database.state.run(ListGroups()):
            is_wanted = (group.namespace, group.kind, group.state) == (request.caller.namespace, "async", "failed")
            while is_wanted and function in ("", group.function):
                deleted = await database.state.run(DeleteOldest(group, math.inf))
                await database.payloads.delete(deleted.payloads)
                count, is_wanted = count + deleted.calls, deleted.calls > 0
        return document({"count": count})

    async def _find(self, request: ApiRequest, text: str) -> Invocation | None:
        _check_queue(request)
        call = await self.invocations.get(found, of_caller(request)) if (found := parse_id(text)) else None
        return call if call and call.state == "failed" and call.request else None


def _check_queue(request: ApiRequest) -> None:
    if request.query.get("queue"):
        raise bad_request(f"there is only the queue of async calls, so leave `queue` out. {TOPICS}")
