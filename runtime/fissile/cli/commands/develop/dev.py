"""`fissile dev`."""

import os
import signal
import threading
import time
from functools import lru_cache
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.commands.develop import deploy
from fissile.cli.commands.platform import start
from fissile.cli.common import watching
from fissile.cli.common.transcript import Transcript
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.deploy import projects
from fissile.client.deploy.config import Config, Scale
from fissile.client.deploy.sources import Source
from fissile.client.inspect import logs, workers
from fissile.client.packaging.packing import project_members
from fissile.client.target import is_running
from fissile.settings.home import Home

DEBUG_TIMEOUT = 86400

commands = Commands()


@commands.add(
    "",
    "Deploy a file or folder on every save, with its .env, and follow its output, until Ctrl-C.\n"
    "It starts a node if none runs, and works on a cluster only with --kube-context.",
    *deploy.FLAGS,
    Flag("debug", "Let breakpoint() and an editor's debugger stop Python code", values.switch),
    Flag("debug-port", "Where the editor attaches. 0 picks a free port", values.whole(0, 65535), default="5678"),
    *start.NODE_FLAGS,
    example="fissile dev\nfissile dev hello.py --debug",
)
def dev(call: Invocation) -> None:
    call.target_choice = "node"  # a save must never reach a cluster unasked
    source = deploy.read_source(call)
    overlay = _start_debugging(call, source) if call["debug"] else Config()
    if call["kube-context"] or os.environ.get("FISSILE_URL") or is_running(Home.default()):
        _deploy_on_save(call, source, overlay, start.CONSOLE_HINT)  # a node that it starts gives that itself
        return
    failures: list[UserError] = []

    def beside_the_node(_: object) -> None:
        try:
            _deploy_on_save(call, source, overlay)
        except UserError as error:
            failures.append(error)
            os.kill(os.getpid(), signal.SIGTERM)

    start.run_node(call, beside_the_node)
    if failures:
        raise failures[0]


def _start_debugging(call: Invocation, source: Source) -> Config:
    """Gives the settings for it: one worker that stays, and time to look at a call."""
    from fissile.cli.debugging.server import HOST, DebugServer

    if call["kube-context"]:
        raise UserError("--debug needs a node on this machine.", "Leave out --kube-context.")
    if not source.func_file:
        project = projects.examine(source.path, *source.given.over(source.project_file.config).choices)
        if not project.environment.startswith("python"):
            raise UserError(f"--debug is for Python, and this runs in Environment {project.environment!r}.")
        if project.command:
            raise UserError("--debug cannot reach into a command's server.", "Name the app with --entry.")
    server = DebugServer(source.path, call["debug-port"])
    output.say(f"breakpoint() stops in this terminal, or in an editor that is attached to {HOST}:{server.port}")
    return Config(variables=server.variables, timeout=DEBUG_TIMEOUT, scale=Scale(min=1, max=1))


def _deploy_on_save(call: Invocation, source: Source, overlay: Config, hint: str = "") -> None:
    def files() -> list[Path]:
        return [*project_members(source.path).values(), *filter(Path.exists, source.watched)]

    # An unreachable target or another project's function ends the command, where a bad save would not.
    name, _ = deploy.find_function(call, source)
    workers.of_function(call.api, call.namespace, name)
    if hint:
        output.say(hint)
    transcript, followed, say_once = Transcript(), set[str](), lru_cache(maxsize=16)(output.say)
    for _ in watching.saves(files, lambda: _generate_files(call)):
        started = time.monotonic()
        transcript.begin_deploy()
        try:
            source = deploy.read_source(call, source.origin)
            if (name := deploy.find_function(call, source)[0]) not in followed:
                followed.add(name)
                threading.Thread(target=_follow, args=(call, name, transcript), daemon=True).start()
            url = deploy.deploy_source(call, source, say_once, overlay)
        except (UserError, OSError) as error:
            transcript.fail(str(error))
        else:
            transcript.succeed()
            output.say(f"{url or name} is up to date ({time.monotonic() - started:.1f} s)")


def _generate_files(call: Invocation) -> bool:
    try:
        deploy.generate_files(call)
    except (UserError, OSError) as error:
        output.error(str(error))
        return False
    return True


def _follow(call: Invocation, name: str, transcript: Transcript) -> None:
    try:
        logs.follow(call.api, call.namespace, name, transcript.log, 0)
    except UserError as error:
        output.warn(f"Cannot follow the output. {error}")
