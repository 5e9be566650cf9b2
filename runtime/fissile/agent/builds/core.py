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
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from fissile.agent.builds import layers, packing, shell, transfer
from fissile.agent.builds.log import BuildLog, credentials_in, redactor
from fissile.agent.builds.workspace import BuildWorkspace
from fissile.protocol.builds import FRESH_VARIABLE, BuildFailed, BuildRequest, BuildState, Phase

log = logging.getLogger(__name__)

T = TypeVar("T")


class BuilderAgent:
    def __init__(self, workspace: BuildWorkspace) -> None:
        self.workspace = workspace
        self._build: _Build | None = None
        self._task: asyncio.Task[None] | None = None

    async def build(self, request: BuildRequest) -> BuildState | None:
        if not self._find(request["id"]):
            self._replace(_Build(request, self.workspace))
        return await self.progress(request["id"])

    async def progress(self, build: str) -> BuildState | None:
        found = self._find(build)
        return found.state() if found else None

    async def upload(self, build: str, url: str) -> BuildState | None:
        if (found := self._find(build)) and not found.upload_url.done():
            found.upload_url.set_result(url)
        return await self.progress(build)

    async def discard(self, build: str) -> None:
        if self._find(build):
            self._replace(None)

    async def close(self) -> None:
        """Returns once no thread of a build writes to the folders."""
        self._replace(None)
        if self._task:
            await asyncio.wait([self._task])

    def _find(self, build: str) -> "_Build | None":
        return self._build if self._build and self._build.request["id"] == build else None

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
    def __init__(self, request: BuildRequest, workspace: BuildWorkspace) -> None:
        self.request, self._workspace = request, workspace
        self.upload_url: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._log = BuildLog(redactor(request["variables"], request["authority"], request.get("private", ())))
        self._archive = workspace.private / "deployment"
        self._sha256 = self._reason = ""
        self._is_file = False
        self._phase: Phase = "running"
        self._cancelled = threading.Event()
        self._steps: asyncio.Task[None] | None = None

    def state(self) -> BuildState:
        return {
            "id": self.request["id"],
            "phase": self._phase,
            "log": self._log.text,
            "log_start": self._log.start,
            "sha256": self._sha256,
            "is_file": self._is_file,
            "reason": self._reason,
        }

    def cancel(self) -> None:
        self._cancelled.set()
        if self._steps:
            self._steps.cancel()

    async def run(self) -> None:
        if self._cancelled.is_set():
            return
        self._steps = asyncio.create_task(self._run_steps(), name="build steps")
        await asyncio.wait([self._steps])
        self._archive.unlink(missing_ok=True)
        self._workspace.ask_for_reset()

    async def _run_steps(self) -> None:
        seconds = self.request["timeout"]
        try:
            kind = await self._workspace.occupy()
            try:
                async with asyncio.timeout(seconds):
                    self._sha256 = await self._build_archive(kind)
            except TimeoutError:
                advice = "To allow more, annotate the Package or Environment with fissile.dev/build-timeout."
                raise BuildFailed("Timeout", f"the build took over {seconds:g} s and was ended. {advice}") from None
            self._workspace.ask_for_reset()
            self._phase = "packed"
            url = await self.upload_url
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

    async def _build_archive(self, kind: str) -> str:
        request, workspace = self.request, self._workspace
        source = f"{request['package'][:100]}-{secrets.token_hex(3)}"
        await self._in_thread(lambda: self._fetch_source(source))
        if request["authority"]:
            workspace.write(shell.CA_FILE, f"{request['authority']}\n")
        credentials = credentials_in(request["variables"])
        with ExitStack() as stack:
            variables, held = request["variables"] | request.get("settings", {}), None
            if request.get("layered"):
                fresh = variables.get(FRESH_VARIABLE) == "1"
                held = layers.Layers(workspace.layers, workspace.folder / layers.FOLDER, credentials, fresh=fresh)
                stack.callback(held.close)
                variables["FISSILE_BUILD_LAYER"] = str(workspace.seen_as / layers.FOLDER)
                variables["FISSILE_BUILD_LAYERS"] = " ".join(held.keys)
            job = shell.job(workspace.seen_as, source, request["command"], variables, bool(request["authority"]))
            result = await workspace.run(kind, source, job, self._log)
            # Runtimes that were made for Fission expect a folder.
            zip_lone_file = kind == "fission" and not request["keep_archive"]
            self._is_file = result.is_file() and not zip_lone_file
            inputs = result, self._archive, credentials, self._cancelled
            sha256 = await self._in_thread(lambda: packing.pack(*inputs, zip_lone_file=zip_lone_file, layers=held))
        self._log.say(f"built an archive of {self._archive.stat().st_size:,} bytes")
        return sha256

    def _fetch_source(self, name: str) -> None:
        program = next(iter(self.request["command"]), "")
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=self._workspace.staging) as staging:
            source, stored = self.request["source"], self.request.get("source_is_stored", False)
            fetched = transfer.fetch_source(source, Path(staging), program, self._cancelled, stored=stored)
            fetched.rename(self._workspace.folder / name)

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
