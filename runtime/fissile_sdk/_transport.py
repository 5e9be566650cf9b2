"""Carries out Steps over the API's socket, blocking or not. Each request has a connection, so forks share none."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from fissile_sdk._errors import Error
from fissile_sdk._requests import Request, Response, Steps, T, parse

_VARIABLE = "FISSILE_API_SOCKET"
_TIMED_OUT = "no reply came within the timeout"
_helpers: dict[str, Any] = {}  # the running `fissile exec`, by its socket
_starting = threading.Lock()


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            if not isinstance(step, Request):
                time.sleep(step)
            try:
                response = _send(step) if isinstance(step, Request) else None
            except (Error, TimeoutError) as error:
                step = steps.throw(error)
            else:
                step = steps.send(response)
    except StopIteration as end:
        result: T = end.value
        return result


async def arun(steps: Steps[T]) -> T:
    import asyncio

    try:
        step = next(steps)
        while True:
            try:
                response = await (_asend(step) if isinstance(step, Request) else asyncio.sleep(step))
            except (Error, TimeoutError) as error:
                step = steps.throw(error)
            else:
                step = steps.send(response)
    except StopIteration as end:
        result: T = end.value
        return result


def _send(request: Request) -> Response:
    path, parts = _socket_path(), []
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(path)
            connection.settimeout(_seconds_left(request))
            with suppress(ConnectionError):  # a refusal may come before the body has been read
                connection.sendall(request.message)
            with suppress(ConnectionError):
                while part := connection.recv(1 << 18):
                    parts.append(part)
                    connection.settimeout(_seconds_left(request))
        except TimeoutError:
            raise TimeoutError(_TIMED_OUT) from None
        except OSError as error:
            raise _unreachable(path, error) from None
    return parse(b"".join(parts))


async def _asend(request: Request) -> Response:
    import asyncio

    path, loop, parts = _socket_path(), asyncio.get_running_loop(), []

    async def exchange(connection: socket.socket) -> None:
        with suppress(ConnectionError):
            await loop.sock_sendall(connection, request.message)
        with suppress(ConnectionError):
            while part := await loop.sock_recv(connection, 1 << 18):
                parts.append(part)

    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(path)  # the kernel queues it, so this does not block
        except OSError as error:
            raise _unreachable(path, error) from None
        connection.setblocking(False)
        task = asyncio.ensure_future(exchange(connection))
        try:
            if not (await asyncio.wait([task], timeout=_seconds_left(request)))[0]:
                raise TimeoutError(_TIMED_OUT)
            task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])  # so that the loop lets go of the socket before it is closed
    return parse(b"".join(parts))


def _seconds_left(request: Request) -> float | None:
    return None if request.deadline is None else max(request.deadline - time.monotonic(), 0.001)


def _unreachable(path: str, error: OSError) -> Error:
    return Error(f"the platform's socket {path} cannot be reached: {error.strerror}", "unreachable")


def _socket_path() -> str:
    if path := os.environ.get(_VARIABLE):
        return path
    if folder := os.environ.get("FISSILE_SOCKET_DIR"):
        return f"{folder}/api.sock"
    with _starting:
        return next(iter(_helpers), None) or _start_helper()


def _start_helper() -> str:
    """Outside a worker the CLI has the credentials. It ends when this process does, and so closes its input."""
    import subprocess
    import tempfile

    command = [sys.executable, "-P", "-m", "fissile.cli", "exec", "--", "sh", "-c", f'echo "${_VARIABLE}"; exec cat']
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        helper = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
        )
        if not (path := helper.stdout and helper.stdout.readline().strip()):
            helper.communicate()
            errors.seek(0)
            raise Error(
                f"outside a worker the SDK needs the CLI and its target: {errors.read().strip()}", "unreachable"
            )
    _helpers[path] = helper
    return path
