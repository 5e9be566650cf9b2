"""Informers on the blocking client, for a program that reads the same objects again and again.

Listing 1,000 functions every few seconds would take CPU from the calls that a node serves. A watch takes none.
"""

import threading
import time
from typing import Any, Generic, NamedTuple
from urllib.parse import urlencode

from fissile.base.errors import UserError
from fissile.client.api import Api, view
from fissile.kube import rest
from fissile.kube.errors import Expired
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, R

WATCH_SECONDS = 60  # and one that nobody has read during a whole watch ends
PAUSE_SECONDS = 0.2  # should a proxy end every watch at once


class Cached(NamedTuple, Generic[R]):
    raw: Json
    view: R


class Informer(Generic[R]):
    """One kind in one namespace. It ends at the first error, so that it never passes off old objects as present."""

    def __init__(self, api: Api, kind: Kind[R], namespace: str) -> None:
        self._api, self._kind, self._namespace = api, kind, namespace
        self._objects: dict[str, Json] = {}
        self._parsed: dict[str, Cached[R]] = {}
        self._listed, self._read_at = threading.Event(), time.monotonic()
        self._error: UserError | None = None
        self.has_ended = False
        threading.Thread(target=self._run, name=f"watch {kind.plural}", daemon=True).start()

    def all(self) -> list[Cached[R]]:
        """As `raw`, with typed views. Each version of an object is parsed once."""
        before, parsed = self._parsed, {}
        for name, raw in self.raw().items():
            known = before.get(name)
            parsed[name] = known if known and known.raw is raw else Cached(raw, view(self._kind, raw))
        self._parsed = parsed
        return list(parsed.values())

    def raw(self) -> dict[str, Json]:
        """By name, and in that order. Raises the error that ended it."""
        self._read_at = time.monotonic()
        self._listed.wait()
        if self._error:
            raise self._error
        return dict(sorted(self._objects.copy().items()))

    def _run(self) -> None:
        try:
            pager = self._api.pages(self._kind, self._namespace)
            self._objects = {raw["metadata"]["name"]: raw for raw in pager.items}
            self._listed.set()
            version = pager.resource_version
            while time.monotonic() - self._read_at < WATCH_SECONDS:
                version = self._watch(version)
                time.sleep(PAUSE_SECONDS)
        except Expired:
            pass  # the next one lists again
        except UserError as error:
            self._error = error
        finally:
            self.has_ended = True
            self._listed.set()

    def _watch(self, version: str) -> str:
        query = {"resourceVersion": version, "timeoutSeconds": WATCH_SECONDS, "allowWatchBookmarks": "true"}
        target = f"{self._kind.path(self._namespace)}?watch=true&{urlencode(query)}"
        with self._api.open("GET", target, timeout=WATCH_SECONDS + 10) as reply:
            if reply.status != 200:
                raise self._api.error_in(reply.status, reply.read())
            for line in reply:
                event = self._api.decoded(line, Json)
                if event["type"] == "ERROR":
                    raise rest.error_of(event["object"])
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] == "DELETED":
                    self._objects.pop(metadata["name"], None)
                elif event["type"] != "BOOKMARK":
                    self._objects[metadata["name"]] = event["object"]
        return version


class Informers:
    """Starts each on its first use, and again once it has ended. It is safe to share between threads."""

    def __init__(self, api: Api) -> None:
        self._api, self._lock = api, threading.Lock()
        self._running: dict[tuple[str, str], Informer[Any]] = {}

    def get(self, kind: Kind[R], namespace: str) -> Informer[R]:
        with self._lock:
            self._running = {key: one for key, one in self._running.items() if not one.has_ended}
            if (key := (kind.name, namespace)) not in self._running:
                self._running[key] = Informer(self._api, kind, namespace)
            return self._running[key]
