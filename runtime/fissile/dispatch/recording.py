"""Metrics, logs and skip counts for the deliveries of each trigger."""

import asyncio
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fissile.auth.keys import Keys
from fissile.base.metrics import Metric, render
from fissile.base.retries import backoff
from fissile.dispatch.client import PreparedRequest, RouterClient, prepare_request
from fissile.dispatch.dispatcher import DeliveryResult, Dispatcher, classify
from fissile.http.client import NotSent
from fissile.model.invoking import API_PREFIX, function_scope
from fissile.model.resources.delivery import Skipped
from fissile.model.schema.fields import Key, Resource

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20  # how long a stopping service waits for its open calls
MAX_UNSENT, REPORT_TRIES = 1000, 60
TRIGGER_LABELS = ("trigger_namespace", "trigger_name")


class Skip(NamedTuple):
    """Events that were given up for one reason."""

    reason: str
    number: int
    message: str


def with_skips(skipped: Skipped, skips: Iterable[Skip], now: str) -> Skipped:
    for reason, number, message in skips:
        skipped = Skipped(total=skipped.total + number, last_time=now, last_reason=reason, last_message=message)
    return skipped


def dispatch_metrics(role: str) -> tuple[Metric, Metric]:
    """What a RecordingDispatcher serves. The role's module declares them, so that the reference lists them."""
    calls, skipped = "Attempts to call a trigger's function.", "Ticks or events that were given up."
    return (
        Metric(f"fissile_{role}_calls_total", "counter", calls, (*TRIGGER_LABELS, "outcome")),
        Metric(f"fissile_{role}_skipped_total", "counter", skipped, (*TRIGGER_LABELS, "reason")),
    )


class RecordingDispatcher(Dispatcher):
    """A Dispatcher for a role that may call any function. It counts each trigger's results, and logs its failures."""

    def __init__(self, role: str, client: RouterClient, keys: Keys) -> None:
        super().__init__(client)
        self._role, self._keys = role, keys.of("invoke")
        self._calls: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        self._unsent = 0
        self._skips: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    async def call(
        self,
        trigger: Key,
        function: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        method: str = "POST",
        subpath: str = "",
        fields: bytes = b"",
    ) -> DeliveryResult:
        """One attempt, with `trigger_fields`. The result has no `reply`, as a trigger may keep it for long."""
        namespace, calls = trigger[0], self._calls[trigger]
        keys = self._keys.scoped(function_scope(namespace, function))
        try:
            request = prepare_request(keys, namespace, function, headers.items(), method, subpath)
            outcome, message, _ = await self.attempt(request.with_field(fields), body)
        except NotSent as error:
            outcome, message, _ = classify(error)
        calls[outcome] += 1
        if outcome not in ("delivered", "undelivered"):  # the latter may repeat for as long as an outage lasts
            self._warn("call failed", trigger, outcome=outcome, detail=message)
        return DeliveryResult(outcome, message)

    def record_skip(self, trigger: Key, skip: Skip) -> None:
        self._skips[trigger][skip.reason.lower()] += skip.number
        self._warn("skipped", trigger, reason=skip.reason, count=skip.number, detail=skip.message)

    async def put_in_history(self, timer: Key, function: str, run: str, skip: Skip) -> None:
        """A timer's skip. It waits a while for a router, whose outage is a common cause."""
        if self._unsent >= MAX_UNSENT:
            return
        report = {"function": function, "timer": timer[1], "run": run, "reason": skip.reason}
        body = json.dumps(report | {"message": skip.message[:1000]}).encode()
        target = f"{API_PREFIX}/v1/skipped?namespace={timer[0]}"
        request = PreparedRequest(self._keys.scoped(timer[0]), "POST", target, b"", (timer[0], ""))
        self._unsent += 1
        try:
            for failures in range(1, REPORT_TRIES):
                if (await self.attempt(request, body)).outcome in ("delivered", "refused"):
                    return
                await asyncio.sleep(backoff(failures, first=1, longest=60))
        finally:
            self._unsent -= 1

    def forget_deleted(self, old: Resource | None, new: Resource | None) -> None:
        if old and not new:
            self._calls.pop(old.key, None)
            self._skips.pop(old.key, None)

    def metrics(self) -> str:
        calls, skipped = dispatch_metrics(self._role)
        return render({calls: _series(self._calls), skipped: _series(self._skips)})

    def _warn(self, what: str, trigger: Key, **fields: object) -> None:
        log.warning(f"{self._role} {what}", extra={"trigger": "/".join(trigger), **fields})


def _series(by_trigger: Mapping[Key, Counter[str]]) -> dict[tuple[str, ...], int]:
    return {(*key, label): count for key, counts in by_trigger.items() for label, count in counts.items()}
