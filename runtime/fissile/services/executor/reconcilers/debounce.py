"""Debouncing: no reconcile of a Function between the two writes with which a client changes its code.

Fission's CLI reads the Function, writes the Package, and then writes the Function as it read it, with no retry. A
status written in between, as the new code would cause at once, makes that fail with a conflict. The second write
is the one that puts the Package's new version into `packageref`.
"""

import time
from collections.abc import Iterable

from fissile.model.resources.function import Function
from fissile.model.resources.package import Package
from fissile.workers.base import Key

PAUSE_SECONDS = 2.0


class Debouncer:
    def __init__(self) -> None:
        self._until: dict[Key, tuple[int, float]] = {}  # with the generation that is to be replaced

    def note(self, old: Package | None, new: Package | None, users: Iterable[Function]) -> None:
        if old and new and _is_clients_edit(old, new):
            for function in users:
                if _is_behind(function.spec.package.ref.resource_version, new.metadata.resource_version):
                    self._until[function.key] = function.metadata.generation, time.monotonic() + PAUSE_SECONDS

    def left(self, key: Key, function: Function | None) -> float:
        """In seconds. A pause ends as soon as the Function is written."""
        generation, until = self._until.get(key, (0, 0.0))
        if function and function.metadata.generation == generation and (left := until - time.monotonic()) > 0:
            return left
        self._until.pop(key, None)
        return 0


def _is_clients_edit(old: Package, new: Package) -> bool:
    is_build_result = new.status.build_status == "running" and old.spec.source == new.spec.source
    return old.spec != new.spec and not is_build_result


def _is_behind(stated: str, version: str) -> bool:
    """A Function that states no version belongs to a client that makes no second write."""
    return bool(stated) and (len(stated), stated) < (len(version), version)
