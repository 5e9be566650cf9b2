"""`fissile start`: one node of any type. Each imports only what it runs."""

import importlib
from collections.abc import Callable

import uvloop

from fissile.base.errors import UserError
from fissile.kube.errors import Unavailable
from fissile.node import systemd
from fissile.node.options import Options
from fissile.settings.home import Home

_MODULES = {"all": "embedded", "api": "embedded", "lb": "balancer", "pure-runner": "runner"}


def start(home: Home, options: Options, on_ready: Callable[[str], None]) -> None:
    """Blocks until a signal. Once the node does its work, `on_ready` gets the words that follow "is running"."""
    node = importlib.import_module(f"fissile.node.types.{_MODULES[options.type]}")
    if options.type != "all" and systemd.take_sockets():
        raise UserError(f"A node of type {options.type} takes no socket from systemd.", "Run it with no socket unit.")
    notify_socket = systemd.take_notify_socket()

    def announce(how: str) -> None:
        on_ready(how)
        systemd.notify(notify_socket, "READY=1")

    try:
        uvloop.run(node.run(home, options, announce))
    except Unavailable as error:
        raise UserError(f"The node cannot run: {error}.") from None
