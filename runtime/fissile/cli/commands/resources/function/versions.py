"""`fn publish`, `fn versions` and `fn gc-versions`."""

from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, FUNCTION_VERSION
from fissile.model.releases import aliases_of, retained
from fissile.model.resources.versioning import DEFAULT_RETAIN

commands = ResourceCommands(FUNCTION_VERSION, flags.FUNCTION_NAMESPACE)


@commands.add(
    "publish",
    "Give the Function's present code, settings and runtime a version, once they have loaded.",
    flags.NAME,
    Flag("description", "What is new in it"),
    Flag("output/-o", "name prints only the version's name", values.choice("name")),
    Flag("wait", "", values.switch),  # it always does
    Flag("timeout", "How long to wait for a build and a load", values.duration, default="10m"),
    example="fissile fn publish --name shop --description 'Adds the cart'",
)
def publish(call: Invocation) -> None:
    from fissile.client import releases
    from fissile.client.inspect import waiter

    waiter.wait_for_function(call.api, call.namespace, call["name"], call["timeout"], output.say)
    version, is_new = releases.publish(call.api, call.namespace, call["name"], call["description"] or "")
    print(("" if call["output"] else "created " if is_new else "unchanged ") + version.metadata.name)


@commands.add("versions", "List a Function's versions, oldest first.", flags.NAME, flags.OUTPUT)
def list_versions(call: Invocation) -> None:
    from fissile.client import releases

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    versions = releases.versions_of(call.api, function)
    if call["output"] in ("json", "yaml"):
        commands.show(call, [call.api.get(FUNCTION_VERSION, call.namespace, name) for name in versions])
        return
    aliases = aliases_of(releases.aliases_in(call.api, *function.key))

    def aliases_at(version: str) -> str:
        shares = ((name, alias.shares.get(version)) for name, alias in sorted(aliases.items()))
        return ",".join(name if weight == 100 else f"{name}:{weight}" for name, weight in shares if weight is not None)

    columns = {**FUNCTION_VERSION.columns, **(FUNCTION_VERSION.wide_columns if call["output"] else {})}
    rows = ([name, aliases_at(name), *(cell(one) for cell in columns.values())] for name, one in versions.items())
    output.table(["NAME", "ALIASES", *columns], rows)


@commands.add(
    "gc-versions",
    "Delete a Function's old versions, but none that an alias, a trigger or a waiting call names.",
    flags.NAME,
    Flag("keep", f"How many of the newest stay. Otherwise its setting, or {DEFAULT_RETAIN}", values.whole(1)),
)
def collect_versions(call: Invocation) -> None:
    from fissile.client import releases

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    deleted, named = releases.prune(call.api, function, call["keep"] or retained(function) or DEFAULT_RETAIN)
    for name in deleted:
        print(f"deleted {name}")
    if named:
        output.say(f"These are in use, and stay: {', '.join(named)}")
    elif not deleted:
        output.say(f"Function {call['name']!r} has no version to delete")
