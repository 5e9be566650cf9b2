"""The read-only Pod API of a node. Its workers are shown as Pods, so that clients need one way to list them."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from aiohttp import web

from fissile.client.target import FUNCTION_LOGS_PATH
from fissile.kube.errors import NotFound, Unavailable
from fissile.kube.rest import parse_selector
from fissile.model.kinds import FUNCTION, POD
from fissile.model.schema.objectmeta import is_dns_subdomain
from fissile.model.schema.rules import quoted
from fissile.store.base import Store
from fissile.store.semantics import selects
from fissile.workers.local.queries import MAX_LOGS, WorkerQuery, WorkerQueryResult

RunQuery = Callable[[WorkerQuery], Awaitable[list[WorkerQueryResult]]]
"""Gives a result from each machine that has workers."""


def _whole_number(request: web.Request, name: str) -> int:
    number = request.query.get(name, str(2**31))
    if not (number.isascii() and number.isdigit() and len(number) < 20):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number")
    return min(int(number), 2**31)


def _seconds_back(request: web.Request) -> int | None:
    if "sinceTime" not in request.query:
        return _whole_number(request, "sinceSeconds") if "sinceSeconds" in request.query else None
    try:
        return math.ceil(time.time() - datetime.fromisoformat(request.query["sinceTime"]).timestamp())
    except (ValueError, OverflowError):
        raise web.HTTPBadRequest(text="sinceTime must be a time such as 2030-01-31T12:00:00Z") from None


def add_pod_routes(app: web.Application, store: Store, run_query: RunQuery, follow_seconds: float) -> None:
    async def find(query: WorkerQuery) -> WorkerQueryResult:
        if found := next((result for result in await run_query(query) if result.pods), None):
            return found
        raise NotFound(f"there is no worker {quoted(query.name)} in namespace {quoted(query.namespace or '')}")

    async def list_pods(request: web.Request) -> web.Response:
        selector = parse_selector(request.query.get("labelSelector", ""))
        if "watch" in request.query:
            raise web.HTTPBadRequest(text="the embedded node's workers cannot be watched: list them again")
        results = await run_query(WorkerQuery(about="workers", namespace=request.match_info.get("namespace")))
        items = [pod for result in results for pod in result.pods if selects(selector, pod["metadata"]["labels"])]
        return web.json_response({"apiVersion": POD.api_version, "kind": "PodList", "metadata": {}, "items": items})

    async def get_pod(request: web.Request) -> web.Response:
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        return web.json_response((await find(WorkerQuery(about="workers", namespace=namespace, name=name))).pods[0])

    async def read_log(request: web.Request) -> web.StreamResponse:
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        lines, seconds = _whole_number(request, "tailLines"), _seconds_back(request)
        stamped = request.query.get("timestamps") == "true"
        query = partial(WorkerQuery, about="worker's log", namespace=namespace, name=name, timestamps=stamped)
        last = await find(query(lines=lines, seconds=seconds))
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError, Unavailable):
            await response.prepare(request)
            await response.write(last.output)
            while last.pods and request.query.get("follow") == "true":
                await asyncio.sleep(follow_seconds)
                results = await run_query(query(offsets=last.offsets))
                last = next((result for result in results if result.pods or result.offsets), WorkerQueryResult())
                await response.write(last.output)
        return response

    async def read_function_logs(request: web.Request) -> web.Response:
        lines = _whole_number(request, "tailLines")
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        if not (is_dns_subdomain(namespace) and is_dns_subdomain(name)):
            raise NotFound(f"there is no function {quoted(name)} in namespace {quoted(namespace)}")
        stamped = request.query.get("timestamps") == "true"
        uid, created = "", 0.0
        with suppress(NotFound):
            metadata = (await store.get(FUNCTION, namespace, name))["metadata"]
            uid, created = metadata["uid"], datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        results = await run_query(
            WorkerQuery(
                about="function's logs",
                namespace=namespace,
                name=name,
                uid=uid,
                created=created,
                lines=lines,
                seconds=_seconds_back(request),
                timestamps=stamped,
            )
        )
        logs = sorted((log for result in results for log in result.logs), key=lambda log: log[0])[-MAX_LOGS:]
        return web.json_response({"workers": [(worker, text) for _, worker, text in logs]})

    app.router.add_get(FUNCTION_LOGS_PATH, read_function_logs)
    pods = "/api/v1/namespaces/{namespace}/pods"
    app.router.add_get(POD.path(), list_pods)
    app.router.add_get(pods, list_pods)
    app.router.add_get(pods + "/{name}", get_pod)
    app.router.add_get(pods + "/{name}/log", read_log)
