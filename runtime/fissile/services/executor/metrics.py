"""The executor's metrics of each function, under Fission's names."""

from dataclasses import dataclass

from fissile.base.metrics import Metric, render
from fissile.model import names
from fissile.model.schema.fields import Metadata

_LABELS = ("function_name", "function_namespace")
COLD_STARTS = Metric("fission_function_cold_starts_total", "counter", "Times that a worker loaded a function.", _LABELS)
COLD_START_ERRORS = Metric("fission_function_cold_start_errors_total", "counter", "Cold starts that failed.", _LABELS)
RUNNING = Metric("fission_function_running_seconds", "summary", "How long workers kept a function loaded.", _LABELS)


@dataclass
class _Counts:
    labels: tuple[str, str]
    starts: int = 0
    errors: int = 0
    ended: int = 0
    seconds: float = 0


class Metrics:
    def __init__(self) -> None:
        self._functions: dict[str, _Counts] = {}

    def watch(self, function: Metadata) -> None:
        """A version's workers count as its function's."""
        own = self._functions.get(names.function_labels(function)[names.FUNCTION_UID])
        self._functions.setdefault(function.uid, own or _Counts((names.function_of(function.name), function.namespace)))

    def forget(self, function_uid: str) -> None:
        self._functions.pop(function_uid, None)

    def count_start(self, function: Metadata, *, failed: bool) -> None:
        if counts := self._functions.get(function.uid):
            counts.starts += not failed
            counts.errors += failed

    def count_lifetime(self, function_uid: str, seconds: float) -> None:
        if counts := self._functions.get(function_uid):
            counts.ended += 1
            counts.seconds += seconds

    def text(self) -> str:
        rows = self._functions.values()
        return render(
            {
                COLD_STARTS: {row.labels: row.starts for row in rows},
                COLD_START_ERRORS: {row.labels: row.errors for row in rows},
                RUNNING: {row.labels: (row.ended, row.seconds) for row in rows},
            }
        )
