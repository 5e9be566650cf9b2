"""The health check: whether this process can serve another call. Leaked or closed descriptors are beyond repair."""

import contextlib
import os
import resource
import sys

SPARES = 4
HEADROOM = 8

_spares: list[int] = []
_canary: tuple[int, int] | None = None  # A descriptor and its inode.
_is_unhealthy = False


def prepare() -> None:
    """Opens the canary and the spares. Call it first, so that code which closes a range begins with the canary."""
    global _canary
    reader, writer = os.pipe()
    os.close(writer)
    _canary = reader, os.fstat(reader).st_ino
    _spares.extend(os.dup(reader) for _ in range(SPARES))


def was_healthy() -> bool:
    """The result of the last check."""
    return not _is_unhealthy


def is_healthy() -> bool:
    """Checks that descriptors are left. The lowest free one is used first, so one near the limit shows few are."""
    if not _is_unhealthy:
        try:
            os.get_inheritable(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - HEADROOM)
        except (OSError, OverflowError):
            return True
        mark_unhealthy("the function has used up its file descriptors")
    return False


def mark_unhealthy(reason: str) -> None:
    global _is_unhealthy
    if not _is_unhealthy:
        _is_unhealthy = True
        print(f"{reason}, so this worker will be replaced", file=sys.__stderr__)


def free_a_spare() -> bool:
    """Frees a descriptor, to reject the next call or serve a control request with. False when none is left."""
    mark_unhealthy("the function has used up its file descriptors")
    if not _spares:
        return False
    os.close(_spares.pop())
    return True


def exit_if_descriptors_were_closed() -> None:
    """Their numbers may belong to the function's files by now, so nothing more may be written to any."""
    if _canary is not None:
        with contextlib.suppress(OSError):
            if os.fstat(_canary[0]).st_ino == _canary[1]:
                return
        try:
            print("the function closed the server's file descriptors, so this worker exits", file=sys.__stderr__)
        finally:
            os._exit(1)
