"""Which runners start workers for the calls that wait. No I/O and no clock."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class RunnerCapacity(NamedTuple):
    """One runner, as one router's demand for one function finds it."""

    runner: str
    capacity: int  # bytes, as are the next two
    free: int
    idle: int  # of other functions' workers
    workers: int = 0  # the function's, with those that are on their way
    full: int = 0  # those of them that the router has found full


def ranked(rooms: Iterable[RunnerCapacity], function: str) -> list[RunnerCapacity]:
    """The warm first. The rest by rendezvous hashing, so balancers agree, and functions spread over the runners."""
    return sorted(
        rooms, key=lambda room: (-room.workers, hashlib.sha256(f"{room.runner} {function}".encode()).digest())
    )


def shares(
    rooms: Sequence[RunnerCapacity],
    waiting: int,
    *,
    size: int,
    slots: int,
    most: int | None,
    surplus: Callable[[str], int],
) -> dict[str, int]:
    """The calls that each runner is to make room for. `rooms` are ranked, and `most` is workers on one runner.

    Free memory on any runner is used before an idle worker is evicted from one. Calls that are left over wait for a
    slot, wherever one comes free. `surplus` gives the bytes of a runner's busy workers that could give way. It is
    costly, so it is asked last.
    """
    given = dict.fromkeys((room.runner for room in rooms), 0)
    if not slots:
        most, slots = 1, max(waiting, 1)
    for evicting in (False, True):
        for room in rooms:
            possible = room.workers + (room.free + room.idle * evicting) // size
            more = min(possible, most or possible) - room.full
            taken = max(0, min(waiting, more * slots - given[room.runner]))
            given[room.runner] += taken
            waiting -= taken
    if waiting and rooms and not any(given.values()) and not any(room.full for room in rooms):
        # No slot can come free, so a runner must take memory from others, or say that it never has enough.
        best = max(
            rooms, key=lambda room: (room.capacity >= size, room.free + room.idle + surplus(room.runner) >= size)
        )
        given[best.runner] = 1
    return {runner: calls for runner, calls in given.items() if calls}
