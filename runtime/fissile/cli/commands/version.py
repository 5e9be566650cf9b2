"""`fissile version`."""

from fissile import __version__
from fissile.cli import output, values
from fissile.cli.grammar import Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.model.errors import UserError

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
