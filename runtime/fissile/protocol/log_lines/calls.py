"""Picks one call's entries from a log, by the ID that `fn log --request-id` is given. No I/O."""

import re
from collections.abc import Sequence

from fissile.protocol.log_lines.formats import mark_in
from fissile.protocol.logs import LogEntry
from fissile.protocol.request_ids import escaped, is_log_id, request_id_of

_HEADING = re.compile(r"Request (\S+) failed:")  # of a traceback, which has it even while marks are off


def word_pattern(wanted: str) -> str:
    """Finds each line that can be the call's, in Python and in InfluxDB. The ID's signs mean nothing in it."""
    given = wanted.encode()
    words = {given, escaped(given), request_id_of(given) if is_log_id(given) else given}
    spelled = ("".join(chr(byte) if chr(byte).isalnum() else rf"\x{byte:02x}" for byte in word) for word in words)
    return rf"(^|[^\w-])({'|'.join(sorted(spelled))})($|[^\w-])"


class CallFilter:
    """An ID that the router made means that call alone, whoever else has chosen it as a request ID."""

    def __init__(self, wanted: str) -> None:
        self._wanted, self._words = wanted, re.compile(word_pattern(wanted), re.ASCII)
        self._is_routers = False

    def admits(self, text: str) -> bool:
        """A line with no mark counts if the function has printed the ID in it."""
        if not (mark := log_id_in(text)):
            return bool(self._words.search(text))
        if self._wanted in (mark, mark.rpartition("@")[2]):
            self._is_routers = True
            return True
        return not self._is_routers and request_id_of(mark.encode()) == self._wanted.encode()


def log_id_in(text: str) -> str:
    heading = _HEADING.match(text)
    return mark_in(text) or (heading[1] if heading and is_log_id(heading[1].encode()) else "")


def select(entries: Sequence[LogEntry], wanted: str) -> list[LogEntry]:
    call = CallFilter(wanted)
    # The first pass also finds out whose ID it is.
    found = [entry for entry in entries if call.admits(entry.text)]
    return [entry for entry in found if call.admits(entry.text)]
