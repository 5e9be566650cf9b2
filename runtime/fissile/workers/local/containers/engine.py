"""The container engine, podman or docker, which runs the images that are not built in."""

import asyncio
import functools
import json
import math
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fissile.agent.runtime.listeners import LISTENER
from fissile.model.resources.function import FDK_SOCKET_DIR, FDK_USER
from fissile.protocol.gateway import SOCKET, SOCKET_VARIABLE
from fissile.workers.base import Unrunnable
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.process import Launch
from fissile.workers.local.sandbox import allowlist, mounts
from fissile.workers.local.variables import expand
from fissile.workers.local.work_dirs import WorkerDirs

PROGRAMS = ("podman", "docker")
_API_DIR = "/run/fissile-api"
_MARKER = "container-engine"
PROXY_IMAGE = "localhost/fissile-port-proxy:empty"  # its files are this machine's, mounted
_PROXY = Path(__file__).with_name("portproxy.py")
_PROXY_WRAPPER = '%s & until [ -e %s ]; do kill -0 $! 2>/dev/null || exit 125; sleep 0.02; done; exec "$@"'
# Variables that would change what the engine's own client does.
_CLIENT_VARIABLES = re.compile(
    r"(LD|DYLD|DOCKER|_?CONTAINERS?|PODMAN|BUILDAH|CONMON|XDG|BASH|DBUS|GCONV|GLIBC)_.*"
    r"|STORAGE_(DRIVER|OPTS)|GO(DEBUG|GC|MAXPROCS|MEMLIMIT|TRACEBACK)|(BASH|SHELL)OPTS|PS4|ENV|PATH|HOME|TMPDIR|.*_PROXY",
    re.IGNORECASE,
)
# Only the engine's client gets these, and not the shells that start it.
_WITH_VARIABLES = (
    "import json, os, sys; os.execve(sys.argv[2], sys.argv[2:], os.environ | json.load(open(sys.argv[1])))"
)


@dataclass(frozen=True)
class Engine:
    program: str

    @classmethod
    def find(cls, image: str) -> "Engine":
        if program := next(filter(None, map(shutil.which, PROGRAMS)), None):
            return cls(program)
        raise Unrunnable(
            "NoContainerEngine",
            f"the image {image} is not a built-in environment, so it needs podman or docker; install one of them",
        )

    @property
    def is_podman(self) -> bool:
        return Path(self.program).name == "podman"

    def shares_sockets(self) -> bool:
        """The first use blocks. An engine in a virtual machine does not, so a port has to be published."""
        return sys.platform == "linux" and (self.is_podman or not _is_docker_desktop(self.program))

    def launch(
        self, spec: LaunchSpec, folders: WorkerDirs, variables: Mapping[str, str], port: int, writable: mounts.Volumes
    ) -> Launch:
        """Blocks. The client gets the node's variables, which it needs, and the container gets none of them.

        The container's port is published at `port`. With none, a proxy serves it at LISTENER in the sockets folder.
        """
        container, name = spec.container, _container_name(folders.root)
        (folders.root / _MARKER).write_text(self.program)
        options = [f"--name={name}", "--security-opt=no-new-privileges"]
        before: list[str] = []
        if spec.is_fdk:
            options += _fdk_options(folders)
        elif port:
            options.append(f"--publish=127.0.0.1:{port}:{spec.port}")
        else:
            before = self._proxy_wrapper(spec.port, folders)
            options.append(f"--network=container:{_proxy_name(name)}")
        if self.shares_sockets():
            folders.api.mkdir()
            folders.api.chmod(0o755)
            options += [f"--volume={folders.api}:{_API_DIR}:ro,Z", f"--env={SOCKET_VARIABLE}={_API_DIR}/{SOCKET}"]
        if self.is_podman:
            options.append("--http-proxy=false")
        if policy := {"Always": "always", "Never": "never"}.get(str(container.get("imagePullPolicy"))):
            options.append(f"--pull={policy}")
        if spec.memory:
            options += [f"--memory={spec.memory}", f"--memory-swap={spec.memory}"]
        if spec.cpu:
            options.append(f"--cpus={min(max(math.ceil(spec.cpu * 100) / 100, 0.01), os.cpu_count() or 1)}")
        if spec.has_code:
            # `Z` lets this container alone read the folder where SELinux is on.
            options.append(f"--volume={folders.code}:{mounts.CODE}:Z")
        if spec.has_code or spec.has_mounts:
            options += [
                f"--volume={folders.secrets}:{mounts.SECRETS}:ro,Z",
                f"--volume={folders.configs}:{mounts.CONFIGS}:ro,Z",
            ]
        options += [f"--volume={path}:{place}:z" for path, place in writable.items()]
        if folder := container.get("workingDir"):
            options.append(f"--workdir={folder}")
        command = [expand(word, variables) for word in [*container.get("command", ()), *container.get("args", ())]]
        if container.get("command"):
            options.append(f"--entrypoint={command.pop(0)}")
        launcher, passed = _pass_variables(variables, folders.root)
        image = self._qualified(container["image"])
        run = [*before, *launcher, self.program, "run", *options, *passed, image, *command]
        return Launch(run, dict(os.environ), folders.root, cleanup=self._remove_command(name, has_proxy=bool(before)))

    def ran_out_of_memory(self, folders: WorkerDirs) -> bool:
        """Blocks."""
        return self._run("inspect", "--format={{.State.OOMKilled}}", _container_name(folders.root)) == "true"

    def pid_of(self, folders: WorkerDirs) -> int:
        """Blocks. The id of the container's first process, or 0 if that is none of this machine's."""
        pid = self.shares_sockets() and self._run("inspect", "--format={{.State.Pid}}", _container_name(folders.root))
        return int(pid) if pid and pid.isdecimal() else 0

    def handles_sigterm(self, folders: WorkerDirs) -> bool:
        """Blocks. A container's first process never sees a signal that it has no handler for, so none is waited for."""
        pid = self._run("inspect", "--format={{.State.Pid}}", _container_name(folders.root))
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text() if self.shares_sockets() else ""
            if masks := re.findall(r"^Sig(?:Cgt|Blk):\s*(\w+)", status, re.MULTILINE):
                # An init process such as tini has no handler either: it waits for signals in a system call.
                waits = "sigtimedwait" in Path(f"/proc/{pid}/wchan").read_text()
                return waits or any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)
        return pid is not None

    def delete_files(self, folders: WorkerDirs) -> None:
        """Blocks. What a rootless container's own user has written, the node's cannot delete."""
        if self.is_podman and folders.code.exists():
            self._run("unshare", "rm", "-rf", str(folders.root))

    def _proxy_wrapper(self, port: int, folders: WorkerDirs) -> list[str]:
        """A command that starts the port's proxy, and then runs its own arguments."""
        if self._run("image", "inspect", "--format=.", PROXY_IMAGE) is None:
            tarfile.open(empty := folders.root / "empty.tar", "w").close()
            self._run("import", str(empty), PROXY_IMAGE)
        folders.sockets.chmod(0o777)  # the folder above keeps this machine's other users out
        python, ready = Path(getattr(sys, "_base_executable", sys.executable)).resolve(), "ready"
        proxy = [
            *(self.program, "run", f"--name={_proxy_name(_container_name(folders.root))}", "--pull=never"),
            *("--read-only", "--cap-drop=ALL", "--cap-add=NET_ADMIN", "--cap-add=DAC_OVERRIDE"),
            *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
            *(f"--volume={path.resolve()}:{path}:ro" for path in _needed_by(python)),
            *(f"--volume={folders.sockets}:{mounts.SOCKETS}", f"--entrypoint={python}", PROXY_IMAGE),
            *("-I", "-S", str(_PROXY), str(port), f"{mounts.SOCKETS}/{LISTENER}", f"{mounts.SOCKETS}/{ready}"),
        ]
        return ["/bin/sh", "-c", _PROXY_WRAPPER % (shlex.join(proxy), shlex.quote(str(folders.sockets / ready))), "run"]

    def _qualified(self, image: str) -> str:
        """A bare name means Docker Hub in Kubernetes, but podman would want to ask."""
        host, slash, _ = image.partition("/")
        if not self.is_podman or (slash and ("." in host or ":" in host or host == "localhost")):
            return image
        local = f"localhost/{image}"
        return local if self._run("image", "exists", local) is not None else f"docker.io/{image}"

    def _remove_command(self, name: str, *, has_proxy: bool) -> list[str]:
        if self.is_podman:
            options, names = ["--time=0", "--depend"], [_proxy_name(name) if has_proxy else name]
        else:
            options, names = [], [name, *([_proxy_name(name)] if has_proxy else [])]
        return [self.program, "rm", "--force", "--volumes", *options, *names]

    def _run(self, *arguments: str) -> str | None:
        return _output_of([self.program, *arguments])


def remove_leftovers(workers: Path) -> None:
    """Blocks. Removes the containers of the workers whose folders an earlier node left behind."""
    for marker in workers.glob(f"*/{_MARKER}"):
        if (program := Path(marker.read_text()).name) in PROGRAMS:
            for has_proxy in (False, True):
                _output_of(Engine(program)._remove_command(_container_name(marker.parent), has_proxy=has_proxy))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def until_listening(port: int) -> None:
    """An engine's port forwarder accepts before the container does, and then hangs up at once."""
    while True:
        with suppress(OSError):
            async with asyncio.timeout(1):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                async with asyncio.timeout(0.25):
                    if await reader.read(1):
                        return
            except TimeoutError:
                return
            finally:
                writer.close()
        await asyncio.sleep(0.1)


def _fdk_options(folders: WorkerDirs) -> list[str]:
    folders.iofs.mkdir()
    folders.iofs.chmod(0o777)  # the worker's own folder keeps this machine's other users out
    confined = [f"--user={FDK_USER}:{FDK_USER}", "--cap-drop=ALL", "--read-only", "--tmpfs=/tmp:rw,exec,mode=1777"]
    return [*confined, f"--volume={folders.iofs}:{FDK_SOCKET_DIR}:Z"]


def _pass_variables(variables: Mapping[str, str], folder: Path) -> tuple[list[str], list[str]]:
    """What goes before the engine's command, and its options. No value is in either, as every user can read them.

    The engine's file cannot hold a line break, so it takes such values from its client's variables.
    """
    via_client = {name: value for name, value in variables.items() if not value.isprintable() or len(value) >= 8192}
    for name in via_client:
        if _CLIENT_VARIABLES.fullmatch(name) or not re.fullmatch(r"[-.\w]+", name):
            hint = "rename it, or put its value on one line of under 8,192 characters"
            raise Unrunnable("InvalidVariable", f"the container engine cannot pass the variable {name!r}; {hint}")
    lines = "".join(f"{name}={value}\n" for name, value in variables.items() if name not in via_client)
    (file := folder / "variables").write_text(lines, encoding="utf-8")
    if not via_client:
        return [], [f"--env-file={file}"]
    (rest := folder / "variables.json").write_text(json.dumps(via_client))
    launcher = [sys.executable, "-I", "-S", "-c", _WITH_VARIABLES, str(rest)]
    return launcher, [f"--env-file={file}", *(f"--env={name}" for name in via_client)]


def _needed_by(python: Path) -> list[Path]:
    paths = {*allowlist.programs([str(python)]), Path("/etc/ld.so.cache")}
    outermost = (path for path in paths if paths.isdisjoint(path.parents) and not path.is_relative_to("/sys"))
    return sorted(path for path in outermost if os.access(path, os.R_OK) and ":" not in str(path.resolve()))


@functools.cache
def _is_docker_desktop(program: str) -> bool:
    return _output_of([program, "info", "--format={{.OperatingSystem}}"]) == "Docker Desktop"


def _proxy_name(container: str) -> str:
    return f"{container}-proxy"


def _container_name(folder: Path) -> str:
    return f"fissile-{folder.name}"


def _output_of(command: list[str]) -> str | None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
