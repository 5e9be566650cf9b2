"""Finds the call on whose behalf a function's code asks the API, so that its lineage and trace go on. No I/O.

An SDK knows its call and says so. Other code gives the request's id or nothing, and the open calls tell the rest.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fissile.http.heads import FieldFilter, RequestHead
from fissile.protocol.gateway import PARENT_HEADER

_INHERITED = rb"x-fission-(?:request-id|invocation-depth)|x-fissile-(?:log-id|callers)|traceparent|tracestate|baggage"
_LINE = re.compile(rb"^(?:fn-http-h-)?(%b): *([^\r]*)\r$" % _INHERITED, re.I | re.M)
_ID, _LOG_ID, _DEPTH = b"x-fission-request-id", b"x-fissile-log-id", b"x-fission-invocation-depth"
_OWN_ID = re.compile(rb"^(?:fn-http-h-)?x-(?:fission-invocation|fissile-history)-id: *([^\r]*)\r$", re.I | re.M)
_PARENT = PARENT_HEADER.encode()
_without_own = FieldFilter([b"x-fissile-call", b"x-fission-function-name", _PARENT])


class Fields(NamedTuple):
    lines: bytes
    call: str  # the open call that waits for this request, if one is known to


def with_parent(request: RequestHead, open_calls: Mapping[str, bytes]) -> Fields:
    """`open_calls` has the header lines of each call, by its token."""
    lines = _without_own(request.fields)
    if (token := request.get(b"x-fissile-call")) is not None:
        name = token.decode("latin-1")
        return Fields(lines + _parent_line(open_calls[name]), name) if name in open_calls else Fields(lines, "")
    calls = {name: _inherited(found) for name, found in open_calls.items()}
    # A fan-out's siblings share a log ID, so a parent is named only if no other call fits.
    fitting = list(calls)
    if given := request.get(b"x-fission-invocation-id"):
        fitting = [name for name in fitting if given in _OWN_ID.findall(open_calls[name])]
    for key in (_LOG_ID, _ID):
        fitting = [name for name in fitting if calls[name].get(key, b"") == request.get(key)] or fitting
    if len(fitting) == 1:
        lines += _parent_line(open_calls[fitting[0]])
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


def _inherited(lines: bytes) -> dict[bytes, bytes]:
    return {key.lower(): value for key, value in _LINE.findall(lines)}


def _parent_line(lines: bytes) -> bytes:
    if found := _OWN_ID.search(lines):
        return b"%b: %b\r\n" % (_PARENT, found[1])
    fields = _inherited(lines)
    return b"%b: %b\r\n" % (_PARENT, log_id) if (log_id := fields.get(_LOG_ID) or fields.get(_ID)) else b""


def _depth(fields: Mapping[bytes, bytes]) -> int:
    text = fields.get(_DEPTH, b"")
    return int(text) if text.isdigit() and len(text) < 9 else 0
