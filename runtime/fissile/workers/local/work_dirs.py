"""Each worker's own folders, under `workers/` in the node's home."""

import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

# macOS allows 104 bytes with the closing NUL, and Linux 108.
MAX_SOCKET_PATH = 103
_LONGEST_BELOW_ROOT = len("/0123456789ab/0123456789ab/control.sock")  # a forked worker's
_OUTSIDE_PREFIX = "fissile-sockets-"


class WorkerDirs:
    """The folders of one worker."""

    def __init__(self, root: Path, sockets: Path) -> None:
        self.root, self.sockets = root, sockets
        self.code = root / "userfunc"
        self.secrets = root / "secrets"
        self.configs = root / "configs"
        self.staging = root / "staging"
        self.scratch = root / "tmp"
        self.api = sockets / "api"  # where a container finds its agent's socket
        self.iofs = root / "iofs"  # where an FDK's container makes its socket

    def of_fork(self, worker: str) -> "WorkerDirs":
        """A forked worker's folders are inside its fork server's. All such roots are of one length."""
        return WorkerDirs(self.code / worker[-8:], self.sockets / secrets.token_hex(6))

    def create(self) -> None:
        for private in (self.root, self.sockets, self.staging, self.scratch):
            private.mkdir(mode=0o700)
        # The root keeps this machine's other users out. A container may run as any user.
        for folder, mode in ((self.code, 0o777), (self.secrets, 0o755), (self.configs, 0o755)):
            folder.mkdir()
            folder.chmod(mode)

    def delete(self) -> None:
        _delete(self.root)
        _delete(self.sockets)


class WorkDirs:
    """Where those folders go. If the home's path is too long for sockets, `sockets` links to a shorter one."""

    def __init__(self, home: Path) -> None:
        self.workers = home / "workers"
        self.network = home / "network"  # sandboxes' copies of the resolver's files
        self._link = self._sockets = home / "sockets"

    def prepare(self) -> None:
        self.clear()
        self.workers.mkdir(mode=0o700, parents=True, exist_ok=True)
        if len(os.fsencode(self._link)) + _LONGEST_BELOW_ROOT <= MAX_SOCKET_PATH:
            self._link.mkdir(mode=0o700, exist_ok=True)
        else:
            self._sockets = Path(tempfile.mkdtemp(prefix=_OUTSIDE_PREFIX, dir="/tmp"))
            self._link.symlink_to(self._sockets)

    def folders(self, worker: str) -> WorkerDirs:
        # A name that cannot be guessed, so that no worker can turn its own socket into a link to another's.
        return WorkerDirs(self.workers / worker, self._sockets / secrets.token_hex(6))

    def clear(self) -> None:
        _delete(self.workers)
        _delete(self.network)
        if self._link.is_symlink():
            if (outside := self._link.readlink()).name.startswith(_OUTSIDE_PREFIX):
                _delete(outside)
            self._link.unlink()
        _delete(self._link)


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        # Handlers and archives leave read-only folders, whose entries cannot be removed.
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
