"""`fissile deploy`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.client import manifests
from fissile.client.deploy import fdk, funcfile, guesses, origins, projects, steps
from fissile.client.router import router_url
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from fissile.model.resources.httptrigger import METHODS
from fissile.model.schema.fields import Json

commands = Commands()

FLAGS = (
    Argument("path", "A file or a folder of code", default="."),
    Flag("name", "The Function to make or replace. Otherwise it is named after the file or folder", values.label),
    Flag("app", "For a folder with Fn's func.yaml, the app. Otherwise that of app.yaml, or `default`"),
    Flag("env", "The Environment. Otherwise the built-in one for the code's language", values.label),
    Flag("entrypoint/entry", "Where the handler is, such as app.main. Otherwise it is looked for"),
    Flag("command", "In place of an entry point, a shell command that starts a server on $PORT"),
    Flag(
        "style",
        "How the code is called. Otherwise it is detected",
        values.choice("handler", "app", "lambda", "lambda-v1"),
    ),
    Flag("build", "Whether to build it. Otherwise it is built if it lists dependencies", values.switch),
    Flag("url", "One path to serve. Otherwise a new Function gets every path under /NAME"),
    flags.PREFIX,
    Flag("method", "A method to take. Otherwise the usual six", values.choice(*METHODS), repeat=True),
    *flags.VARIABLES,
    *flags.WAIT,
)


class Source(NamedTuple):
    path: Path
    origin: origins.Origin
    func_file: funcfile.Description | None


@commands.add(
    "",
    "Deploy a file or folder as a Function with a route, wait until it has loaded, and print its URL.\n"
    "What an earlier `deploy` or `fn update` set stays.",
    *FLAGS,
    example="fissile deploy hello.py\ncurl $(fissile deploy shop --env-var MODE=test)/items",
)
def deploy(call: Invocation) -> None:
    generate_files(call)
    if url := deploy_source(call, read_source(call)):
        print(url)


def generate_files(call: Invocation) -> None:
    if file := funcfile.find(Path(call["path"])):
        funcfile.run_build_commands(file)


def read_source(call: Invocation, origin: origins.Origin | None = None) -> Source:
    """All that needs no target."""
    if call["url"] and call["prefix"]:
        raise UserError("Give either --url or --prefix.")
    projects.check_exists(path := Path(call["path"]))
    described = None
    if file := funcfile.find(path):
        described = funcfile.describe(file, call["app"], output.warn)
        given = [f"--{flag}" for flag in ("url", "prefix", "method") if call[flag]]
        if given := given + ["--name"] * (call["name"] not in (None, manifests.kubify(described.fn.name))):
            raise UserError(f"{file} gives the name and the triggers.", f"Edit it, and leave out {given[0]}.")
    elif call["app"]:
        raise UserError(f"{call['path']} has no func.yaml, so it belongs to no app.", "Leave out --app.")
    return Source(path, origin or origins.origin_of(path), described)


def find_function(call: Invocation, source: Source) -> tuple[str, Json | None]:
    """Its name, and the Function if it exists. Only --name replaces one that came from elsewhere."""
    if described := source.func_file:
        name = fdk.function_name(call.api, call.namespace, described.app, described.fn)
        fix = f"Rename this one in func.yaml, or replace that with --name {manifests.kubify(described.fn.name)}"
    else:
        name = call["name"] or manifests.name_of_code(source.path)
        fix = f"Give this one another --name, or replace that with --name {name}"
    function = call.api.find(FUNCTION, call.namespace, name)
    if function and not call["name"] and (why := origins.other_maker(function, source.origin, is_fn=bool(described))):
        raise UserError(f"Function {name!r} exists, and {why}.", f"{fix}.")
    return name, function


def deploy_source(call: Invocation, source: Source, report: Callable[[str], None] = output.say) -> str | None:
    """Gives the URL, if it has one."""
    name, function = find_function(call, source)
    resolved = _resolve_choices(call, source, function)
    base = router_url(call.api)

    def edit(raw: Json) -> None:
        edits.set_variables(call, raw["spec"])
        origins.record(raw, source.origin)
        guesses.record(raw, resolved.guessed)

    if source.func_file:
        project = source.func_file.with_code(resolved.project)
        name, routes, paths = fdk.deploy(call.api, call.namespace, project, edit, report, keep_variables=True)
    else:
        fields = _route_fields(call)
        route = steps.plan_route(call.api, call.namespace, name, fields, create=bool(fields) or not function)
        steps.put_function(call.api, call.namespace, name, resolved.project, edit, report)
        triggers = [steps.put_route(call.api, route)] if route else []
        routes, paths = [raw["metadata"]["name"] for raw in triggers], [manifests.path_of(r["spec"]) for r in triggers]
    if resolved.is_new:
        output.say(_summary(resolved))
    if resolved.project.needs_build:
        output.say(f"Building {name} in Environment {resolved.project.environment!r}")
    writing.wait_for_function(call, name)
    for trigger in routes:
        writing.wait_for_trigger(call, HTTP_TRIGGER, trigger)
    for path in paths[1:]:
        output.say(f"It is also served at {base}{path}")
    if not paths:
        report(f"Function {name!r} has no route. --url or --prefix gives it one.")
    return base + paths[0] if paths else None


def _resolve_choices(call: Invocation, source: Source, function: Json | None) -> guesses.ResolvedChoices:
    given = projects.Choices(call["env"], call["entrypoint"], call["build"] if "build" in call else None)  # noqa: SIM401
    live = guesses.read_live(call.api, function)
    if source.func_file:
        return guesses.resolve_fn(call.api, source.path, given, live, source.func_file.entrypoint)
    resolved = guesses.resolve(call.api, source.path, given, live)
    if call["style"]:
        resolved = resolved._replace(project=resolved.project._replace(style=call["style"].replace("handler", "")))
    if call["command"]:
        resolved = resolved._replace(project=resolved.project._replace(command=call["command"]))
    return resolved


def _route_fields(call: Invocation) -> Json:
    route: Json = {}
    if call["url"] or call["prefix"]:
        route |= {"relativeurl": manifests.rooted(call["url"] or ""), "prefix": manifests.rooted(call["prefix"] or "")}
    if call["method"]:
        route |= {"methods": list(dict.fromkeys(call["method"])), "method": ""}
    return route


def _summary(resolved: guesses.ResolvedChoices) -> str:
    project = resolved.project
    parts = {
        "environment": f"Environment {project.environment!r}",
        "entrypoint": f"the entry point {project.entrypoint}" if project.entrypoint else "the default entry point",
        "build": "a build" if project.needs_build else "no build",
    }
    found = " (from the files)"
    return "Using " + ", ".join(text + found * (key in resolved.guessed) for key, text in parts.items())
