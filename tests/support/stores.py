"""Stores to test against, and small valid objects to put in them."""

import asyncio
from contextlib import aclosing, asynccontextmanager

from fissile.http.web import listening
from fissile.kube.errors import NotFound
from fissile.model.kinds import CONFIG_MAP, TIME_TRIGGER
from fissile.services.api.resources import api_app
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore

TOKEN = "a-token-for-tests"
LOCAL_STORES = ("sqlite", "embedded API")


@asynccontextmanager
async def served(store):
    """Yields the URL of the embedded API over a SqliteStore."""
    async with listening(api_app(store, TOKEN), "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}"


@asynccontextmanager
async def local_store(which, folder):
    async with SqliteStore(folder / "store.db") as store:
        if which == "sqlite":
            yield store
        else:
            async with served(store) as url, RestStore(url, TOKEN) as client:
                yield client


def timer(namespace, name="tick", **metadata):
    spec = {"cron": "@hourly", "functionref": {"type": "name", "name": "hello"}}
    return TIME_TRIGGER.manifest(namespace, name, metadata, spec=spec)


def config_map(namespace, name="settings", data=None, **metadata):
    return CONFIG_MAP.manifest(namespace, name, metadata, data=data or {"key": "value"})


def version(raw):
    return raw["metadata"]["resourceVersion"]


async def is_gone(store, kind, namespace, name):
    try:
        await store.get(kind, namespace, name)
    except NotFound:
        return True
    return False


async def take(watch, count):
    """The first events of a watch that are not bookmarks."""
    events = []
    async with asyncio.timeout(60), aclosing(watch):
        async for event in watch:
            events += [event] if event.type != "BOOKMARK" else []
            if len(events) == count:
                return events
    raise AssertionError(f"the watch ended after {events}")
