"""The executor's counters, under Fission's names."""

from dataclasses import dataclass

from fissile.base.metrics import family, labels
from fissile.model.schema.fields import Metadata


@dataclass
class _Counts:
    series: str
    starts: int = 0
    errors: int = 0
    ended: int = 0
    seconds: float = 0


class Metrics:
    def __init__(self) -> None:
        self._functions: dict[str, _Counts] = {}

    def watch(self, function: Metadata) -> None:
        series = labels({"function_name": function.name, "function_namespace": function.namespace})
        self._functions.setdefault(function.uid, _Counts(series))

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
        starts = [("", row.series, row.starts) for row in rows]
        errors = [("", row.series, row.errors) for row in rows]
        lives = [
            part for row in rows for part in (("_sum", row.series, row.seconds), ("_count", row.series, row.ended))
        ]
        return (
            family("fission_function_cold_starts_total", "counter", "Workers that loaded a function.", starts)
            + family("fission_function_cold_start_errors_total", "counter", "Starts that failed.", errors)
            + family("fission_function_running_seconds", "summary", "How long workers held a function.", lives)
        )
