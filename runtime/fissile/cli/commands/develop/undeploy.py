"""`fissile undeploy`."""

from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.commands.develop import deploy
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.client.deploy import origins, removal, sources
from fissile.client.deploy.config import Config
from fissile.client.inspect import waiter
from fissile.model.kinds import FUNCTION
from fissile.model.schema.objectmeta import is_dns_label

DELETE_SECONDS = 60

commands = Commands()


@commands.add(
    "",
    "Remove what `deploy` made: the Function, its Package, route and schedule, and the Secrets of --env-file.\n"
    "What other functions use stays, and so does all that you made yourself.",
    Argument("path", "The file or folder that was deployed, or else the Function's name", default="."),
    Flag("name", "The Function, whichever project it was deployed from", values.label),
    deploy.APP,
    example="fissile undeploy\nfissile undeploy hello.py\nfissile undeploy --name shop",
)
def undeploy(call: Invocation) -> None:
    name, origin = _chosen(call)
    api, namespace = call.api, call.namespace
    if function := api.find(FUNCTION, namespace, name):
        if not origins.is_deployed(function):
            raise UserError(f"Function {name!r} was not made by `deploy`.", "Remove it with the tool that made it.")
        if origin and (theirs := origins.recorded(function)) and not theirs.is_same(origin):
            raise UserError(f"Function {name!r} was deployed from another project.", f"--name {name} removes it.")
    found_any = False
    for kind, removed in removal.remove(api, namespace, name, function, origin, output.say):
        waiter.wait_until_gone(api, kind, namespace, removed, DELETE_SECONDS)
        output.say(f"{kind.name} {removed!r} removed")
        found_any = True
    if not found_any:
        output.say(f"There is nothing of {name!r} to remove in namespace {namespace!r}.")
    if callers := list(removal.callers(api, namespace, name)):
        output.warn(f"These stay, and still point at {name!r}: {', '.join(callers)}")
    for other in api.list(FUNCTION, namespace) if origin else ():
        if origin and (theirs := origins.recorded(other)) and theirs.is_same(origin):
            output.say(
                "This project is also deployed as {0!r}. --name {0} removes that.".format(other["metadata"]["name"])
            )


def _chosen(call: Invocation) -> tuple[str, origins.Origin | None]:
    """The Function's name, and the project that it must be from unless the user named it."""
    if call["name"] and "path" not in call:
        return call["name"], None
    if not (path := Path(call["path"])).exists():
        if call["name"] or is_dns_label(call["path"]):
            return call["name"] or call["path"], None
        raise UserError(f"{path} does not exist.", "Name the file or folder that was deployed, or the Function.")
    source = sources.read(path, Config(name=call["name"]), output.trace, call["app"])
    return sources.function_name(call.api, call.namespace, source), None if call["name"] else source.origin
