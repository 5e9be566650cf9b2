"""Finds the call on whose behalf a function's code asks the API, so that its depth and trace go on. No I/O.

An SDK knows its call and says so. Other code gives the request's id or nothing, and the open calls tell the rest.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fissile.http.heads import FieldFilter, RequestHead

_INHERITED = rb"x-fission-(?:request-id|invocation-depth)|x-fissile-(?:log-id|callers)|traceparent|tracestate|baggage"
_LINE = re.compile(rb"^(?:fn-http-h-)?(%b): *([^\r]*)\r$" % _INHERITED, re.I | re.M)
_ID, _LOG_ID, _DEPTH = b"x-fission-request-id", b"x-fissile-log-id", b"x-fission-invocation-depth"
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
    # The calls of one chain share a log ID, and all but the deepest are waiting. Chains may share a request ID.
    by_depth = sorted(calls, key=lambda name: _depth(calls[name]))
    deepest = {calls[name].get(_LOG_ID) or calls[name].get(_ID): name for name in by_depth}
    key = _ID if request.get(_LOG_ID) is None else _LOG_ID
    named = [name for name in deepest.values() if calls[name].get(key, b"") == request.get(key)]
    if not (candidates := named or list(deepest.values())):
        return Fields(lines, "")
    name = min(candidates, key=by_depth.index)
    if len(candidates) == 1:
        inherited = calls[name]
    else:  # it is one of several, so only the least depth is certain
        inherited, name = {_DEPTH: b"%d" % _depth(calls[name])}, ""
    return Fields(
        lines + b"".join(b"%b: %b\r\n" % pair for pair in inherited.items() if not request.get(pair[0])), name
    )


def _depth(fields: Mapping[bytes, bytes]) -> int:
    text = fields.get(_DEPTH, b"")
    return int(text) if text.isdigit() and len(text) < 9 else 0
