"""What a caller asks of an async call in its headers, and which of its headers are stored where. No I/O."""

import hashlib
import re
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.base.units import parse_seconds
from fissile.http.heads import FieldFilter, RequestHead
from fissile.model.invoking import DEDUP_HEADER, DELAY_HEADER

MAX_DELAY_SECONDS = 30 * 86400
MAX_DEDUP_BYTES = 1024

_RESPOND_ASYNC = re.compile(rb"(?:^|,)[ \t]*respond-async[ \t]*(?=[,;]|$)", re.I)
_PREFER = re.compile(rb"^prefer:[ \t]*([^\r]*)\r\n", re.I | re.M)
_CREDENTIAL = re.compile(
    rb"^(?:(?:proxy-)?authorization|cookie|x-api-key|x-auth-token|x-fissile-c(?:aller|laims)):[^\n]*\n", re.I | re.M
)
# Each attempt has its own, or they have been acted on.
_not_stored = FieldFilter(
    [
        b"x-fission-full-url",
        b"x-fission-request-id",
        b"x-fissile-log-id",
        b"x-fission-invoke-mode",
        b"x-fission-dedup-key",
    ],
    prefixes=[b"x-fission-invocation-"],
)


class Options(NamedTuple):
    delay: float = 0
    dedup: str | None = None  # a digest, so that any bytes can be a key


def asks_for_async(request: RequestHead) -> bool:
    return (request.get(b"x-fission-invoke-mode") or b"").lower() == b"async"


def prefers_async(request: RequestHead) -> bool:
    return any(_RESPOND_ASYNC.search(value) for value in request.get_all(b"prefer"))


def options_of(request: RequestHead) -> Options:
    """Raises UserError."""
    key, delay = request.get(b"x-fission-dedup-key"), request.get(b"x-fissile-delay")
    if key and len(key) > MAX_DEDUP_BYTES:
        raise UserError(f"{DEDUP_HEADER} has over {MAX_DEDUP_BYTES} bytes")
    return Options(_seconds(delay) if delay else 0, hashlib.sha256(key).hexdigest()[:32] if key else None)


def _seconds(delay: bytes) -> float:
    seconds = parse_seconds(delay.decode("latin-1"))
    if seconds is None or not 0 <= seconds <= MAX_DELAY_SECONDS:
        raise UserError(f"{DELAY_HEADER} must be seconds or a duration such as 90s or 2h, of 30 days at most")
    return seconds


def split_credentials(fields: bytes) -> tuple[bytes, bytes]:
    """The header lines to keep with the request, and those that go when the call ends."""
    fields, lower = _not_stored(fields), fields.lower()
    if b"respond-async" in lower:  # an app that knows the preference must not put the work off again
        fields = _PREFER.sub(_without_respond_async, fields)
    if not (b"auth" in lower or b"cookie" in lower or b"-key" in lower or b"x-fissile-c" in lower):
        return fields, b""
    return _CREDENTIAL.sub(b"", fields), b"".join(_CREDENTIAL.findall(fields))


def _without_respond_async(line: re.Match[bytes]) -> bytes:
    rest = _RESPOND_ASYNC.sub(b"", line[1]).strip(b", \t")
    return rest and b"Prefer: %b\r\n" % rest
