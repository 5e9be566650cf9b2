"""Scrapes the routers' call counters, in this process or from their pods."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

import aiohttp

from fissile.base.metrics import stream
from fissile.http.sockets import host_port
from fissile.model.kinds import POD
from fissile.model.schema.fields import Json
from fissile.services.canary.counters import FAMILY, Readings
from fissile.services.context import Context

SCRAPE_TIMEOUT_SECONDS = 10

Scraper = Callable[[], Awaitable[Readings]]


def in_process(context: Context) -> Scraper:
    name = f"embedded/{secrets.token_hex(4)}"

    async def scrape() -> Readings:
        return Readings({name: "".join(stream(context.metrics, only=FAMILY))})

    return scrape


def in_pods(context: Context, session: aiohttp.ClientSession) -> Scraper:
    async def page_of(pod: Json) -> str | None:
        url = f"http://{host_port(pod['status']['podIP'], context.settings.metrics_port)}/metrics?family={FAMILY}"
        # One that is not ready may be on a node that is down.
        timeout = aiohttp.ClientTimeout(total=SCRAPE_TIMEOUT_SECONDS if _takes_traffic(pod) else 1)
        try:
            async with session.get(url, timeout=timeout, raise_for_status=True) as response:
                text = await response.text()
        except (aiohttp.ClientError, TimeoutError):
            return None
        return text if FAMILY in text else None

    async def scrape() -> Readings:
        listing = await context.store.list(POD, context.settings.namespace, context.platform.router_selector)
        running = [pod for pod in listing.items if pod["status"].get("phase") == "Running"]
        pods = {_name(pod): pod for pod in running if pod["status"].get("podIP")}
        texts = dict(zip(pods, await asyncio.gather(*map(page_of, pods.values())), strict=True))
        return Readings(texts, tuple(name for name in pods if texts[name] is None and _takes_traffic(pods[name])))

    return scrape


def _name(pod: Json) -> str:
    containers = pod["status"].get("containerStatuses", ())
    restarts = sum(one["restartCount"] for one in containers if one["name"] != "istio-proxy")
    return f"{pod['metadata']['name']}/{restarts}"


def _takes_traffic(pod: Json) -> bool:
    ready = any(one["type"] == "Ready" and one["status"] == "True" for one in pod["status"].get("conditions", ()))
    return ready and "deletionTimestamp" not in pod["metadata"]
