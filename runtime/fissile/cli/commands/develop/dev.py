"""`fissile dev`."""

import os
import signal
import threading
import time
from functools import lru_cache

from fissile.base.errors import UserError
from fissile.cli.commands.develop import deploy
from fissile.cli.commands.platform import start
from fissile.cli.common import logs, pods, watching
from fissile.cli.framework import output
from fissile.cli.framework.command import Commands, Invocation
from fissile.client.packaging.packing import project_members
from fissile.client.target import is_running
from fissile.services.logs.formats import unmarked
from fissile.settings.home import Home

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
    call.target_choice = "node"  # a save must never reach a cluster unasked
    source = deploy.read_source(call)
    if call["kube-context"] or os.environ.get("FISSILE_URL") or is_running(Home.default()):
        _deploy_on_save(call, source)
        return
    failures: list[UserError] = []

    def beside_the_node(_: object) -> None:
        try:
            _deploy_on_save(call, source)
        except UserError as error:
            failures.append(error)
            os.kill(os.getpid(), signal.SIGTERM)

    start.run_node(call, beside_the_node)
    if failures:
        raise failures[0]


def _deploy_on_save(call: Invocation, source: deploy.Source) -> None:
    # An unreachable target or another project's function ends the command, where a bad save would not.
    name, _ = deploy.find_function(call, source)
    pods.of_function(call, name)
    threading.Thread(target=_follow, args=(call, name), daemon=True).start()
    say_once = lru_cache(maxsize=8)(output.say)
    for _ in watching.saves(lambda: project_members(source.path).values(), lambda: _generate_files(call)):
        started = time.monotonic()
        try:
            url = deploy.deploy_source(call, deploy.read_source(call, source.origin), say_once)
        except (UserError, OSError) as error:
            output.error(str(error))
        else:
            output.say(f"{url or name} is up to date ({time.monotonic() - started:.1f} s)")


def _generate_files(call: Invocation) -> bool:
    try:
        deploy.generate_files(call)
    except (UserError, OSError) as error:
        output.error(str(error))
        return False
    return True


def _follow(call: Invocation, name: str) -> None:
    try:
        logs.follow(call, name, lambda entry: output.line(output.printable(unmarked(entry.text))), 0)
    except UserError as error:
        output.warn(f"Cannot follow the output. {error}")
