"""A bubblewrap sandbox: Fission's absolute paths, and of the machine's files only an allow-list.

The network is shared.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fissile.workers.base import Unrunnable
from fissile.workers.local.sandbox import allowlist, mounts
from fissile.workers.local.sandbox.mounts import CODE, CONFIGS, NETWORK, SCRATCH, SECRETS, SOCKETS, Access, Mounts
from fissile.workers.local.work_dirs import WorkerDirs

SHARED_MEMORY = "/dev/shm"
# Programs replace these as the network changes, which a mount of the file itself would not follow.
NETWORK_FILES = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")
# A fork server makes each worker's namespaces, and gives up both capabilities there. Being the first process, it has an
# id that no worker has, by which OpenSSL notices a fork.
FOR_FORK_SERVER = ("--as-pid-1", "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP")


class NoSandbox(Exception):
    """This machine cannot run a sandbox. The message says why."""


@dataclass(frozen=True)
class Sandbox:
    program: str
    home: Path
    added: Mounts
    can_size: bool  # a tmpfs, from bubblewrap 0.7

    @classmethod
    def find(cls, home: Path, added: Mounts) -> "Sandbox":
        """Tries one out, as many containers and some distributions forbid the namespaces that it needs."""
        if not (program := shutil.which("bwrap")):
            raise NoSandbox("install bubblewrap to change that" if sys.platform == "linux" else "that needs Linux")
        for sized in (["--size", "4096"], []):
            options = ["--ro-bind", "/", "/", *_ISOLATION, *sized, "--tmpfs", SHARED_MEMORY]
            command = [program, *options, "/bin/sh", "-c", ":"]
            try:
                trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
            except (OSError, subprocess.TimeoutExpired) as error:
                raise NoSandbox(f"bubblewrap does not work here: {error}") from None
            if not trial.returncode:
                return cls(program, home, added, can_size=bool(sized))
        raise NoSandbox(f"bubblewrap does not work here: {trial.stderr.decode(errors='replace').strip()}")

    def bind_arguments(self, command: Sequence[str], needed: Iterable[Path], *, for_builds: bool) -> list[str]:
        """Blocks. The arguments for the machine's files. `needed` is readable even in the home."""
        settings = allowlist.settings(for_builds=for_builds)
        named = allowlist.named_for_builds(os.environ) if for_builds else []
        layers: list[tuple[Iterable[Path], Access]] = [
            ([*allowlist.programs(command), *settings, *named, *needed], "ro"),
            (allowlist.private_among(settings), "hidden"),
            (self.added.readable, "ro"),
            (self.added.writable, "rw"),
            ([self.home, *self.added.hidden], "hidden"),
        ]
        copies = {str(file): f"{NETWORK}/{file.name}" for file in NETWORK_FILES}
        return mounts.arguments(((path, access) for paths, access in layers for path in paths), copies)

    def wrap(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        binds: Sequence[str],
        folders: WorkerDirs,
        network: Path,
        writable: mounts.Volumes,
        memory: int,
    ) -> list[str]:
        """`network` is kept by `copy_network_files`. Of the folders in memory, only SHARED_MEMORY is writable."""
        if any("\0" in name + value for name, value in variables.items()):
            raise Unrunnable("InvalidVariable", "a variable holds a null byte; remove it")
        options = [
            *_ISOLATION,
            # Such as LD_PRELOAD must not act on what starts the sandbox.
            *(word for name, value in variables.items() for word in ("--setenv", name, value)),
            *(("--size", str(memory)) if memory and self.can_size else ()),
            *("--tmpfs", SHARED_MEMORY),
            *("--bind", str(folders.scratch), SCRATCH),
            *binds,
            *("--ro-bind", str(network), NETWORK),
            *("--bind", str(folders.code), CODE),
            *("--ro-bind", str(folders.secrets), SECRETS),
            *("--ro-bind", str(folders.configs), CONFIGS),
            *("--bind", str(folders.sockets), SOCKETS),
            *(word for path, place in writable.items() for word in ("--bind", str(path), place)),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", SCRATCH),
        ]
        # In a file, as every user can read a command line.
        (file := folders.root / "sandbox").write_bytes(b"".join(os.fsencode(word) + b"\0" for word in options))
        return ["/bin/sh", "-c", 'exec "$@" 9<"$0"', str(file), self.program, "--args", "9", "--", *command]


def copy_network_files(folder: Path) -> None:
    """Updates the copies of NETWORK_FILES. One that cannot be updated stays as it is."""
    for file in NETWORK_FILES:
        with suppress(OSError):
            copy, draft, content = folder / file.name, folder / "draft", file.read_bytes()
            if not copy.exists() or copy.read_bytes() != content:
                draft.write_bytes(content)
                draft.replace(copy)
