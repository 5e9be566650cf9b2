"""`call`, `spawn` and `map`."""

import contextvars
import json
import re
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from fissile_sdk._errors import CallError, Error, MapError
from fissile_sdk._requests import Response, Steps, ask, deadline_in
from fissile_sdk._transport import arun, run

CONCURRENCY = 10
POLL_SECONDS = 30

_NAME = re.compile(r"[-.a-z0-9]{1,253}")


def call(
    name: str, value: Any = None, *, path: str = "/", headers: Mapping[str, str] = {}, timeout: float | None = None
) -> Any:
    """Calls a function with `value` as its JSON body, and gives what it responds. Raises CallError or TimeoutError."""
    return run(_call(name, value, path, headers, timeout))


async def acall(
    name: str, value: Any = None, *, path: str = "/", headers: Mapping[str, str] = {}, timeout: float | None = None
) -> Any:
    return await arun(_call(name, value, path, headers, timeout))


def spawn(
    name: str, value: Any = None, *, path: str = "/", headers: Mapping[str, str] = {}, delay: float = 0, key: str = ""
) -> "Invocation":
    """Stores an async call, to start after `delay` seconds. A repeat of its dedup `key` gives the earlier call."""
    return run(_spawn(name, value, path, headers, delay, key))


async def aspawn(
    name: str, value: Any = None, *, path: str = "/", headers: Mapping[str, str] = {}, delay: float = 0, key: str = ""
) -> "Invocation":
    return await arun(_spawn(name, value, path, headers, delay, key))


def map(
    name: str,
    values: Iterable[Any],
    *,
    path: str = "/",
    concurrency: int = CONCURRENCY,
    timeout: float | None = None,
    return_exceptions: bool = False,
) -> list[Any]:
    """Calls a function with each value, and gives the results in order. `timeout` is for each call.

    Every value is tried. If any failed it raises MapError, unless `return_exceptions` puts each error in its place.
    """
    job = _Map(name, values, path, concurrency, timeout)
    crashes: list[BaseException] = []

    def work() -> None:
        try:
            run(job.steps())
        except BaseException as error:
            crashes.append(error)
            job.stop()

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True) for _ in range(job.width)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        job.stop()
    if crashes:
        raise crashes[0]
    return job.outcome(return_exceptions)


async def amap(
    name: str,
    values: Iterable[Any],
    *,
    path: str = "/",
    concurrency: int = CONCURRENCY,
    timeout: float | None = None,
    return_exceptions: bool = False,
) -> list[Any]:
    import asyncio

    job = _Map(name, values, path, concurrency, timeout)
    try:
        await asyncio.gather(*(arun(job.steps()) for _ in range(job.width)))
    finally:
        job.stop()
    return job.outcome(return_exceptions)


class Invocation:
    """An async call. `Invocation(id)` finds it again, from any function or script of the namespace."""

    __module__ = "fissile_sdk"

    def __init__(self, id: str) -> None:
        self.id = id
        self._path = f"/v1/invocations/{quote(id.rpartition('/')[2], safe='')}"

    def __repr__(self) -> str:
        return f"Invocation({self.id!r})"

    def result(self, timeout: float | None = None) -> Any:
        """Waits for it to end. Raises CallError, or TimeoutError, after which the call goes on."""
        return run(self._result(timeout))

    async def aresult(self, timeout: float | None = None) -> Any:
        return await arun(self._result(timeout))

    def status(self) -> dict[str, Any]:
        """Its `state`, its `history` of attempts, and more."""
        return run(self._ask("GET"))

    async def astatus(self) -> dict[str, Any]:
        return await arun(self._ask("GET"))

    def cancel(self) -> bool:
        """Stops its code if that is running. False if it had ended."""
        return run(self._cancel())

    async def acancel(self) -> bool:
        return await arun(self._cancel())

    def _ask(self, method: str) -> Steps[dict[str, Any]]:
        response = yield from ask(method, self._path)
        if response.status != 200:
            raise response.error()
        return dict(response.value)

    def _cancel(self) -> Steps[bool]:
        try:
            yield from self._ask("DELETE")
        except Error as error:
            if error.code != "finished":
                raise
            return False
        return True

    def _result(self, timeout: float | None) -> Steps[Any]:
        deadline = deadline_in(timeout)
        while True:
            began = time.monotonic()
            wait = POLL_SECONDS if deadline is None else min(max(deadline - began, 0), POLL_SECONDS)
            response = yield from ask("GET", f"{self._path}/result?wait={wait:.3f}")
            if (state := response.headers.get("x-fissile-state")) not in ("queued", "running"):
                break
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.id} is still {state} after {timeout:g} s")
            yield max(began + min(wait, 0.5) - time.monotonic(), 0)  # a busy router ends a poll at once
        if state is None:
            raise response.error()
        if state == "succeeded":
            return response.value
        found = yield from self._ask("GET")
        traceback = found["history"][-1].get("traceback", "") if found["history"] else ""
        cause, body = found["error"] or f"it was {state}", None if response.is_platforms else response.value
        raise CallError(found["function"], cause, state, response.status, self.id, traceback, body)


class _Map:
    def __init__(self, name: str, values: Iterable[Any], path: str, concurrency: int, timeout: float | None) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be 1 or more")
        self._name, self._path, self._timeout = name, path, timeout
        self._waiting = list(enumerate(values))[::-1]
        self._results: list[Any] = [None] * len(self._waiting)
        self.width = min(concurrency, len(self._waiting))

    def steps(self) -> Steps[None]:
        """Several of these share the values."""
        while True:
            try:
                index, value = self._waiting.pop()
            except IndexError:
                return
            try:
                self._results[index] = yield from _call(self._name, value, self._path, {}, self._timeout)
            except TimeoutError as error:
                self._results[index] = CallError(self._name, str(error), "timeout")
            except Error as error:
                self._results[index] = error

    def stop(self) -> None:
        self._waiting.clear()

    def outcome(self, return_exceptions: bool) -> list[Any]:
        if not return_exceptions and any(isinstance(result, Error) for result in self._results):
            raise MapError(self._results)
        return self._results


def _call(name: str, value: Any, path: str, headers: Mapping[str, str], timeout: float | None) -> Steps[Any]:
    return (yield from _post(name, value, path, headers, deadline_in(timeout))).value


def _spawn(name: str, value: Any, path: str, headers: Mapping[str, str], delay: float, key: str) -> Steps[Invocation]:
    options = {"X-Fission-Invoke-Mode": "async"}
    options |= {"X-Fissile-Delay": f"{delay:.3f}"} if delay else {}
    options |= {"X-Fission-Dedup-Key": quote(key, safe=" !\"#$&'()*+,/:;<=>?@[]")} if key else {}
    return Invocation((yield from _post(name, value, path, {**headers, **options}, None)).value["invocationId"])


def _post(name: str, value: Any, path: str, headers: Mapping[str, str], deadline: float | None) -> Steps[Response]:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a function")
    if isinstance(value, bytes | bytearray | memoryview):
        body, kind = bytes(value), "application/octet-stream"
    else:
        body, kind = json.dumps(value, allow_nan=False).encode(), "application/json"
    if not any(header.lower() == "content-type" for header in headers):
        headers = {**headers, "Content-Type": kind}
    target = f"/v1/call/{name}/" + quote(path.removeprefix("/"), safe="/?&=%+:@,;")
    response = yield from ask("POST", target, body, headers, deadline)
    if 200 <= response.status < 300:
        return response
    found = {key: unquote(response.headers.get(f"x-fissile-{key}", "")) for key in ("cause", "traceback")}
    error = response.error() if response.is_platforms else Error(f"it responded {response.status}", "failed")
    raise CallError(
        name,
        found["cause"] or str(error),
        error.code,
        response.status,
        response.headers.get("x-fission-invocation-id", ""),
        found["traceback"],
        None if response.is_platforms else response.value,
    )
