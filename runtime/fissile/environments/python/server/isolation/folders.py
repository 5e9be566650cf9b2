"""Working folders. A process has one, but on Linux a thread may split off, with the threads that it starts."""

import os
import sys
from contextvars import ContextVar
from pathlib import Path

_CLONE_FS = 0x200

_start = Path.cwd()
_home: ContextVar[Path] = ContextVar("home")


def prepare() -> None:
    """Notes the worker's first folder, which is not that of a parent that imported this."""
    global _start
    _start = Path.cwd()


def enter(folder: Path, is_shared: bool) -> None:
    """Call it on the thread that imports the function."""
    if is_shared and not _split_off():
        leave("this system gives a process only one working folder")
    else:
        os.chdir(folder)


def leave(reason: str) -> None:
    """For threads that serve several functions, none of which may find another's files under its own names."""
    print(f"{reason}, so this shared worker's functions run in {_start}, not in their own", file=sys.__stderr__)
    os.chdir(_start)
    _home.set(_start)


def keep() -> None:
    """Notes the folder that an import has left."""
    _home.set(Path.cwd())


def return_if_deleted() -> None:
    try:
        os.getcwd()  # noqa: PTH109 (a Path takes several times as long, for each call)
    except FileNotFoundError:
        os.chdir(_home.get(_start))


def _split_off() -> bool:
    """Container runtimes' default seccomp profiles forbid it."""
    import ctypes  # Only shared workers pay for it.

    unshare = getattr(ctypes.CDLL(None), "unshare", None)
    return unshare is not None and unshare(_CLONE_FS) == 0
