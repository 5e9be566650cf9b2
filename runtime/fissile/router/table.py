"""Which route takes a request.

Invariants:
- A URL belongs to the namespace of the oldest route that matches it, whatever the method. So nothing that another
  namespace creates or edits later, however specific, takes a request from an older route.
- Within that namespace the most specific route for the method wins, and then the oldest.
- Routes hang in a tree by host and leading segments, so neither a match nor a change looks at unrelated routes.
"""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fissile.control.informer import Key
from fissile.router.pattern import Capture, Pattern

T = TypeVar("T")

Age = tuple[str, int]  # lower is older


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
        self.address = self.host.decode() + self.pattern.template.shape + " (prefix)" * self.pattern.is_prefix

    @property
    def seniority(self) -> tuple[Age, Key]:
        return self.age, self.key


class Clash(NamedTuple):
    winner: Key
    methods: frozenset[bytes]  # those that are lost to it


class _Node(Generic[T]):
    __slots__ = ("children", "ending", "open")

    def __init__(self) -> None:
        self.children: dict[bytes | None, _Node[T]] = {}
        self.ending: list[Entry[T]] = []
        self.open: dict[bytes | None, list[Entry[T]]] = {}  # by landmark


class Table(Generic[T]):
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
        trail = self._trail(entry)
        self._neighbours(entry).remove(entry)
        if not trail[-1].open.get(entry.pattern.landmark, True):
            del trail[-1].open[entry.pattern.landmark]
        for step in reversed((entry.host, *entry.pattern.steps)):
            node = trail.pop()
            if node.children or node.ending or node.open:
                break
            del trail[-1].children[step]

    def match(self, host: bytes, path: bytes) -> list[tuple[Entry[T], Capture]]:
        """The routes for that URL, best first. The request is for the first one that has its method."""
        matches = self._all_matches(host, path)
        if len(matches) < 2:
            return matches
        matches.sort(key=lambda match: match[0].seniority)
        owner = matches[0][0].key[0]
        owned = [match for match in matches if match[0].key[0] == owner]
        return sorted(owned, key=lambda match: (bool(match[0].host), match[0].pattern.specificity), reverse=True)

    def twins(self, entry: Entry[T]) -> list[Entry[T]]:
        """The other routes with the same host and template."""
        neighbours = self._neighbours(entry)
        return [other for other in neighbours if other is not entry and other.address == entry.address]

    def clash(self, entry: Entry[T]) -> Clash | None:
        """An older route that takes all of this one's requests, for some or all of its methods."""
        older = sorted((twin for twin in self.twins(entry) if twin.seniority < entry.seniority), key=_seniority)
        owners = [
            min([entry, *older, *(match[0] for match in self._all_matches(entry.host, example))], key=_seniority)
            for example in entry.pattern.examples()
        ]
        if all(owner.key[0] != entry.key[0] for owner in owners):
            return Clash(owners[0].key, entry.methods)
        rivals = [twin for twin in older if twin.key[0] == entry.key[0] and twin.methods & entry.methods]
        if not rivals:
            return None
        return Clash(rivals[0].key, entry.methods & frozenset().union(*(rival.methods for rival in rivals)))

    def _all_matches(self, host: bytes, path: bytes) -> list[tuple[Entry[T], Capture]]:
        segments = path.split(b"/")[1:]
        matches = []
        for entry in self._candidates(host, segments):
            if capture := entry.pattern.capture(path, segments):
                matches.append((entry, capture))
        return matches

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

    def _trail(self, entry: Entry[T]) -> list[_Node[T]]:
        trail = [self._root]
        for step in (entry.host, *entry.pattern.steps):
            trail.append(trail[-1].children[step])
        return trail

    def _neighbours(self, entry: Entry[T]) -> list[Entry[T]]:
        node = self._trail(entry)[-1]
        return node.open[entry.pattern.landmark] if entry.pattern.is_open else node.ending


def _seniority(entry: Entry[T]) -> tuple[Age, Key]:
    return entry.seniority
