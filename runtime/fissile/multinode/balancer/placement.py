"""The placement policy: which runners start workers for waiting calls, and which can evict busy ones. No I/O."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fissile.multinode.protocol import RunnerStatus


class RunnerCapacity(NamedTuple):
    """One runner, as one router's demand for one function finds it."""

    runner: str
    capacity: int  # bytes, as are the next two
    free: int
    idle: int  # of other functions' workers
    workers: int = 0  # the function's, with those that are on their way
    full: int = 0  # those of them that the router has found full
    at_core_limit: bool = False  # more of them would only share the cores that it has


def ranked(capacities: Iterable[RunnerCapacity], function: str) -> list[RunnerCapacity]:
    """The warm first. The rest by rendezvous hashing, so balancers agree, and functions spread over the runners."""
    return sorted(
        capacities, key=lambda each: (-each.workers, hashlib.sha256(f"{each.runner} {function}".encode()).digest())
    )


def shares(
    capacities: Sequence[RunnerCapacity],
    waiting: int,
    *,
    size: int,
    slots: int,
    most: int | None,
    surplus: Callable[[str], int],
) -> dict[str, int]:
    """The calls that each runner is to make room for. `capacities` are ranked, and `most` is workers on one runner.

    Free memory on any runner is used before an idle worker is evicted from one. A runner whose cores are full gets
    one call, so that it goes on measuring them. Calls that are left over wait for a slot, wherever one comes free.
    `surplus` gives the bytes of a runner's busy workers that could give way. It is costly, so it is asked last.
    """
    given = dict.fromkeys((each.runner for each in capacities), 0)
    if not slots:
        most, slots = 1, max(waiting, 1)
    for evicting in (False, True):
        for each in capacities:
            if each.at_core_limit:
                given[each.runner] = 1
                continue
            possible = each.workers + (each.free + each.idle * evicting) // size
            more = min(possible, most or possible) - each.full
            taken = max(0, min(waiting, more * slots - given[each.runner]))
            given[each.runner] += taken
            waiting -= taken
    if waiting and capacities and not any(given.values()) and not any(each.full for each in capacities):
        # No slot can come free, so a runner must take memory from others, or say that it never has enough.
        best = max(
            capacities, key=lambda each: (each.capacity >= size, each.free + each.idle + surplus(each.runner) >= size)
        )
        given[best.runner] = 1
    return {runner: calls for runner, calls in given.items() if calls}


def next_for_cores(capacities: Sequence[RunnerCapacity], busy_workers: float, size: int, most: int) -> str | None:
    """The runner that should take on an app whose calls do not wait, but fill the cores of the runners that it has."""
    warm = [each for each in capacities if each.workers]
    workers = sum(each.workers for each in warm)
    if workers < min(busy_workers, most) and all(each.at_core_limit for each in warm):
        return next((each.runner for each in capacities if not each.workers and each.free >= size), None)
    return None


def served_elsewhere(statuses: Mapping[str, RunnerStatus], runner: str) -> frozenset[str]:
    """The uids of the runner's functions that another runner serves too, and will go on serving.

    Starved runners would each count on the other, so one may count only on those whose id is lower.
    """
    others = [each.functions for name, each in statuses.items() if (name < runner if each.starved else name != runner)]
    return frozenset(
        uid for uid in statuses[runner].functions if any(uid in other and other[uid].endpoints for other in others)
    )


def surplus_bytes(statuses: Mapping[str, RunnerStatus], runner: str) -> int:
    """What the runner's busy workers reserve, but for those that are their function's last."""
    elsewhere = served_elsewhere(statuses, runner)
    return sum(
        max(0, (len(state.endpoints) - (uid not in elsewhere)) * state.worker_bytes - state.idle_bytes)
        for uid, state in statuses[runner].functions.items()
    )
