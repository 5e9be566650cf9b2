"""`fissile deploy`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fissile.base.errors import UserError
from fissile.cli.common import edits, guarding, tools, versioning, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.client import manifests
from fissile.client.deploy import config, envfile, funcfile, origins, projects, sources, urls
from fissile.client.deploy.config import Config, Scale, SecretKey
from fissile.client.deploy.deployment import Deployment
from fissile.client.deploy.sources import Source as Source
from fissile.client.router import router_url
from fissile.http.proxies import is_loopback
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.resources.httptrigger import ROUTE_METHODS
from fissile.model.schema.fields import Json

commands = Commands()


APP = Flag("app", "For a folder with Fn's func.yaml, the app. Otherwise that of app.yaml, or `default`")
# To `dev`, --host is the address that its node listens on.
HOST = Flag("route-host", "Serve it on this host alone, at / unless a prefix is given", values.or_empty(config.host))
CODE_FLAGS = (
    Flag("env/environment", "The Environment. Otherwise the built-in one for the code's language", values.label),
    Flag("entrypoint/entry", "Where the app or the handler is, such as app.main:app. Otherwise it is looked for"),
    Flag("command", "In place of an entry point, a shell command that starts a server on $PORT"),
    Flag("style", "handler, app, lambda or lambda-v1. Otherwise it is detected", values.choice(*projects.STYLES)),
)
FLAGS = (
    Argument("path", "A file or a folder of code", default="."),
    Flag("name", "The Function to make or replace. Otherwise it is named after the file or folder", values.label),
    APP,
    *CODE_FLAGS,
    Flag("build", "Whether to build it. Otherwise it is built if it lists dependencies", values.switch),
    Flag("env-var/variables", "KEY=VALUE, set before the code is imported", values.pair, repeat=True),
    *flags.VARIABLES[1:],
    Flag("env-file", "A .env file, whose variables are kept in a Secret"),
    # Not parsed here, as that error would repeat a value that was given in place of a Secret's name.
    Flag("secret/secrets", "A Secret to put under /secrets, or KEY=SECRET:ENTRY for a variable", repeat=True),
    Flag("timeout", "How long a call may take, such as 300 or 5m. Otherwise 60 s", values.or_empty(config.seconds, 0)),
    Flag("memory", "Each worker's memory limit, such as 512Mi or 1G", values.or_empty(config.mebibytes, 0)),
    Flag(
        "scale",
        "The fewest and the most workers, and each one's calls at once: 0-10, or min=1,max=10,calls=20",
        values.or_empty(config.scale, Scale(0, 0, 0)),
    ),
    *flags.PROVISIONED,
    *flags.ASYNC,
    *versioning.DEPLOY_FLAGS,
    flags.MODE,
    HOST,
    flags.PREFIX,
    Flag(
        "url/route",
        "One path to serve. Otherwise a new Function gets every path under /NAME",
        values.or_empty(config.route, None),
    ),
    Flag(
        "method/methods",
        "A method to take. Otherwise all for an app, and the usual six for a handler",
        values.choice(*ROUTE_METHODS),
        repeat=True,
    ),
    Flag("no-route", "Give it no route, and remove the one that `deploy` made", values.switch),
    Flag("ingress", "On a cluster, also make an Ingress for the host", values.switch),
    Flag("ingress-tls", "That Ingress's TLS Secret", values.or_empty(values.label)),
    *guarding.FLAGS,
    Flag(
        "gateway",
        "On a cluster, also expose the host on this Gateway, as NAMESPACE/NAME. `true` is the install's default",
        values.or_empty(config.gateway),
    ),
    Flag("schedule", "Also call it on this schedule, such as '0 3 * * *' or @hourly", values.or_empty(config.schedule)),
    *tools.FLAGS,
    *flags.WAIT,
)
_FLAGS_OF_KEYS = {
    "route": "url",
    "methods": "method",
    "ingress_tls": "ingress-tls",
    "invocation_mode": "invocation-mode",
    **guarding.FLAGS_OF_KEYS,
}


@commands.add(
    "",
    "Deploy a file or folder as a Function with a route, wait until it has loaded, and print its URL.\n"
    "Flags outrank the project file, and what an earlier flag or `fn update` set stays. An empty value resets one.",
    *(HOST.spelled("--host") if flag is HOST else flag for flag in FLAGS),
    example="fissile deploy\n"
    "fissile deploy shop --env-file shop/.env --host shop.localhost --timeout 5m\n"
    "curl $(fissile deploy shop --env-var MODE=test)/items",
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
    return sources.read(Path(call["path"]), _given(call), output.warn, call["app"], origin)


def find_function(call: Invocation, source: Source) -> tuple[str, Json | None]:
    return sources.find_function(call.api, call.namespace, source)


def deploy_source(
    call: Invocation, source: Source, report: Callable[[str], None] = output.say, overlay: Config | None = None
) -> str | None:
    """Gives the URL, if it has one. `dev` gives an `overlay`, which lasts until the next deploy, as its .env does."""
    name, function = find_function(call, source)
    base, is_cluster = router_url(call.api), call.api.target.is_cluster
    # A .env has a laptop's values, which must not leave it or displace a shared function's unasked.
    if overlay and _is_on_this_machine(call) and (beside := envfile.beside(source.path)).is_file():
        overlay = overlay._replace(env_file=beside)
    overlay = overlay and overlay._replace(canary=False)  # each save is to serve at once
    deployment = Deployment(call.api, call.namespace, name, function, source, report, output.warn, overlay or Config())
    project = deployment.resolved.project

    def wait() -> None:
        for line in (projects.describe(project, deployment.resolved.guessed), *project.notes):
            report(line)
        if project.needs_build:
            output.say(f"Building {name} in Environment {project.environment!r}")
        writing.wait_for_function(call, name)

    deployed = deployment.write(wait)
    for kind, trigger in deployed.triggers:
        writing.wait_for_trigger(call, kind, trigger)
    writing.wait_for_release(call, name, retries=True)
    if deployed.schedule:
        report(f"It is called on the schedule {deployed.schedule}")
    for name_of_route in (trigger for kind, trigger in deployed.triggers if kind is HTTP_TRIGGER):
        guarding.announce(call, name_of_route, report)
    if (tool_url := tools.announce(call, name, report)) and not deployed.routes:
        return tool_url
    if not deployed.routes:
        report(f"Function {name!r} has no route. --url or --prefix gives it one.")
        return None
    url, *others = (urls.route_url(base, route, has_ingresses=is_cluster) for route in deployed.routes)
    main = deployed.routes[0]
    if main.route_config and (names := [one for kind, one in deployed.triggers if kind is HTTP_TRIGGER]):
        live = call.api.read(HTTP_TRIGGER, call.namespace, names[0])
        url = urls.live_url(base, live, has_ingresses=is_cluster) if live else url
    if pinned := main.function_ref.alias or main.function_ref.version:
        output.warn(
            f"Its route calls {pinned}, and gets this code only once that leads to it. See `fissile fn publish`."
        )
    for other in others:
        output.say(f"It is also served at {other}")
    if advice := urls.how_to_reach(base, main, has_ingresses=is_cluster):
        report(advice)
    if refusal := urls.why_refused(url, project.allowed_hosts):
        output.warn(refusal)
    return url


def _is_on_this_machine(call: Invocation) -> bool:
    url = os.environ.get("FISSILE_URL")
    return not call.api.target.is_cluster and (not url or is_loopback(urlsplit(url).hostname or ""))


def _given(call: Invocation) -> Config:
    def given(flag: str) -> Any:
        return call[flag] if flag in call else None  # noqa: SIM401

    try:
        secrets, entries = config.secrets(call["secret"])
    except ValueError:
        raise UserError("--secret takes the name of a Secret, or KEY=SECRET:ENTRY.") from None
    entries |= {name: SecretKey(secret, key) for name, secret, key in call["env-secret"]}
    if call["no-route"] and call["url"]:
        raise UserError("Give either --no-route or --url.")
    found = Config(
        name=call["name"],
        environment=call["env"],
        entry=call["entrypoint"],
        command=call["command"],
        style=call["style"],
        build=given("build"),
        variables=dict.fromkeys(call["unset-env-var"]) | dict(call["env-var"]) | entries,
        secrets=secrets,
        env_file=call["env-file"],
        timeout=call["timeout"],
        memory=call["memory"],
        scale=call["scale"] or Scale(),
        provisioned_concurrency=call["provisioned-concurrency"],
        provisioned_schedule=edits.provisioned_windows(call),
        route=not call["no-route"] if "no-route" in call and not call["url"] else call["url"],
        prefix=manifests.rooted(call["prefix"] or "") or None,
        host=call[HOST.name],
        methods=tuple(dict.fromkeys(call["method"])) or None,
        ingress=given("ingress"),
        ingress_tls=call["ingress-tls"],
        gateway=call["gateway"],
        schedule=call["schedule"],
        invocation_mode=call["invocation-mode"],
        **edits.async_settings(call),
        **guarding.settings(call),
        **tools.settings(call),
        **versioning.deploy_settings(call),
    )
    if clash := config.conflict(found):
        names = _FLAGS_OF_KEYS | ({"route": "no-route"} if found.route is False else {})
        raise UserError("Give either --{} or --{}.".format(*(names.get(key, key) for key in clash)))
    return found
