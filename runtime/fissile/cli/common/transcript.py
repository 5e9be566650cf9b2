"""What `dev` prints. A failed load's traceback is in the worker's log and in the deploy's error, and is shown once."""

import threading

from fissile.cli.framework import output
from fissile.protocol.log_lines.formats import unmarked
from fissile.protocol.logs import LogEntry


class Transcript:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._printed: set[str] | None = None  # during a deploy, by code outside any call
        self._in_error: set[str] = set()

    def begin_deploy(self) -> None:
        with self._lock:
            self._printed, self._in_error = set(), set()

    def log(self, entry: LogEntry) -> None:
        text = unmarked(entry.text)
        with self._lock:
            if text == entry.text:
                if text.strip() in self._in_error:
                    return
                if self._printed is not None:
                    self._printed.add(text.strip())
            output.line(output.printable(text))

    def succeed(self) -> None:
        with self._lock:
            self._printed = None

    def fail(self, error: str) -> None:
        cause, *details = error.split("\n")
        with self._lock:
            printed, self._printed = self._printed or (), None
            self._in_error = {line.strip() for line in details} - {""}
            output.error("\n".join([cause, *(line for line in details if line.strip() not in printed)]))
