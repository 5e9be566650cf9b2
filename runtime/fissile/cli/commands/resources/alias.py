"""`fissile alias`."""

from fissile.base.errors import UserError
from fissile.cli.common import versioning, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import releases
from fissile.client.api import view
from fissile.client.inspect import progress, waiter
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, TRIGGER_KINDS
from fissile.model.releases import owned_by
from fissile.model.resources.alias import FunctionAlias, object_name
from fissile.model.resources.version import full_name
from fissile.model.schema.fields import Json

commands = ResourceCommands(FUNCTION_ALIAS, flags.FUNCTION_NAMESPACE)

_FUNCTION = Flag("function", "Its Function. Needed only if several have an alias of that name")
_SETTINGS = (
    Flag("version", "The version that takes its calls, such as v3"),
    Flag("package-digest", "In place of --version: follow the highest version with this digest"),
    Flag("weight", "The percentage of calls that stay with that version", values.whole(0, 100)),
    Flag("secondary-version", "The version that takes the rest"),
    *versioning.WAIT,
)


@commands.add(
    "create",
    "Name one of a Function's versions, so that triggers and callers can follow the name.",
    flags.NEW_NAME,
    Flag("function", "Its Function", required=True),
    *_SETTINGS,
    *flags.SPEC,
    example="fissile alias create --function shop --name prod --version v1",
)
def create(call: Invocation) -> None:
    function, name = call["function"], object_name(call["function"], call["name"])
    raw = FUNCTION_ALIAS.manifest(writing.namespace(call), name, spec={"functionName": function})
    if not (call["version"] or call["package-digest"]):
        raise UserError("Give --version or --package-digest.", f"`fissile fn versions --name {function}` lists them.")
    _edit(call, raw)
    if not writing.offline(call):
        if releases.find_alias(call.api, call.namespace, call["name"], function):
            raise UserError(f"Function {function!r} has an alias {call['name']!r}.", "Use `fissile alias update`.")
        raw["metadata"] |= owned_by(view(FUNCTION, call.api.get(FUNCTION, call.namespace, function)))
    if writing.create(call, raw):
        versioning.wait_for_alias(call, name)


@commands.add_update(
    _FUNCTION,
    *_SETTINGS,
    Flag("clear-weight", "Send every call to --version again", values.switch),
    example="fissile alias update --function shop --name prod --version v2\n"
    "fissile alias update --function shop --name prod --weight 90 --secondary-version v3",
)
def update(call: Invocation) -> None:
    alias = _chosen(call)
    versioning.warn_if_declared(alias)
    call.api.update(FUNCTION_ALIAS, *alias.key, lambda raw: _edit(call, raw))
    versioning.wait_for_alias(call, alias.metadata.name)


@commands.add("get", "Show one alias, its conditions and where it has been.", flags.NAME, _FUNCTION, flags.OUTPUT)
def get(call: Invocation) -> None:
    alias = _chosen(call)
    commands.show(call, call.api.get(FUNCTION_ALIAS, *alias.key))
    if call["output"] not in ("json", "yaml"):
        print()
        output.table(
            ("CONDITION", "STATUS", "REASON", "MESSAGE"),
            ((one.type, one.status, one.reason, one.message) for one in alias.status.conditions),
        )
        if alias.status.history:
            print()
            output.table(("EARLIER", "UNTIL"), ((one.version, one.switched_at) for one in alias.status.history))


@commands.add("list", "List aliases.", Flag("function", "Only this Function's"), flags.ALL_NAMESPACES, flags.OUTPUT)
def list_aliases(call: Invocation) -> None:
    commands.show(
        call, [raw for raw in commands.fetch(call) if call["function"] in (None, raw["spec"]["functionName"])]
    )


@commands.add(
    "delete",
    "Delete one alias. Its versions stay.",
    flags.NAME,
    _FUNCTION,
    Flag("force", "Even though triggers call it", values.switch),
    flags.IGNORE_NOT_FOUND,
)
def delete(call: Invocation) -> None:
    if call["ignorenotfound"] and not releases.find_alias(
        call.api, call.namespace, call["name"], call["function"] or ""
    ):
        return
    alias = _chosen(call)
    triggers = (view(kind, raw) for kind in TRIGGER_KINDS for raw in call.api.list(kind, call.namespace))
    callers = [
        f"{type(one).__name__} {one.metadata.name!r}"
        for one in triggers
        if (target := one.spec.function_ref) and (target.name, target.alias) == (alias.spec.function_name, alias.alias)
    ]
    if callers and not call["force"]:
        raise UserError(f"Alias {alias.alias!r} is called by {', '.join(callers)}.", "Change those, or pass --force.")
    commands.delete(call, alias.metadata.name)


@commands.add(
    "wait",
    "Wait for a condition to hold for the present spec. Ready means that every router has moved.",
    flags.NAME,
    _FUNCTION,
    Flag("for", "condition=TYPE or condition=TYPE=STATUS", values.condition, required=True),
    Flag("timeout", "How long to wait", values.duration, default="60s"),
)
def wait(call: Invocation) -> None:
    def look() -> progress.Progress:
        alias = releases.find_alias(call.api, call.namespace, call["name"], call["function"] or "")
        if alias is None:
            return progress.Progress("waiting", f"its creation in namespace {call.namespace!r}")
        return progress.of_condition(alias.metadata, alias.status, *call["for"])

    waiter.wait(look, f"Alias {call['name']!r}", call["timeout"])
    output.say(f"Alias {call['name']!r}: {' is '.join(call['for'])}")


def _chosen(call: Invocation) -> FunctionAlias:
    return releases.get_alias(call.api, call.namespace, call["name"], call["function"] or "")


def _edit(call: Invocation, raw: Json) -> None:
    """Moving to another version ends a split, unless the same command sets one."""
    spec, function = raw["spec"], raw["spec"]["functionName"]
    splits = call["weight"] is not None or call["secondary-version"]
    if call["version"] and call["package-digest"]:
        raise UserError("Give either --version or --package-digest.")
    if call.get("clear-weight") and splits:
        raise UserError("Give --clear-weight without --weight and --secondary-version.")
    given = {
        field: full_name(function, call[flag] or "")
        for flag, field in (("version", "version"), ("secondary-version", "secondaryVersion"))
    }
    if not writing.offline(call):
        owner = view(FUNCTION, call.api.get(FUNCTION, call.namespace, function))
        for name in filter(None, given.values()):
            releases.get_version(call.api, owner, name)
    given |= {"packageDigest": call["package-digest"]}
    is_moved = any(given[field] and given[field] != spec.get(field) for field in ("version", "packageDigest"))
    dropped = ("version", "packageDigest") * is_moved + ("weight", "secondaryVersion") * bool(
        call.get("clear-weight") or (is_moved and not splits)
    )
    for field in dropped:
        spec.pop(field, None)
    spec |= {field: value for field, value in given.items() if value}
    spec |= {} if call["weight"] is None else {"weight": call["weight"]}
    if ("weight" in spec) != ("secondaryVersion" in spec):
        raise UserError("A split needs both --weight and --secondary-version.")
