"""Structured logging: a fixed message plus fields, as JSON unless it goes to a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

QUIET_SECONDS = 60
_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime"}


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {key: value for key, value in record.__dict__.items() if key not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        time, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        if self._as_json:
            head = {"time": time.isoformat(timespec="milliseconds"), "level": level, "logger": record.name}
            entry = head | {"message": record.getMessage()} | fields | ({"traceback": trace} if trace else {})
            return json.dumps(entry, default=str)
        # Quoted, so that a user's text cannot forge a line or drive the terminal.
        pairs = "".join(f" {key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return f"{time.astimezone():%H:%M:%S} {level:<7} {record.getMessage()}{pairs}\n{trace}".rstrip()


class RepeatFilter(logging.Filter):
    """Rate-limits each log statement of a library. Brokers' clients report every retry of an outage."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.partition(".")[0] in ("fissile", "asyncio") or record.exc_info:
            return True
        statement = record.pathname, record.lineno
        at, left_out = self._last_logged.get(statement, (0, 0))
        if 0 <= record.created - at < QUIET_SECONDS:
            self._last_logged[statement] = at, left_out + 1
            return False
        self._last_logged[statement] = record.created, 0
        if left_out:
            record.left_out = left_out
        return True


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=not sys.stderr.isatty()))
    handler.addFilter(RepeatFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("fissile").setLevel(level.upper())
