"""Marks each line that a call prints with its request's ID, which is what `fn log --request-id` finds.

A JSON object gains a first member and any other line a last word, so that both still parse as they did. An indented
line that is written together with the one above it needs no mark of its own.
"""

import os
import re

from ..connection import current as current

_ID = re.compile(r"[\w.:%@-]{1,600}", re.ASCII)


class Marker:
    """Adds the ID to the lines of one stream."""

    _has_begun = _is_marked = False  # of the line that the last write left open

    def mark(self, data: bytes) -> bytes:
        request = current.get()
        is_wanted = request and os.environ.get("LOG_REQUEST_IDS") != "off" and _ID.fullmatch(request.id)
        return self._marked(data, request.id.encode() if request and is_wanted else b"")

    def _marked(self, data: bytes, request_id: bytes) -> bytes:
        lines = data.split(b"\n")
        has_begun, is_marked, follows_mark = self._has_begun, self._is_marked, False
        for at, line in enumerate(lines):
            if request_id and not has_begun and line.startswith(b'{"'):
                lines[at], is_marked = b'{"fissile_request":"%b",%b' % (request_id, line[1:]), True
            text = line.removesuffix(b"\r")
            has_begun = has_begun or bool(text)
            if at < len(lines) - 1:
                if request_id and has_begun and not is_marked and not (follows_mark and text[:1] in b" \t"):
                    lines[at] = b"%b fissile_request=%b%b" % (text, request_id, line[len(text) :])
                has_begun, is_marked, follows_mark = False, False, follows_mark or has_begun
        self._has_begun, self._is_marked = has_begun, is_marked
        return b"\n".join(lines)
