"""Accepts async calls: it stores the whole request, and only then responds 202.

A listener puts an Acceptance in the place of the function's Backend, and then treats the request like any other. So
what is stored is what the function would have been sent.
"""

import hmac
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import NoReturn

from fissile.base.errors import UserError
from fissile.base.tasks import Background
from fissile.base.units import MIB
from fissile.http.heads import JSON
from fissile.http.server.request import ClientGone, Request
from fissile.http.server.streams import read_body
from fissile.model.schema.fields import Key
from fissile.protocol.invocations import ID_PREFIX, KEPT_INPUT_BYTES
from fissile.services.router.balancing.call import Call, RouteTarget
from fissile.services.router.fdk.messages import FnFailure, call_id_field
from fissile.services.router.invocations import locations
from fissile.services.router.invocations.backlogs import Backlogs
from fissile.services.router.invocations.database import INLINE_BYTES, BodyTooLarge, Database
from fissile.services.router.invocations.options import Options, options_of, split_credentials
from fissile.services.router.messages.failures import RETRY_SOON, Failure
from fissile.services.router.messages.responses import NO_STORE, LocalResponses
from fissile.state.base import StateUnavailable
from fissile.state.queue import Accept, AcceptOnce
from fissile.state.records import Body, Invocation, Policy, Progress, StoredRequest, Terms, new_id

log = logging.getLogger(__name__)

STORED_AT_ONCE = 256
SHOWN_PATH_BYTES = 512

TURNED_OFF = Failure(501, "router", "this install has turned async calls off")
UNAVAILABLE = Failure(503, "router", "the call could not be stored, as the database or storage is down", RETRY_SOON)


class _OverLimit(Exception): ...


@dataclass(slots=True, eq=False)
class Acceptance:
    """One request on its way into the database. It has what a Call needs of an Upstream."""

    acceptor: "Acceptor"
    key: Key
    preserves_host: bool
    is_lambda: bool
    is_plain: bool
    options: Options
    route: str
    limit: int  # of its body
    base: bytes = b""  # the path that its Location lies under
    prefix: bytes = b""  # what a proxy in front has taken off that path
    is_trusted: bool = False  # the caller may read all the function's results anyway
    is_detached: bool = False  # Fn's way to ask
    caller: bytes = b""  # who a guard has found the caller to be
    version: str = ""  # as in its RouteTarget
    qualifier: str = ""
    source: str = ""
    depth: int = 0
    parent: str = ""
    reserved: int = 0  # bytes

    fields: bytes = b""
    is_fdk: bool = False
    epoch: int = 0

    def admit(self, call: Call) -> None:
        call.is_recorded = True
        self.acceptor.accept(call, self)

    def withdraw(self, call: Call) -> None:
        """It waits in no queue."""

    def _unsent(self, *_: object) -> NoReturn:
        raise AssertionError("no worker gets an acceptance")

    on_refused = on_end = on_failure = _unsent


@dataclass(eq=False)
class Acceptor:
    database: Database
    backlogs: Backlogs
    policy_of: Callable[[Key, bool], Policy]  # is told whether the call is detached
    on_stored: Callable[[], None]
    responses: LocalResponses
    background: Background
    fdk_request_bytes: int

    def __post_init__(self) -> None:
        self.is_enabled = self.database.settings.enabled
        self._metrics = self.responses.metrics.own("async")  # the function's own count its attempts
        self._batch: list[tuple[Call, Acceptance, Invocation]] = []
        self._is_writing = False

    def divert(self, request: Request, target: RouteTarget) -> tuple[RouteTarget, Acceptance] | None:
        """Call it before the request's headers are filtered. None if the request has been responded to."""
        try:
            options = options_of(request)
        except UserError as error:
            self.responses.fail(request, Failure(400, "router", error.message), target.cors)
            return None
        backend, limit = target.backend, self.database.settings.body_mib * MIB
        acceptance = Acceptance(
            self,
            backend.key,
            backend.preserves_host,
            backend.is_lambda,
            not backend.preserves_host,
            options,
            target.path,
            min(limit, self.fdk_request_bytes) if backend.is_fdk else limit,
            version=target.version,
            qualifier=target.qualifier,
        )
        return RouteTarget(acceptance, target.path, self._metrics, target.cors, target.observers, False), acceptance

    def accept(self, call: Call, acceptance: Acceptance) -> None:
        request = call.request
        if not self.is_enabled:
            return _fail(call, acceptance, TURNED_OFF)
        size = len(request.body) if request.complete else max(request.length, 0)
        if size > acceptance.limit:
            return _fail(call, acceptance, _too_large(acceptance))
        acceptance.reserved = size + len(call.fields)
        if refusal := self.backlogs.refusal(acceptance.key, 1, acceptance.reserved):
            return _fail(call, acceptance, _full(refusal))
        self.backlogs.reserve(acceptance.key, 1, acceptance.reserved)
        call.at_end(lambda: self.backlogs.reserve(acceptance.key, -1, -acceptance.reserved))
        if not request.complete or size > INLINE_BYTES or acceptance.options.dedup:
            self.background.spawn("store an async call", self._store_one(call, acceptance))
            return None
        body = Body(bytes(request.body), size=size)
        self._batch.append((call, acceptance, self._invocation(call, acceptance, new_id(time.time()), body)))
        if not self._is_writing:
            self._is_writing = True
            self.background.spawn("store async calls", self._store_batches())
        return None

    async def _store_batches(self) -> None:
        """Those that arrive during one write share the next."""
        batch = []
        try:
            while batch := self._batch[:STORED_AT_ONCE]:
                del self._batch[:STORED_AT_ONCE]
                await self.database.state.run(Accept([invocation for _, _, invocation in batch]))
                for call, acceptance, invocation in batch:
                    self._on_stored(invocation)
                    _respond(call, acceptance, invocation, invocation)
                batch = []
        except StateUnavailable as error:
            log.debug("cannot store async calls", extra={"error": str(error)})  # the dispatcher warns of it
        finally:
            failed, self._batch, self._is_writing = [*batch, *self._batch], [], False
            for call, acceptance, _ in failed:
                _fail(call, acceptance, UNAVAILABLE)

    async def _store_one(self, call: Call, acceptance: Acceptance) -> None:
        id_, failure = new_id(time.time()), UNAVAILABLE
        try:
            invocation = self._invocation(call, acceptance, id_, await self._read(call.request, acceptance, id_))
            if invocation.dedup:
                stored = await self.database.state.run(AcceptOnce(invocation))
            else:
                await self.database.state.run(Accept([stored := invocation]))
        except ClientGone:
            call.on_client_gone()
            return
        except BodyTooLarge:
            failure = _too_large(acceptance)
        except _OverLimit as refusal:
            failure = _full(str(refusal))
        except StateUnavailable as error:
            log.warning("cannot store an async call", extra={"error": str(error)})
        else:
            if stored.id == id_:
                self._on_stored(invocation)
            _respond(call, acceptance, invocation, stored)
            await self.database.payloads.delete([] if stored.id == id_ else invocation.payloads)
            return
        _fail(call, acceptance, failure)

    async def _read(self, request: Request, acceptance: Acceptance, id_: str) -> Body:
        blocks, start = read_body(request), b""
        async for block in blocks:
            if len(start := start + block) > INLINE_BYTES:
                break
        else:
            return Body(start, size=len(start))

        async def whole() -> AsyncIterator[bytes]:
            yield start
            async for block in blocks:
                if request.length < 0:  # a chunked body is counted as it comes
                    if refusal := self.backlogs.refusal(acceptance.key, 0, len(block)):
                        raise _OverLimit(refusal)
                    acceptance.reserved += len(block)
                    self.backlogs.reserve(acceptance.key, 0, len(block))
                yield block

        stored = await self.database.payloads.put(id_, whole(), acceptance.limit)
        return Body(stored.data[:KEPT_INPUT_BYTES], stored.payload, stored.size)

    def _invocation(self, call: Call, acceptance: Acceptance, id_: str, body: Body) -> Invocation:
        request, now, secret = call.request, time.time(), os.urandom(16)
        policy, due = self.policy_of(acceptance.key, acceptance.is_detached), now + acceptance.options.delay
        fields, credentials = split_credentials(call.fields)
        return Invocation(
            id=id_,
            namespace=acceptance.key[0],
            function=acceptance.key[1],
            kind="async",
            state="queued",
            due=due,
            source=acceptance.source,
            dedup=acceptance.options.dedup,
            qualifier=acceptance.qualifier and acceptance.version,
            terms=Terms(
                created=now,
                request_id=call.id.decode(),
                method=request.method.decode(),
                path=shown_path(call),
                depth=acceptance.depth,
                parent=acceptance.parent,
                qualifier=acceptance.qualifier,
                secret=secret,
                caller=_caller(secret, acceptance, credentials) if acceptance.options.dedup else b"",
                policy=policy,
            ),
            progress=Progress(deadline=due + policy.max_age),
            request=StoredRequest(
                url=request.target,
                target=call.target,
                host=request.host,
                route=acceptance.route,
                fields=fields,
                body=body,
            ),
            credentials=credentials or None,
        )

    def _on_stored(self, invocation: Invocation) -> None:
        self.backlogs.on_stored(invocation.key, invocation.size, invocation.due)
        self.on_stored()


def shown_path(call: Call) -> str:
    """A route's whole path, or the subpath of a call by name."""
    target = call.request.target if call.route_target.path else call.target
    return target.partition(b"?")[0][:SHOWN_PATH_BYTES].decode(errors="replace")


def _caller(secret: bytes, acceptance: Acceptance, credentials: bytes) -> bytes:
    return hmac.digest(secret, b"%d %b" % (acceptance.is_trusted, credentials), "sha256")[:8]


def _respond(call: Call, acceptance: Acceptance, sent: Invocation, stored: Invocation) -> None:
    """`stored` is an earlier call if `sent` repeats its dedup key. Guessing a key must not open that call."""
    shown_id, secret = ID_PREFIX + stored.id, stored.terms.secret
    fields = b"X-Fission-Invocation-Id: %b\r\n%b" % (shown_id.encode(), NO_STORE)
    document = {"invocationId": shown_id}
    if (
        stored.id == sent.id
        or acceptance.is_trusted
        or hmac.compare_digest(stored.terms.caller, _caller(secret, acceptance, sent.credentials or b""))
    ):
        location = acceptance.prefix + locations.make(acceptance.base, stored.id, secret, acceptance.caller)
        fields += b"Location: %b\r\n" % location
        document["location"] = location.decode(errors="replace")
    if acceptance.is_detached:
        call.respond(202, b"", fields + call_id_field(stored.id))
    else:
        call.respond(202, json.dumps(document).encode() + b"\n", JSON + fields)


def _fail(call: Call, acceptance: Acceptance, failure: Failure) -> None:
    call.fail(FnFailure.of(failure) if acceptance.is_detached else failure)


def _too_large(acceptance: Acceptance) -> Failure:
    return Failure(413, "router", f"the body of an async call exceeds {acceptance.limit} bytes")


def _full(refusal: str) -> Failure:
    return Failure(429, "router", refusal, b"Retry-After: 5\r\n")
