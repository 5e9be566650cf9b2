"""The local machine: finds its sandbox, and starts a built-in environment's server on it."""

import asyncio
import itertools
import math
import os
import ssl
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from fissile.auth.keys import Keyring
from fissile.environments import catalog
from fissile.environments.catalog import BUILTINS, MissingInterpreter
from fissile.workers.base import Unrunnable
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.process import Launch
from fissile.workers.local.process_tree import WORKER_DIR_VARIABLE
from fissile.workers.local.sandbox import mounts
from fissile.workers.local.sandbox.bubblewrap import FOR_FORK_SERVER, NoSandbox, Sandbox
from fissile.workers.local.sandbox.mounts import Mounts, Volumes
from fissile.workers.local.unpacked import UnpackedCode
from fissile.workers.local.work_dirs import WorkDirs, WorkerDirs

CAN_PIN_CORES = hasattr(os, "sched_setaffinity")
BINDS_CACHE_SECONDS = 5


class Host:
    def __init__(self, home: Path, added: Mounts, *, sandboxed: bool) -> None:
        self.home = self.build_root = home
        self.work_dirs = WorkDirs(home)
        self.unpacked = UnpackedCode(lambda name: self.work_dirs.folders(name))
        self._added, self._sandboxed = added, sandboxed
        self._binds: dict[str, tuple[float, list[str]]] = {}
        self._cache = home / "environments"
        self.commands: dict[str, list[str]] = {}  # of the prepared servers, and of builders' interpreters
        self._preparing = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._turn = itertools.count()
        self.agent_keys: Callable[[str], Keyring | None] = lambda _namespace: None
        self.router_tls: ssl.SSLContext | None = None
        self.no_forks_until = 0.0  # by the loop's clock

    @cached_property
    def sandbox(self) -> Sandbox | NoSandbox:
        """The first use blocks for a moment."""
        try:
            return Sandbox.find(self.home, self._added) if self._sandboxed else NoSandbox("the sandbox is turned off")
        except NoSandbox as why:
            return why

    async def prepare(self, builtin: str) -> None:
        """The first time, some servers fetch their libraries or are compiled."""
        if builtin.endswith("-builder") or not (found := catalog.find(builtin)):
            raise Unrunnable("InvalidImage", f"{builtin} is not a runtime; choose from {', '.join(BUILTINS)}")
        async with self._preparing[builtin]:
            if builtin not in self.commands:
                try:
                    self.commands[builtin] = await asyncio.to_thread(found.server_command, self._cache)
                except MissingInterpreter as error:
                    raise Unrunnable("MissingInterpreter", str(error)) from None

    def launch(
        self,
        command: list[str],
        spec: LaunchSpec,
        folders: WorkerDirs,
        variables: dict[str, str],
        writable: Volumes,
        *,
        forks: bool = False,
    ) -> Launch:
        variables = self.variables(folders, variables)
        if forks:  # Each worker writes its own mark over this one.
            variables[WORKER_DIR_VARIABLE] = str(folders.of_fork("-" * 8).root)
        if isinstance(box := self.sandbox, Sandbox):
            binds = [*self._bind_arguments(box, command, spec), *(FOR_FORK_SERVER if forks else ())]
            command = box.wrap(command, variables, binds, folders, self.work_dirs.network, writable, spec.memory)
            variables = {WORKER_DIR_VARIABLE: variables[WORKER_DIR_VARIABLE]}
        return Launch(command, variables, folders.scratch, cores=self.cores(spec.cpu))

    def variables(self, folders: WorkerDirs, given: dict[str, str]) -> dict[str, str]:
        """All that a server starts with."""
        places = [str(path) for path in (folders.sockets, folders.secrets, folders.configs, folders.scratch)]
        if isinstance(self.sandbox, Sandbox):
            places = [mounts.SOCKETS, mounts.SECRETS, mounts.CONFIGS, mounts.SCRATCH]
        sockets, secrets, configs, scratch = places
        defaults = {
            "PATH": os.environ.get("PATH", os.defpath),  # where handlers find this machine's programs
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "HOME": scratch,
            "TMPDIR": scratch,
        }
        fixed = {
            "FISSILE_SOCKET_DIR": sockets,
            "FISSILE_SECRETS_DIR": secrets,
            "FISSILE_CONFIGS_DIR": configs,
            WORKER_DIR_VARIABLE: str(folders.root),
        }
        return defaults | given | fixed

    def _bind_arguments(self, box: Sandbox, command: list[str], spec: LaunchSpec) -> list[str]:
        """Cached only briefly, as the machine gains programs while the node runs."""
        builtin, now = spec.builtin or "", time.monotonic()
        until, binds = self._binds.get(builtin, (0, []))
        if now >= until:
            command = self.commands.get(builtin, command)
            binds = box.bind_arguments(command, [self._cache], for_builds=builtin.endswith("-builder"))
            self._binds[builtin] = now + BINDS_CACHE_SECONDS, binds
        return binds

    def cores(self, limit: float) -> list[int]:
        """Workers take turns at the cores, so that limited ones do not all share the first."""
        if not limit or not CAN_PIN_CORES:
            return []
        cores, first = sorted(os.sched_getaffinity(0)), next(self._turn)
        return [cores[(first + step) % len(cores)] for step in range(min(math.ceil(limit), len(cores)))]
