"""Command servers: a built-in server replaces itself with a shell that runs the Function's command on $PORT.

In a pod the agent sees none of the runtime's processes, so it talks to that shell through named pipes beside the
server's sockets. All are made before any of the function's code runs.
"""

import asyncio
import contextlib
import os
import random
import re
import socket
import stat
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from time import monotonic

from fissile.agent.layout import Endpoint, Layout
from fissile.agent.runtime import listeners
from fissile.agent.runtime.server import WATCH_SECONDS, Runtime, accepts, connected
from fissile.base.aio import move_on_after
from fissile.protocol.agent import LoadFailed, SpecializeRequest, failure

PORTS = range(20000, 32768)
"""Below those that the system gives to outgoing connections, one of which could take a port before its server does."""
FRAMEWORK_PORTS = dict.fromkeys([3000, 4321, 4567, 5000, 5173, 8501, 9292], 10) | {8000: 30, 8080: 30}
"""Web frameworks' defaults, and the seconds that a server may listen there alone. The last two, like any other port,
may be a slow server's for metrics or gRPC."""
SHELL_SECONDS = 10
BOOT_SECONDS = 30
OUTPUT_BYTES = 16 * 1024
OUTPUT_LINES = 40
_LOOPBACK = ("127.0.0.1", "::1")
_ADVICE = "make it listen on the port in the variable PORT"

# `sh -c` and npm pass no signal on to the server, so the whole group gets it. `tee` ends with the last process that
# can still print, which is how the shell waits for them all. The agent closes `output` once the server listens.
_SUPERVISOR = """
pipes=$2
export HOST="${HOST:-127.0.0.1}" PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
(trap '' TERM INT PIPE; PATH=$PATH:/usr/bin:/bin; exec tee "$pipes/output" <"$pipes/printed" 2>/dev/null) &
copier=$!
(read -r _ <"$pipes/exit" && kill -s KILL 0) >/dev/null 2>&1 &
exec 3>"$pipes/printed" 2>/dev/null
/bin/sh -c "$1" >&3 2>&3 3>&- &
trap 'trap "" TERM INT; kill -s TERM 0; exec 3>&-; wait $copier; exit 0' TERM INT
wait $!
status=$?
echo "fissile: the command exited with code $status" >&3
exec 3>&-
(PATH=$PATH:/usr/bin:/bin; sleep 1; kill -s KILL $copier) >/dev/null 2>&1 &
wait $copier
exit $status
"""
_EXITED = re.compile(r"fissile: the command exited with code (\d+)\n")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class CommandRuntime(Runtime):
    """A command's server. It is any HTTP server, and all its paths are its own."""

    def __init__(self, address: Endpoint, layout: Layout) -> None:
        super().__init__(address)
        self.endpoint, self.can_exit = address, True
        self._layout, self._port = layout, address[1]

    async def exit(self) -> None:
        # The function can write that folder, and may have put something else in the pipe's place.
        with contextlib.suppress(OSError):
            pipe = os.open(f"{self._layout.socket_dir}/exit", os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                if stat.S_ISFIFO(os.fstat(pipe).st_mode):
                    os.write(pipe, b"\n")
            finally:
                os.close(pipe)

    async def until_exited(self) -> None:
        known: Collection[str] = ()
        while self.is_same() if self.identity else await accepts(self.address):
            # Each process of a server may open a listener of its own on the port, at any time.
            if (find := self._layout.find_listeners) and known != (now := listeners.on_port(self._port)):
                known = now
                try:
                    await find()
                except LoadFailed:
                    return
            await asyncio.sleep(WATCH_SECONDS)


def reserve_port() -> socket.socket:
    """A UDP socket whose number is free for TCP. While it is open, no agent on this machine chooses that number."""
    for port in random.sample(PORTS, 100):
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            lock.close()
        else:
            return lock
    raise failure("NoFreePort", f"found no free port between {PORTS[0]} and {PORTS[-1]}")


async def start(
    server: Runtime, request: SpecializeRequest, code: Path, layout: Layout, port: int, deadline: float
) -> CommandRuntime:
    """Returns once the command's server takes connections. Raises LoadFailed, or NoReply."""
    assert layout.socket_dir
    for name in ("printed", "output", "exit"):
        (pipe := layout.socket_dir / name).unlink(missing_ok=True)
        os.mkfifo(pipe)
        pipe.chmod(0o666)  # The runtime may be another user.
    pipes = str(layout.runtime_socket_dir or layout.socket_dir)
    script = (layout.prepare_command() if layout.prepare_command else "") + _SUPERVISOR
    argv = ["/bin/sh", "-c", script, "fissile-command", request["command"], pipes]
    find = layout.find_listeners or _new_listeners(listeners.everywhere())
    others: set[int] = set()
    with contextlib.closing(_Output(layout.socket_dir / "output")) as output:
        try:
            async with asyncio.timeout_at(deadline):
                variables = request["variables"] | {"PORT": str(port)}
                await server.post(b"/exec", {"argv": argv, "variables": variables, "filepath": str(code)})
                return await _until_serving(layout, port, find, output, others)
        except TimeoutError:
            if others:
                raise output.attached_to(_wrong_port(others)) from None
            message = f"the command did not listen on $PORT within {request['load_timeout']:g} s; {_ADVICE}"
            raise output.attached_to(failure("NotListening", message)) from None
        except LoadFailed as failed:
            raise output.attached_to(failed) from None


def addresses_for(listening: Collection[Endpoint], port: int) -> list[Endpoint]:
    """Where to try to reach the listeners of that port."""
    wildcards = {"0.0.0.0": _LOOPBACK[:1], "::": _LOOPBACK[::-1]}
    return [(host, port) for bound, at in sorted(listening) if at == port for host in wildcards.get(bound, (bound,))]


def explain_exit(status: int) -> str:
    hints = {
        0: "; a server must keep running in the foreground",
        126: "; its program is not executable",
        127: "; its program was not found, so add it to the project's dependencies",
        137: "; it was killed, and may need more memory",
    }
    return f"the command exited with code {status} before it served on $PORT{hints.get(status, '')}"


def _wrong_port(ports: Collection[int]) -> LoadFailed:
    named = " and ".join(map(str, sorted(ports)[:5]))
    return failure("WrongPort", f"the command listens on port {named}, not on $PORT; {_ADVICE}")


def _new_listeners(before: Collection[Endpoint]) -> Callable[[], Awaitable[Collection[Endpoint]]]:
    async def find() -> Collection[Endpoint]:
        return listeners.everywhere().difference(before)

    return find


async def _until_serving(
    layout: Layout, port: int, find: Callable[[], Awaitable[Collection[Endpoint]]], output: "_Output", others: set[int]
) -> CommandRuntime:
    """Keeps in `others` the ports on which alone the command listens."""
    began = searched = monotonic()
    elsewhere_since = None
    while True:
        output.check_running()
        # A connect costs far less than a search, and a search tells whose listener it is.
        accepting = [(host, port) for host in _LOOPBACK if await accepts((host, port))]
        if accepting or monotonic() - searched >= 0.5:
            listening, searched = await find(), monotonic()
            others.clear()
            for address in addresses_for(listening, port) or ([] if layout.find_listeners else accepting):
                if await _has_booted(runtime := CommandRuntime(address, layout)):
                    output.check_running()
                    return runtime
            others.update(at for _, at in listening if at != port)
            limits = [FRAMEWORK_PORTS[other] for other in others if other in FRAMEWORK_PORTS]
            elsewhere_since = (elsewhere_since or searched) if limits else None
            if elsewhere_since and searched - elsewhere_since >= min(limits):
                raise _wrong_port(others)
        await asyncio.sleep(min(0.05, 0.005 + (monotonic() - began) / 50))


async def _has_booted(runtime: Runtime) -> bool:
    """A pre-fork server listens before its workers load the app, and exits if they cannot. So one must accept."""
    is_reached = False
    try:
        async with move_on_after(BOOT_SECONDS), connected(runtime.address) as (reader, writer):
            is_reached = True
            writer.write_eof()
            await reader.read(1)
    except OSError:
        if is_reached:  # It is exiting, or it ends every connection with a reset.
            await asyncio.sleep(0.1)
            return await accepts(runtime.address)
    return is_reached


class _Output:
    """The end of what the command has printed."""

    def __init__(self, path: Path) -> None:
        self._pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._tail, self._is_cut, self._has_ended = b"", False, False
        self._opened_by = monotonic() + SHELL_SECONDS
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)

    def check_running(self) -> None:
        if monotonic() > self._opened_by:
            self._read()  # No event tells of a pipe that the shell never opened.
        if exited := _EXITED.search(self._tail.decode(errors="replace")):
            raise failure("CommandExited", explain_exit(int(exited[1])))
        if self._has_ended:
            raise failure("RuntimeExited", "the command was killed before it served on $PORT; it may need more memory")

    def attached_to(self, failed: LoadFailed) -> LoadFailed:
        text = _COLOUR.sub("", _EXITED.sub("", self._tail.decode(errors="replace")))
        # A line that is cut may hold part of a secret, which could not be masked.
        if lines := text.splitlines()[self._is_cut :][-OUTPUT_LINES:]:
            failed.error["traceback"] = "\n".join(["Its last output:", *lines])
        return failed

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._pipe, 65536)):
                self._has_ended = True
                asyncio.get_running_loop().remove_reader(self._pipe)
            self._is_cut |= len(self._tail) + len(data) > OUTPUT_BYTES
            self._tail = (self._tail + data)[-OUTPUT_BYTES:]
