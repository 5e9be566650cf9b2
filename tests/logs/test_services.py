"""The services' own log."""

import logging

from fissile.base.logging import QUIET_SECONDS, RepeatFilter


def test_a_librarys_line_is_said_once_a_minute_with_a_count_and_ours_always():
    def record(name, at, line=1):
        return logging.makeLogRecord({"name": name, "created": 1000 + at, "pathname": name, "lineno": line})

    repeats = RepeatFilter()
    said = [record("aiokafka", 0), record("aiokafka", 1, line=2), record("fissile.x", 0), record("fissile.x", 1)]
    assert all(map(repeats.filter, said))
    assert not any(repeats.filter(record("aiokafka", at)) for at in (1, 2))
    assert repeats.filter(later := record("aiokafka", QUIET_SECONDS)) and later.left_out == 2
