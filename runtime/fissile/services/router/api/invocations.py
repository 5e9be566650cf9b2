"""`/v1/invocations`, `/v1/counts` and `/v1/statistics`, and the same for one invocation at its Location."""

import hmac
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, cast, get_args

from msgspec import Meta, Struct

from fissile.http.heads import JSON
from fissile.model.schema.fields import Label
from fissile.protocol import invocations as protocol
from fissile.protocol.invocations import MAX_LISTED, SHOWN_INPUT_BYTES, Description, Page, Retried, parse_id
from fissile.services.router.api.lineage import Waits, lineage_of
from fissile.services.router.api.messages import ApiError, ApiReply, ApiRequest, Route, bad_request, document
from fissile.services.router.invocations import documents, locations
from fissile.services.router.invocations.history import run_id
from fissile.services.router.invocations.locations import Location
from fissile.services.router.invocations.retries import EXPIRED
from fissile.services.router.invocations.service import Invocations
from fissile.state.history import FindStored, List, ReadCounts, ReadMinutes, ReadSteps
from fissile.state.records import Invocation, Progress, Terms

_ONE = r"/v1/invocations/((?:asyncinv(?:/|%2[Ff]))?[^/]*)"
_Text = Annotated[str, Meta(max_length=1000)]


class SkippedRun(Struct, kw_only=True):
    """What a timer reports of ticks that did not reach their function."""

    function: Label
    timer: Annotated[str, Meta(pattern=r"^[-.a-z0-9]{1,253}\Z")]
    run: Annotated[str, Meta(pattern=r"^[-0-9A-Za-z]{1,64}\Z")]
    reason: _Text
    message: _Text


def not_found() -> ApiError:
    return ApiError(404, "not_found", "there is no such invocation; finished ones expire")


def cursor_of(call: Invocation) -> str:
    return f"{call.due!r}_{call.id}"


def page_before(cursor: str) -> tuple[float, str]:
    due, _, invocation_id = (cursor or "1e18").partition("_")
    try:
        return min(abs(float(due)), 1e18), parse_id(invocation_id) or ""
    except ValueError:
        raise bad_request("the cursor is not one that a page gave") from None


def of_caller(request: ApiRequest) -> Callable[[Invocation], bool]:
    return lambda call: request.caller.namespace in ("", call.namespace)


@dataclass(eq=False)
class InvocationsApi:
    invocations: Invocations
    waits: Waits

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/invocations", self._list, for_functions=False, for_viewers=True),
            Route("POST", "/v1/invocations/retry", self._retry_all, for_functions=False),
            Route("GET", _ONE, self._get, for_viewers=True),
            Route("GET", _ONE + "/input", self._input, for_functions=False),
            Route("GET", _ONE + "/result", self._result),
            Route("DELETE", _ONE, self._cancel),
            Route("POST", _ONE + "/retry", self._retry, for_functions=False),
            Route("POST", "/v1/skipped", self._add_skipped, for_functions=False),
            Route("GET", "/v1/statistics", self._statistics, for_functions=False, for_viewers=True),
            Route("GET", "/v1/counts", self._counts, for_functions=False, for_viewers=True),
        ]

    async def at_location(self, request: ApiRequest, location: Location, may_serve: Callable[[str], bool]) -> ApiReply:
        """`may_serve` tells whether a namespace's responses may come from the host that was asked."""

        def may_read(call: Invocation) -> bool:
            secret = call.terms.secret
            macs = (locations.mac_of(location.base, secret, caller) for caller in {location.caller, b""})
            is_genuine = any(hmac.compare_digest(mac, location.mac) for mac in macs)
            return bool(secret) and is_genuine and may_serve(call.namespace)

        method = request.head.method
        if method not in (b"GET", b"HEAD") and (location.is_result or method != b"DELETE"):
            allowed = b"GET, HEAD" if location.is_result else b"GET, HEAD, DELETE"
            return ApiReply(405, fields=b"Allow: %b\r\n" % allowed)
        if not (call := await self.invocations.get(location.id, may_read, 0 if method == b"DELETE" else request.wait)):
            raise not_found()
        if method == b"DELETE":
            return document(documents.status(await self._cancel_found(call)))
        return _result(call) if location.is_result else document(documents.status(call))

    async def _find(self, request: ApiRequest, text: str, *, waits: bool = False) -> Invocation:
        invocation_id, may_read = parse_id(text.replace("%2F", "/").replace("%2f", "/")), of_caller(request)
        await self.invocations.history.flush()
        if not invocation_id or not (call := await self.invocations.get(invocation_id, may_read)):
            raise not_found()
        if waits and request.wait and not call.is_finished:
            # One that counts as running may still be waiting for a worker.
            with self.waits.waiting_for(call.key, self.invocations.capacity(call.key), lineage_of(request)):
                return await self.invocations.get(invocation_id, may_read, request.wait) or call
        return call

    async def _described(self, calls: list[Invocation]) -> list[Description]:
        """A parent is named only if it can be looked up. A synchronous one that succeeded was never stored."""
        parents = list({call.terms.parent for call in calls} - {""})
        stored = set(await self.invocations.database.state.run(FindStored(parents)) if parents else ())
        return [documents.description(one, has_parent=(one.namespace, one.terms.parent) in stored) for one in calls]

    async def _describe(self, call: Invocation) -> ApiReply:
        return document((await self._described([call]))[0])

    async def _get(self, request: ApiRequest, text: str) -> ApiReply:
        return await self._describe(await self._find(request, text, waits=True))

    async def _input(self, request: ApiRequest, text: str) -> ApiReply:
        if not (stored := (await self._find(request, text)).request):
            raise ApiError(404, "no_input", "its request is not kept; only that of an async call is")
        body, payloads = stored.body, self.invocations.database.payloads
        start = await payloads.start_of(body, SHOWN_INPUT_BYTES) if body.payload else body.data[:SHOWN_INPUT_BYTES]
        return document(documents.input_of(stored, start))

    async def _result(self, request: ApiRequest, text: str) -> ApiReply:
        call = await self._find(request, text, waits=True)
        if call.kind != "async":
            raise ApiError(409, "no_result", "only the response of an async call is kept")
        return _result(call)

    async def _cancel(self, request: ApiRequest, text: str) -> ApiReply:
        return await self._describe(await self._cancel_found(await self._find(request, text)))

    async def _cancel_found(self, call: Invocation) -> Invocation:
        if not (changed := await self.invocations.cancel(call.id)):
            raise not_found()
        if changed.call.state != "cancelled":
            raise ApiError(409, "finished", f"it cannot be cancelled, as it has {changed.call.state} already")
        return changed.call

    async def _retry(self, request: ApiRequest, text: str) -> ApiReply:
        if not (changed := await self.invocations.redrive((await self._find(request, text)).id)):
            raise not_found()
        if not changed.was_changed:
            what = f"it is {changed.call.state}" if changed.call.kind == "async" else "its request was not stored"
            raise ApiError(409, "not_a_dead_letter", f"only an async call that has failed can be retried, and {what}")
        return await self._describe(changed.call)

    async def _retry_all(self, request: ApiRequest) -> ApiReply:
        """It goes back in time, so a call that fails again meanwhile is behind the cursor."""
        if unknown := request.query.keys() - {"namespace", "function", "since", "cursor"}:
            raise bad_request(f"dead letters are chosen by `function` and `since`, and not by `{min(unknown)[:40]}`")
        if not request.caller.namespace:
            raise bad_request("dead letters are retried in one `namespace`")
        listing = List(
            namespace=request.caller.namespace,
            function=request.name("function"),
            kind="async",
            state="failed",
            since=request.number("since", 0),
            before=page_before(request.query.get("cursor", "")),
            limit=MAX_LISTED,
        )
        calls = await self.invocations.database.state.run(listing)
        count = await self.invocations.redrive_each([call.id for call in calls])
        return document(Retried(count=count, cursor=cursor_of(calls[-1]) if len(calls) == listing.limit else ""))

    async def _list(self, request: ApiRequest) -> ApiReply:
        query, limit = request.query, int(request.number("limit", 100, MAX_LISTED)) or 100
        for name, choices in (("state", protocol.State), ("kind", protocol.Kind)):
            if query.get(name) not in (None, *get_args(choices)):
                raise bad_request(f"`{name}` must be one of {', '.join(get_args(choices))}")
        if len(query.keys() & {"timer", "parent", "log_id"}) > 1:
            raise bad_request("give only one of `timer`, `parent` and `log_id`")
        if (parent := parse_id(query["parent"]) if "parent" in query else "") is None:
            raise bad_request("`parent` is not an invocation's id")
        await self.invocations.history.flush()
        listing = List(
            namespace=request.caller.namespace,
            function=request.name("function"),
            kind=cast("protocol.Kind | None", query.get("kind")),
            state=cast("protocol.State | None", query.get("state")),
            source=f"timer/{timer}" if (timer := request.name("timer")) else "",
            parent=parent,
            log_id=query.get("log_id", ""),
            since=request.number("since", 0),
            before=page_before(query.get("cursor", "")),
            limit=limit,
        )
        calls = await self.invocations.database.state.run(listing)
        cursor = cursor_of(calls[-1]) if len(calls) == limit else ""
        return document(Page(invocations=await self._described(calls), cursor=cursor))

    async def _add_skipped(self, request: ApiRequest) -> ApiReply:
        run, now, namespace = request.json(SkippedRun), time.time(), request.caller.namespace
        source = f"timer/{run.timer}"
        self.invocations.history.add(
            Invocation(
                id=run_id((namespace, run.function), source, run.run),
                namespace=namespace,
                function=run.function,
                kind="timer",
                state="skipped",
                due=now,
                source=source,
                terms=Terms(created=now),
                progress=Progress(reason=run.reason, error=run.message),
            )
        )
        return ApiReply(204)

    async def _counts(self, request: ApiRequest) -> ApiReply:
        await self.invocations.history.flush()
        return document(await self.invocations.database.state.run(ReadCounts(request.caller.namespace)))

    async def _statistics(self, request: ApiRequest) -> ApiReply:
        function, by_minute = request.name("function"), request.query.get("by") == "minute"
        if by_minute and not function:
            raise bad_request("minutes are listed for one `function`")
        if (step := request.number("step", 0)) % 60:
            raise bad_request("`step` must be a multiple of 60 seconds")
        await self.invocations.statistics.flush()
        namespace, since = request.caller.namespace, int(request.number("since", time.time() - 3600))
        state = self.invocations.database.state
        if not step:
            totals = ReadMinutes(namespace=namespace, function=function, since=since, by_minute=by_minute)
            return document(await state.run(totals))
        until = int(request.number("until", 1e15))
        reading = ReadSteps(namespace=namespace, function=function, since=since, until=until, step=int(step))
        if (found := await state.run(reading)) is None:
            limits = f"{reading.most_rows} rows, or add up over {reading.most_minutes} stored minutes"
            raise ApiError(400, "too_many_rows", f"that would give over {limits}; ask for less time or one `function`")
        return document(found)


def _result(call: Invocation) -> ApiReply:
    """The header X-Fissile-State tells a function's own 202 from one that means "not yet"."""
    state = b"X-Fissile-State: %b\r\n" % call.state.encode()
    if not call.is_finished:
        return document(documents.status(call), 202, state + b"Retry-After: 1\r\n")
    if response := call.response:
        body = response.body
        return ApiReply(response.status, body if body.payload else body.data, response.fields + state)
    history = call.progress.history
    status = history[-1].status if history and history[-1].status >= 500 else 502
    status = 410 if call.state == "cancelled" else 504 if call.progress.reason == EXPIRED else status
    error = {"error": call.progress.error or "it was cancelled", "code": call.state}
    return ApiReply(status, json.dumps(error).encode() + b"\n", JSON + state, b"router")
