"""Serves the API: it finds out who is calling, picks the handler, and sends its reply.

There are three ways in. A user signs with a key of the namespace, which for a viewer only reads. An agent seals its
function's request, and anyone may ask at a Location.
"""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fissile.auth import encryption
from fissile.auth.authenticator import RequestAuthenticator
from fissile.auth.keys import Keys
from fissile.auth.signatures import body_hash
from fissile.base.tasks import Background
from fissile.http.heads import FieldFilter, RequestHead
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.http.server.streams import send_response
from fissile.model.invoking import API_PREFIX
from fissile.model.schema.objectmeta import is_dns_label
from fissile.protocol import gateway
from fissile.protocol.gateway import AGENT_PATH
from fissile.services.router.api import dead_letters
from fissile.services.router.api.calls import CallsApi, Starter
from fissile.services.router.api.invocations import InvocationsApi, not_found
from fissile.services.router.api.lineage import Waits
from fissile.services.router.api.messages import ApiError, ApiReply, ApiRequest, Caller, fields_of, query_of
from fissile.services.router.api.state import StateApi
from fissile.services.router.api.versions import VersionsApi
from fissile.services.router.auth.signatures import Signature, SignatureVerifier, ViewerVerifier, signature_of
from fissile.services.router.balancing.queue import BodyBudget
from fissile.services.router.invocations.database import PayloadGone
from fissile.services.router.invocations.locations import Location
from fissile.services.router.invocations.service import Invocations
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.failures import Failure
from fissile.services.router.messages.responses import NO_STORE, LocalResponses
from fissile.state.base import StateUnavailable
from fissile.state.records import Body

PREFIXES = (API_PREFIX.encode() + b"/", AGENT_PATH.encode())
FISSIONS_PREFIX = dead_letters.PATH.encode()  # which the internal port takes too

_TOO_MUCH = ApiError(503, "busy", "too many large bodies are in the router's memory")
_NOT_FOR_VIEWERS = "a viewer may only read statistics, counts and the history; ask for a deployer's permissions"
_without_caching = FieldFilter([b"cache-control", b"expires"])


@dataclass(eq=False)
class ApiServer:
    invocations: Invocations
    start: Starter
    keys: Keys
    verifier: SignatureVerifier
    budget: BodyBudget
    responses: LocalResponses
    background: Background

    def __post_init__(self) -> None:
        invocations, waits = self.invocations, Waits()
        self._invocations = InvocationsApi(invocations, waits)
        parts = CallsApi(invocations, waits, self.start), StateApi(invocations), self._invocations
        routes = [
            route
            for part in (*parts, VersionsApi(invocations), dead_letters.DeadLettersApi(invocations))
            for route in part.routes()
        ]
        self._routes = [(route, re.compile(route.path)) for route in routes]
        self._viewers = ViewerVerifier(self.keys)
        self._authenticator = lru_cache(1024)(self._make_authenticator)

    def take(self, request: Request) -> None:
        """One whose target has one of the prefixes."""
        if request.target == AGENT_PATH.encode():
            name, _, token = (request.get(b"x-fission-auth-signature") or b"").partition(b" ")
            namespace = name.decode("latin-1")
            if is_dns_label(namespace) and (
                digest := self._authenticator(namespace).verify_control(request.target, token)
            ):
                return self._spawn(request, self._serve_agent(request, namespace, digest))
        elif signed := signature_of(request, time.time()):
            return self._spawn(request, self._serve_user(request, signed))
        return self.responses.unsigned(request)

    def take_location(
        self, request: Request, location: Location, may_serve: Callable[[str], bool], cors: Cors | None
    ) -> None:
        async def serve() -> None:
            asked = ApiRequest(Caller(""), request, query_of(request.target), b"")
            reply = await self._or_error(self._invocations.at_location(asked, location, may_serve), shows_cause=False)
            await self._send(request, reply, cors)

        self._spawn(request, serve())

    def _spawn(self, request: Request, serving: Coroutine[Any, Any, None]) -> None:
        def on_done(task: asyncio.Task[object]) -> None:
            if not task.cancelled() and task.exception():
                self.responses.fail(request, Failure(500, "router", "internal error"), path="api")

        task = self.background.spawn("serve the API", serving)
        task.add_done_callback(on_done)
        request.on_gone = task.cancel  # type: ignore[assignment]

    async def _serve_user(self, request: Request, signed: Signature) -> None:
        query = query_of(request.target)
        namespace = query.get("namespace") or query.get("scope-namespace", "")
        async with self._body_of(request, gateway.MAX_BODY_BYTES) as body:
            if body is None:
                return
            if not (caller := self._user(signed, body_hash(body), namespace)):
                self.responses.unsigned(request)
                return
            path = request.target.removeprefix(API_PREFIX.encode()).partition(b"?")[0]
            reply = await self._or_error(self._handle(ApiRequest(caller, request, query, body), path))
        await self._send(request, reply, None)

    def _user(self, signed: Signature, digest: str, namespace: str) -> Caller | None:
        if namespace and not is_dns_label(namespace):
            return None
        if self.verifier.accepts(signed, digest, (namespace, "")):
            return Caller(namespace)
        return Caller(namespace, is_viewer=True) if self._viewers.accepts(signed, digest, (namespace, "")) else None

    async def _serve_agent(self, request: Request, namespace: str, digest: bytes) -> None:
        async with self._body_of(request, gateway.MAX_SEALED_BYTES) as sealed:
            if sealed is None:
                return
            if hashlib.sha256(sealed).hexdigest().encode() != digest or not self.verifier.is_first_use(
                digest.decode(), time.time()
            ):
                self.responses.unsigned(request)
                return
            content, reply_key = self._authenticator(namespace).decrypt(request.target, sealed)
            about, body = gateway.unpack(content)
            head = RequestHead(about["head"].encode("latin-1"))
            asked = ApiRequest(Caller(namespace, about["function"], about["worker"]), head, query_of(head.target), body)
            reply = await self._or_error(self._whole(self._handle(asked, head.target.partition(b"?")[0])))
        assert isinstance(reply.body, bytes)
        content = gateway.pack({"status": reply.status, "fields": fields_of(reply).decode("latin-1")}, reply.body)
        request.respond(200, reply_key.encrypt(content), encryption.CONTENT_TYPE)

    @asynccontextmanager
    async def _body_of(self, request: Request, limit: int) -> AsyncIterator[bytes | None]:
        """None if the request has been responded to."""
        size = request.length if 0 <= request.length <= limit else limit
        reserved = size if size > HELD_BYTES else 0
        if not self.budget.fits(reserved):
            await self._send(request, _TOO_MUCH.reply(), None)
            yield None
            return
        self.budget.add(reserved)
        try:
            body = None
            with suppress(ClientGone):
                body = await request.read(limit)
            yield body
        finally:
            self.budget.add(-reserved)

    async def _handle(self, request: ApiRequest, path: bytes) -> ApiReply:
        text, method = path.decode("latin-1"), request.head.method.decode()
        matches = [(route, found) for route, pattern in self._routes if (found := pattern.fullmatch(text))]
        for route, found in matches:
            if route.method in ("*", method):
                if request.caller.function and not route.for_functions:
                    raise ApiError(403, "forbidden", "that is for the namespace's users, and not for its functions")
                if request.caller.is_viewer and not route.for_viewers:
                    raise ApiError(403, "forbidden", _NOT_FOR_VIEWERS)
                return await route.handler(request, *found.groups())
        if matches:
            raise ApiError(405, "bad_request", f"that path takes {', '.join(route.method for route, _ in matches)}")
        raise ApiError(404, "no_such_path", "the API has no such path")

    async def _or_error(self, handling: Awaitable[ApiReply], *, shows_cause: bool = True) -> ApiReply:
        try:
            return await handling
        except ApiError as error:
            return error.reply()
        except PayloadGone:
            return not_found().reply()
        except StateUnavailable as error:
            if not self.invocations.database.settings.enabled:
                return ApiError(501, "capability_unavailable", "this install has turned its database off").reply()
            message = "the database or storage is down" + (f": {error}" if shows_cause else "")
            return ApiError(503, "capability_unavailable", message).reply()

    async def _whole(self, handling: Awaitable[ApiReply]) -> ApiReply:
        reply = await handling
        if not isinstance(reply.body, Body):
            return reply
        if reply.body.size > gateway.MAX_BODY_BYTES:
            raise ApiError(
                502, "too_large", f"the result exceeds the {gateway.MAX_BODY_BYTES} bytes that a function can read"
            )
        async with self.invocations.database.payloads.open(reply.body) as blocks:
            return reply._replace(body=b"".join([block async for block in blocks]))

    async def _send(self, request: Request, reply: ApiReply, cors: Cors | None) -> None:
        def fields(reply: ApiReply) -> bytes:
            # A result must not be cached for as long as the function would have its own response be.
            own = self.responses.fields_for(
                request, reply.status, _without_caching(reply.fields) + NO_STORE, cors, "api"
            )
            return fields_of(reply._replace(fields=own))

        async def stream(body: Body) -> ApiReply:
            async with self.invocations.database.payloads.open(body) as blocks:
                await send_response(request, reply.status, fields(reply), body.size, blocks)
            return reply

        last = await self._or_error(stream(reply.body), shows_cause=False) if isinstance(reply.body, Body) else reply
        if isinstance(last.body, bytes):
            request.respond(last.status, last.body, fields(last))

    def _make_authenticator(self, namespace: str) -> RequestAuthenticator:
        keys = self.keys.of("agent").scoped(namespace)
        return RequestAuthenticator(gateway.RECIPIENT, lambda: keys)
