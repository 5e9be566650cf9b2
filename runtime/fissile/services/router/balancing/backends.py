"""The Backends of all functions and their versions, the aliases between those, and the RouteTargets that lead to them.

A key here has a function's name, or `FUNCTION:ALIAS`, or `FUNCTION:VERSION`.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from fissile.control.informer import latest
from fissile.http.server.request import Request
from fissile.model import releases
from fissile.model.names import function_of, qualified, qualifier_of
from fissile.model.resources.alias import FunctionAlias, Shares
from fissile.model.resources.function import Function
from fissile.model.resources.state import Sticky
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Key
from fissile.services.router.balancing.backend import Backend, BackendDeps
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.balancing.weighted import Weighted
from fissile.services.router.messages.cors import Cors
from fissile.services.router.metrics import RouterMetrics, SeriesKey

_OWN: Shares = {"": 100}
_Child = TypeVar("_Child", FunctionVersion, FunctionAlias)


@dataclass
class _Entry:
    """One function. Its own code has the version "", and its bare name is the qualifier ""."""

    function: Function | None = None
    versions: dict[str, FunctionVersion] = field(default_factory=dict)
    aliases: dict[str, FunctionAlias] = field(default_factory=dict)  # by the object's name
    backends: dict[str, Backend] = field(default_factory=dict)  # by version
    shares: dict[str, Shares] = field(default_factory=dict)  # by qualifier
    # A version's counters outlast its share of an alias, as those of one that was rolled back are the ones to read.
    series: set[SeriesKey] = field(default_factory=set)


@dataclass
class Backends:
    deps: BackendDeps
    metrics: RouterMetrics
    observers: tuple[Observer, ...]
    debug_errors: bool
    _entries: dict[Key, _Entry] = field(default_factory=dict)
    _subscribers: list[Callable[[Key], None]] = field(default_factory=list)

    def get(self, key: Key) -> Backend | None:
        """Of the first version, if the calls are split."""
        entry, shares = self._find(key)
        return entry.backends[next(iter(shares))] if entry and shares else None

    def shares(self, key: Key) -> Shares:
        return self._find(key)[1]

    def sticky(self, key: Key) -> Sticky | None:
        entry, _ = self._find(key)
        return _sticky(entry.function) if entry else None

    def subscribe(self, on_change: Callable[[Key], None]) -> None:
        """Calls back with a function's own key, when one of its names comes, goes or leads elsewhere."""
        self._subscribers.append(on_change)

    def on_function(self, old: Function | None, new: Function | None) -> None:
        entry = self._entries.setdefault(key := latest(old, new).key, _Entry())
        before, entry.function = entry.function, None if new and new.metadata.deletion_timestamp else new
        self._refresh(key, is_changed=_sticky(before) != _sticky(entry.function))

    def on_version(self, old: FunctionVersion | None, new: FunctionVersion | None) -> None:
        self._replace(old, new, lambda entry: entry.versions)

    def on_alias(self, old: FunctionAlias | None, new: FunctionAlias | None) -> None:
        self._replace(old, new, lambda entry: entry.aliases)

    def make_targets(
        self, key: Key, path: str, cors: Cors | None, is_signed: bool = False
    ) -> list[tuple[RouteTarget, int]]:
        """With their percentages. The caller releases their metrics. One that signs is told why a start failed."""
        (entry, shares), targets = self._find(key), []
        for version, weight in shares.items():
            assert entry
            series = key[0], qualified(function_of(key[1]), version), path
            if version and series not in entry.series:
                entry.series.add(series)
                self.metrics.hold(series)
            backend, metrics, shows_details = (
                entry.backends[version],
                self.metrics.hold(series),
                is_signed or self.debug_errors,
            )
            target = RouteTarget(
                backend, path, metrics, cors, self.observers, shows_details, version, qualifier_of(key[1])
            )
            targets.append((target, weight))
        return targets

    def _find(self, key: Key) -> tuple[_Entry | None, Shares]:
        name, _, qualifier = key[1].partition(":")
        entry = self._entries.get((key[0], name))
        return entry, entry.shares.get(qualifier, {}) if entry else {}

    def _replace(self, old: _Child | None, new: _Child | None, held: Callable[[_Entry], dict[str, _Child]]) -> None:
        if old and (entry := self._entries.get(old.function)):
            held(entry).pop(old.metadata.name, None)
        if new:
            held(self._entries.setdefault(new.function, _Entry()))[new.metadata.name] = new
        for key in {one.function for one in (old, new) if one}:
            self._refresh(key)

    def _refresh(self, key: Key, is_changed: bool = False) -> None:
        if (entry := self._entries.get(key)) is None:
            return
        function, before = entry.function, (entry.backends, entry.shares)
        wanted = {"": function} if function else {}
        if function:
            versions = releases.versions_of(function, entry.versions.values())
            wanted |= {name: version.as_function(function) for name, version in versions.items()}
        entry.backends = {name: self._backend(before[0].get(name), one) for name, one in wanted.items()}
        entry.shares = _shares(entry) if function else {}
        for name, backend in before[0].items():
            if entry.backends.get(name) is not backend:
                backend.close()
        if is_changed or (entry.backends, entry.shares) != before:
            for on_change in self._subscribers:
                on_change(key)
        for series in [one for one in entry.series if qualifier_of(one[1]) not in entry.backends]:
            entry.series.remove(series)
            self.metrics.release(series)
        if not (function or entry.versions or entry.aliases):
            del self._entries[key]

    def _backend(self, backend: Backend | None, function: Function) -> Backend:
        if backend is None or backend.uid != function.metadata.uid:
            return Backend(function, self.deps)
        backend.update(function)
        return backend


def _shares(entry: _Entry) -> dict[str, Shares]:
    """One watch may be ahead of another. So an alias stays as it was until its new versions are known here."""
    assert entry.function
    found = {version: {version: 100} for version in entry.backends}
    for name, alias in releases.aliases_of(entry.aliases.values()).items():
        known = {version: weight for version, weight in alias.shares.items() if version in entry.backends}
        former = entry.shares.get(name, {})
        if known != alias.shares and former and former.keys() <= entry.backends.keys():
            known = former
        if any(known.values()):
            found.setdefault(name, known)
    found[""] = found.get(entry.function.status.serving_alias, _OWN)
    return found


def _sticky(function: Function | None) -> Sticky | None:
    return function.spec.state.sticky if function and function.spec.state else None


def series_of(target: RouteTarget) -> SeriesKey:
    namespace, function = target.backend.key
    return namespace, qualified(function, target.version), target.path


class TargetCache:
    """A name's targets are made when it is first looked up, and then follow its function."""

    def __init__(self, backends: Backends, path: str, cors: Cors | None, is_signed: bool = False) -> None:
        self._backends, self._options = backends, (path, cors, is_signed)
        self._choices: dict[Key, Weighted[RouteTarget]] = {}
        self._held: defaultdict[Key, dict[Key, list[RouteTarget]]] = defaultdict(dict)  # by function, then by name
        backends.subscribe(self._renew)

    def __getitem__(self, key: Key) -> RouteTarget:
        return self.pick(key, None)

    def pick(self, key: Key, request: Request | None) -> RouteTarget:
        """The key must have a Backend."""
        if key not in self._choices:
            self._make(key)
        return self._choices[key].pick(request)

    def _make(self, key: Key) -> None:
        if targets := self._backends.make_targets(key, *self._options):
            self._choices[key] = Weighted(targets, self._backends.sticky(key))
            self._held[key[0], function_of(key[1])][key] = [target for target, _ in targets]

    def _renew(self, function: Key) -> None:
        for key, former in self._held.pop(function, {}).items():
            del self._choices[key]
            self._make(key)
            for target in former:
                self._backends.metrics.release(series_of(target))
