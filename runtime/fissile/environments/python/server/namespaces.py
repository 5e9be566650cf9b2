"""Gives a forked worker what bubblewrap gives any other: its own mounts, processes and IPC, and no capabilities.

The worker's folders are below the fork server's own. They are mounted over those, which hides all its siblings'.
"""

import ctypes
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path

_libc = ctypes.PyDLL(None, use_errno=True)  # Its calls keep the interpreter's lock, as a fork must.

# Linux numbers its newer system calls alike on all architectures.
_CLONE3 = 435
_NEW_MOUNTS, _NEW_IPC, _NEW_PIDS = 0x20000, 0x8000000, 0x20000000
_NOSUID, _NODEV, _NOEXEC, _BIND, _RECURSIVE, _SLAVE = 2, 4, 8, 0x1000, 0x4000, 0x80000
_READ_ONLY, _REMOUNT = 1, 0x20
_DROP_BOUND, _CAPABILITY_VERSION = 24, 0x20080522

_Arguments, _Header, _Sets = ctypes.c_uint64 * 8, ctypes.c_uint32 * 2, ctypes.c_uint32 * 6


class Sandbox:
    """The fork server's sandbox, as each worker is to have it."""

    def __init__(self) -> None:
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
        escaped = re.compile(rb"\\([0-7]{3})")
        points = {os.fsdecode(escaped.sub(lambda code: bytes([int(code[1], 8)]), line.split()[4])) for line in lines}
        # What bubblewrap put in these, such as a mounted folder or a read-only /proc/sys, goes into the worker's too.
        self._inside = {place: list(_entries(place, points)) for place in ("/tmp", "/dev/shm")}
        self._inside["/proc"] = [(point, "cover") for point in sorted(points) if Path(point).parent == Path("/proc")]
        status = Path("/proc/self/status").read_text(encoding="utf-8")
        bound = int(status.partition("CapBnd:")[2].split()[0], 16)
        self._bound = [number for number in range(bound.bit_length()) if bound >> number & 1]

    def enter(self, mounts: list[tuple[str, str, bool]], memory: int) -> None:
        """Call it in a child from `clone`. Each mount is a source, its place, and whether it is writable."""
        _mount("", "/", "", _RECURSIVE | _SLAVE)
        hidden = [source for source, _, _ in mounts]
        hidden += [path for entries in self._inside.values() for path, kind in entries if kind in _MOUNTED]
        opened = {path: os.open(path, os.O_PATH) for path in hidden}
        _mount("proc", "/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
        _mount("devpts", "/dev/pts", "devpts", _NOSUID | _NOEXEC, "newinstance,ptmxmode=0666,mode=620")
        _mount("tmpfs", "/dev/shm", "tmpfs", _NOSUID | _NODEV, f"mode=755,size={memory}" if memory else "mode=755")
        for source, place, is_writable in mounts:
            _mount(f"/proc/self/fd/{opened[source]}", place, "", _BIND)
            if not is_writable:
                _mount("", place, "", _BIND | _REMOUNT | _READ_ONLY | _NOSUID | _NODEV | _noexec(place))
        for entries in self._inside.values():
            for path, kind in entries:
                _restore(path, kind, opened.get(path))
        for descriptor in opened.values():
            os.close(descriptor)
        for number in self._bound:
            _check(_libc.prctl(_DROP_BOUND, *map(ctypes.c_ulong, (number, 0, 0, 0))), "prctl")
        _check(_libc.capset(_Header(_CAPABILITY_VERSION, 0), _Sets()), "capset")


def clone() -> int:
    """`fork`, into new namespaces. It runs no fork hooks, so the process must have one thread."""
    arguments = _Arguments(_NEW_MOUNTS | _NEW_IPC | _NEW_PIDS, 0, 0, 0, signal.SIGCHLD)
    words = _CLONE3, ctypes.addressof(arguments), ctypes.sizeof(arguments)
    return _check(_libc.syscall(*map(ctypes.c_long, words)), "clone3")


_MOUNTED = ("cover", "mounted folder", "mounted file")


def _entries(folder: str, points: set[str]) -> Iterator[tuple[str, str]]:
    """Each path below it with its kind, down to the mounts. A link's kind is its target, after a NUL."""
    for path in sorted(Path(folder).iterdir()):
        if str(path) in points:
            yield str(path), "mounted folder" if path.is_dir() else "mounted file"
        elif path.is_symlink():
            yield str(path), f"\0{path.readlink()}"
        elif path.is_dir():
            yield str(path), "folder"
            yield from _entries(str(path), points)


def _restore(path: str, kind: str, mounted: int | None) -> None:
    if kind.startswith("\0"):
        os.symlink(kind[1:], path)  # noqa: PTH211 (a Path writes to more of the shared pages)
    elif kind.endswith("folder"):
        os.mkdir(path, 0o755)  # noqa: PTH102
    elif kind.endswith("file"):
        os.mknod(path, 0o444)
    if mounted is not None:
        _mount(f"/proc/self/fd/{mounted}", path, "", _BIND | _RECURSIVE)


def _noexec(place: str) -> int:
    """A remount may not lift it."""
    return _NOEXEC if os.statvfs(place).f_flag & os.ST_NOEXEC else 0


def _mount(source: str, place: str, kind: str, flags: int, options: str = "") -> None:
    words = [os.fsencode(word) or None for word in (source, place, kind, options)]
    _check(_libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"mount {place}")


def _check(result: int, action: str) -> int:
    if result < 0:
        raise OSError(f"{action}: {os.strerror(ctypes.get_errno())}")
    return result
