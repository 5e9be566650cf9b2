"""`fissile apikey`."""

import sys
from contextlib import redirect_stdout

from fissile.auth import apikeys
from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.model.kinds import API_KEY, HTTP_TRIGGER
from fissile.model.schema.fields import Json

commands = ResourceCommands(API_KEY)

_SETTINGS = (
    Flag("route", "A route that accepts it. That of `deploy` is named like its function", repeat=True),
    Flag("tools", "It may list and call the namespace's MCP tools", values.switch),
    *flags.WAIT,
)


@commands.add(
    "create",
    "Make a key, and print it. Only its hash is stored, so it cannot be shown again.",
    flags.NEW_NAME,
    *_SETTINGS,
    flags.SAVE_SPEC,
    example="KEY=$(fissile apikey create --name ci --route orders)\nfissile apikey create --name agent --tools",
)
def create(call: Invocation) -> None:
    key = apikeys.new_key()
    raw = writing.draft(call, API_KEY, {"hash": apikeys.hash_of(key)})
    _edit(call, raw)
    with redirect_stdout(sys.stderr):  # so that a script gets the key alone
        is_live = writing.create(call, raw)
    print(key, flush=True)  # before the wait, which may fail
    with redirect_stdout(sys.stderr):
        output.say("Keep the key now: it cannot be shown again.")
        if is_live:
            _wait(call, raw)


@commands.add_update(*_SETTINGS, example="fissile apikey update --name ci --route orders --route invoices")
def update(call: Invocation) -> None:
    _wait(call, writing.update(call, API_KEY, lambda raw: _edit(call, raw)))


commands.add_get()


@commands.add("list", "List API keys.", Flag("route", "Only those for this route"), flags.ALL_NAMESPACES, flags.OUTPUT)
def list_(call: Invocation) -> None:
    route = call["route"]
    commands.show(call, [raw for raw in commands.fetch(call) if not route or route in raw["spec"].get("routes", ())])


commands.add_delete()
commands.add_wait()


def _edit(call: Invocation, raw: Json) -> None:
    spec = raw["spec"]
    if "route" in call:
        edits.put(spec, "routes", list(dict.fromkeys(filter(None, call["route"]))))
    if "tools" in call:
        edits.put(spec, "tools", call["tools"])
    if not (spec.get("routes") or spec.get("tools")):
        raise UserError("The key would open nothing.", "Give --route or --tools.")


def _wait(call: Invocation, raw: Json) -> None:
    """A key may be made before its route is guarded, so that callers have it by then."""
    is_usable = True
    for name in raw["spec"].get("routes", ()):
        route = call.api.read(HTTP_TRIGGER, call.namespace, name)
        if route is None:
            output.warn(f"There is no route {name!r} in namespace {call.namespace!r} yet.")
            is_usable = False
        elif route.spec.auth_type != "apikey":
            output.warn(f"Route {name!r} asks for no key yet. Run `fissile route update --name {name} --auth apikey`.")
    if is_usable:
        writing.wait_for_trigger(call, API_KEY, call["name"])
