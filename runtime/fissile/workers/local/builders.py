"""Builders on one machine. Each is used for one build; its namespace's cache is kept in the node's home."""

import asyncio
import hashlib
import os
import re
import shlex
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from fissile.agent.builds import shell
from fissile.agent.builds.core import BuilderAgent
from fissile.agent.builds.workspace import POLL_SECONDS, BuildWorkspace
from fissile.environments import catalog
from fissile.environments.catalog import MissingInterpreter
from fissile.protocol.agent import AgentUnreachable
from fissile.protocol.builds import BuilderControl
from fissile.workers.base import Unrunnable, Worker
from fissile.workers.local.build_caches import BuildCaches
from fissile.workers.local.process import Launch
from fissile.workers.local.sandbox.bubblewrap import Sandbox
from fissile.workers.local.work_dirs import WorkDirs
from fissile.workers.local.worker import LocalWorker
from fissile.workers.local.workers import LocalWorkers

_PLAIN = re.compile(r"[\w./+@-]+")
SHARED = Path("/var/tmp")
CACHES = "build-caches"  # in the home, or in its `build_root`


class LocalBuilder(LocalWorker):
    builder: BuilderAgent | None = None  # once it has started

    @property
    def ready(self) -> bool:
        return self.started and not (self.stopping or self.ended or self.error)

    async def _launch(self, variables: dict[str, str]) -> Launch:
        spec, folders = self.launch_spec, self._folders
        # A container's files may belong to another user than a process's do.
        caches = self._host.build_root / CACHES
        cache = caches / self.group.namespace / ("images" if self._engine else "builtin")
        caches.mkdir(mode=0o700, exist_ok=True)
        cache.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o777)
        mounts = {folders.code: shell.PACKAGES, cache: shell.CACHE}
        packages, cache_seen_as = (str(mounts[path] if self._is_contained else path) for path in mounts)
        variables = variables | {"FISSILE_BUILD_CACHE": cache_seen_as}
        if self._engine:
            return await asyncio.to_thread(self._engine.launch, spec, folders, variables, self._port, mounts)
        programs = self._write_programs()
        search = [str(Path("/tmp", programs.name) if self._is_contained else programs)]
        if python := self._host.commands.get(spec.builtin or ""):
            search.append(str(Path(python[0]).parent))
        variables["PATH"] = os.pathsep.join([*search, variables.get("PATH") or os.environ.get("PATH", os.defpath)])
        return self._host.launch(shell.loop_command(packages), spec, folders, variables, mounts)

    def _write_programs(self) -> Path:
        """A folder with `build` in it, as a builder's image has one."""
        programs = self._folders.scratch / "bin"
        programs.mkdir()
        command = shlex.join(_build_command(self.launch_spec.builtin or ""))
        (programs / "build").write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        (programs / "build").chmod(0o755)
        return programs

    async def _listening(self) -> None:
        folders = self._folders
        seen_as = Path(shell.PACKAGES) if self._is_contained else folders.code
        workspace = BuildWorkspace(
            folder=folders.code,
            seen_as=seen_as,
            private=folders.staging,
            staging=folders.staging,
            layers=self._host.build_root / CACHES / self.group.namespace / "layers",
            address=self._upstream,
        )
        while not workspace.ready_kind():
            await asyncio.sleep(POLL_SECONDS)
        self.builder = BuilderAgent(workspace)

    async def _clean_up(self) -> None:
        if self.builder:
            await self.builder.close()
        await super()._clean_up()


class LocalBuilders(LocalWorkers):
    """Builders as local workers. It runs beside the node's other workers, and knows nothing of them."""

    _worker_type = LocalBuilder

    @cached_property
    def _caches(self) -> BuildCaches:
        host = self._host
        return BuildCaches(lambda: host.build_root / CACHES, lambda name: host.work_dirs.folders(name))

    def builder(self, worker: Worker) -> BuilderControl:
        local = self._workers.get(worker.key)
        if not isinstance(local, LocalBuilder) or local.ended or not local.builder:
            raise AgentUnreachable(f"builder {worker.name} has gone")
        return local.builder

    async def _prepare(self, builtin: str) -> None:
        await asyncio.to_thread(_build_command, builtin)
        if (found := catalog.find(builtin.removesuffix("-builder"))) and found.name == "python":
            self._host.commands[builtin] = [found.python()]

    def _clean_up_earlier_run(self) -> None:
        host = self._host
        # A sandbox gives builds plain paths of its own, and hides only the home from functions.
        if not isinstance(host.sandbox, Sandbox):
            host.build_root = build_root(host.home)
        host.work_dirs = WorkDirs(host.build_root / "builders")
        super()._clean_up_earlier_run()

    async def _supervise(self, worker: LocalWorker) -> None:
        with self._caches.using(worker.group.namespace):
            await super()._supervise(worker)

    async def prune(self) -> NoReturn:
        """The node's other workers prune all the logs."""
        await self._caches.run()


def _build_command(builtin: str) -> list[str]:
    if not builtin.endswith("-builder") or not (found := catalog.find(builtin.removesuffix("-builder"))):
        raise Unrunnable("InvalidImage", f"{builtin} is a runtime, not a builder; name builtin:{builtin}-builder")
    try:
        return found.build_command()
    except MissingInterpreter as error:
        raise Unrunnable("MissingInterpreter", str(error)) from None


def build_root(home: Path) -> Path:
    """Where builds with no sandbox keep their files: the home if its path is plain, or else a private folder.

    make, and so node-gyp, mkmf and autotools, cannot work below a path with a space or a shell character. They
    resolve links, so the files themselves have to be elsewhere.
    """
    if _PLAIN.fullmatch(str(home)):
        return home
    name = "fissile-builds-" + hashlib.sha256(os.fsencode(home)).hexdigest()[:12]
    for parent in (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"), SHARED):
        folder = parent.resolve() / name
        if _PLAIN.fullmatch(str(folder)):
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # In a shared folder, another user could have made it first.
                found = folder.lstat()
                if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
                    return folder
    return home
