"""The internal listener: `/fission-function/NAMESPACE/NAME[:ALIAS][/subpath]`, for triggers and for `fn test`.

It also leads to the API.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fissile.auth.keys import Keys
from fissile.auth.signatures import body_hash
from fissile.base.tasks import Background
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.model import names
from fissile.model.invoking import HISTORY_HEADER, INTERNAL_PREFIX
from fissile.model.schema.fields import Key
from fissile.services.router.api.server import FISSIONS_PREFIX, PREFIXES, ApiServer
from fissile.services.router.auth.signatures import Signature, SignatureVerifier, signature_of
from fissile.services.router.balancing.backends import Backends, TargetCache
from fissile.services.router.balancing.call import Call, Observer, RouteTarget
from fissile.services.router.balancing.queue import BodyBudget
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.invocations import locations
from fissile.services.router.invocations.acceptor import Acceptance
from fissile.services.router.invocations.history import run_id
from fissile.services.router.invocations.options import asks_for_async
from fissile.services.router.invocations.service import Invocations
from fissile.services.router.listeners.apps import AppGateway
from fissile.services.router.listeners.probes import Probes
from fissile.services.router.messages import failures
from fissile.services.router.messages.cors import NO_ORIGINS, preflight_method
from fissile.services.router.messages.forwarding import HeaderPolicy
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.router import RouterSettings

if TYPE_CHECKING:
    from fissile.services.router.auth.login import JwtAuthenticator

_NAME = rb"[-.a-z0-9]{1,253}(?::[-.a-z0-9]{1,253})?(?![^/?])"
_TARGET = re.compile(rb"%b(%b)(?:/(%b))?" % (INTERNAL_PREFIX.encode(), _NAME, _NAME))
_BY_NAME = INTERNAL_PREFIX.encode()
_API = (*PREFIXES, FISSIONS_PREFIX)
_SOURCE = re.compile(rb"(timer|watch|queue)/[-.a-z0-9]{1,253}")
_HASHED_IN_A_THREAD = 1024 * 1024
_SIGNED_HEAD_BYTES = 512  # room for what a head has besides: the host, the length and the signature
_TOO_MUCH = failures.Failure(429, "router", "too many large signed bodies are in memory", failures.RETRY_SOON)


@dataclass(eq=False)
class InternalListener:
    settings: RouterSettings
    backends: Backends
    fdk: FdkGateway
    apps: AppGateway
    responses: LocalResponses
    probes: Probes
    verifier: SignatureVerifier
    header_policy: HeaderPolicy
    background: Background
    invocations: Invocations
    keys: Keys
    login: "JwtAuthenticator | None"

    def __post_init__(self) -> None:
        self._unsigned = TargetCache(self.backends, "", NO_ORIGINS)
        self._signed = TargetCache(self.backends, "", NO_ORIGINS, is_signed=True)
        self._budget = BodyBudget(self.settings.limits.signed_bytes_in_all)
        self.api = ApiServer(
            self.invocations,
            self._start_for_api,
            self.keys,
            self.verifier,
            self._budget,
            self.responses,
            self.background,
        )

    def __call__(self, request: Request) -> None:
        path = request.target.partition(b"?")[0]
        if self.probes.intercepts(request, path, self):
            return
        if preflight_method(request) is not None:
            self.responses.preflight(request)
        elif request.target.startswith(_API):
            self.api.take(request)
        elif request.target.startswith(locations.SEGMENT) and (location := locations.parse(path)):
            self.api.take_location(request, location, lambda _namespace: True, None)
        elif request.method == b"POST" and not path.startswith(_BY_NAME):
            self._log_in(request, path)
        elif self.settings.internal_auth:
            self.take_signed(request)
        else:
            self.take_unsigned(request, is_trigger=True)

    def _log_in(self, request: Request, path: bytes) -> None:
        """For a tenant's CLI, which reaches no other port."""
        if self.login is not None and path == self.login.path:
            self.login.log_in(request)
        else:
            self.responses.not_found(request)

    def take_unsigned(self, request: Request, *, is_trigger: bool) -> None:
        found = self._find(request.target)
        if found is None:
            self.responses.not_found(request)
        else:
            self._start(request, *found, is_trigger, self._unsigned)

    def function_of(self, target: bytes) -> Key | None:
        """The function that a call by name is for, whatever its alias."""
        found = self._find(target)
        return found and _bare(found[0])

    def take_signed(self, request: Request) -> None:
        signed = signature_of(request, time.time())
        if signed is None:
            self.responses.unsigned(request)
        elif request.complete and len(request.body) <= min(HELD_BYTES, self.settings.limits.signed_body_bytes):
            self._verify(request, signed, body_hash(bytes(request.body)))
        else:
            self.background.spawn("read a signed body", self._read_and_verify(request, signed))

    def take_local(self, request: Request, function: Key) -> bool:
        """A call from this process. One that a limit, a start or a stop may concern is left to the port."""
        limits, found = self.settings.limits, self._find(request.target)
        if (
            found is None
            or found[0] != function  # which the signature's scope would refuse
            or request.length > min(HELD_BYTES, limits.signed_body_bytes, limits.body_bytes or HELD_BYTES)
            or len(request.target) + len(request.fields) > limits.header_bytes - _SIGNED_HEAD_BYTES
            or not self.probes.synced.is_set()
            or self.probes.context.stopping.is_set()
        ):
            return False
        self._start(request, *found, True, self._signed)
        return True

    async def _read_and_verify(self, request: Request, signed: Signature) -> None:
        """The signature covers the body, so the router must hold it whole. A budget bounds that memory."""
        limits = self.settings.limits
        size = request.length if request.length >= 0 else limits.signed_body_bytes
        reserved = size if HELD_BYTES < size <= limits.signed_body_bytes else 0
        if not self._budget.fits(reserved):
            self.responses.fail(request, _TOO_MUCH)
            return
        self._budget.add(reserved)
        try:
            with suppress(ClientGone):
                body = await request.read(limits.signed_body_bytes)
                is_large = len(body) > _HASHED_IN_A_THREAD
                digest = await asyncio.to_thread(body_hash, body) if is_large else body_hash(body)
                if not request.gone:
                    self._verify(request, signed, digest, held=len(body) if reserved else 0)
        finally:
            self._budget.add(-reserved)

    def _verify(self, request: Request, signed: Signature, body_sha256: str, held: int = 0) -> None:
        found = self._find(request.target)
        if found is None:
            self.responses.not_found(request)
        elif not self.verifier.accepts(signed, body_sha256, _bare(found[0])):
            self.responses.unsigned(request)
        else:
            self._start(request, *found, True, self._signed, held)

    def _find(self, target: bytes) -> tuple[Key, bytes] | None:
        """The function that is meant, whether or not it exists, and the target that it sees."""
        found = _TARGET.match(target)
        if found is None:
            return None
        # Fission leaves out the namespace `default`, so `/a/b` is also function `a` with the subpath `/b`.
        key, end = ("default", found[1].decode()), found.end(1)
        if found[2] and b":" not in found[1]:
            in_full = found[1].decode(), found[2].decode()
            if self.backends.get(_bare(in_full)) or in_full[0] == "default" or not self.backends.get(key):
                key, end = in_full, found.end(2)
        return key, b"/" + target[end:].removeprefix(b"/")

    def _start(
        self, request: Request, key: Key, target: bytes, is_trigger: bool, targets: TargetCache, held: int = 0
    ) -> None:
        prepare: Observer | None = None
        extra = b""
        source = request.get(b"x-fissile-trigger") if is_trigger else None
        trigger = source.decode() if source and _SOURCE.fullmatch(source) else ""
        if trigger and (run := request.get(b"x-fissile-run")) and not _is_async(request):
            invocation_id = run_id(_bare(key), trigger, run.decode("latin-1"))
            prepare = partial(self.invocations.history.follow_run, source=trigger, invocation_id=invocation_id)
            extra = f"{HISTORY_HEADER}: {invocation_id}\r\n".encode()
        if route_target := self._target(request, key, targets, trigger, 0):
            self._send(request, route_target, target, is_trigger, extra, prepare, held)

    def _start_for_api(
        self, request: Request, key: Key, target: bytes, *, extra: bytes, depth: int, source: str, prepare: Observer
    ) -> None:
        if route_target := self._target(request, key, self._signed, source, depth):
            is_stored = isinstance(route_target.backend, Acceptance)  # nobody waits for it
            self._send(request, route_target, target, True, b"" if is_stored else extra, prepare, 0)

    def start_tool(self, request: Request, key: Key, targets: TargetCache, extra: bytes) -> None:
        """A call from /mcp. `extra` holds header lines that no caller could send."""
        if route_target := self._target(request, key, targets, "", 0):
            self._send(request, route_target, b"/", True, extra, None, 0)

    def _target(self, request: Request, key: Key, targets: TargetCache, source: str, depth: int) -> RouteTarget | None:
        """None if the request has been responded to."""
        if self.backends.get(key) is None:
            self.responses.fail(request, failures.NO_VERSION if ":" in key[1] else failures.NO_FUNCTION)
            return None
        if not _is_async(request):
            return targets.pick(key, request)
        if not (diverted := self.invocations.acceptor.divert(request, targets.pick(key, request))):
            return None
        route_target, acceptance = diverted
        acceptance.source, acceptance.depth, acceptance.is_trusted = source, depth, targets is self._signed
        return route_target

    def _send(
        self,
        request: Request,
        route_target: RouteTarget,
        target: bytes,
        is_trigger: bool,
        extra: bytes,
        prepare: Observer | None,
        held: int,
    ) -> None:
        backend = route_target.backend
        call: Call | None
        if not backend.preserves_host:
            (self.header_policy.trigger if is_trigger else self.header_policy.client)(request)
            if backend.is_fdk:
                self.fdk.take(request, route_target, extra, prepare)
                return
            call = Call(request, route_target, target, extra)
        elif is_trigger:
            call = self.apps.from_trigger(request, route_target, target, extra)
        elif (call := self.apps.from_client(request, route_target, target, None)) is None:
            return
        if held:
            self._budget.hold_until_end(call, held)
        if prepare:
            prepare(call)
        backend.admit(call)


def _bare(key: Key) -> Key:
    return key[0], names.function_of(key[1])


def _is_async(request: Request) -> bool:
    """As in Fission, a request that is the delivery of an async call runs at once."""
    return asks_for_async(request) and request.get(b"x-fission-invocation-id") is None
