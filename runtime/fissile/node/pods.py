"""The embedded node's workers, read-only and in the shape of pods, so that clients need one way to list them."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from fissile.client.target import FUNCTION_LOGS_PATH
from fissile.model import names
from fissile.model.conditions import timestamp
from fissile.model.kinds import POD
from fissile.model.objectmeta import is_dns_subdomain
from fissile.model.resources.fields import Json
from fissile.model.rules import quoted
from fissile.store.base import NotFound
from fissile.store.protocol import parse_selector
from fissile.workers.base import Worker
from fissile.workers.local import LocalWorkers
from fissile.workers.local.logfiles import LogFile, function_logs

FOLLOW_SECONDS = 0.1
MAX_LOGS = 50  # the newest of a function's


class _Tail:
    """Gives what a log has gained since the last read, also across its move to the older part."""

    def __init__(self, path: Path) -> None:
        self._parts = (path.with_name(f"{path.name}.1"), path)
        self._offsets: dict[int, int] = {}  # by inode

    def read(self) -> bytes:
        gained, offsets = b"", dict[int, int]()
        for part in self._parts:
            with suppress(FileNotFoundError), part.open("rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                file.seek(offsets.get(inode) or self._offsets.get(inode, 0))
                gained += file.read()
                offsets[inode] = file.tell()
        self._offsets = offsets
        return gained


def _tail_lines(request: web.Request) -> int:
    lines = request.query.get("tailLines", str(2**31))
    if not (lines.isascii() and lines.isdigit() and len(lines) < 20):
        raise web.HTTPBadRequest(text="tailLines must be a whole number")
    return int(lines)


def add_pod_routes(app: web.Application, workers: LocalWorkers, home: Path) -> None:
    def as_pod(worker: Worker) -> Json:
        labels = {**workers.labels_of(worker), **({names.MANAGED: "false"} if worker.claimed else {})}
        metadata = {"name": worker.name, "namespace": worker.namespace, "labels": labels}
        status = {
            "phase": "Failed" if worker.problem else "Running" if worker.address else "Pending",
            "conditions": [{"type": "Ready", "status": str(worker.ready)}],
        }
        return {
            "apiVersion": POD.api_version,
            "kind": POD.name,
            "metadata": metadata | ({"deletionTimestamp": timestamp()} if worker.stopping else {}),
            "spec": {"containers": [{"name": "runtime"}]},
            "status": status | ({"message": worker.problem} if worker.problem else {}),
        }

    def named(request: web.Request) -> Worker:
        key = request.match_info["namespace"], request.match_info["name"]
        if found := next((worker for worker in workers.all() if worker.key == key), None):
            return found
        raise NotFound(f"there is no worker {quoted(key[1])} in namespace {quoted(key[0])}")

    async def list_pods(request: web.Request) -> web.Response:
        namespace, selector = (
            request.match_info.get("namespace"),
            parse_selector(request.query.get("labelSelector", "")),
        )
        if "watch" in request.query:
            raise web.HTTPBadRequest(text="the embedded node's workers cannot be watched: list them again")
        items = [as_pod(worker) for worker in workers.all() if namespace in (None, worker.namespace)]
        for key, value in selector.items():
            items = [pod for pod in items if key in (has := pod["metadata"]["labels"]) and value in (None, has[key])]
        return web.json_response({"apiVersion": POD.api_version, "kind": "PodList", "metadata": {}, "items": items})

    async def get_pod(request: web.Request) -> web.Response:
        return web.json_response(as_pod(named(request)))

    async def read_log(request: web.Request) -> web.StreamResponse:
        lines, worker = _tail_lines(request), named(request)
        tail = _Tail(LogFile(home, *worker.key).path)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError):
            await response.prepare(request)
            written = (await asyncio.to_thread(tail.read)).splitlines(keepends=True)
            await response.write(b"".join(written[max(len(written) - lines, 0) :]))
            following = request.query.get("follow") == "true"
            while following:
                await asyncio.sleep(FOLLOW_SECONDS)
                following = any(one.key == worker.key for one in workers.all())
                await response.write(await asyncio.to_thread(tail.read))
        return response

    async def read_function_logs(request: web.Request) -> web.Response:
        lines, namespace, name = _tail_lines(request), request.match_info["namespace"], request.match_info["name"]
        if not (is_dns_subdomain(namespace) and is_dns_subdomain(name)):  # they become a path
            raise NotFound(f"there is no function {quoted(name)} in namespace {quoted(namespace)}")

        stamped = request.query.get("timestamps") == "true"

        def read() -> list[tuple[str, str]]:
            parts = function_logs(home, namespace, names.label_value(name))[-MAX_LOGS:]
            newest_first = dict.fromkeys(part.name.rpartition(".log")[0] for part in reversed(parts))
            return [
                (worker, LogFile(home, namespace, worker).tail(lines, timestamps=stamped))
                for worker in reversed(newest_first)
            ]

        return web.json_response({"workers": await asyncio.to_thread(read)})

    app.router.add_get(FUNCTION_LOGS_PATH, read_function_logs)
    pods = "/api/v1/namespaces/{namespace}/pods"
    app.router.add_get(POD.path(), list_pods)
    app.router.add_get(pods, list_pods)
    app.router.add_get(pods + "/{name}", get_pod)
    app.router.add_get(pods + "/{name}/log", read_log)
