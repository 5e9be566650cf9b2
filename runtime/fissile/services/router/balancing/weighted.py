"""A weighted choice among the targets of a route or an alias."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from random import randrange
from typing import Generic, TypeVar
from zlib import crc32

from fissile.http.server.request import Request
from fissile.model.resources.state import Sticky
from fissile.services.router.balancing.sticky import key_of

T = TypeVar("T")


class Weighted(Generic[T]):
    """With `sticky`, the calls that have one key get one target for as long as the weights stay."""

    __slots__ = ("_bounds", "_sticky", "targets")

    def __init__(self, weights: Iterable[tuple[T, int]] = (), sticky: Sticky | None = None) -> None:
        shares = [(target, weight) for target, weight in weights if weight > 0]
        self.targets = [target for target, _ in shares]
        self._bounds = list(accumulate(weight for _, weight in shares))
        self._sticky = sticky

    def pick(self, request: Request | None = None) -> T:
        if len(self.targets) == 1:
            return self.targets[0]
        key = key_of(self._sticky, request) if self._sticky and request else b""
        draw = crc32(key) % self._bounds[-1] if key else randrange(self._bounds[-1])
        return self.targets[bisect_right(self._bounds, draw)]
