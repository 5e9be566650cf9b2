"""Request IDs, and the log IDs that tell calls apart.

A caller may choose its request's ID, and so may repeat one or take another's. Logs, history and lineage therefore go
by the log ID, which ends in 16 digits that the router draws: `order-7@9f2c41d07a6be358`. Where the caller chose
nothing, those digits are both IDs.
"""

import re

LOG_ID_HEADER = b"X-Fissile-Log-Id"
"""A function gets it only where it differs from the request's ID."""
MAX_LENGTH = 192
MARK = r"[\w.:%@-]{1,600}"
"""What may stand in a log line as a call's mark. It needs no quoting in JSON or a shell."""

is_request_id = re.compile(rb"[!-~]{1,%d}" % MAX_LENGTH).fullmatch
_LOG_ID = re.compile(rb"(?:[\w.:%-]{1,576}@)?[0-9a-f]{16}")
_UNSAFE, _ESCAPE = re.compile(rb"[^\w.:-]"), re.compile(rb"%([0-9A-F]{2})")


def escaped(request_id: bytes) -> bytes:
    return _UNSAFE.sub(lambda found: b"%%%02X" % found[0][0], request_id)


def request_id_of(log_id: bytes) -> bytes:
    chosen, at, _ = log_id.partition(b"@")
    return _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), chosen) if at else log_id


def is_log_id(text: bytes) -> bool:
    return bool(_LOG_ID.fullmatch(text) and is_request_id(request_id_of(text)))
