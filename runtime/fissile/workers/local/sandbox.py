"""A bubblewrap sandbox: Fission's absolute paths, and no sight of the node's state or of other workers.

The rest of the machine is there, read-only, as the interpreters may be installed anywhere. The network is shared.
"""

import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fissile.workers.local.folders import Folders

CODE, SECRETS, CONFIGS, SOCKETS, SCRATCH = "/userfunc", "/secrets", "/configs", "/run/fissile", "/tmp"

# /run holds the sockets of container engines and of the user's session, which lead out of any sandbox.
_REPLACED = tuple(map(Path, ("/proc", "/dev", "/run", SCRATCH, CODE, SECRETS, CONFIGS)))
# What name look-ups and NixOS keep there.
_KEPT_FROM_RUN = ("/etc/resolv.conf", "/run/current-system")
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")


class NoSandbox(Exception):
    """Says why."""


@dataclass(frozen=True)
class Sandbox:
    program: str
    home: Path

    @classmethod
    def find(cls, home: Path) -> "Sandbox":
        """Tries one out, as many containers and some distributions forbid the namespaces that it needs."""
        if not (program := shutil.which("bwrap")):
            raise NoSandbox("install bubblewrap to change that" if sys.platform == "linux" else "that needs Linux")
        try:
            command = [program, *_machine(), *_ISOLATION, "/bin/sh", "-c", ":"]
            trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoSandbox(f"bubblewrap does not work here: {error}") from None
        if trial.returncode:
            raise NoSandbox(f"bubblewrap does not work here: {trial.stderr.decode(errors='replace').strip()}")
        return cls(program, home)

    def wrap(
        self, command: Sequence[str], folders: Folders, needed: Iterable[Path], writable: Mapping[Path, str]
    ) -> list[str]:
        """`needed` stays readable even if it lies in a place that is hidden."""
        arguments = [self.program, *_machine(writable.values()), *_ISOLATION, "--bind", str(folders.scratch), SCRATCH]
        if not any(self.home.is_relative_to(place) for place in _REPLACED):
            arguments += ["--tmpfs", str(self.home)]
        kept = {*needed, *map(Path, _KEPT_FROM_RUN)}
        for path in sorted(kept | {path.resolve() for path in kept}):
            if path not in (*_REPLACED, self.home) and any(map(path.is_relative_to, (*_REPLACED, self.home))):
                arguments += ["--ro-bind-try", str(path), str(path)]
                if self.home.is_relative_to(path):
                    arguments += ["--tmpfs", str(self.home)]
        if "--tmpfs" in arguments:
            arguments += ["--remount-ro", str(self.home)]
        return [
            *arguments,
            *("--bind", str(folders.code), CODE),
            *("--ro-bind", str(folders.secrets), SECRETS),
            *("--ro-bind", str(folders.configs), CONFIGS),
            *("--bind", str(folders.sockets), SOCKETS),
            *(word for path, place in writable.items() for word in ("--bind", str(path), place)),
            *("--remount-ro", "/", "--chdir", SCRATCH, "--"),
            *command,
        ]


def _machine(left_out: Collection[str] = ()) -> list[str]:
    """The root's entries one by one, because new folders cannot be made in a read-only root."""
    arguments = []
    for entry in sorted(Path("/").iterdir()):
        if entry in _REPLACED or str(entry) in left_out:
            continue
        if entry.is_symlink():
            arguments += ["--symlink", str(entry.readlink()), str(entry)]
        elif entry.is_dir():
            arguments += ["--ro-bind-try", str(entry), str(entry)]
    return arguments
