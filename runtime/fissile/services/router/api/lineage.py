"""Which calls led to a call, and the checks that follow from that: runaway recursion, and deadlock. No I/O.

An agent passes on what its function was told of its own call, so a chain is known whatever the language.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fissile.model import invoking
from fissile.model.schema.fields import Key
from fissile.protocol.gateway import PARENT_HEADER
from fissile.protocol.invocations import parse_id
from fissile.protocol.request_ids import is_log_id, request_id_of
from fissile.services.router.api.messages import ApiError, ApiRequest
from fissile.services.router.invocations.history import failure_id

_CALLER = re.compile(r"[-.a-z0-9]{1,253}@[0-9a-f]{12}")
MAX_CALLERS = 64


class Lineage(NamedTuple):
    """Of the call that is about to be made."""

    depth: int
    callers: tuple[str, ...]  # the calls that will wait for it, the nearest last
    log_id: bytes  # empty for a request of its own
    parent: str = ""  # the id of the call that makes it

    @property
    def fields(self) -> bytes:
        callers = f"{invoking.CALLERS_HEADER}: {','.join(self.callers)}\r\n" if self.callers else ""
        return f"{invoking.DEPTH_HEADER}: {self.depth}\r\n{callers}".encode()


def lineage_of(request: ApiRequest) -> Lineage:
    caller = request.caller
    if not caller.function:
        return Lineage(0, (), b"")
    given = request.header(invoking.DEPTH_HEADER)
    depth = int(given) if given.isascii() and given.isdigit() and len(given) < 9 else 0
    earlier = _CALLER.findall(request.header(invoking.CALLERS_HEADER))[-MAX_CALLERS:]
    mark = hashlib.sha256(caller.worker.encode()).hexdigest()[:12]
    callers = (*earlier, f"{caller.function}@{mark}") if caller.worker else ()
    return Lineage(depth + 1, callers, _inherited_id(request), _parent(request))


def _parent(request: ApiRequest) -> str:
    given = request.header(PARENT_HEADER)
    return parse_id(given) or (given and failure_id(request.caller.namespace, given))


def _inherited_id(request: ApiRequest) -> bytes:
    """None is inherited by a call for which the function has chosen another request ID."""
    request_id = request.head.get(b"x-fission-request-id") or b""
    log_id = request.head.get(b"x-fissile-log-id") or request_id
    return log_id if is_log_id(log_id) and request_id_of(log_id) == request_id else b""


def check_depth(lineage: Lineage, function: str, max_depth: int) -> None:
    if lineage.depth > max_depth:
        message = f"calling {function!r} would be {lineage.depth} calls deep, and the limit is {max_depth}"
        raise ApiError(508, "recursion", f"{message}; is it calling itself without end?")


class Waits:
    """The calls of each function that hold a slot while they wait for another call of that same function."""

    def __init__(self) -> None:
        self._holders: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def waiting_for(self, function: Key, capacity: int, lineage: Lineage) -> Iterator[None]:
        """Raises ApiError if they would hold every slot, so that the awaited call could never start."""
        own = Counter({one: 1 for one in lineage.callers if one.rpartition("@")[0] == function[1]})
        if not (own and capacity):
            yield
            return
        holders = self._holders[function]
        holders.update(own)
        try:
            if len(holders) >= capacity:
                raise ApiError(
                    508,
                    "deadlock",
                    f"{function[1]!r} would wait for itself for ever: it takes {capacity} at once, and each of those "
                    "calls is waiting for another. Raise its concurrency, or spawn the call and do not wait for it",
                )
            yield
        finally:
            holders -= own
            if not holders:
                del self._holders[function]
