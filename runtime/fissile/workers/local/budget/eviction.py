"""Decides which waiting starts get room, and which workers are evicted for them. No clock and no I/O.

Spares take only the room that nothing else has, so they never keep a start waiting. For the rest, in this order:
1. Idle workers, the least recently used first.
2. For a start that has waited: a busy worker of the function that has the most, until the two have equal shares.
3. For a revision's first worker, likewise: the workers that a user asked to keep, the idle ones first.
4. For a revision's first worker that has waited long: another function's last worker, so that they take turns.

A worker that was only kept comes back by the first rule alone, so no two functions evict each other with no call.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from fissile.model.schema.fields import Key
from fissile.workers.local.budget.limits import Budget
from fissile.workers.room import Wants

# A worker must outlast the trip of the call that it was started for, and the gap between two calls of a stream.
MIN_IDLE_SECONDS = 0.5
LONG_IDLE_SECONDS = 10  # for a start that no call waits for
STARVED_SECONDS = 1
TURN_SECONDS = 5
# A large worker is slow to load again, so it counts for no more than this share of the idle ones' memory.
MOST_IDLE_SHARE = 1 / 16
MAX_SEARCHES = 64  # for victims, in one decision

Reason = Literal["spare", "idle", "busy", "surplus"]  # `surplus`: idle, and beyond the idle workers' share
# `leaving` will soon have gone. `held` cannot be evicted now: it is loading, or its last calls are slow to end.
State = Literal["spare", "held", "loaded", "leaving"]


class Occupant(NamedTuple):
    """A worker, or the room that a start has been given."""

    key: Key
    size: int
    state: State
    function: str = ""
    idle_seconds: float = 0
    age: float = 0  # since its code was loaded
    is_measured: bool = True
    shared: int = 0  # its part of its fork server, which goes only with the last of its workers

    @property
    def is_idle(self) -> bool:
        return self.state == "loaded" and self.idle_seconds >= MIN_IDLE_SECONDS


class Need(NamedTuple):
    """A start that waits for room."""

    function: str
    size: int
    # `first`: a call or a trial waits for its revision's first worker. `ahead`: no call waits.
    urgency: Literal["first", "called", "ahead"]
    waited: float = 0


class Decision(NamedTuple):
    admitted: list[int]  # places in `needs`
    evicted: list[tuple[Occupant, Reason]]


def decide(
    budget: Budget,
    occupants: Sequence[Occupant],
    needs: Sequence[Need],
    wants: Mapping[str, Wants],
    reused: Collection[str] = (),
) -> Decision:
    """`wants` has every function that is named. The `reused` ones are not held to the idle workers' share."""
    node, admitted = _Node(occupants, wants), []
    free = budget.total - sum(each.size for each in occupants if each.state != "spare")
    coming = sum(each.size for each in occupants if each.state == "leaving")
    node.evict_spares(free)
    if free + coming < 0:  # workers have grown
        coming += node.make_room(Need("", 0, "called", math.inf), -free - coming, partly=True)
    for turn, place in enumerate(_in_turn(needs, node.held)):
        need = needs[place]
        if (lacking := need.size - free - coming) > 0:
            if turn >= MAX_SEARCHES or not (freed := node.make_room(need, lacking)):
                continue
            coming += freed
        if need.size <= free:
            admitted.append(place)
        free -= need.size
        node.held[need.function] += need.size
    node.trim(budget.idle, reused)
    return Decision(admitted, node.evicted)


def _in_turn(needs: Sequence[Need], held: Mapping[str, int]) -> list[int]:
    """First workers by how long they have waited, and then the function that would have the least."""
    ranks, share = {}, Counter(held)
    for place in sorted(range(len(needs)), key=lambda place: -needs[place].waited):
        need = needs[place]
        share[need.function] += need.size
        ranks[place] = need.urgency == "ahead", 0 if need.urgency == "first" else share[need.function]
    return sorted(ranks, key=ranks.__getitem__)


class _Node:
    """The workers that are left as a decision goes along."""

    def __init__(self, occupants: Sequence[Occupant], wants: Mapping[str, Wants]) -> None:
        self.evicted: list[tuple[Occupant, Reason]] = []
        self.held = Counter[str]()  # bytes, by function
        self._wants = wants
        self._spares = [each for each in occupants if each.state == "spare"]
        self._loaded = defaultdict[str, dict[Key, Occupant]](dict)  # by function, the longest idle first
        self._idle: list[Occupant] = []
        for each in sorted(occupants, key=lambda each: -each.idle_seconds):
            if each.state in ("held", "loaded"):
                self.held[each.function] += each.size
            if each.state == "loaded":
                self._loaded[each.function][each.key] = each
            if each.is_idle and not wants[each.function].called:
                self._idle.append(each)

    def evict_spares(self, room: int) -> None:
        for each in sorted(self._spares, key=lambda each: each.size):
            if (room := room - each.size) < 0:
                self.evicted.append((each, "spare"))

    def make_room(self, need: Need, lacking: int, *, partly: bool = False) -> int:
        """Returns how much will be freed. Nothing is evicted in vain."""
        chosen, freed = [], 0
        for victim in self._victims(need):
            self._remove(victim)
            chosen.append(victim)
            if (freed := freed + victim.size) >= lacking:
                break
        if freed < lacking and not partly:
            for victim in chosen:
                self._loaded[victim.function][victim.key] = victim
                self.held[victim.function] += victim.size
            return 0
        self.evicted += [(each, "idle" if each.is_idle else "busy") for each in chosen]
        return freed

    def trim(self, share: int, reused: Collection[str]) -> None:
        """Evicts the idle workers that are beyond their share."""
        idle, room, most = [], share, share * MOST_IDLE_SHARE
        for each in self._unwanted(MIN_IDLE_SECONDS):
            self._remove(each)
            if each.is_measured and each.function not in reused:
                idle.append(each)
        for each in reversed(idle):
            if (room := room - int(min(each.size + each.shared, most))) < 0:
                self.evicted.append((each, "surplus"))

    def _remove(self, victim: Occupant) -> None:
        del self._loaded[victim.function][victim.key]
        self.held[victim.function] -= victim.size

    def _victims(self, need: Need) -> Iterator[Occupant]:
        """Each must be removed before the next is asked for."""
        yield from self._unwanted(LONG_IDLE_SECONDS if need.urgency == "ahead" else MIN_IDLE_SECONDS)
        if need.urgency == "ahead" or need.waited < STARVED_SECONDS:
            return
        yield from self._of_the_largest(need, skips_kept=True)
        if need.urgency != "first":
            return
        yield from (each for each in self._idle if each.key in self._loaded[each.function])
        yield from self._of_the_largest(need, skips_kept=False)
        if need.waited >= TURN_SECONDS:
            left = [each for workers in self._loaded.values() for each in workers.values() if each.age >= TURN_SECONDS]
            yield from sorted(left, key=lambda each: -each.age)

    def _unwanted(self, idle_seconds: float) -> Iterator[Occupant]:
        for each in self._idle:
            workers = self._loaded[each.function]
            is_kept = len(workers) <= self._wants[each.function].kept
            if each.key in workers and each.idle_seconds >= idle_seconds and not is_kept:
                yield each

    def _of_the_largest(self, need: Need, *, skips_kept: bool) -> Iterator[Occupant]:
        """A function gives up its last worker only if it is served elsewhere."""
        fair = 0 if need.urgency == "first" else self.held[need.function] + need.size
        while True:
            able = []
            for function, workers in self._loaded.items():
                wants = self._wants[function]
                if len(workers) > max(not wants.elsewhere, wants.kept * skips_kept):
                    victim = next(iter(workers.values()))
                    if self.held[function] - victim.size >= fair and (len(workers) > 1 or need.urgency == "first"):
                        able.append(victim)
            if not able:
                return
            yield max(able, key=lambda each: (len(self._loaded[each.function]) > 1, self.held[each.function]))
