"""Opens an FDK's socket safely, in a folder that the function can write.

An FDK makes `lsnr.sock` a socket, or a link to a sibling that is one. The function could as well link it to a
socket that only the agent can reach, such as the container engine's. So the socket is opened without following
links, and is then addressed by that descriptor.
"""

import os
import stat
import weakref
from pathlib import Path

LISTENER = "lsnr.sock"


class Listener:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        weakref.finalize(self, os.close, descriptor)
        self.address = f"/proc/self/fd/{descriptor}"

    @classmethod
    def find(cls, folder: Path) -> "Listener | None":
        path = folder / LISTENER
        try:
            if path.is_symlink():
                target = path.readlink()
                if target.name != str(target):
                    return None
                path = folder / target
            found = cls(path, os.open(path, os.O_PATH | os.O_NOFOLLOW))
        except OSError:
            return None
        return found if stat.S_ISSOCK(os.fstat(found._descriptor).st_mode) else None

    def is_current(self) -> bool:
        """A restarted FDK makes a new socket."""
        try:
            return os.path.samestat(self._path.lstat(), os.fstat(self._descriptor))
        except OSError:
            return False
