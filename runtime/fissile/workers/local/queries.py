"""The management API's queries for workers and their logs, and how a machine runs them."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from fissile.model import names
from fissile.model.conditions import timestamp
from fissile.model.kinds import POD
from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import is_dns_subdomain
from fissile.workers.base import Worker
from fissile.workers.local.logfiles import LogFile, linked_logs, parts_by_age
from fissile.workers.local.workers import LocalWorkers

MAX_LOGS = 50  # the newest of a function's
MAX_LOG_CHARACTERS = 8 * 1024 * 1024  # of them together


class WorkerQuery(Struct, frozen=True, kw_only=True):
    about: Literal["workers", "worker's log", "function's logs"]
    namespace: str | None
    name: str = ""
    uid: str = ""  # the function's, with the time of its creation
    created: float = 0
    lines: int = 2**31
    seconds: int | None = None  # how far back a log goes
    timestamps: bool = False
    offsets: dict[int, int] = {}  # from the last result, for what a worker's log has gained since

    def since(self) -> float:
        return 0 if self.seconds is None else time.time() - self.seconds


class WorkerQueryResult(Struct, frozen=True, kw_only=True):
    pods: list[Json] = []  # for a worker's log, that worker while it is there
    output: bytes = b""
    offsets: dict[int, int] = {}  # by inode, so they hold across the log's move to its older part
    logs: list[tuple[float, str, str]] = []  # when each was last written, its worker, and its text


async def run_query(workers: LocalWorkers, home: Path, query: WorkerQuery) -> WorkerQueryResult:
    namespace, name = query.namespace, query.name
    listed = [each for each in workers.all() if namespace in (None, each.namespace) and name in ("", each.name)]
    pods = [_as_pod(workers, worker) for worker in listed]
    if query.about == "workers":
        return WorkerQueryResult(pods=pods)
    if not (namespace and is_dns_subdomain(namespace) and name and "/" not in name and name[0] != "."):
        return WorkerQueryResult()  # they become a path
    if query.about == "function's logs":
        return WorkerQueryResult(logs=await asyncio.to_thread(_logs, home, namespace, query))
    file = LogFile(home, namespace, name)
    since = query.since()
    output, offsets = await asyncio.to_thread(file.read_from, query.offsets, timestamps=query.timestamps, since=since)
    lines = output.splitlines(keepends=True)
    return WorkerQueryResult(pods=pods, output=b"".join(lines[max(len(lines) - query.lines, 0) :]), offsets=offsets)


def _as_pod(workers: LocalWorkers, worker: Worker) -> Json:
    labels = {**workers.labels_of(worker), **({names.MANAGED: "false"} if worker.claimed else {})}
    metadata = {"name": worker.name, "namespace": worker.namespace, "labels": labels}
    metadata["annotations"] = {names.HELD_REVISIONS: ",".join(sorted(worker.revisions))}
    status = {
        "phase": "Failed" if worker.error else "Running" if worker.address else "Pending",
        "conditions": [{"type": "Ready", "status": str(worker.ready)}],
    }
    return {
        "apiVersion": POD.api_version,
        "kind": POD.name,
        "metadata": metadata | ({"deletionTimestamp": timestamp()} if worker.stopping else {}),
        "spec": {"containers": [{"name": "runtime"}]},
        "status": status | ({"message": worker.error} if worker.error else {}),
    }


def _logs(home: Path, namespace: str, query: WorkerQuery) -> list[tuple[float, str, str]]:
    found: dict[str, tuple[float, str, str]] = {}
    room, earliest = MAX_LOG_CHARACTERS, query.since()
    starts = {
        path.stem: (path, since)
        for name in (names.revision_stem(query.name), names.label_value(query.name))
        for path, since in linked_logs(home, namespace, name, query.uid, query.created).items()
    }
    for part in reversed(parts_by_age(path for path, _ in starts.values())[-MAX_LOGS:]):
        if room > 0 and (worker := part.name.rpartition(".log")[0]) not in found:
            with suppress(FileNotFoundError):
                if part.stat().st_mtime < earliest:
                    break
                file, since = LogFile(home, namespace, worker), max(starts[worker][1], earliest)
                text = file.tail(query.lines, timestamps=query.timestamps, since=since)
                if text or not query.lines:  # with no lines, it lists the workers
                    found[worker], room = (part.stat().st_mtime, worker, text), room - len(text)
    return list(reversed(found.values()))
