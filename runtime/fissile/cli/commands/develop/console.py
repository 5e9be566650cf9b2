"""`fissile console`."""

import os
import sys
import threading

from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation

commands = Commands()


@commands.add(
    "",
    "Open a web page that shows the target's functions, calls, logs and triggers, until Ctrl-C.\n"
    "It listens on this machine alone, and has your own rights. The link goes to stdout.",
    Flag("port", "The port. Otherwise 8890, or any if that is taken", values.whole(0, 65535)),
    Flag("open", "Open the link in a browser, when run on a terminal", values.switch, default="true"),
    example="fissile console\nfissile console --kube-context prod --namespace shop",
)
def console(call: Invocation) -> None:
    import webbrowser

    from fissile.client.router import find_install
    from fissile.console import server
    from fissile.console.access import Access
    from fissile.console.connection import Connection

    find_install(call.api)  # so that a wrong target is an error here, and not on the page
    call.api.announce_target()
    access = Access()
    with server.listen(Connection(call.api.target, call.namespace), access, call["port"]) as listening:
        link = f"http://{server.HOST}:{listening.port}/?token="
        output.say("The console runs until Ctrl-C. Whoever has this link has your rights:")
        output.line(link + access.token)
        if call["open"] and sys.stdout.isatty() and _has_desktop():
            threading.Thread(target=webbrowser.open, args=(link + access.single_use_token(),), daemon=True).start()
        listening.serve_forever()


def _has_desktop() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
