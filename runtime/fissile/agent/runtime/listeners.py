"""Identifies a listening socket. A restarted server has the same address, but has lost the function."""

import itertools
import os
import socket
import stat
import struct
import weakref
from collections.abc import Iterator
from pathlib import Path

from fissile.http.sockets import Address

_LISTENING = b"0A"
LISTENER = "lsnr.sock"


def identify(address: Address) -> str | None:
    """A name for the socket that listens there now. None if there is none, or if this system does not tell."""
    if isinstance(address, str):
        try:
            found = os.stat(address)  # noqa: PTH116
        except OSError:
            return None
        return f"{found.st_ino}:{found.st_mtime_ns}"
    return next((name for table in ("tcp", "tcp6") for name in _listeners(table, address[1])), None)


def still_listens(address: Address, identity: str) -> bool:
    if isinstance(address, str):
        return identify(address) == identity
    return identity in _listeners(identity.partition(":")[0], address[1])


def on_port(port: int) -> set[str]:
    """A name for each socket that listens on that port."""
    return {row[9].decode() for row in _leading_rows() if row[1].endswith(b":%04X" % port)}


def everywhere() -> set[tuple[str, int]]:
    """The address and port of each listener in this network."""
    found = set()
    for row in _leading_rows():
        host, port = row[1].split(b":")
        packed = b"".join(struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
        found.add((socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed), int(port, 16)))
    return found


def _leading_rows() -> Iterator[list[bytes]]:
    for table in ("tcp", "tcp6"):
        yield from itertools.takewhile(lambda row: row[3] == _LISTENING, _rows(table))


def _listeners(table: str, port: int) -> Iterator[str]:
    for row in _rows(table):
        if row[3] == _LISTENING and row[1].endswith(b":%04X" % port):
            yield f"{table}:{row[9].decode()}"


def _rows(table: str) -> Iterator[list[bytes]]:
    # Listeners come first. Small reads spare the kernel a walk through every connection after them.
    try:
        with open(f"/proc/net/{table}", "rb", buffering=160) as rows:  # noqa: PTH123
            rows.readline()
            yield from map(bytes.split, rows)
    except OSError:
        return


class Listener:
    """The socket of an FDK, in a folder that the function can write.

    An FDK makes `lsnr.sock` a socket, or a link to a sibling that is one. The function could as well link it to a
    socket that only the agent can reach, such as the container engine's. So the socket is opened without following
    links, and is then addressed by that descriptor.
    """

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
