"""Multiline joining: partial lines into whole ones, and the lines of a traceback into one log entry.

- No text is lost, and each stream keeps its order. An entry is at most MAX_ENTRY_BYTES; the rest starts another.
- No two entries of a container have the same time, as InfluxDB would keep only one.
- The whole state is this struct, so it is saved beside the file's offset.
"""

import re

from msgspec import Struct

from fissile.protocol.log_lines.formats import Piece, split_mark

MAX_ENTRY_BYTES = 32 * 1024
JOIN_WITHIN = 1_000_000_000  # nanoseconds between two lines

_PYTHON = b"Traceback (most recent call last):"
# Indented frames, and the words with which Python, Java, PHP and Go go on at the margin.
_GOES_ON = re.compile(
    rb"[ \t]|\Z|Traceback \(most recent|During handling of the above|The above exception was|Caused by: "
    rb"|Stack trace:|#\d+ |goroutine \d+ \[|created by "
)
_GO_FRAME = re.compile(rb"[\w./-]+[\w.(*)\[\]]*\(.*\)\Z")


class _Open(Struct):
    entry: Piece
    latest: int
    awaits_exception: bool  # a Python traceback ends with a line at the margin
    request: str = ""


class Joiner(Struct):
    partial: dict[str, Piece] = {}
    open: dict[str, _Open] = {}
    last_time: int = 0

    def feed(self, piece: Piece) -> list[Piece]:
        """The entries that this piece shows to be whole."""
        if start := self.partial.pop(piece.stream, None):
            piece = Piece(start.time, piece.stream, start.data + piece.data, piece.ends_line)
        done, data = [], piece.data
        while len(data) > MAX_ENTRY_BYTES:
            cut = _between_characters(data)
            done += self._line(Piece(piece.time, piece.stream, data[:cut]))
            data = data[cut:]
        if piece.ends_line:
            return done + self._line(Piece(piece.time, piece.stream, data.removesuffix(b"\r")))
        self.partial[piece.stream] = Piece(piece.time, piece.stream, data, False)
        return done

    def flush(self, *, ended: bool = False) -> list[Piece]:
        """For when the container has gone quiet. Half a line waits for its rest until the container has `ended`."""
        done = []
        while ended and self.partial:
            done += self._line(self.partial.popitem()[1])
        done += [one.entry for one in self.open.values()]
        self.open.clear()
        return done

    def _line(self, line: Piece) -> list[Piece]:
        held, (text, request) = self.open.get(line.stream), split_mark(line.data)
        if held and request in ("", held.request) and _continues(held, line, text):
            held.entry.data += b"\n" + line.data
            held.latest = line.time
            held.awaits_exception = text == _PYTHON or (held.awaits_exception and text[:1] in b" \t")
            return []
        self.last_time = max(line.time, self.last_time + 1)
        entry = Piece(self.last_time, line.stream, line.data)
        self.open[line.stream] = _Open(entry, line.time, text == _PYTHON, request)
        return [held.entry] if held else []


def _continues(held: _Open, line: Piece, text: bytes) -> bool:
    if line.time - held.latest > JOIN_WITHIN or len(held.entry.data) + len(line.data) >= MAX_ENTRY_BYTES:
        return False
    if held.awaits_exception or _GOES_ON.match(text):
        return True
    return b"\ngoroutine " in held.entry.data and len(line.data) < 500 and bool(_GO_FRAME.match(line.data))


def _between_characters(data: bytes) -> int:
    cuts = range(MAX_ENTRY_BYTES, MAX_ENTRY_BYTES - 4, -1)
    return next((cut for cut in cuts if data[cut] & 0xC0 != 0x80), MAX_ENTRY_BYTES)
