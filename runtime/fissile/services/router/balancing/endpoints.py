"""Which of a function's workers gets the next call. No I/O and no clock.

The counts here are this router's own, and only save it from asking in vain: each worker's agent has the last word.
Invariant: `_free` holds exactly the workers that are listed, not resting, and below their slots.
"""

from asyncio import TimerHandle
from collections.abc import Collection

from fissile.http.proxy.calls import WorkerLink


class Endpoint:
    """One worker, for one revision of one function."""

    __slots__ = (
        "address",
        "alarm",
        "is_free",
        "link",
        "lost",
        "name",
        "open",
        "refusals",
        "resting",
        "supplied",
        "turn_began",
        "watched",
    )

    def __init__(self, name: str, address: str, link: WorkerLink) -> None:
        self.name = name
        self.address = address
        self.link = link
        self.watched = self.supplied = False  # listed by the directory, or by the executor
        self.resting = False  # it refused a call, and is not asked for a while
        self.lost = False  # and that was not for being busy
        self.alarm: TimerHandle | None = None
        self.is_free = False
        self.open = self.refusals = 0
        self.turn_began = 0.0


class EndpointPicker:
    def __init__(self, slots: int) -> None:
        self.slots = slots  # 0 is unlimited
        self._by_name: dict[str, Endpoint] = {}
        self._free: list[Endpoint] = []
        self._next = 0

    def __len__(self) -> int:
        return len(self._by_name)

    def all(self) -> Collection[Endpoint]:
        return list(self._by_name.values())

    def get(self, name: str) -> Endpoint | None:
        return self._by_name.get(name)

    def add(self, seat: Endpoint) -> None:
        self._by_name[seat.name] = seat

    def take(self) -> Endpoint | None:
        """With slots, the worker that was last to have room, so that spare ones go idle. Without, an even spread."""
        free = self._free
        if not free:
            return None
        if self.slots:
            seat = free[-1]
            if seat.open + 1 >= self.slots:
                free.pop().is_free = False
        else:
            self._next = index = (self._next + 1) % len(free)
            seat = free[index] if free[index].open <= free[index - 1].open else free[index - 1]
        seat.open += 1
        return seat

    def give_back(self, seat: Endpoint) -> None:
        seat.open -= 1
        if not seat.is_free:
            self.review(seat)

    def review(self, seat: Endpoint) -> None:
        """Call it after any change to a seat. One that nobody lists is forgotten once it has rested."""
        is_ours = self._by_name.get(seat.name) is seat
        is_listed = is_ours and (seat.watched or seat.supplied)
        is_free = is_listed and not seat.resting and not 0 < self.slots <= seat.open
        if is_free != seat.is_free:
            seat.is_free = is_free
            (self._free.append if is_free else self._free.remove)(seat)
        if is_ours and not is_listed and not seat.resting:
            self.forget(seat)

    def forget(self, seat: Endpoint) -> None:
        del self._by_name[seat.name]
        self.review(seat)
        seat.link.disconnect()
