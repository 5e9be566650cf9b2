"""The route table, which finds the routes that match a host and a path.

Invariants:
- It holds only the routes that were admitted, so those that may match one URL are of one namespace.
- The most specific route for the method wins, and then the oldest.
- Routes hang in a tree by host and leading segments, so neither a match nor a change looks at unrelated routes.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fissile.model.routes.claims import Age, address_of
from fissile.model.schema.fields import Key
from fissile.services.router.routing.pattern import Capture, Pattern

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Entry(Generic[T]):
    key: Key
    host: bytes  # empty for any
    pattern: Pattern
    methods: frozenset[bytes]
    age: Age
    route: T
    address: str = field(init=False)

    def __post_init__(self) -> None:
        self.address = address_of(self.host.decode(), self.pattern.paths)

    @property
    def seniority(self) -> tuple[Age, Key]:
        return self.age, self.key


class RouteConflict(NamedTuple):
    winner: Key
    methods: frozenset[bytes]  # those that are lost to it


class _Node(Generic[T]):
    __slots__ = ("children", "ending", "open")

    def __init__(self) -> None:
        self.children: dict[bytes | None, _Node[T]] = {}
        self.ending: list[Entry[T]] = []
        self.open: dict[bytes | None, list[Entry[T]]] = {}  # by landmark


class RouteTable(Generic[T]):
    def __init__(self) -> None:
        self._root: _Node[T] = _Node()
        self._entries: dict[Key, Entry[T]] = {}

    def get(self, key: Key) -> Entry[T] | None:
        return self._entries.get(key)

    def put(self, entry: Entry[T]) -> None:
        self.remove(entry.key)
        self._entries[entry.key] = entry
        node = self._root
        for step in (entry.host, *entry.pattern.steps):
            node = node.children.setdefault(step, _Node())
        (node.open.setdefault(entry.pattern.landmark, []) if entry.pattern.is_open else node.ending).append(entry)

    def remove(self, key: Key) -> None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return
        branch = self._branch(entry)
        self._neighbours(entry).remove(entry)
        if not branch[-1].open.get(entry.pattern.landmark, True):
            del branch[-1].open[entry.pattern.landmark]
        for step in reversed((entry.host, *entry.pattern.steps)):
            node = branch.pop()
            if node.children or node.ending or node.open:
                break
            del branch[-1].children[step]

    def match(self, host: bytes, path: bytes, owners: Collection[str] | None = None) -> list[tuple[Entry[T], Capture]]:
        """The routes for that URL, best first. The request is for the first one that has its method.

        `owners` are the namespaces that the host belongs to, if any.
        """
        segments = path.split(b"/")[1:]
        matches = []
        for entry in self._candidates(host, segments):
            if (owners is None or entry.key[0] in owners) and (capture := entry.pattern.capture(path, segments)):
                matches.append((entry, capture))
        if len(matches) > 1:
            matches.sort(key=lambda match: match[0].seniority)
            matches.sort(key=lambda match: (bool(match[0].host), match[0].pattern.specificity), reverse=True)
        return matches

    def duplicates(self, entry: Entry[T]) -> list[Entry[T]]:
        """The other routes with the same host and template."""
        neighbours = self._neighbours(entry)
        return [other for other in neighbours if other is not entry and other.address == entry.address]

    def conflict(self, entry: Entry[T]) -> RouteConflict | None:
        """An older route that takes all of this one's requests, for some or all of its methods."""
        sharing = (other for other in self.duplicates(entry) if other.methods & entry.methods)
        older = [other for other in sharing if other.seniority < entry.seniority]
        if not older:
            return None
        lost = entry.methods & frozenset().union(*(other.methods for other in older))
        return RouteConflict(min(other.seniority for other in older)[1], lost)

    def _candidates(self, host: bytes, segments: list[bytes]) -> list[Entry[T]]:
        """Each call with a new URL comes here, so it is plain loops: generators would double its cost."""
        found: list[Entry[T]] = []
        hosts, last = self._root.children, len(segments)
        forks = [(hosts[name], 0) for name in {host, b""} if name in hosts]
        while forks:
            node: _Node[T] | None
            node, depth = forks.pop()
            while node is not None:
                if node.open:
                    for landmark in {None, *segments[depth:]}:
                        found += node.open.get(landmark, ())
                if depth == last:
                    found += node.ending
                    break
                if None in node.children:
                    forks.append((node.children[None], depth + 1))
                node, depth = node.children.get(segments[depth]), depth + 1
        return found

    def _branch(self, entry: Entry[T]) -> list[_Node[T]]:
        branch = [self._root]
        for step in (entry.host, *entry.pattern.steps):
            branch.append(branch[-1].children[step])
        return branch

    def _neighbours(self, entry: Entry[T]) -> list[Entry[T]]:
        node = self._branch(entry)[-1]
        return node.open[entry.pattern.landmark] if entry.pattern.is_open else node.ending
