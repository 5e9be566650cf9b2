"""Container logs, from a runtime's line to InfluxDB's."""

import json
import re

import msgspec

from fissile.protocol.log_lines import formats
from fissile.protocol.log_lines.joining import Joiner
from fissile.services.logs import influx
from tests.fuzz.mutations import mutated

SOURCE = influx.Source("default", "pod", "c0", "hi", "uid")
SOUND = [
    b"2026-01-02T03:04:05.123456789Z stdout F some text",
    b"9026-01-02T03:04:05Z stdout F from a clock that is wrong",
    b"2026-01-02T03:04:05+01:00 stderr P half a line",
    b'{"log":"Traceback (most recent call last):\\n","stream":"stderr","time":"2026-01-02T03:04:05.5Z"}',
]
PIECES = [*rb'0 9 99 9999 0001 - + : . Z " \ \ud800 \u0000 { } [ null'.split(), b" ", b"\xff", b"\0", b"\r"]
TEXTS = ["a", " ", "\t", '"', "\\", "\u20ac", "\U0001f600", "\0", "\r", "{", " stdout F ", "Caused by: ", "x" * 9000]
POINT = re.compile(rb'log,\S+ \S+,stream="std(?:out|err)",log="((?:[^"\\]|\\["\\])*)" (\d+)\n')


def test_any_line_is_skipped_or_makes_a_point_that_influxdb_takes(holds):
    def check(line):
        if (piece := formats.parse(line)) is None:
            return False
        joiner = Joiner()
        # The line after it is sound, and must not suffer.
        entries = joiner.feed(piece) + joiner.feed(formats.parse(SOUND[0]))
        joiner = msgspec.json.decode(msgspec.json.encode(joiner), type=Joiner)
        for entry in entries + joiner.flush(ended=True):
            assert int(POINT.fullmatch(influx.point(SOURCE, entry))[2]) < 2**63 - 1
        return True

    holds(check, lambda chance: mutated(chance, chance.choice(SOUND), PIECES), 3000)


def test_text_survives_either_format_wherever_the_runtime_cuts_it(holds):
    def draw(chance):
        text = "".join(chance.choices(TEXTS, k=chance.randint(0, 12))) + "."
        is_docker = chance.random() < 0.5
        whole = text if is_docker else text.encode()
        cuts = sorted(chance.randrange(len(whole)) for _ in range(chance.randrange(4)))
        parts = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        time, lines = "2026-01-02T03:04:05Z", []
        for number, part in enumerate(parts, 1):
            ends = number == len(parts)
            if is_docker:
                lines.append(json.dumps({"log": part + "\n" * ends, "stream": "stdout", "time": time}).encode())
            else:
                lines.append(b"%b stdout %b %b" % (time.encode(), b"F" if ends else b"P", part))
        return text, lines

    def check(case):
        text, lines = case
        joiner = Joiner()
        entries = [entry for line in lines for entry in joiner.feed(formats.parse(line))] + joiner.flush()
        stored = (POINT.fullmatch(influx.point(SOURCE, entry))[1] for entry in entries)
        assert re.sub(rb"\\(.)", rb"\1", b"".join(stored)).decode() == text

    holds(check, draw, 200)
