"""Liveness and readiness, on both listeners, and the calls that come before a router is ready."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from fissile.base.tasks import Background
from fissile.http.server.request import Request
from fissile.services.context import Context
from fissile.services.router.messages import failures
from fissile.services.router.messages.cors import preflight_method
from fissile.services.router.messages.responses import LocalResponses

SYNC_SECONDS = 10


@dataclass(eq=False)
class Probes:
    context: Context
    responses: LocalResponses
    background: Background
    queue_timeout: float | None
    free_slots: int  # for requests that wait for the first sync
    synced: asyncio.Event = field(default_factory=asyncio.Event)

    def intercepts(self, request: Request, path: bytes, handler: Callable[[Request], None]) -> bool:
        """Responds to a probe. Any other request is queued until the first sync, as a 404 would be wrong."""
        if path in (b"/router-healthz", b"/readyz"):
            self._respond(request, path)
        elif self.synced.is_set():
            return False
        elif self.free_slots:
            self.free_slots -= 1
            self.background.spawn("wait for the routes", self._once_synced(request, handler))
        else:
            self.responses.fail(request, failures.NOT_SYNCED)
        return True

    def _respond(self, request: Request, path: bytes) -> None:
        if preflight_method(request) is not None:
            self.responses.preflight(request)
        else:
            is_ready = self.context.all_ready.is_set() and not self.context.stopping.is_set()
            self.responses.send(request, 200 if is_ready or path != b"/readyz" else 503, path=path.decode())

    async def _once_synced(self, request: Request, handler: Callable[[Request], None]) -> None:
        """A container that crashed may be running again before Kubernetes has taken it out of its Service."""
        try:
            async with asyncio.timeout(self.queue_timeout or SYNC_SECONDS):
                await self.synced.wait()
        except TimeoutError:
            self.responses.fail(request, failures.NOT_SYNCED)
        else:
            if not request.gone:
                try:
                    handler(request)
                except Exception:
                    request.connection.on_handler_error()
        finally:
            self.free_slots += 1
