"""The generic `list`, `get`, `delete` and `wait` commands. Their columns come from the kind's declaration."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from fissile.cli.framework import flags, output, values
from fissile.cli.framework.grammar import Commands, Flag
from fissile.cli.framework.invocation import Invocation
from fissile.client.api import missing, view
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, Resource

R = TypeVar("R", bound=Resource)

DELETE_SECONDS = 30


class Resources(Generic[R]):
    """The generic commands of one kind. Each also takes the `common` flags."""

    def __init__(self, kind: Kind[R], *common: Flag) -> None:
        self.kind, self._common = kind, common

    def add_all(self, commands: Commands) -> None:
        for add in (self.add_get, self.add_list, self.add_delete, self.add_wait):
            add(commands)

    def fetch(self, call: Invocation) -> list[Json]:
        return call.api.list(self.kind, None if call.get("all-namespaces") else call.namespace)

    def show(self, call: Invocation, found: list[Json] | Json) -> None:
        form = call.get("output")
        objects = found if isinstance(found, list) else [found]
        if form in ("json", "yaml"):
            for raw in objects:
                raw["metadata"].pop("managedFields", None)
            output.document(found, form)
            return
        columns: dict[str, Callable[[R], object]] = {"NAME": lambda one: one.metadata.name, **self.kind.columns}
        if form == "wide":
            columns |= {**self.kind.wide_columns, "CREATED": lambda one: one.metadata.creation_timestamp}
        columns["NAMESPACE"] = lambda one: one.metadata.namespace
        views = sorted((view(self.kind, raw) for raw in objects), key=lambda one: one.key)
        output.table(list(columns), ([cell(one) for cell in columns.values()] for one in views))

    def delete(self, call: Invocation, name: str) -> None:
        """Returns once the name is free again."""
        from fissile.client.inspect import waiter

        if not call.api.delete(self.kind, call.namespace, name):
            if call.get("ignorenotfound"):
                return
            raise missing(self.kind, call.namespace, name)
        try:
            waiter.wait_until_gone(call.api, self.kind, call.namespace, name, DELETE_SECONDS)
        except waiter.TimedOut:
            output.warn(f"{self.kind.name} {name!r} will be deleted once the service that cleans up after it runs.")
        else:
            output.say(f"{self.kind.name} {name!r} deleted")

    def add_list(self, commands: Commands) -> None:
        @commands.add("list", f"List {self.kind.name}s.", flags.ALL_NAMESPACES, flags.OUTPUT, *self._common)
        def list_(call: Invocation) -> None:
            self.show(call, self.fetch(call))

    def add_get(self, commands: Commands, verb: str = "get") -> None:
        @commands.add(verb, f"Show one {self.kind.name}.", flags.NAME, flags.OUTPUT, *self._common)
        def get(call: Invocation) -> None:
            self.show(call, call.api.get(self.kind, call.namespace, call["name"]))

    def add_delete(self, commands: Commands) -> None:
        @commands.add("delete", f"Delete one {self.kind.name}.", flags.NAME, flags.IGNORE_NOT_FOUND, *self._common)
        def delete(call: Invocation) -> None:
            self.delete(call, call["name"])

    def add_wait(self, commands: Commands) -> None:
        @commands.add(
            "wait",
            "Wait for a condition to hold for the present spec.",
            flags.NAME,
            Flag("for", "condition=TYPE or condition=TYPE=STATUS", values.condition, required=True),
            Flag("timeout", "How long to wait", values.duration, default="60s"),
            *self._common,
        )
        def wait(call: Invocation) -> None:
            from fissile.client.inspect import progress, waiter

            def look() -> progress.Progress:
                live: Any = call.api.read(self.kind, call.namespace, call["name"])
                if live is None:
                    return progress.Progress("waiting", f"its creation in namespace {call.namespace!r}")
                return progress.of_condition(live.metadata, live.status, *call["for"])

            waiter.wait(look, f"{self.kind.name} {call['name']!r}", call["timeout"])
            output.say(f"{self.kind.name} {call['name']!r}: {' is '.join(call['for'])}")
