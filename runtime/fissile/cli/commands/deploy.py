"""`fissile deploy`."""

from pathlib import Path

from fissile.cli import edits, flags, output, values, writing
from fissile.cli.grammar import Argument, Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.client import deploy as deploying
from fissile.client import fdk, funcfile, manifests, projects
from fissile.client.fdk import FdkProject
from fissile.client.router import router_url
from fissile.model.errors import UserError
from fissile.model.fn.stored import function_names
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.resources.fields import Json
from fissile.model.resources.httptrigger import METHODS

commands = Commands()

FLAGS = (
    Argument("path", "A file or a folder of code", default="."),
    Flag("name", "The Function's name. Otherwise that of the file or folder", values.label),
    Flag("app", "For a folder with Fn's func.yaml, the app. Otherwise that of app.yaml, or `default`"),
    Flag("env", "The Environment. Otherwise the built-in one for the code's language", values.label),
    Flag("entrypoint/entry", "Where the handler is, such as app.main. Otherwise it is looked for"),
    Flag("build", "Whether to build it. Otherwise it is built if it lists dependencies", values.switch),
    Flag("url", "One path to answer at. Otherwise the route that it has, or every path under /NAME"),
    flags.ROUTE[1],
    Flag("method", "A method to take. Otherwise the usual six", values.choice(*METHODS), repeat=True),
    *flags.VARIABLES,
    *flags.WAIT,
)


@commands.add(
    "",
    "Deploy a file or folder as a Function with a route, wait until it has loaded, and print its URL.",
    *FLAGS,
    example="fissile deploy hello.py\ncurl $(fissile deploy shop --env-var MODE=test)/items",
)
def deploy(call: Invocation) -> None:
    print(deploy_path(call, *examine(call)))


def examine(call: Invocation) -> tuple[str, projects.Project | FdkProject]:
    if call["url"] and call["prefix"]:
        raise UserError("Give either --url or --prefix.")
    build = call["build"] if "build" in call else None  # noqa: SIM401
    if func_file := funcfile.find(Path(call["path"])):
        if given := [f"--{flag}" for flag in ("name", "url", "prefix", "method") if call[flag]]:
            raise UserError(f"{func_file} gives the name and the triggers. Edit it, and leave out {given[0]}.")
        fdk_project = funcfile.examine(func_file, call["app"], call["env"], call["entrypoint"], build, output.warn)
        return next(function_names(fdk_project.app, fdk_project.fn)), fdk_project
    if call["app"]:
        raise UserError(f"{call['path']} has no func.yaml, so it belongs to no app. Leave out --app.")
    project = projects.examine(Path(call["path"]), call["env"], call["entrypoint"], build)
    return call["name"] or deploying.name_for(project), project


def deploy_path(call: Invocation, name: str, project: projects.Project | FdkProject) -> str:
    """Gives the URL."""
    if isinstance(project, FdkProject):
        return _deploy_fdk(call, project)
    route: Json = {}
    if call["url"] or call["prefix"]:
        route |= {"relativeurl": manifests.rooted(call["url"] or ""), "prefix": manifests.rooted(call["prefix"] or "")}
    if call["method"]:
        route |= {"methods": list(dict.fromkeys(call["method"])), "method": ""}
    base = router_url(call.api)
    trigger = deploying.deploy(
        call.api, call.namespace, name, project, route, lambda raw: edits.set_variables(call, raw["spec"])
    )
    if project.needs_build:
        output.say(f"Building {name} in Environment {project.environment!r}")
    writing.wait_for_function(call, name)
    writing.wait_for_trigger(call, HTTP_TRIGGER, trigger["metadata"]["name"])
    return base + manifests.path_of(trigger["spec"])


def _deploy_fdk(call: Invocation, project: FdkProject) -> str:
    base = router_url(call.api)
    deployed = fdk.deploy(call.api, call.namespace, project, lambda raw: edits.set_variables(call, raw["spec"]))
    if project.code.needs_build:
        output.say(f"Building {deployed.function} in Environment {project.code.environment!r}")
    writing.wait_for_function(call, deployed.function)
    for route in deployed.routes:
        writing.wait_for_trigger(call, HTTP_TRIGGER, route)
    for path in deployed.paths[1:]:
        output.say(f"It also answers at {base}{path}")
    return base + deployed.paths[0]
