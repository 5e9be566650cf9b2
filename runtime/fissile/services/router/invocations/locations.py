"""An invocation's Location: the URL at which whoever has it can follow that one call. No I/O.

It lies under the path that took the call, so that an Ingress or a proxy that led there leads to it too. Its MAC covers
that path, so a result cannot be made to appear under another route's. On a guarded route it covers the caller too.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from fissile.auth.keys import mac
from fissile.model.invoking import LOCATION_SEGMENT
from fissile.services.router.messages.paths import MAX_PATH_BYTES

SEGMENT = LOCATION_SEGMENT.encode()
_LOCATION = re.compile(rb"(.*)%b([0-9a-f]{32})([0-9a-f]{32})(/result)?" % SEGMENT)
_OWN_BYTES = len(SEGMENT) + 64 + len("/result")


class Location(NamedTuple):
    base: bytes
    id: str
    mac: str
    is_result: bool
    caller: bytes = b""  # who asks, if a guard has found that out


def make(base: bytes, invocation_id: str, secret: bytes, caller: bytes = b"") -> bytes:
    base = base.rstrip(b"/") if len(base) + _OWN_BYTES <= MAX_PATH_BYTES else b""
    return b"%b%b%b%b" % (base, SEGMENT, invocation_id.encode(), mac_of(base, secret, caller).encode())


def parse(path: bytes) -> Location | None:
    found = _LOCATION.fullmatch(path)
    return Location(found[1], found[2].decode(), found[3].decode(), bool(found[4])) if found else None


def mac_of(base: bytes, secret: bytes, caller: bytes = b"") -> str:
    who = b"caller %d %b " % (len(caller), caller) if caller else b""
    return mac(secret, who + b"location " + unquote_to_bytes(base))[:32]  # clients change which characters are escaped
