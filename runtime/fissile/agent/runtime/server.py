"""The client for a runtime: one of our language servers on Unix sockets, or a third-party image on a port."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from fissile.agent.layout import Endpoint, Layout
from fissile.agent.runtime import listeners
from fissile.agent.runtime.listeners import Listener
from fissile.http.client import NoReply, fetch
from fissile.http.heads import JSON
from fissile.http.sockets import CONNECT_SECONDS, Address
from fissile.protocol.agent import LoadError, LoadFailed, SpecializeRequest, failure

MAX_TEXT = 16 * 1024  # of an error that a load reports
UNKNOWN_WORK = "whatever keeps the server from responding"
MAX_SIGNATURE_BYTES = 160 * 1024
WATCH_SECONDS = 1
CONTROL_SECONDS = 10
QUIET_SECONDS = 5
RESTART_SECONDS = 0.05
"""No container is restarted, and listens again, within this time."""
HANG_UP_SECONDS = 0.05
"""A server that has no descriptor for a connection drops it within this time."""


class Runtime:
    """One run of the server's process. After a restart, `find_runtime` gives another."""

    def __init__(self, address: Address, control: str | None = None, features: frozenset[str] = frozenset()) -> None:
        self.address = address
        self.features = features
        self.is_third_party = control is None
        self.can_exit = not self.is_third_party
        self.endpoint: Endpoint | None = None  # of a command's server
        self.identity = listeners.identify(address)
        host = "localhost" if isinstance(address, str) else f"{address[0]}:{address[1]}"
        self.host_field = f"Host: {host}\r\n".encode()
        self._control = control or address
        self.signatures: dict[str, str] = {}  # of tools, by revision
        self._specializing = 0
        self._same_until = 0.0

    def can_share(self, interface_version: int) -> bool:
        return interface_version >= 2 if self.is_third_party else "shared" in self.features

    def is_same(self) -> bool:
        return self.identity is None or listeners.still_listens(self.address, self.identity)

    def is_still_same(self) -> bool:
        """`is_same` for each new connection. For a port that is a read of /proc, too dear to repeat in a burst."""
        now = monotonic()
        if now < self._same_until:
            return True
        is_same = self.is_same()
        if is_same and not isinstance(self.address, str):
            self._same_until = now + RESTART_SECONDS
        return is_same

    async def running_calls(self) -> list[str] | None:
        """The tokens of the calls whose code has not ended; None without a reply. It needs the feature `running`."""
        try:
            _, reply = await fetch(self._control, b"GET", b"/running")
            return list(json.loads(reply)["calls"])
        except (NoReply, ValueError, KeyError, TypeError):
            return None

    async def background_work(self, token_prefix: str = "") -> list[str]:
        """The names of what calls have left running. A server that is too busy to say is taken to have some.

        A reply arrives before the server counts its call as over, and only then is that call's work listed. So the
        calls that have `token_prefix` are waited for.
        """
        if "background" not in self.features:
            return []
        try:
            async with asyncio.timeout(WATCH_SECONDS):
                while True:
                    running = json.loads((await fetch(self._control, b"GET", b"/running"))[1])
                    is_ending = token_prefix and any(str(one).startswith(token_prefix) for one in running["calls"])
                    if running["background"] or not is_ending:
                        return [str(name) for name in running["background"]]
                    await asyncio.sleep(0.01)
        except TimeoutError:
            return [UNKNOWN_WORK]
        except (NoReply, ValueError, KeyError, TypeError):
            return []

    async def is_idle(self) -> bool:
        """Whether no call's code is running, as far as can be told."""
        try:
            async with asyncio.timeout(QUIET_SECONDS):
                if "running" in self.features:
                    return await self.running_calls() == []
                await self.until_responsive()
        except TimeoutError:
            return False
        return True

    async def until_responsive(self) -> None:
        """Returns once the server has got to a new connection. It is sent nothing, so no code runs."""
        with contextlib.suppress(OSError):
            async with connected(self.address) as (reader, writer):
                writer.write_eof()
                await reader.read(1)

    async def takes_calls(self) -> bool:
        """False for a process that is dying, whose listener may still accept, and for one with no descriptor left."""
        try:
            if self.is_third_party:
                return not await self._hangs_up()
            async with asyncio.timeout(WATCH_SECONDS):
                await fetch(self._control, b"GET", b"/info")
        except TimeoutError:
            pass  # It is busy.
        except (NoReply, OSError):
            return False
        return True

    async def drops_connections(self) -> bool:
        """Whether it lives, yet hangs up on a connection before anything is sent."""
        await asyncio.sleep(HANG_UP_SECONDS)  # A process that is dying has then closed its listener.
        try:
            return await self._hangs_up() and self.is_same()
        except OSError:
            return False

    async def _hangs_up(self) -> bool:
        async with connected(self.address) as (reader, _):
            try:
                with contextlib.suppress(ConnectionError):
                    async with asyncio.timeout(HANG_UP_SECONDS):
                        await reader.read(1)
            except TimeoutError:
                return False
        return True

    async def specialize(self, request: SpecializeRequest, code: Path) -> None:
        """Raises LoadFailed, or NoReply."""
        message: dict[str, object] = {
            "filepath": str(code),
            "functionName": request["entry_point"],
            "url": "",
            "FunctionMetadata": request["function"],
            "envVersion": request["interface_version"],
        }
        if not self.is_third_party:
            message |= {
                "variables": request["variables"],
                "slots": request["slots"],
                "style": request.get("style", ""),
                "timeout": request["call_timeout"],
                "memory": request.get("memory_limit", 0),
                "filename": request["code"].get("filename", ""),
            }
            message |= {"tool": True} if request.get("tool") else {}
        self._specializing += 1
        try:
            if self.is_third_party and request["interface_version"] == 1:
                await self._post(b"/specialize", b"")
            else:
                reply = await self._post(b"/v2/specialize", json.dumps(message).encode())
                if "tool" in message and len(reply) <= MAX_SIGNATURE_BYTES:
                    self.signatures[request["revision"]] = reply.decode(errors="replace")
        finally:
            self._specializing -= 1
        if self.is_third_party and not self.is_same():
            # An image may hand its port to a new process as it loads.
            while not await accepts(self.address):
                await asyncio.sleep(0.05)
            self.identity = listeners.identify(self.address)

    async def post(self, path: bytes, message: Mapping[str, object]) -> dict[str, Any]:
        """A control request to one of our servers. Raises LoadFailed, or NoReply."""
        return dict(json.loads(await self._post(path, json.dumps(message).encode())))

    async def _post(self, path: bytes, body: bytes) -> bytes:
        status, reply = await fetch(self._control, b"POST", path, body, JSON)
        if status >= 300:
            raise _failure_from_reply(status, reply)
        return reply

    async def exit(self) -> None:
        """A third-party image cannot be told to. Its code stops when the executor stops the worker."""
        if not self.is_third_party:
            with contextlib.suppress(NoReply, TimeoutError):
                async with asyncio.timeout(CONTROL_SECONDS):
                    await fetch(self._control, b"POST", b"/exit")

    async def until_exited(self) -> None:
        if self.is_third_party:
            # An idle connection would block a server that has one thread.
            while self._specializing or (self.is_same() if self.identity else await accepts(self.address)):
                await asyncio.sleep(WATCH_SECONDS)
            return
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
            while self.is_same():
                with contextlib.suppress(ConnectionResetError, BlockingIOError):
                    async with connected(self._control) as (reader, _):
                        await reader.read(1)
                await asyncio.sleep(0.01)


class FdkRuntime(Runtime):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener.address)
        self._listener = listener

    def is_same(self) -> bool:
        return self._listener.is_current()


async def find_runtime(layout: Layout, timeout: float) -> Runtime | None:
    """Waits for a server to listen, looking often at first as a cold start may be waiting."""
    waited = 0.0
    while True:
        if layout.socket_dir is not None and (own := await _find_own(layout.socket_dir)):
            return own
        if layout.fdk_dir is not None and (fdk := Listener.find(layout.fdk_dir)) and await accepts(fdk.address):
            return FdkRuntime(fdk)
        if layout.upstream_port is not None and await accepts(address := (layout.upstream_host, layout.upstream_port)):
            return Runtime(address)
        if waited >= timeout:
            return None
        pause = min(0.25, 0.005 + waited / 20)
        waited += pause
        await asyncio.sleep(pause)


async def _find_own(socket_dir: Path) -> Runtime | None:
    control = socket_dir / "control.sock"
    if not control.exists():
        return None
    try:
        async with asyncio.timeout(CONTROL_SECONDS):
            _, reply = await fetch(str(control), b"GET", b"/info")
        features = frozenset(json.loads(reply)["features"])
    except (NoReply, TimeoutError, ValueError, KeyError, TypeError):
        return None
    return Runtime(str(socket_dir / "call.sock"), str(control), features)


@contextlib.asynccontextmanager
async def connected(address: Address) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    if isinstance(address, str):
        reader, writer = await asyncio.open_unix_connection(address)
    else:
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(*address)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def accepts(address: Address) -> bool:
    try:
        async with asyncio.timeout(CONTROL_SECONDS), connected(address):
            return True
    except OSError:
        return False


def _failure_from_reply(status: int, body: bytes) -> LoadFailed:
    """Our servers describe an error in JSON, and other images in any way. The function may have written either."""
    text = body.decode(errors="replace").strip()
    try:
        sent = json.loads(text)
    except (ValueError, RecursionError):
        sent = None
    if not (isinstance(sent, dict) and isinstance(sent.get("type"), str) and isinstance(sent.get("message"), str)):
        return failure("SpecializeFailed", f"the environment answered {status}: {text[:MAX_TEXT] or 'no reason given'}")
    error: LoadError = {"type": sent["type"][:200], "message": sent["message"][:MAX_TEXT]}
    if isinstance(sent.get("file"), str):
        error["file"] = sent["file"][:1000]
    if isinstance(sent.get("line"), int):
        error["line"] = sent["line"]
    if isinstance(sent.get("traceback"), str):
        error["traceback"] = sent["traceback"][-MAX_TEXT:]
    return LoadFailed(error)
