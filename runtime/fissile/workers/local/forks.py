"""The node's side of forked workers: one function's fork server, and each process that it forks.

The other side is environments/python/server/forking.py. A fork server may hold capabilities, so it gets none of the
user's code, files or variables.
"""

import asyncio
import fcntl
import json
import logging
import os
import re
import secrets
import signal
import socket
import struct
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from fissile.base.aio import Signal, move_on_after
from fissile.environments import catalog
from fissile.model.schema.fields import Json, Key
from fissile.workers.base import Forking, Group, Unrunnable
from fissile.workers.local.host import Host
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.logfiles import LogFile
from fissile.workers.local.process import ProcessGroup
from fissile.workers.local.sandbox import mounts
from fissile.workers.local.sandbox.bubblewrap import Sandbox
from fissile.workers.local.work_dirs import WorkerDirs

log = logging.getLogger(__name__)

LINGER_SECONDS = 5  # after its last worker has gone
REPLY_SECONDS = 60
RETRY_SECONDS = 300  # how long a node on which forking has failed starts ordinary workers
COMMANDS_AT_ONCE = 16
EXIT_SECONDS = 2
_FIRST_FREE_DESCRIPTOR = 10  # the shells that start it use lower ones
_CREDENTIALS = struct.Struct("iII")
# Read by the loader, the C library, OpenSSL or Python as a process starts, which for a fork is too early.
_READ_AT_START = re.compile(r"(PYTHON|LD_|GLIBC_|MALLOC_|MIMALLOC_|OPENSSL_|LC_|LANG|LOCPATH|GCONV_|TZ).*", re.DOTALL)


class CannotFork(Exception):
    """The worker has to be started in the ordinary way."""


def is_forkable(spec: LaunchSpec) -> bool:
    """Whether a fork would be like a process that is started for it. macOS's own libraries do not survive a fork."""
    builtin = catalog.find(spec.builtin or "")
    if sys.platform != "linux" or not builtin or builtin.name != "python" or spec.container.get("envFrom"):
        return False
    return not any(_READ_AT_START.fullmatch(each.get("name") or "") for each in spec.container.get("env", ()))


class ForkServers:
    """Those of one node: at most one for each group that still forks."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._current: dict[tuple[Key, str], ForkServer] = {}
        self._running: dict[ForkServer, asyncio.Task[None]] = {}

    def state(self, group: Group, spec: LaunchSpec) -> Forking:
        if (server := self._find(group)) and server.is_ready:
            return "ready"
        is_paused = asyncio.get_running_loop().time() < self._host.no_forks_until
        return "cold" if is_forkable(spec) and not is_paused else "never"

    def get(self, group: Group, spec: LaunchSpec) -> "ForkServer | None":
        """Starts one if need be. None if the group's workers cannot be forked."""
        if self.state(group, spec) == "never":
            return None
        if not (server := self._find(group)):
            server = self._current[_key(group)] = ForkServer(group, spec, self._host)
            self._running[server] = asyncio.create_task(self._run(server), name=f"fork server {server.name}")
        return server

    def pids(self) -> dict[Key, int]:
        return {server.key: server.process.pid for server in self._running if server.process and server.process.pid}

    async def close(self) -> None:
        """Call it once the workers have ended."""
        for server in self._running:
            server.hurry()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _find(self, group: Group) -> "ForkServer | None":
        server = self._current.get(_key(group))
        return server if server and not server.has_ended else None

    async def _run(self, server: "ForkServer") -> None:
        try:
            await server.run()
        finally:
            del self._running[server]
            self._current = {key: each for key, each in self._current.items() if each is not server}


def _key(group: Group) -> tuple[Key, str]:
    return (group.namespace, group.name), group.version


class ForkServer:
    """It ends by itself once no worker has used it for a while."""

    def __init__(self, group: Group, spec: LaunchSpec, host: Host) -> None:
        self.name = f"{group.name}-{secrets.token_hex(4)}"
        self.key = group.namespace, self.name
        self.process: ProcessGroup | None = None
        self.is_ready = self.has_ended = False
        self._spec, self._host = spec, host
        self._is_sandboxed = isinstance(host.sandbox, Sandbox)
        self._log = LogFile(host.home, group.namespace, self.name)
        self._folders = host.work_dirs.folders(self.name)
        self._users: set[str] = set()
        self._changed = Signal()
        self._linger: float = LINGER_SECONDS
        self._turns = asyncio.Semaphore(COMMANDS_AT_ONCE)
        self._commands, self._its_end = _channel()

    def join(self, worker: str) -> WorkerDirs:
        """A new worker's folders, which last until it leaves."""
        self._users.add(worker)
        self._changed.notify()
        return self._folders.of_fork(worker)

    def leave(self, worker: str) -> None:
        self._users.discard(worker)
        self._changed.notify()

    def hurry(self) -> None:
        """Has it end with its last worker."""
        self._linger = 0
        self._changed.notify()

    async def run(self) -> None:
        """Returns with nothing of it left, its workers' folders included."""
        try:
            try:
                self._folders.create()  # before any wait, as its first worker is about to make its own inside
                await self._start()
            except (OSError, Unrunnable, CannotFork) as error:
                self._fail(f"{error} {self._log.tail(5).strip()[-1000:]}")
            await self._until_unused()
        finally:
            self.has_ended = True
            self._commands.close()
            self._its_end.close()
            if self.process:
                await self.process.close()
            await asyncio.to_thread(self._folders.delete)

    async def prepared(self) -> None:
        """Waits until it takes commands, or never will."""
        await self._changed.wait_for(lambda: self.is_ready or self.has_ended)

    async def fork(self, folders: WorkerDirs, variables: dict[str, str], output: LogFile) -> "ForkedProcess":
        """Raises CannotFork."""
        own = [(folders.secrets, mounts.SECRETS, False), (folders.configs, mounts.CONFIGS, False)]
        own += [(folders.scratch, mounts.SCRATCH, True), (folders.code, mounts.CODE, True)]
        request = {
            "mounts": [(self._as_seen(path), *how) for path, *how in (*own, (folders.sockets, mounts.SOCKETS, True))],
            "folder": mounts.SCRATCH if self._is_sandboxed else str(folders.scratch),
            "variables": self._host.variables(folders, variables),
            "memory": self._spec.memory,
            "cores": self._host.cores(self._spec.cpu),
        }
        reader, writer = os.pipe()
        try:
            channel, pid = await self._command(request, writer)
        except BaseException as error:
            os.close(reader)
            if isinstance(error, CannotFork) and not self.has_ended:
                self._fail(str(error))
            raise
        finally:
            os.close(writer)
        return ForkedProcess(pid, channel, reader, output, has_init=self._is_sandboxed)

    async def _start(self) -> None:
        with self._its_end:
            descriptor = fcntl.fcntl(self._its_end, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR)
        try:
            command, spec = self._host.commands[self._spec.builtin or ""], replace(self._spec, cpu=0, memory=0)
            setting = {"FISSILE_FORK_SERVER": f"{descriptor} {'sandbox' if self._is_sandboxed else 'plain'}"}
            launch = await asyncio.to_thread(self._host.launch, command, spec, self._folders, setting, {}, forks=True)
        except BaseException:
            os.close(descriptor)
            raise
        self.process = ProcessGroup(replace(launch, descriptors=(descriptor,)), self._log)
        self.process.exited.add_done_callback(lambda _: self._end())
        async with move_on_after(REPLY_SECONDS):
            if await asyncio.get_running_loop().sock_recv(self._commands, 16):
                self.is_ready = not self.has_ended
                self._changed.notify()
                return
        raise CannotFork("the fork server did not start")

    async def _until_unused(self) -> None:
        while True:
            await self._changed.wait_for(lambda: not self._users)
            async with move_on_after(self._linger):
                await self._changed.wait_for(lambda: self._users or self.has_ended or not self._linger)
            if not self._users:
                return

    def _end(self) -> None:
        """It forks no more. The workers that it has go on, where they can."""
        self.is_ready, self.has_ended = False, True
        self._changed.notify()

    def _fail(self, why: str) -> None:
        log.warning("workers cannot be forked, so each starts its own server", extra={"error": why})
        self._host.no_forks_until = asyncio.get_running_loop().time() + RETRY_SECONDS
        self._end()

    def _as_seen(self, path: Path) -> str:
        """A worker's folder, in the fork server's sandbox."""
        if path.is_relative_to(self._folders.code):
            return f"{mounts.CODE}/{path.relative_to(self._folders.code)}"
        return f"{mounts.SOCKETS}/{path.name}"

    async def _command(self, request: Mapping[str, object], descriptor: int) -> tuple[socket.socket, int]:
        """The channel to the child that has carried it out, and the id of the process that said so."""
        async with self._turns:
            if not self.is_ready:
                raise CannotFork("the fork server has ended")
            channel, its_end = _channel()
            try:
                channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
                with its_end, tempfile.TemporaryFile(dir=self._folders.staging, buffering=0) as file:
                    os.pwrite(file.fileno(), json.dumps(request).encode(), 0)
                    socket.send_fds(self._commands, [b"fork"], [its_end.fileno(), file.fileno(), descriptor])
                async with asyncio.timeout(REPLY_SECONDS):
                    reply, pid = await _receive(channel)
                if reply != {}:
                    raise CannotFork(str((reply or {}).get("error") or "the fork ended at once"))
            except BaseException as error:
                channel.close()
                if isinstance(error, OSError):
                    raise CannotFork(str(error) or "the fork server did not reply") from None
                raise
            return channel, pid


class ForkedProcess:
    """What a ProcessGroup is to an ordinary worker. `pid` is its sandbox's first process, or else its server."""

    def __init__(self, pid: int, channel: socket.socket, pipe: int, output: LogFile, *, has_init: bool) -> None:
        self.pid = pid
        self._loop = asyncio.get_running_loop()
        self._channel, self._has_init = channel, has_init
        self._top: psutil.Process | None = None
        with suppress(psutil.Error):
            self._top = psutil.Process(pid)  # its `kill` refuses an id that has since been reused
        self.exited: asyncio.Future[Any] = asyncio.create_task(self._status(), name=f"exit of process {pid}")
        self._output_ended: asyncio.Future[Any] = self._loop.create_future()
        self._loop.add_reader(pipe, self._start_copying, pipe, output)

    def server(self) -> psutil.Process | None:
        """Blocks. Raises psutil.Error."""
        if not (self._top and self._has_init):
            return self._top
        return min(self._top.children(), key=lambda child: (child.create_time(), child.pid), default=None)

    async def close(self) -> None:
        """Returns when its processes have gone and their output is written."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        if self._top and self._has_init:
            with suppress(psutil.Error):
                self._top.kill()
        await asyncio.wait([self.exited, self._output_ended], timeout=EXIT_SECONDS)
        if self._top and self._top.is_running() and not self._has_init:  # A handler has killed or stopped its monitor.
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self.exited.cancel()
        await asyncio.wait([self.exited])
        self._channel.close()

    async def _status(self) -> int:
        """In a sandbox, a signal is 128 plus its number, as bubblewrap reports it."""
        reply, _ = await _receive(self._channel)
        status = (reply or {}).get("status")
        status = status if isinstance(status, int) else -signal.SIGKILL
        return 128 - status if status < 0 and self._has_init else status

    def _start_copying(self, pipe: int, output: LogFile) -> None:
        """Only a worker that writes costs a thread."""

        def copy() -> None:
            os.set_blocking(pipe, True)  # uvloop has changed that
            with open(pipe, "rb", buffering=0) as file:
                while data := file.read(65536):
                    output.write(data)
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._output_ended.set_result, None)

        self._loop.remove_reader(pipe)
        threading.Thread(target=copy, daemon=True).start()


def _channel() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


async def _receive(channel: socket.socket) -> tuple[Json | None, int]:
    """The next message, and its sender's id. None at the end, and for anything else: a handler may have sent it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(channel)
    with suppress(OSError, ValueError, IndexError, RecursionError):
        data, extras, _, _ = channel.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))
        if isinstance(message := json.loads(data), dict):
            return message, _CREDENTIALS.unpack(extras[0][2])[0]
    return None, 0
