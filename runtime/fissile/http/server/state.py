"""A server's settings and state, as its connections see them."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, TypeVar

from fissile.base.aio import Signal
from fissile.http.channel import Channel, WriteBatch
from fissile.http.heads import PLAIN_TEXT
from fissile.http.limits import Limits
from fissile.http.server.request import Request

C = TypeVar("C", bound=Channel)
# The header lines and the body of an error that a server gives itself, from its request, status and text.
ErrorResponse = Callable[[Request | None, int, str], tuple[bytes, bytes]]


def plain_text(_request: Request | None, _status: int, error: str) -> tuple[bytes, bytes]:
    return PLAIN_TEXT, f"{error}\n".encode()


@dataclass(eq=False)
class ServerState(Generic[C]):
    """What the connections of one Server share. Make it on the running loop."""

    handler: Callable[[Request], None]  # if it raises, that is logged and the client gets 500
    limits: Limits = field(default_factory=Limits)
    _: KW_ONLY
    idle_close_response: bytes = b""  # sent as an idle connection is closed, as a request may be on its way
    allows_half_close: bool = True
    tls: ssl.SSLContext | None = None  # a handshake may take as long as a request's head
    error_response: ErrorResponse = plain_text

    def __post_init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.batch = WriteBatch(self.loop)
        self.connections: set[C] = set()
        self.emptied = Signal()
        self.draining = self.closed = False
