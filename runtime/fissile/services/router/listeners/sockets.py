"""Serves a node's public port where that has TLS, or is held by systemd."""

from collections.abc import Callable
from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.base.tasks import forever
from fissile.http.limits import Limits
from fissile.http.server.listener import Server
from fissile.http.server.request import Request
from fissile.http.server.state import ErrorResponse, plain_text
from fissile.services.context import Context

RELOAD_SECONDS = 2
EXPIRY = Metric(
    "fissile_router_certificate_expiry_timestamp_seconds",
    "gauge",
    "When a certificate that a node serves with `--tls-cert` expires.",
    ("file",),
)


class SocketListener:
    """It does nothing on a platform that has no such sockets."""

    def __init__(self, context: Context) -> None:
        self._context, self._public = context, context.platform.public_sockets
        self._certificates = self._public.certificates if self._public else None
        self._server: Server | None = None
        if certificates := self._certificates:
            context.metrics.append(lambda: render({EXPIRY: {(file,): at for file, at in certificates.expiries()}}))

    def names(self) -> list[str]:
        """Those that its certificates are for."""
        return self._certificates.names() if self._certificates else []

    async def run(
        self, handler: Callable[[Request], None], limits: Limits, error_response: ErrorResponse = plain_text
    ) -> NoReturn:
        # Until the node can run functions, callers wait in the kernel's queue.
        await self._context.all_ready.wait()
        if self._public is None or self._context.stopping.is_set():
            await forever()
        self._server = Server(
            handler, limits, tls=self._certificates.tls if self._certificates else None, error_response=error_response
        )
        try:
            for sock in self._public.sockets:
                await self._server.listen_on(sock)
            await (self._certificates.follow(RELOAD_SECONDS) if self._certificates else forever())
        finally:
            self._server.close()

    async def drain(self, seconds: float) -> None:
        if self._server and self._public:
            await (self._server.hand_over(seconds) if self._public.is_held else self._server.drain(seconds))
