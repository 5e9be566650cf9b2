"""Finds the call on whose behalf a function's code asks the API, so that its depth and trace go on. No I/O.

An SDK knows its call and says so. Other code gives the request's id or nothing, and the open calls tell the rest.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fissile.http.heads import FieldFilter, RequestHead

_INHERITED = rb"x-fission-request-id|x-fission-invocation-depth|x-fissile-callers|traceparent|tracestate|baggage"
_LINE = re.compile(rb"^(?:fn-http-h-)?(%b): *([^\r]*)\r$" % _INHERITED, re.I | re.M)
_ID, _DEPTH = b"x-fission-request-id", b"x-fission-invocation-depth"
_without_own = FieldFilter([b"x-fissile-call", b"x-fission-function-name"])


class Fields(NamedTuple):
    lines: bytes
    call: str  # the open call that waits for this request, if one is known to


def with_parent(request: RequestHead, open_calls: Mapping[str, bytes]) -> Fields:
    """`open_calls` has the header lines of each call, by its token."""
    lines = _without_own(request.fields)
    if (token := request.get(b"x-fissile-call")) is not None:
        return Fields(lines, text if (text := token.decode("latin-1")) in open_calls else "")
    calls = {name: {key.lower(): value for key, value in _LINE.findall(found)} for name, found in open_calls.items()}
    # The calls of one chain share a request id, and all but the deepest are waiting.
    by_depth = sorted(calls, key=lambda name: _depth(calls[name]))
    deepest = {calls[name].get(_ID): name for name in by_depth}
    if not (name := deepest.get(request.get(_ID)) or min(deepest.values(), key=by_depth.index, default="")):
        return Fields(lines, "")
    if len(deepest) == 1 or calls[name].get(_ID) == request.get(_ID):
        inherited = calls[name]
    else:  # it is one of several, so only the least depth is certain
        inherited, name = {_DEPTH: b"%d" % _depth(calls[name])}, ""
    return Fields(
        lines + b"".join(b"%b: %b\r\n" % pair for pair in inherited.items() if not request.get(pair[0])), name
    )


def _depth(fields: Mapping[bytes, bytes]) -> int:
    text = fields.get(_DEPTH, b"")
    return int(text) if text.isdigit() and len(text) < 9 else 0
