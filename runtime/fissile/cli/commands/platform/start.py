"""`fissile start`."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import Api
from fissile.client.deploy import projects, sources
from fissile.client.deploy.config import Config
from fissile.client.target import Target, chosen, local_node
from fissile.settings.home import Home

commands = Commands()

CONSOLE_HINT = "To see what runs, what failed and why, run `fissile console` in another terminal."

NODE_FLAGS = (
    Flag("port", "The port for calls to functions. 0 picks a free port", values.whole(0, 65535), default="8888"),
    Flag("api-port", "The port of the node's API. 0 picks a free port", values.whole(0, 65535), default="8080"),
    Flag("host", "The address that the node listens on. Otherwise $FISSILE_HOST", default="127.0.0.1"),
    Flag("mount", "A path that sandboxed code may read, or PATH:rw to write. Otherwise $FISSILE_MOUNTS", repeat=True),
    Flag("trust-code", "Listen off loopback even with no sandbox. Otherwise $FISSILE_TRUST_CODE", values.switch),
    Flag("memory-budget", "For all workers, such as 4Gi. Otherwise $FISSILE_MEMORY_BUDGET, or half the machine's"),
)
TLS_FLAGS = (
    Flag(
        "tls-cert",
        "Serve HTTPS on --port from this PEM file, or this folder as certbot leaves it. It is reloaded",
        Path,
        repeat=True,
    ),
    Flag("tls-key", "The key of each --tls-cert that is a file, in their order", Path, repeat=True),
)


@commands.add(
    "",
    "Run the whole platform on this machine, until Ctrl-C. Its state is kept in $FISSILE_HOME.\n"
    "With FN_NODE_TYPE set to api, lb or pure-runner, it is that part of a platform on several machines.",
    *NODE_FLAGS,
    *TLS_FLAGS,
    Flag("example", "A file or folder to deploy if it is not there yet. A curl line for it goes to stdout", Path),
    example="fissile start\nFISSILE_HOME=./state fissile start --port 9000 --api-port 9001\n"
    "fissile start --host 0.0.0.0 --port 443 --tls-cert /etc/letsencrypt/live",
)
def start(call: Invocation) -> None:
    if example := call["example"] and sources.read(call["example"], Config(), output.warn):
        projects.examine(example.path, *example.project_file.config.choices)  # to refuse it before the node starts
    run_node(call, (lambda target: _deploy_example(target, example)) if example else None)


def run_node(call: Invocation, then: Callable[[Target], None] | None) -> None:
    """Until a signal. `then` runs beside it once functions can be called, and never holds up its end."""
    from fissile.node import options

    given = {flag.name: call[flag.name] for flag in NODE_FLAGS if flag.name in call}
    address = given.get("port"), given.get("api-port"), given.get("host")
    node = options.read(os.environ, *address, call["mount"], given.get("trust-code"), given.get("memory-budget"))
    node = options.with_tls(node, call.get("tls-cert") or (), call.get("tls-key") or ())
    if then and node.type != "all":
        raise UserError(f"A node of type {node.type} cannot deploy and run a function alone.", "Unset FN_NODE_TYPE.")
    if node.without_effect:
        output.warn(f"Without effect on this node: {', '.join(node.without_effect)}.")
    from fissile.node.start import start as start_node

    def announce(how: str) -> None:
        output.say(f"Fissile is running{how}")
        if node.type in ("all", "api"):
            output.say(CONSOLE_HINT)
        with suppress(UserError):  # each command says so if that file is damaged
            if chosen(home) == "cluster":
                output.warn("Commands still work on the kube context. To use this node, run `fissile target node`.")
        if then and (target := local_node(home)):
            threading.Thread(target=then, args=(target,), daemon=True).start()

    home = Home.default()
    start_node(home, node, announce)


def _deploy_example(target: Target, example: sources.Source) -> None:
    try:
        with Api(target) as api:
            path = _deploy_once(api, example)
    except UserError as error:
        output.warn(f"The example is not ready. {error}")
    else:
        output.say("Try it from another terminal (Ctrl-C here stops the node):")
        output.line(f"curl {target.public_url or target.router_url}{path}")


def _deploy_once(api: Api, source: sources.Source) -> str:
    """Gives its path. What the user has since changed in the function stays."""
    from fissile.client import manifests
    from fissile.client.deploy import apply, steps
    from fissile.client.deploy.deployment import Deployment
    from fissile.client.inspect import waiter
    from fissile.model.kinds import FUNCTION, HTTP_TRIGGER

    namespace, name = api.target.namespace, sources.function_name(api, api.target.namespace, source)
    if not api.find(FUNCTION, namespace, name):
        Deployment(api, namespace, name, None, source, steps.ignore, output.warn).write(lambda: None)
    if not (routes := apply.routes_to(api, namespace, name)):
        raise UserError(f"Function {name!r} has no route.", "Give it one with `fissile route create`.")
    waiter.wait_for_function(api, namespace, name)
    waiter.wait_until_ready(api, HTTP_TRIGGER, namespace, routes[0]["metadata"]["name"])
    return manifests.path_of(routes[0]["spec"])
