"""A Function's settings for streamed responses and WebSockets."""

import math
from typing import Annotated, Literal

from msgspec import Meta

from fissile.model.schema.fields import Value

DEFAULT_IDLE_SECONDS = 60
MAX_SECONDS = 2**31 - 1
PROTOCOLS = ("auto", "sse", "chunked", "websocket")

_Seconds = Annotated[int, Meta(ge=0, le=MAX_SECONDS)]


class Streaming(Value, frozen=True, kw_only=True):
    # `websocket` takes only WebSockets, `sse` and `chunked` none, and `auto` both. Empty means auto.
    protocol: Literal["", "auto", "sse", "chunked", "websocket"] = ""
    idle_timeout_seconds: _Seconds = 0  # How long a call may be silent, before its headers too. 0 means 60.
    max_duration_seconds: _Seconds = 0  # How long a call may last in all. 0 is no limit.

    @property
    def idle_seconds(self) -> int:
        return self.idle_timeout_seconds or DEFAULT_IDLE_SECONDS

    @property
    def max_seconds(self) -> float:
        return self.max_duration_seconds or math.inf

    @property
    def head_seconds(self) -> int:
        """How long the response's headers may take."""
        return int(min(self.idle_seconds, self.max_seconds))
