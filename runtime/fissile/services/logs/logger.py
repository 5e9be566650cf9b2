"""The `logger` role: ships one node's function logs to InfluxDB.

Reading never waits for InfluxDB, because the kubelet rotates the files regardless.
"""

import asyncio
import logging
import time
from pathlib import Path
from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.base.retries import backoff
from fissile.base.tasks import run_together
from fissile.control.informer import Informer
from fissile.model import names
from fissile.model.kinds import POD
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile.services.context import Context
from fissile.services.logs import influx
from fissile.services.logs.collector import BATCH_BYTES, Collector
from fissile.services.logs.spool import Spool
from fissile.settings.logs import LogDatabase, LoggerSettings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
REMEMBER_SECONDS = 60  # a deleted pod's files may outlast it
_SIDECARS = ("istio-proxy", "istio-init", "istio-validation")

ENTRIES = Metric("fissile_logger_entries_total", "counter", "Log entries read from containers' log files.")
UNREADABLE = Metric("fissile_logger_unreadable_lines_total", "counter", "Log lines in no known format.")
BUFFERED = Metric("fissile_logger_buffered_bytes", "gauge", "Bytes of logs on disk that wait for InfluxDB.")
DROPPED = Metric("fissile_logger_dropped_bytes_total", "counter", "Bytes of logs dropped from a full buffer.")
FAILED_WRITES = Metric("fissile_logger_failed_writes_total", "counter", "Failed InfluxDB writes, which are retried.")
REFUSED_WRITES = Metric("fissile_logger_refused_writes_total", "counter", "Writes that InfluxDB partly refused.")


class Functions:
    """Which function each pod runs. A warm pod gains its labels late, and is then read from its start."""

    def __init__(self) -> None:
        self._by_pod: dict[tuple[str, str], tuple[str, str]] = {}

    def observe(self, old: Generic | None, new: Generic | None) -> None:
        if new and (uid := new.metadata.labels.get(names.FUNCTION_UID)):
            if uid == names.SHARED:
                uid = names.shared_log_uid(new.metadata.labels.get(names.ENVIRONMENT_NAME, ""))
            self._by_pod[new.key] = new.metadata.labels.get(names.FUNCTION_NAME, ""), uid
        elif old:
            asyncio.get_running_loop().call_later(REMEMBER_SECONDS, self._by_pod.pop, old.key, None)

    def identify(self, namespace: str, pod: str, container: str) -> tuple[str, str] | None:
        return None if container in _SIDECARS else self._by_pod.get((namespace, pod))


class Sender:
    """Writes the spool's batches to InfluxDB, oldest first."""

    def __init__(self, spool: Spool, database: influx.Influx) -> None:
        self._spool, self._database = spool, database
        self.failures = self.refused = 0

    async def run(self) -> NoReturn:
        in_a_row = 0
        while True:
            try:
                if not await self.send():
                    await asyncio.sleep(POLL_SECONDS)
                in_a_row = 0
            except influx.InfluxError as error:
                if in_a_row % 60 == 0:
                    log.warning("InfluxDB takes no lines, so they are buffered", extra={"error": str(error)})
                self.failures, in_a_row = self.failures + 1, in_a_row + 1
                await asyncio.sleep(backoff(in_a_row, longest=5))

    async def send(self) -> bool:
        """False if nothing was waiting."""
        if not self._spool.size:
            return False
        batches = await asyncio.to_thread(self._spool.oldest, BATCH_BYTES)
        try:
            await self._database.write(b"".join(batches.values()))
        except influx.InfluxError as error:
            # It has then taken what it could, such as all but the lines that are older than its retention.
            if error.status != 400:
                raise
            self.refused += 1
            log.warning("InfluxDB refused some lines", extra={"error": str(error)})
        await asyncio.to_thread(self._spool.remove, list(batches))
        return True


async def run(context: Context, settings: LoggerSettings, where: LogDatabase) -> NoReturn:
    functions = Functions()
    pods = Informer(context.store, POD, context.tenants, {names.FUNCTION_UID: None}, _only_labels)
    pods.subscribe(functions.observe)
    state = Path(settings.state_folder)
    spool = Spool(state / "buffer", settings.buffer_mib << 20)
    collector = Collector(Path(settings.links_folder), state, spool, functions.identify)

    async def collect() -> NoReturn:
        await pods.synced()
        while True:
            try:
                busy = await asyncio.to_thread(collector.collect, time.monotonic())
                context.ready("logger")
                await asyncio.sleep(POLL_SECONDS / 10 if busy else POLL_SECONDS)
            except OSError as error:
                log.error("cannot collect", extra={"error": str(error)})
                await asyncio.sleep(5)

    async with influx.connected(where) as database:
        sender = Sender(spool, database)
        context.metrics.append(lambda: _metrics(collector, spool, sender))
        await run_together({"pods": pods.run(), "collect": collect(), "send": sender.run()})


def _only_labels(pod: Json) -> Json:
    kept = ("name", "namespace", "resourceVersion", "labels")
    return {"metadata": {key: value for key, value in pod["metadata"].items() if key in kept}}


def _metrics(collector: Collector, spool: Spool, sender: Sender) -> str:
    return render(
        {
            ENTRIES: collector.entries,
            UNREADABLE: collector.unreadable,
            BUFFERED: spool.size,
            DROPPED: spool.dropped_bytes,
            FAILED_WRITES: sender.failures,
            REFUSED_WRITES: sender.refused,
        }
    )
