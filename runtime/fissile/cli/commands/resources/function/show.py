"""The `fn` commands that show or delete."""

from fissile.base.errors import UserError
from fissile.cli.common import pods
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output
from fissile.cli.framework.invocation import Invocation
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, PACKAGE, REVISION

commands = ResourceCommands(FUNCTION, flags.FUNCTION_NAMESPACE)
commands.add_list()


@commands.add("get", "Print the code that a Function serves.", flags.NAME)
def get(call: Invocation) -> None:
    from fissile.cli.commands.resources.package import download
    from fissile.client.packaging import archives

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    serving = call.api.read(REVISION, call.namespace, function.status.serving_revision)
    if (serving.spec.function if serving else function.spec).executor == "container":
        raise UserError(
            f"Function {call['name']!r} is a container and has no code.", "See `fissile fn getmeta -o yaml`."
        )
    name = function.spec.package.ref.name
    if serving is None:
        download(call, name, "deployment")
        return
    package = call.api.read(PACKAGE, call.namespace, name)
    if package and package.spec.deployment != serving.spec.code:
        output.say(
            f"This is the code of revision {serving.metadata.name}, which serves. Package {name!r} holds other code."
        )
    output.write_bytes(archives.content(call.api, call.namespace, serving.spec.code), None)


commands.add_get("getmeta")


@commands.add("pods/pod/po", "List a Function's workers.", flags.NAME)
def list_pods(call: Invocation) -> None:
    call.api.get(FUNCTION, call.namespace, call["name"])
    pods.show(pods.of_function(call, call["name"]))


@commands.add("delete", "Delete a Function. Its Package and its triggers stay.", flags.NAME, flags.IGNORE_NOT_FOUND)
def delete(call: Invocation) -> None:
    from fissile.cli.commands.triggers.httptrigger import to_function

    commands.delete(call, call["name"])
    if to_function(call, call["name"]):
        output.say(f"Its routes stay. To delete them: fissile route delete --function {call['name']}")


commands.add_wait()
