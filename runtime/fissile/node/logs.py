"""The services' own log: a fixed message plus fields, as JSON unless it goes to a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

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


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("fissile").setLevel(level.upper())
