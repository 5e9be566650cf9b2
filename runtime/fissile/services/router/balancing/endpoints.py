"""Endpoints, and the picker that chooses one for each call. No I/O and no clock.

The counts here are this router's own, and only save it from asking in vain: each worker's agent decides.
Invariant: `_free` holds exactly the workers that are listed, not cooling down, and below their slots.
"""

from asyncio import TimerHandle
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter

from fissile.http.proxy.calls import WorkerLink

_OPEN = attrgetter("open")


@dataclass(slots=True, eq=False)
class Endpoint:
    """One worker, for one revision of one function."""

    name: str
    address: str
    link: WorkerLink
    watched: bool = False  # listed by the directory
    offered: bool = False  # listed by the executor
    cooling_down: bool = False  # it refused a call, and is not asked until `timer` fires
    lost: bool = False  # and that was not for being busy
    timer: TimerHandle | None = None
    is_free: bool = False
    open: int = 0  # calls
    refusals: int = 0
    turn_began: float = 0.0


class EndpointPicker:
    def __init__(self, slots: int) -> None:
        self.slots = slots  # 0 is unlimited
        self._by_name: dict[str, Endpoint] = {}
        self._free: list[Endpoint] = []
        self._spread: list[Endpoint] = []
        self._next = 0

    def __len__(self) -> int:
        return len(self._by_name)

    def all(self) -> Collection[Endpoint]:
        return list(self._by_name.values())

    def get(self, name: str) -> Endpoint | None:
        return self._by_name.get(name)

    def add(self, endpoint: Endpoint) -> None:
        self._by_name[endpoint.name] = endpoint

    def spread_over(self, names: Iterable[str]) -> None:
        """While they have room, these workers share the calls evenly."""
        spread = [self._by_name[name] for name in names if name in self._by_name]
        self._spread = spread if len(spread) > 1 else []

    def take(self) -> Endpoint | None:
        """With slots, the worker that was last to have room, so that spare ones go idle. Without, an even spread."""
        free = self._free
        if not free:
            return None
        if self._spread and (endpoint := min(self._spread, key=_OPEN)).is_free:
            endpoint.open += 1
            if endpoint.open == self.slots:
                self.refresh(endpoint)
            return endpoint
        if self.slots:
            endpoint = free[-1]
            if endpoint.open + 1 >= self.slots:
                free.pop().is_free = False
        else:
            self._next = index = (self._next + 1) % len(free)
            endpoint = free[index] if free[index].open <= free[index - 1].open else free[index - 1]
        endpoint.open += 1
        return endpoint

    @property
    def has_free(self) -> bool:
        return bool(self._free)

    def take_if_free(self, endpoint: Endpoint) -> Endpoint | None:
        if not endpoint.is_free:
            return None
        endpoint.open += 1
        self.refresh(endpoint)
        return endpoint

    def release(self, endpoint: Endpoint) -> None:
        endpoint.open -= 1
        if not endpoint.is_free:
            self.refresh(endpoint)

    def refresh(self, endpoint: Endpoint) -> None:
        """Call it after any change to an endpoint. One that nobody lists is forgotten after its cooldown."""
        is_ours = self._by_name.get(endpoint.name) is endpoint
        is_listed = is_ours and (endpoint.watched or endpoint.offered)
        is_free = is_listed and not endpoint.cooling_down and not 0 < self.slots <= endpoint.open
        if is_free != endpoint.is_free:
            endpoint.is_free = is_free
            (self._free.append if is_free else self._free.remove)(endpoint)
        if is_ours and not is_listed and not endpoint.cooling_down:
            self.forget(endpoint)

    def forget(self, endpoint: Endpoint) -> None:
        del self._by_name[endpoint.name]
        self.spread_over([each.name for each in self._spread])
        self.refresh(endpoint)
        endpoint.link.disconnect()
