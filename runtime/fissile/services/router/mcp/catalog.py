"""The tools that Functions' statuses list, and the name by which each caller knows them.

Invariant: a caller of one namespace sees only that namespace's names. Among several namespaces the earliest claim has a
name, and a later one is listed as NAMESPACE.NAME, which no tool can ask for.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec

from fissile.control.informer import latest
from fissile.model.names import qualified
from fissile.model.resources.function import Function
from fissile.model.resources.tool import Definition, ToolStatus
from fissile.model.schema.fields import Key

Namespaces = frozenset[str] | None  # None is all of them
CACHED_LISTS = 256


@dataclass(eq=False)
class Tool:
    function: Key
    status: ToolStatus

    @property
    def qualified_name(self) -> str:
        return f"{self.function[0]}.{self.status.name}"

    @property
    def target(self) -> Key:
        namespace, name = self.function
        return namespace, qualified(name, self.status.alias)

    @cached_property
    def definition(self) -> Definition:
        return msgspec.json.decode(self.status.definition, type=Definition)


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    """In the order of their names."""
    named: dict[str, Tool] = {}
    for tool in sorted(tools, key=lambda one: one.status.rank(one.function)):
        holder = named.setdefault(tool.status.name, tool)
        if holder.function[0] != tool.function[0]:
            named.setdefault(tool.qualified_name, tool)
    return dict(sorted(named.items()))


class Catalog:
    """Subscribe `on_function` to the Functions' informer."""

    def __init__(self) -> None:
        self.listeners: set[Callable[[str], None]] = set()  # each is told the namespace whose tools have changed
        self._tools: dict[Key, Tool] = {}
        self._lists: dict[Namespaces, dict[str, Tool]] = {}

    def __bool__(self) -> bool:
        return bool(self._tools)

    def on_function(self, old: Function | None, new: Function | None) -> None:
        key = latest(old, new).key
        status = new.status.tool if new and new.spec.tool and not new.metadata.deletion_timestamp else None
        before = self._tools.get(key)
        if status and status.definition:
            if before and before.status == status:
                return
            self._tools[key] = Tool(key, status)
        elif not self._tools.pop(key, None):
            return
        self._lists.clear()
        for listener in list(self.listeners):
            listener(key[0])

    def visible(self, namespaces: Namespaces) -> dict[str, Tool]:
        if namespaces not in self._lists:
            if len(self._lists) >= CACHED_LISTS:
                self._lists.clear()
            tools = (tool for key, tool in self._tools.items() if namespaces is None or key[0] in namespaces)
            self._lists[namespaces] = by_name(tools)
        return self._lists[namespaces]

    def find(self, namespaces: Namespaces, name: str) -> Tool | None:
        namespace, dot, bare = name.rpartition(".")
        if not dot:
            return self.visible(namespaces).get(name)
        return self.visible(frozenset([namespace])).get(bare) if namespaces is None or namespace in namespaces else None
