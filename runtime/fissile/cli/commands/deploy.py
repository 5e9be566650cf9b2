"""`fissile deploy`."""

from pathlib import Path

from fissile.cli import edits, flags, output, values, writing
from fissile.cli.grammar import Argument, Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.client import deploy as deploying
from fissile.client import manifests, projects
from fissile.client.router import router_url
from fissile.model.errors import UserError
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.resources.fields import Json

commands = Commands()

FLAGS = (
    Argument("path", "A file or a folder of code", default="."),
    Flag("name", "The Function's name. Otherwise that of the file or folder", values.label),
    Flag("env", "The Environment. Otherwise the built-in one for the code's language", values.label),
    Flag("entrypoint/entry", "Where the handler is, such as app.main. Otherwise it is looked for"),
    Flag("build", "Whether to build it. Otherwise it is built if it lists dependencies", values.switch),
    Flag("url", "One path to answer at. Otherwise the route that it has, or every path under /NAME"),
    flags.ROUTE[1],
    Flag("method", "A method to take. Otherwise the usual six", values.choice(*flags.METHODS), repeat=True),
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


def examine(call: Invocation) -> tuple[str, projects.Project]:
    if call["url"] and call["prefix"]:
        raise UserError("Give either --url or --prefix.")
    build = call["build"] if "build" in call else None  # noqa: SIM401
    project = projects.examine(Path(call["path"]), call["env"], call["entrypoint"], build)
    return call["name"] or deploying.name_for(project), project


def deploy_path(call: Invocation, name: str, project: projects.Project) -> str:
    """Gives the URL."""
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
