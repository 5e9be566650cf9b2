"""`fissile dev`."""

import os
import threading
import time
from pathlib import Path

from fissile.cli import logs, output, pods, watching
from fissile.cli.commands import deploy, start
from fissile.cli.grammar import Commands
from fissile.cli.invocation import Invocation
from fissile.client.packing import project_members
from fissile.client.target import is_running
from fissile.model.errors import UserError
from fissile.model.home import Home

commands = Commands()


@commands.add(
    "",
    "Deploy a file or folder on every save, and follow its output, until Ctrl-C.\n"
    "It starts a node if none runs, and works on a cluster only with --kube-context.",
    *deploy.FLAGS,
    *start.NODE_FLAGS,
    example="fissile dev hello.py",
)
def dev(call: Invocation) -> None:
    name, _ = deploy.examine(call)
    if call["kube-context"] or os.environ.get("FISSILE_URL") or is_running(Home.default()):
        _deploy_on_save(call, name)
    else:
        start.run_node(call, lambda _: _deploy_on_save(call, name))


def _deploy_on_save(call: Invocation, name: str) -> None:
    pods.of_function(call, name)  # an unreachable target ends the command, where a bad save would not
    threading.Thread(target=_follow, args=(call, name), daemon=True).start()
    for _ in watching.saves(lambda: project_members(Path(call["path"])).values()):
        started = time.monotonic()
        try:
            url = deploy.deploy_path(call, name, deploy.examine(call)[1])
        except (UserError, OSError) as error:
            output.error(str(error))
        else:
            output.say(f"{url} is up to date ({time.monotonic() - started:.1f} s)")


def _follow(call: Invocation, name: str) -> None:
    try:
        logs.follow(call, name, lambda _, line: output.line(output.printable(line)), 0)
    except UserError as error:
        output.warn(f"Cannot follow the output. {error}")
