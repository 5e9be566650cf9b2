"""The generic `list`, `get`, `delete` and `wait` commands. Their columns come from the kind's declaration."""

from collections.abc import Callable
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation, Run
from fissile.client.api import missing, view
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json

DELETE_SECONDS = 30


class ResourceCommands(Commands):
    """The command group of one kind. Its `add_` methods add the commands that every kind has alike."""

    def __init__(self, kind: Kind[Any], *common: Flag) -> None:
        super().__init__(*common)
        self.kind = kind

    def add_all(self) -> None:
        for add in (self.add_get, self.add_list, self.add_delete, self.add_wait):
            add()

    def add_update(self, *own: Flag, example: str) -> Callable[[Run], Run]:
        """Takes the flags of `create`, of which none is then required."""
        changes = (flag.optional() for flag in own)
        return self.add(
            "update", "Change what the flags name, and nothing else.", flags.NAME, *changes, example=example
        )

    def fetch(self, call: Invocation) -> list[Json]:
        return call.api.list(self.kind, call.listed_namespace)

    def show(self, call: Invocation, found: list[Json] | Json) -> None:
        form = call.get("output")
        objects = found if isinstance(found, list) else [found]
        if form in ("json", "yaml"):
            for raw in objects:
                raw["metadata"].pop("managedFields", None)
            output.document(found, form)
            return
        columns: dict[str, Callable[[Any], object]] = {"NAME": lambda one: one.metadata.name, **self.kind.columns}
        if form == "wide":
            columns |= {**self.kind.wide_columns, "CREATED": lambda one: one.metadata.creation_timestamp}
        columns["NAMESPACE"] = lambda one: one.metadata.namespace
        views = sorted((view(self.kind, raw) for raw in objects), key=lambda one: one.key)
        output.table(list(columns), ([cell(one) for cell in columns.values()] for one in views))

    def check_unused(self, call: Invocation) -> None:
        """Raises if Functions use the Environment or Package that `--name` names, unless `--force` is given."""
        from fissile.client.deploy.apply import functions_using

        name = call["name"]
        must_check = name and not call["force"] and call.api.find(self.kind, call.namespace, name)
        if must_check and (users := functions_using(call.api, call.namespace, self.kind, name)):
            raise UserError(
                f"{self.kind.name} {name!r} is used by {', '.join(users)}.", "Delete those, or pass --force."
            )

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

    def add_list(self) -> None:
        @self.add("list", f"List {self.kind.name}s.", flags.ALL_NAMESPACES, flags.OUTPUT)
        def list_(call: Invocation) -> None:
            self.show(call, self.fetch(call))

    def add_get(self, verb: str = "get") -> None:
        @self.add(verb, f"Show one {self.kind.name}.", flags.NAME, flags.OUTPUT)
        def get(call: Invocation) -> None:
            self.show(call, call.api.get(self.kind, call.namespace, call["name"]))

    def add_delete(self, *own: Flag, noun: str = "") -> None:
        @self.add("delete", f"Delete one {noun or self.kind.name}.", flags.NAME, *own, flags.IGNORE_NOT_FOUND)
        def delete(call: Invocation) -> None:
            self.delete(call, call["name"])

    def add_wait(self) -> None:
        @self.add(
            "wait",
            "Wait for a condition to hold for the present spec.",
            flags.NAME,
            Flag("for", "condition=TYPE or condition=TYPE=STATUS", values.condition, required=True),
            Flag("timeout", "How long to wait", values.duration, default="60s"),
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
