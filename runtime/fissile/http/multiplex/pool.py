"""A router's connections to one agent or runner: a multiplexed one for ordinary calls, and a pool for the rest.

No call waits for the multiplexed connection. It is opened beside the calls, once a few have shown that it will pay.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from time import monotonic
from typing import Final

from fissile.http.heads import AGENT_HEADER
from fissile.http.limits import HELD_BYTES
from fissile.http.multiplex.client import ClientTunnel
from fissile.http.multiplex.frames import OFFER, UPGRADE
from fissile.http.proxy.calls import Call, Outcome
from fissile.http.proxy.pool import ConnectionPool
from fissile.http.sockets import CONNECT_SECONDS, ClientTls, connect, enable_keepalive, host_port

CALLS_BEFORE_OFFER: Final = 4
OFFER_AGAIN_SECONDS: Final = 60
"""After an old agent, or a proxy on the way, has declined."""
QUIET_SECONDS: Final = 0.05
"""A call that is written to a lost machine cannot be retried, and one that fails to connect can. So while the agent
has owed replies for this long and sent nothing, calls take connections of their own."""
UNACKNOWLEDGED_SECONDS: Final = 60

_UPGRADE_FIELDS: Final = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % UPGRADE


class AgentPool:
    def __init__(
        self,
        address: tuple[str, int],
        *,
        reuse_seconds: float,
        on_release: Callable[[Outcome | None], None] | None = None,
        tls: ClientTls | None = None,
    ) -> None:
        """The arguments are those of a ConnectionPool."""
        self.last_used = monotonic()
        self.quiet_seconds = QUIET_SECONDS
        self.tunnel: ClientTunnel | None = None  # the newest
        self._address, self._reuse_seconds, self._on_release, self._tls = address, reuse_seconds, on_release, tls
        self._plain = ConnectionPool(
            address, reuse_seconds=reuse_seconds, to_agent=True, on_release=self._release, tls=tls
        )
        self._own_fields = b"Host: %b\r\n%b: " % (host_port(*address).encode(), AGENT_HEADER)
        self._closing: list[ClientTunnel] = []  # earlier ones that had calls left
        self._opening: asyncio.Task[None] | None = None
        self._plain_calls = 0
        self._offer_at = 0.0
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        return bool(self._plain.busy) or any(tunnel.streams for tunnel in self._tunnels())

    def send(self, call: Call, header: bytes, timeout: float) -> None:
        """`header` is the value of the agent header."""
        request, tunnel = call.request, self.tunnel
        if request.complete and len(request.body) <= HELD_BYTES and not (request.upgrade or request.gone):
            now = monotonic()
            if tunnel is None or not tunnel.is_open or tunnel.transport.is_closing():
                self._offer_if_due(header, now)
            elif now - tunnel.heard > self.quiet_seconds and tunnel.streams:
                tunnel.ping()
            elif tunnel.calls_to_skip:
                tunnel.calls_to_skip -= 1
            elif not tunnel.is_backlogged:
                head = b"%b\r\n%b %b\r\n%b" % (header, request.method, call.target, call.fields)
                if len(head) <= HELD_BYTES:
                    tunnel.send(call, head, timeout, now)
                    return
        self._plain.send(call, b"%b%b\r\n" % (self._own_fields, header), timeout)

    def close(self) -> None:
        """Closes idle connections now, and the others as their calls end."""
        self._is_closed = True
        self._plain.close()
        if self._opening is not None:
            self._opening.cancel()
        for tunnel in self._tunnels():
            tunnel.close()

    def fail_all(self) -> None:
        for tunnel in self._tunnels():
            tunnel.fail_all()
        self._plain.fail_all()

    async def open_tunnel(self, header: bytes) -> None:
        """Afterwards `tunnel` is open, unless the agent declined or could not be reached."""
        offer = b"GET / HTTP/1.1\r\n%b%b%b\r\n%b\r\n" % (self._own_fields, OFFER, header, _UPGRADE_FIELDS)
        tunnel = ClientTunnel(offer, self._reuse_seconds, self._release)
        self._offer_at = monotonic() + OFFER_AGAIN_SECONDS
        try:
            await connect(tunnel, self._address, CONNECT_SECONDS, self._tls)
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await tunnel.answered.wait()
            except BaseException:
                tunnel.close()
                raise
        except OSError:
            return
        if tunnel.is_open:
            _notice_a_lost_peer(tunnel.transport.get_extra_info("socket"))
            self._closing = [earlier for earlier in self._tunnels() if earlier.streams]
            self.tunnel, self._plain_calls, self._offer_at = tunnel, 0, 0.0

    def _offer_if_due(self, header: bytes, now: float) -> None:
        self._plain_calls = self._plain_calls + 1 if now - self.last_used < self._reuse_seconds else 1
        if self._plain_calls >= CALLS_BEFORE_OFFER and now >= self._offer_at and not self._is_closed:
            self._offer_at = now + OFFER_AGAIN_SECONDS
            self._opening = asyncio.create_task(self.open_tunnel(header), name="open a multiplexed connection")

    def _tunnels(self) -> list[ClientTunnel]:
        return self._closing if self.tunnel is None else [*self._closing, self.tunnel]

    def _release(self, outcome: Outcome | None) -> None:
        self.last_used = monotonic()
        if self._on_release is not None:
            self._on_release(outcome)


def _notice_a_lost_peer(sock: socket.socket) -> None:
    enable_keepalive(sock)
    # Keepalive rests while a write is unacknowledged, and here one call may be written while another's response waits.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNACKNOWLEDGED_SECONDS * 1000)
