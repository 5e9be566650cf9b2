"""Reads the reports of a trigger's consumer pods.

The controller does not ask the broker itself: every tenant's policy admits it, and it may have a cloud identity.
"""

import asyncio
import logging

import msgspec

from fissile.control.informer import Informer, Scope
from fissile.http.client import NoReply, fetch
from fissile.model.kinds import POD
from fissile.model.names import QUEUE_TRIGGER_UID
from fissile.model.resources.core import Generic
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.schema.fields import Json
from fissile.services.queues.activity import Report, Tally, backlog_of
from fissile.services.queues.addresses import addresses_only
from fissile.services.queues.consumer import MEASURE_SECONDS
from fissile.services.queues.pod import METRICS_PORT, REPORT_PATH
from fissile.store.base import Store

log = logging.getLogger(__name__)

REPLY_SECONDS = MEASURE_SECONDS + 2


class ConsumerPods:
    def __init__(self, store: Store, scope: Scope) -> None:
        self.cache = Informer(store, POD, scope, {QUEUE_TRIGGER_UID: None}, _trim)
        self._of_trigger = self.cache.index(lambda pod: [(pod.metadata.namespace, pod.spec["trigger"])])

    async def sample(self, trigger: MessageQueueTrigger, tally: Tally) -> int | None:
        """Adds their failures to `tally`. Returns the backlog, for which only one of them asks the broker."""
        pods = self._of_trigger((trigger.metadata.namespace, trigger.metadata.uid))
        tally.keep_only({pod.metadata.name for pod in pods})
        pods = sorted((pod for pod in pods if pod.spec["addresses"]), key=lambda pod: not pod.status["ready"])
        replies = await asyncio.gather(*(_report_of(pod, with_backlog=pod is pods[0]) for pod in pods))
        # The address may have passed to another trigger's pod.
        reports = {pod.key: one for pod, one in zip(pods, replies, strict=True) if one and one.trigger == trigger.key}
        for (_, name), report in reports.items():
            tally.add(name, report)
        return backlog_of(reports.values())


async def _report_of(pod: Generic, *, with_backlog: bool) -> Report | None:
    path = REPORT_PATH + ("?backlog" if with_backlog else "")
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            _, body = await fetch((pod.spec["addresses"][0], METRICS_PORT), b"GET", path.encode())
        return msgspec.json.decode(body, type=Report)
    except (NoReply, TimeoutError, ValueError, RecursionError, msgspec.DecodeError) as error:
        log.debug("no report from a consumer", extra={"pod": "/".join(pod.key), "error": type(error).__name__})
        return None


def _trim(raw: Json) -> Json:
    metadata, trimmed = raw["metadata"], addresses_only(raw)
    conditions = raw.get("status", {}).get("conditions", ())
    is_ready = any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)
    trimmed["spec"]["trigger"] = metadata["labels"][QUEUE_TRIGGER_UID]
    return trimmed | {"status": {"ready": is_ready and not metadata.get("deletionTimestamp")}}
