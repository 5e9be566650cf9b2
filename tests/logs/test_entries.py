"""From a runtime's lines to entries."""

import random
import traceback

import pytest

from fissile.protocol.log_lines.formats import Piece, parse
from fissile.protocol.log_lines.joining import JOIN_WITHIN, MAX_ENTRY_BYTES, Joiner


@pytest.mark.parametrize(
    ("line", "piece"),
    [
        (b"1970-01-01T00:00:01.000000005Z stdout F a  b ", Piece(10**9 + 5, "stdout", b"a  b ")),
        (b"1970-01-01T01:00:00.5+01:00 stderr P \xc3", Piece(5 * 10**8, "stderr", b"\xc3", False)),
        (b"1970-01-01T00:00:00Z stdout F", Piece(0, "stdout", b"")),
        (b"1970-01-01T00:00:00Z stdout P:more x", Piece(0, "stdout", b"x", False)),
        (b'{"log":"a\\n","stream":"stderr","time":"1970-01-01T00:00:02Z"}', Piece(2 * 10**9, "stderr", b"a")),
        (b'{"log":"a","stream":"stdout","time":"1970-01-01T00:00:00Z","attrs":{}}', Piece(0, "stdout", b"a", False)),
        (b"", None),
        (b'{"log":1}', None),
        (b"\xff stdout F x", None),
        (b"1970-13-01T00:00:00Z stdout F x", None),
        (b'1970-01-01T00:00:00Z std"out F x', None),
    ],
)
def test_a_line_in_either_format(line, piece):
    assert parse(line) == piece


def joined(lines, gap=1):
    joiner = Joiner()
    entries = [
        entry for at, line in enumerate(lines) for entry in joiner.feed(Piece(at * gap, "stderr", line.encode()))
    ]
    return [entry.data.decode() for entry in entries + joiner.flush()]


def chained():
    try:
        try:
            {}["key"]
        except KeyError as error:
            raise ValueError("bad") from error
    except ValueError:
        return "the call failed\n" + traceback.format_exc().rstrip()


@pytest.mark.parametrize(
    "text",
    [
        chained(),
        "Error: bad\n    at main (/userfunc/a.js:1:7)\n    at run (server.js:2:1)",
        "java.lang.Error: bad\n\tat A.b(A.java:1)\nCaused by: java.io.IOException\n\t... 3 more",
        "PHP Fatal error: Uncaught Exception\nStack trace:\n#0 a.php(3): main()\n#1 {main}\n  thrown in a.php",
        "panic: bad\n\ngoroutine 1 [running]:\nmain.(*T).run(0x1)\n\t/a.go:5 +0x1d\ncreated by main.main\n\t/a.go:9",
    ],
    ids=["python", "node", "java", "php", "go"],
)
def test_a_traceback_is_one_entry(text):
    assert joined(["before", *text.split("\n"), "after", "f(x)"]) == ["before", text, "after", "f(x)"]


def test_a_late_line_is_not_joined():
    assert joined(["a", " b"], gap=JOIN_WITHIN + 1) == ["a", " b"]


def test_a_long_line_is_cut_between_characters():
    line = "\u20ac" * MAX_ENTRY_BYTES
    assert "".join(parts := joined([line])) == line
    assert max(len(part.encode()) for part in parts) <= MAX_ENTRY_BYTES


@pytest.mark.parametrize("seed", range(20))
def test_each_stream_keeps_its_text_and_no_two_times_tie(seed):
    chance, joiner, entries, sent = random.Random(seed), Joiner(), [], {"stdout": b"", "stderr": b""}
    for _ in range(200):
        data = chance.choice([b"a", b" b", b"", b"Traceback (most recent call last):", b"x" * 20_000])
        piece = Piece(chance.randrange(3), chance.choice(list(sent)), data, chance.random() < 0.6)
        sent[piece.stream] += data
        entries += joiner.feed(piece) + (joiner.flush() if chance.random() < 0.1 else [])
    entries += joiner.flush(ended=True)
    assert len({entry.time for entry in entries}) == len(entries)
    assert max(len(entry.data) for entry in entries) <= MAX_ENTRY_BYTES
    for stream, text in sent.items():
        in_order = sorted((entry.time, entry.data) for entry in entries if entry.stream == stream)
        assert b"".join(data for _, data in in_order).replace(b"\n", b"") == text
