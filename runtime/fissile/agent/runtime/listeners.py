"""Identifies a listening socket. A restarted server has the same address, but has lost the function."""

import os
from collections.abc import Iterator

from fissile.http.sockets import Address

_LISTENING = b"0A"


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


def _listeners(table: str, port: int) -> Iterator[str]:
    # Listeners come first. Small reads spare the kernel a walk through every connection after them.
    try:
        with open(f"/proc/net/{table}", "rb", buffering=160) as rows:  # noqa: PTH123
            rows.readline()
            for row in rows:
                columns = row.split()
                if columns[3] == _LISTENING and columns[1].endswith(b":%04X" % port):
                    yield f"{table}:{columns[9].decode()}"
    except OSError:
        return
