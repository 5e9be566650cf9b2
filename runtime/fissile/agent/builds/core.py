"""The agent of one builder. It is a BuilderControl for the manager.

Invariants:
- It holds one build. A build starts in a clean folder, once all that the last one did has stopped.
- A build goes on with nobody watching, and its result is kept until it is discarded. So a new manager adopts it.
"""

import asyncio
import logging
import secrets
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fissile.agent.builds import packing, redaction, shell, transfer
from fissile.agent.builds.failure import BuildFailed
from fissile.agent.builds.log import BuildLog
from fissile.agent.builds.workspace import BuildWorkspace
from fissile.protocol.builds import BuildRequest, BuildState, Phase

log = logging.getLogger(__name__)

T = TypeVar("T")


class BuilderAgent:
    def __init__(self, bench: BuildWorkspace) -> None:
        self.bench = bench
        self._build: _Build | None = None
        self._task: asyncio.Task[None] | None = None

    async def build(self, order: BuildRequest) -> BuildState | None:
        if not self._held(order["id"]):
            self._replace(_Build(order, self.bench))
        return await self.progress(order["id"])

    async def progress(self, build: str) -> BuildState | None:
        held = self._held(build)
        return held.state() if held else None

    async def upload(self, build: str, url: str) -> BuildState | None:
        if (held := self._held(build)) and not held.link.done():
            held.link.set_result(url)
        return await self.progress(build)

    async def discard(self, build: str) -> None:
        if self._held(build):
            self._replace(None)

    async def close(self) -> None:
        """Returns once no thread of a build writes to the folders."""
        self._replace(None)
        if self._task:
            await asyncio.wait([self._task])

    def _held(self, build: str) -> "_Build | None":
        return self._build if self._build and self._build.order["id"] == build else None

    def _replace(self, build: "_Build | None") -> None:
        async def after(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await asyncio.wait([earlier])
            if build:
                await build.run()

        if self._build:
            self._build.cancel()
        self._build, self._task = build, asyncio.create_task(after(self._task), name="build")


class _Build:
    def __init__(self, order: BuildRequest, bench: BuildWorkspace) -> None:
        self.order, self._bench = order, bench
        self.link: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._log = BuildLog(redaction.hidden(order["variables"], order["authority"], order.get("private", ())))
        self._archive = bench.private / "deployment"
        self._sha256 = self._reason = ""
        self._phase: Phase = "running"
        self._cancelled = threading.Event()
        self._steps: asyncio.Task[None] | None = None

    def state(self) -> BuildState:
        return {
            "id": self.order["id"],
            "phase": self._phase,
            "log": self._log.text,
            "log_start": self._log.start,
            "sha256": self._sha256,
            "reason": self._reason,
        }

    def cancel(self) -> None:
        self._cancelled.set()
        if self._steps:
            self._steps.cancel()

    async def run(self) -> None:
        if self._cancelled.is_set():
            return
        self._steps = asyncio.create_task(self._take_steps(), name="build steps")
        await asyncio.wait([self._steps])
        self._archive.unlink(missing_ok=True)
        self._bench.ask_for_reset()

    async def _take_steps(self) -> None:
        seconds = self.order["timeout"]
        try:
            kind = await self._bench.occupy()
            try:
                async with asyncio.timeout(seconds):
                    self._sha256 = await self._make(kind)
            except TimeoutError:
                advice = "To allow more, annotate the Package or Environment with fissile.dev/build-timeout."
                raise BuildFailed("Timeout", f"the build took over {seconds:g} s and was ended. {advice}") from None
            self._bench.ask_for_reset()
            self._phase = "packed"
            url = await self.link
            self._phase = "uploading"
            await self._in_thread(lambda: transfer.upload(self._archive, url, self._cancelled))
            self._phase = "stored"
        except BuildFailed as failed:
            self._fail(failed.reason, str(failed))
        except OSError as error:
            self._fail("DiskError", f"could not use the build's files: {error}")
        except Exception as error:
            log.exception("a build failed unexpectedly")
            self._fail(type(error).__name__, repr(error))

    async def _make(self, kind: str) -> str:
        order, bench = self.order, self._bench
        source = f"{order['package'][:100]}-{secrets.token_hex(3)}"
        await self._in_thread(lambda: self._place(source))
        if order["authority"]:
            bench.write(shell.AUTHORITY, f"{order['authority']}\n")
        job = shell.job(bench.seen_as, source, order["command"], order["variables"], bool(order["authority"]))
        result = await bench.run(kind, source, job, self._log)
        # Runtimes that were made for Fission expect a folder.
        zip_lone_file = kind == "fission" and not order["keep_archive"]
        credentials = redaction.credentials(order["variables"])
        sha256 = await self._in_thread(
            lambda: packing.pack(result, self._archive, credentials, self._cancelled, zip_lone_file=zip_lone_file)
        )
        self._log.say(f"built an archive of {self._archive.stat().st_size:,} bytes")
        return sha256

    def _place(self, name: str) -> None:
        program = next(iter(self.order["command"]), "")
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=self._bench.staging) as staging:
            source, stored = self.order["source"], self.order.get("source_is_stored", False)
            fetched = transfer.fetch_source(source, Path(staging), program, self._cancelled, stored=stored)
            fetched.rename(self._bench.folder / name)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """Even when cancelled it waits for the thread, which would otherwise write into the next build's folder."""
        thread = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            self._cancelled.set()
            await asyncio.gather(thread, return_exceptions=True)
            raise

    def _fail(self, reason: str, message: str) -> None:
        self._log.say(message)
        self._phase, self._reason = "failed", reason
