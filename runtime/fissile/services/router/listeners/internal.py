"""The internal listener: `/fission-function/<namespace>/<name>[/subpath]`, for triggers and for `fn test`."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fissile.auth.signatures import body_hash
from fissile.base.tasks import Background
from fissile.control.informer import Key
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.model.invoking import INTERNAL_PREFIX
from fissile.services.router.auth.signatures import Signature, SignatureVerifier, claim_in
from fissile.services.router.balancing.backends import Backends
from fissile.services.router.balancing.call import Call, Observer, RouteTarget
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.listeners.probes import Probes
from fissile.services.router.messages import failures
from fissile.services.router.messages.cors import NO_ORIGINS, preflight_method
from fissile.services.router.messages.forwarding import HeaderPolicy
from fissile.services.router.messages.responses import LocalResponses
from fissile.services.router.metrics import RouterMetrics
from fissile.settings.router import RouterSettings

_NAME = rb"[-.a-z0-9]{1,253}(?![^/?])"
_TARGET = re.compile(rb"%b(%b)(?:/(%b))?" % (INTERNAL_PREFIX.encode(), _NAME, _NAME))
_HASHED_IN_A_THREAD = 1024 * 1024
_TOO_MUCH = failures.Failure(429, "router", "too many large signed bodies are in memory", failures.RETRY_SOON)


class InternalListener:
    def __init__(
        self,
        settings: RouterSettings,
        backends: Backends,
        meters: RouterMetrics,
        observers: tuple[Observer, ...],
        answers: LocalResponses,
        probes: Probes,
        verifier: SignatureVerifier,
        screen: HeaderPolicy,
        background: Background,
    ) -> None:
        self._settings = settings
        self._backends = backends
        self._meters = meters
        self._observers = observers
        self._answers = answers
        self._probes = probes
        self._verifier = verifier
        self._screen = screen
        self._background = background
        self._legs: dict[Key, tuple[RouteTarget, RouteTarget]] = {}  # for unsigned calls, and for signed ones
        self._held_bytes = 0
        self.fdk = FdkGateway(settings.limits, answers, background)
        backends.subscribe(self._on_function)

    def __call__(self, request: Request) -> None:
        if self._probes.takes(request, request.target.partition(b"?")[0], self):
            return
        if preflight_method(request) is not None:
            self._answers.preflight(request)
        elif self._settings.internal_auth:
            self.take_signed(request)
        else:
            self.take_unsigned(request, self._screen.trigger)

    def take_unsigned(self, request: Request, screen: Callable[[Request], None]) -> None:
        found = self._find(request.target)
        if found is None:
            self._answers.not_found(request)
        elif call := self._call_for(request, *found, screen, is_signed=False):
            call.leg.backend.admit(call)

    def take_signed(self, request: Request) -> None:
        claim = claim_in(request, time.time())
        if claim is None:
            self._answers.unsigned(request)
        elif request.complete and len(request.body) <= min(HELD_BYTES, self._settings.limits.signed_body_bytes):
            self._verify(request, claim, body_hash(bytes(request.body)))
        else:
            self._background.spawn("read a signed body", self._read_and_verify(request, claim))

    async def _read_and_verify(self, request: Request, claim: Signature) -> None:
        """The signature covers the body, so the router must hold it whole. A budget bounds that memory."""
        limits = self._settings.limits
        size = request.length if request.length >= 0 else limits.signed_body_bytes
        reserved = size if HELD_BYTES < size <= limits.signed_body_bytes else 0
        if reserved and self._held_bytes and self._held_bytes + reserved > limits.signed_bytes_in_all:
            self._answers.fail(request, _TOO_MUCH)
            return
        self._hold(reserved)
        try:
            with suppress(ClientGone):
                body = await request.read(limits.signed_body_bytes)
                is_large = len(body) > _HASHED_IN_A_THREAD
                digest = await asyncio.to_thread(body_hash, body) if is_large else body_hash(body)
                if not request.gone:
                    self._verify(request, claim, digest, held=len(body) if reserved else 0)
        finally:
            self._hold(-reserved)

    def _hold(self, size: int) -> None:
        self._held_bytes += size

    def _verify(self, request: Request, claim: Signature, body_sha256: str, held: int = 0) -> None:
        found = self._find(request.target)
        if found is None:
            self._answers.not_found(request)
        elif not self._verifier.accepts(claim, body_sha256, found[0]):
            self._answers.unsigned(request)
        elif call := self._call_for(request, *found, self._screen.trigger, is_signed=True):
            if held:
                self._hold(held)
                call.at_end(partial(self._hold, -held))
            call.leg.backend.admit(call)

    def _find(self, target: bytes) -> tuple[Key, bytes] | None:
        """The function that is meant, whether or not it exists, and the target that it sees."""
        found = _TARGET.match(target)
        if found is None:
            return None
        # Fission leaves out the namespace `default`, so `/a/b` is also function `a` with the subpath `/b`.
        key, end = ("default", found[1].decode()), found.end(1)
        if found[2]:
            in_full = found[1].decode(), found[2].decode()
            if self._backends.get(in_full) or in_full[0] == "default" or not self._backends.get(key):
                key, end = in_full, found.end(2)
        return key, b"/" + target[end:].removeprefix(b"/")

    def _call_for(
        self, request: Request, key: Key, target: bytes, screen: Callable[[Request], None], *, is_signed: bool
    ) -> Call | None:
        """Answers the request if there is no such function, and hands it over if that is an FDK's."""
        backend = self._backends.get(key)
        if backend is None:
            self._answers.fail(request, failures.NO_FUNCTION)
            return None
        if key not in self._legs:
            meters = self._meters.hold((*key, ""))
            self._legs[key] = (
                RouteTarget(backend, "", meters, NO_ORIGINS, self._observers, self._settings.debug_errors),
                RouteTarget(backend, "", meters, NO_ORIGINS, self._observers, explains=True),
            )
        screen(request)
        if backend.is_fdk:
            self.fdk.take(request, self._legs[key][is_signed])
            return None
        return Call(request, self._legs[key][is_signed], target)

    def _on_function(self, key: Key) -> None:
        if self._legs.pop(key, None):
            self._meters.release((*key, ""))
