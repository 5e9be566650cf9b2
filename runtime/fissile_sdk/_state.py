"""A function's key-value state."""

import json
import random
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from fissile_sdk._requests import Response, Steps, ask
from fissile_sdk._transport import arun, run

_VERSION = "x-fission-state-version"


class Entry(NamedTuple):
    value: Any
    version: int  # 0 for a key that is not there


class State:
    """Values are JSON. `ttl` is in seconds, and 0 is for ever. A script names the `function` whose state it wants."""

    __module__ = "fissile_sdk"

    def __init__(self, function: str = "") -> None:
        self._query = {"function": function} if function else {}

    def get(self, key: str, default: Any = None) -> Any:
        return run(self._entry(key, default)).value

    async def aget(self, key: str, default: Any = None) -> Any:
        return (await arun(self._entry(key, default))).value

    def entry(self, key: str, default: Any = None) -> Entry:
        """With the version that `compare_and_swap` takes."""
        return run(self._entry(key, default))

    async def aentry(self, key: str, default: Any = None) -> Entry:
        return await arun(self._entry(key, default))

    def set(self, key: str, value: Any, *, ttl: float | None = None) -> int:
        """Gives the new version."""
        return run(self._put(key, value, ttl, None))

    async def aset(self, key: str, value: Any, *, ttl: float | None = None) -> int:
        return await arun(self._put(key, value, ttl, None))

    def compare_and_swap(self, key: str, version: int, value: Any, *, ttl: float | None = None) -> bool:
        """Sets it only if the key still has that version."""
        return bool(run(self._put(key, value, ttl, version)))

    async def acompare_and_swap(self, key: str, version: int, value: Any, *, ttl: float | None = None) -> bool:
        return bool(await arun(self._put(key, value, ttl, version)))

    def update(self, key: str, change: Callable[[Any], Any], default: Any = None, *, ttl: float | None = None) -> Any:
        """Sets it to `change(value)`, and gives that. `change` runs again if another call got there first."""
        return run(self._update(key, change, default, ttl))

    async def aupdate(
        self, key: str, change: Callable[[Any], Any], default: Any = None, *, ttl: float | None = None
    ) -> Any:
        return await arun(self._update(key, change, default, ttl))

    def increment(self, key: str, by: int = 1, *, ttl: float | None = None) -> int:
        """Gives the sum. A missing key starts at 0, and only then is `ttl` applied."""
        return run(self._increment(key, by, ttl))

    async def aincrement(self, key: str, by: int = 1, *, ttl: float | None = None) -> int:
        return await arun(self._increment(key, by, ttl))

    def delete(self, key: str) -> None:
        run(self._ask("DELETE", _path(key)))

    async def adelete(self, key: str) -> None:
        await arun(self._ask("DELETE", _path(key)))

    def keys(self, prefix: str = "") -> list[str]:
        return run(self._keys(prefix))

    async def akeys(self, prefix: str = "") -> list[str]:
        return await arun(self._keys(prefix))

    def _entry(self, key: str, default: Any) -> Steps[Entry]:
        response = yield from self._ask("GET", _path(key), allowed="not_found")
        if response.status == 404:
            return Entry(default, 0)
        try:
            value = json.loads(response.body)
        except ValueError:  # the HTTP API and the CLI store any bytes
            value = response._replace(headers={"content-type": "text/plain"}).value
        return Entry(value, int(response.headers[_VERSION]))

    def _put(self, key: str, value: Any, ttl: float | None, version: int | None) -> Steps[int]:
        headers = _expiry(ttl) | ({} if version is None else {"If-Match": str(version)})
        body = json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
        response = yield from self._ask("PUT", _path(key), body, headers, allowed="version_conflict")
        return int(response.headers.get(_VERSION, 0))

    def _update(self, key: str, change: Callable[[Any], Any], default: Any, ttl: float | None) -> Steps[Any]:
        pause, fresh = 0.002, json.dumps(default)
        while True:
            entry = yield from self._entry(key, json.loads(fresh))  # `change` may alter what it is given
            if (yield from self._put(key, value := change(entry.value), ttl, entry.version)):
                return value
            yield random.uniform(0, pause := min(pause * 2, 0.25))

    def _increment(self, key: str, by: int, ttl: float | None) -> Steps[int]:
        body = json.dumps({"by": by}).encode()
        return int((yield from self._ask("POST", f"{_path(key)}/increment", body, _expiry(ttl))).value["value"])

    def _keys(self, prefix: str) -> Steps[list[str]]:
        keys: list[str] = []
        query = {"prefix": prefix, "limit": "1000", "cursor": ""}
        while True:
            page = (yield from self._ask("GET", "", query=query)).value
            keys.extend(page["keys"])
            query["cursor"] = page["cursor"]
            if not page["cursor"]:
                return keys

    def _ask(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        headers: dict[str, str] | None = None,
        *,
        query: dict[str, str] | None = None,
        allowed: str = "",
    ) -> Steps[Response]:
        response = yield from ask(
            method, f"/v1/state{path}?{urlencode(self._query | (query or {}))}", body, headers or {}
        )
        if response.status >= 300 and not (allowed and response.error().code == allowed):
            raise response.error()
        return response


def _path(key: str) -> str:
    if not key:
        raise ValueError("a key cannot be empty")
    return "/" + quote(key, safe="").replace(".", "%2E")


def _expiry(ttl: float | None) -> dict[str, str]:
    return {} if ttl is None else {"X-Fission-State-TTL": f"{ttl:.6f}"}
