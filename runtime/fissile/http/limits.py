"""A server's size limits and timeouts for one client."""

from dataclasses import dataclass

HELD_BYTES = 64 * 1024
"""How much is read ahead of whoever will use it: a body that waits for a worker, or pipelined requests."""

RESPONSE_HEAD_BYTES = 64 * 1024


@dataclass(frozen=True)
class Limits:
    head_bytes: int = 64 * 1024
    """The request line and headers together; 431 beyond it."""
    body_bytes: int | None = None
    """413 beyond it. Bodies are streamed, so memory needs no limit."""
    head_seconds: float = 20
    """From a head's first byte to its last; 408 beyond it."""
    stall_seconds: float = 60
    """A client must send `progress_bytes` of an awaited body, or read some of a pending response, this often."""
    progress_bytes: int = 1024
    idle_seconds: float = 75
    """Between requests. Longer than the 60 s of common load balancers, so that they close first."""
    half_closed_seconds: float = 2
    """A client that has stopped sending may have left. A response that falls silent for this long is ended."""
    linger_seconds: float = 5
    """How long input is read and dropped before a close, so that a reset does not destroy the last response."""

    @property
    def sweep_seconds(self) -> float:
        return min(2, self.head_seconds, self.stall_seconds, self.idle_seconds, self.half_closed_seconds) / 4
