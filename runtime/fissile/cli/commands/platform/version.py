"""`fissile version`."""

from fissile import __version__
from fissile.base.errors import UserError
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation

commands = Commands()


@commands.add("", "Show the client's and the platform's versions.", Flag("client-only", "Ask no target", values.switch))
def version(call: Invocation) -> None:
    print(f"client: {__version__}", flush=True)
    if call["client-only"]:
        return
    from fissile.client.router import find_install

    try:
        print(f"server: {output.printable(find_install(call.api).version)}")
    except UserError as error:
        output.warn(str(error))
