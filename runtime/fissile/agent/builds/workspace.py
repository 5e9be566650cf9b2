"""The build workspace: a folder that the agent shares with the build tools, where it runs one job at a time.

The build can replace anything in that folder, so nothing in it is opened through a link.
"""

import asyncio
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fissile.agent.builds import shell
from fissile.agent.builds.log import BuildLog
from fissile.http.client import NoReply, fetch
from fissile.http.heads import JSON
from fissile.http.sockets import Address
from fissile.protocol.builds import BuildFailed

POLL_SECONDS = 0.05
CLEAN_SECONDS = 120
MAX_OUTPUT_BYTES = 64 * 1024**2
_BLOCK = 64 * 1024
_HINTS = {"127": ": a program was not found", "137": "; most likely it ran out of memory"}


@dataclass(frozen=True, kw_only=True)
class BuildWorkspace:
    folder: Path
    seen_as: Path  # by the build
    private: Path  # out of the build's reach
    staging: Path  # on the filesystem of `folder`
    layers: Path  # out of the build's reach too, and kept from one build to the next
    address: Address  # where Fission's builder server would listen

    def ready_kind(self) -> str:
        """Empty unless it is ready for a job; otherwise how the image takes one: `shell` or `fission`."""
        return "" if os.path.lexists(self.folder / shell.RESET) else self._read(shell.READY)

    async def occupy(self) -> str:
        """Waits for a clean folder and takes it. Returns its `ready_kind`."""
        try:
            async with asyncio.timeout(CLEAN_SECONDS):
                while not (kind := self.ready_kind()):
                    self.ask_for_reset()
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            message = f"the builder did not clear its folder within {CLEAN_SECONDS} s. Its image needs /bin/sh."
            raise BuildFailed("BuilderLost", message) from None
        (self.folder / shell.READY).unlink()
        return kind

    def ask_for_reset(self) -> None:
        """It may fail on a full disk, or in a folder that was deleted. `occupy` asks until it is done."""
        if not self.ready_kind():
            with suppress(OSError):
                self.write(shell.RESET, "")

    def write(self, name: str, text: str) -> None:
        with os.fdopen(self._create(name), "wb") as file:
            file.write(text.encode())

    async def run(self, kind: str, source: str, job: str, log: BuildLog) -> Path:
        """Gives the place of the result. Raises BuildFailed."""
        output = self._create(shell.LOG)
        try:
            self.write(shell.STATUS, " " * 8)
            self.write(shell.JOB, job)
            self.write(shell.GO, "")
            running = asyncio.create_task(self._ask_server(source, log) if kind == "fission" else self._wait(source))
            try:
                while not running.done():
                    await asyncio.wait([running], timeout=POLL_SECONDS)
                    await _copy(output, log)
                    if self.ready_kind():
                        raise BuildFailed("BuilderLost", "the builder restarted; most likely it ran out of memory")
                await _copy(output, log)
                return self.folder / running.result()
            finally:
                running.cancel()
        finally:
            os.close(output)

    async def _wait(self, source: str) -> str:
        while not (status := self._read(shell.STATUS)):
            await asyncio.sleep(POLL_SECONDS)
        if status != "0":
            raise self._failure(status)
        return shell.result_name(source)

    async def _ask_server(self, source: str, log: BuildLog) -> str:
        """Its command is the job, so that these images too get a live log and private variables."""
        while True:
            with suppress(NoReply):
                await fetch(self.address, b"GET", b"/healthz")
                break
            await asyncio.sleep(POLL_SECONDS)
        request = {"srcPkgFilename": source, "command": f"/bin/sh {self.seen_as / shell.JOB}"}
        try:
            status, body = await fetch(self.address, b"POST", b"/", json.dumps(request).encode(), JSON)
            reply = json.loads(body)
            name, server_log = str(reply.get("artifactFilename")), str(reply.get("buildLogs") or "")
        except (NoReply, ValueError, AttributeError) as error:
            raise BuildFailed("CommandFailed", f"the image's builder server gave no usable answer: {error}") from None
        if (ended := self._read(shell.STATUS)) not in ("", "0"):
            raise self._failure(ended)
        log.write(server_log.encode(errors="replace"))
        if status != 200:
            raise BuildFailed("CommandFailed", f"the image's builder server answered {status}")
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            raise BuildFailed("NoResult", f"the image's builder server named its result {name[:100]!r}")
        return name

    def _failure(self, status: str) -> BuildFailed:
        is_full = shutil.disk_usage(self.folder).free < _BLOCK
        hint = ", and the builder's disk is full" if is_full else _HINTS.get(status, "")
        return BuildFailed("CommandFailed", f"the command ended with status {status}{hint}")

    def _create(self, name: str) -> int:
        opened = os.open(self.folder / name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(opened, 0o666)  # the builder may be another user, and nobody else can see this folder
        return opened

    def _read(self, name: str) -> str:
        with suppress(OSError):
            opened = os.open(self.folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                return os.read(opened, 16).decode(errors="replace").strip()
            finally:
                os.close(opened)
        return ""


async def _copy(output: int, log: BuildLog) -> None:
    unread = (size := os.fstat(output).st_size) - os.lseek(output, 0, os.SEEK_CUR)
    for _ in range(0, min(unread, MAX_OUTPUT_BYTES), _BLOCK):
        log.write(os.read(output, _BLOCK))
        await asyncio.sleep(0)
        if size > MAX_OUTPUT_BYTES:
            raise BuildFailed("TooMuchOutput", f"the command wrote over {MAX_OUTPUT_BYTES >> 20} MiB. Make it quieter.")
