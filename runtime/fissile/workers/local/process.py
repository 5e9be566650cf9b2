"""A process group that cannot outlive the node.

Each group holds a watcher: a shell that waits on a pipe whose other end only the node has. When that end
closes, because the node asks or because it has died in whatever way, the watcher kills its own group. So no
process id is ever stored, and none can have passed to a stranger by the time it is used.
"""

import asyncio
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fissile.workers.local.logfiles import LogFile

CLEANUP_SECONDS = 60

# The watcher is a grandchild, so that a server which waits for its children does not find it among them.
_WATCHED = """exec 3<&0 </dev/null
( (trap '' HUP INT TERM PIPE; read -r _ <&3; %s >/dev/null 2>&1; kill -s KILL 0) & )
exec "$@" 3<&-"""


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    variables: Mapping[str, str]
    folder: Path
    cleanup: Sequence[str] = ()  # run by the watcher before it kills the group
    cores: Collection[int] = ()
    descriptors: Collection[int] = ()  # handed over: the process inherits them, and the node's are closed


class ProcessGroup:
    """Two threads serve it, so that neither a fork nor a talkative handler holds up the event loop."""

    def __init__(self, launch: Launch, output: LogFile) -> None:
        self._loop = asyncio.get_running_loop()
        self.pid = 0  # until it has started
        self.exited: asyncio.Future[Any] = self._loop.create_future()  # the leader's status; -N for a signal
        self._output_ended: asyncio.Future[Any] = self._loop.create_future()
        self._launch = launch
        self._exit_timeout = 20 if launch.cleanup else 2
        watched, held = os.pipe()
        self._pipe = os.fdopen(held, "wb")
        threading.Thread(target=self._run, args=(launch, watched, output), daemon=True).start()

    def kill(self) -> None:
        self._pipe.close()

    async def close(self) -> None:
        """Returns when the group has gone and its output is written."""
        self.kill()
        await asyncio.wait([self.exited, self._output_ended], timeout=self._exit_timeout)
        # A handler may have killed or stopped the watcher. The id is ours for as long as the leader lives.
        if self.pid and not self.exited.done():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            await asyncio.wait([self.exited], timeout=self._exit_timeout)
        if self._launch.cleanup:
            await asyncio.to_thread(self._clean_up_again)

    def _clean_up_again(self) -> None:
        """An engine that was still starting may have made its container after the watcher tried to remove it."""
        with suppress(OSError, subprocess.TimeoutExpired):
            command, variables = self._launch.cleanup, self._launch.variables
            subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=CLEANUP_SECONDS
            )

    def _run(self, launch: Launch, watched: int, output: LogFile) -> None:
        try:
            if launch.cores and hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, launch.cores)  # this thread's alone, and inherited from it
            process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED % (shlex.join(launch.cleanup) or ":"), "fissile-worker", *launch.command],
                stdin=watched,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                cwd=launch.folder,
                env=launch.variables,
                start_new_session=True,
                pass_fds=launch.descriptors,
            )
        except (OSError, ValueError) as error:
            output.write(f"{error}\n".encode())
            self._call_on_loop(self._output_ended.set_result, None)
            self._call_on_loop(self.exited.set_result, 127)
            return
        finally:
            for descriptor in (watched, *launch.descriptors):
                os.close(descriptor)
        self.pid = process.pid
        threading.Thread(target=self._copy, args=(process.stdout, output), daemon=True).start()
        self._call_on_loop(self.exited.set_result, process.wait())

    def _copy(self, pipe: IO[bytes], output: LogFile) -> None:
        with pipe:
            while data := pipe.read(65536):
                output.write(data)
        self._call_on_loop(self._output_ended.set_result, None)

    def _call_on_loop(self, callback: Callable[[Any], None], value: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, value)


def describe_exit(status: int, *, wrapped: bool) -> str:
    """A wrapper (bubblewrap, a container engine) reports a signal as 128 plus its number."""
    number = -status if status < 0 else status - 128 if wrapped else 0
    try:
        return f"was ended by {signal.Signals(number).name}"
    except ValueError:
        return f"exited with code {status}"
