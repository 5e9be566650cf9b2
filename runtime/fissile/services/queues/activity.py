"""What consumers report of a trigger's backlog and failures, and its sum for the trigger's status. No I/O."""

import time
from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from fissile.model.resources.queuetrigger import QueueActivity
from fissile.model.schema.fields import Key

SAMPLE_SECONDS = 10
MAX_ERROR_CHARACTERS = 500

Count = Annotated[int, Meta(ge=0, le=2**40)]


class Report(Struct, frozen=True, kw_only=True):
    """One consumer's totals since it started. A pod sends it as JSON, and may be a tenant's own with forged labels."""

    trigger: Key
    consumer: Annotated[str, Meta(max_length=64)]  # a new one at each start
    age_seconds: float
    failures: Count = 0
    last_error: Annotated[str, Meta(max_length=MAX_ERROR_CHARACTERS)] = ""
    last_error_time: Count = 0
    backlog: Count | None = None  # of the whole topic
    uncounted: Count = 0  # messages that it holds, where the broker leaves those out of `backlog`


class Tally:
    """Adds the failures of consumers, which come and go, to those that a trigger's status had."""

    def __init__(self, stored: QueueActivity) -> None:
        self._total = stored
        # The status may already hold the failures of a consumer that started before this.
        self._counted_until = time.monotonic() if stored.failures else None
        self._seen: dict[str, Report] = {}

    def add(self, source: str, report: Report) -> None:
        """A source, such as a pod, runs one consumer at a time."""
        total, before = self._total, self._seen.get(source)
        if before and before.consumer == report.consumer:
            total = replace(total, failures=total.failures + max(report.failures - before.failures, 0))
        elif self._counted_until is None or time.monotonic() - report.age_seconds >= self._counted_until:
            total = replace(total, failures=total.failures + report.failures)
        # A clock that runs ahead must not hide the errors that follow.
        at = min(report.last_error_time, int(time.time()))
        is_news = not before or _error_of(before) != _error_of(report)
        if report.last_error and is_news and at >= total.last_error_time:
            total = replace(total, last_error=report.last_error, last_error_time=at)
        self._total, self._seen[source] = total, report

    def keep_only(self, sources: Collection[str]) -> None:
        self._seen = {source: report for source, report in self._seen.items() if source in sources}

    def activity(self, backlog: int | None) -> QueueActivity:
        return replace(self._total, backlog=backlog)


def backlog_of(reports: Collection[Report]) -> int | None:
    measured = next((one.backlog for one in reports if one.backlog is not None), None)
    return None if measured is None else measured + sum(one.uncounted for one in reports)


def _error_of(report: Report) -> tuple[str, int]:
    return report.last_error, report.last_error_time
