"""The `fn` commands that list, describe or delete Functions."""

import time
from collections.abc import Iterator
from contextlib import suppress

from fissile.base.errors import UserError
from fissile.cli.common import pods, versioning
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output
from fissile.cli.framework.command import Invocation
from fissile.client.api import view
from fissile.client.inspect.workers import of_function, of_versions
from fissile.kube.errors import Forbidden
from fissile.model import rollback
from fissile.model.kinds import FUNCTION, PACKAGE, REVISION, TRIGGER_KINDS
from fissile.model.resources.alias import described
from fissile.model.resources.function import Function
from fissile.model.resources.revision import Revision
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.kind import readiness

LOG_LINES = 12

commands = ResourceCommands(FUNCTION, flags.FUNCTION_NAMESPACE)


@commands.add(
    "describe",
    "Show a Function's state on one screen: what is wrong, its workers, its triggers and its last output.",
    flags.NAME,
    versioning.VERSION,
)
def describe(call: Invocation) -> None:
    from fissile.client.inspect import logs
    from fissile.client.inspect.waiter import function_progress

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    for version in versioning.chosen_versions(call):
        return _describe_version(call, function, version)
    serving = call.api.read(REVISION, call.namespace, function.status.serving_revision)
    state, message = function_progress(call.api, *function.key)
    done = rollback.notice(function) or "Its present spec and code serve."
    summary = {"done": done, "waiting": f"It waits for {message}"}.get(state, message)
    _section(f"Function {'/'.join(function.key)}", "\n".join(_facts(function, serving)))
    _section("State", summary)
    # The State section has the whole message of whatever is wrong.
    first_lines = (
        f"{one.type}={one.status} {one.reason} {one.message}".splitlines()[0] for one in function.status.conditions
    )
    _section("Conditions", "\n".join(first_lines))
    _section("Aliases", "\n".join(_aliases(call, function)))
    _section("Triggers", "\n".join(_triggers(call, function)) or "None. `fissile fn test` calls it by name.")
    periods, failures = _history(call, call["name"])
    _section("Calls", "\n".join([*_calls(call, function), *periods]))
    _section("Last failures", "\n".join(failures))
    try:
        workers = [pods.summary(pod) for pod in of_function(call.api, call.namespace, call["name"])]
    except Forbidden:
        workers = ["You may not list them."]
    more = [f"and {len(workers) - 5} more"] if len(workers) > 5 else []
    _section("Workers", "\n".join([*workers[-5:], *more]) or "None. The next call starts one.")
    _section("Last output", logs.excerpt(call.api, call.namespace, call["name"], LOG_LINES))
    return None


def _describe_version(call: Invocation, function: Function, version: FunctionVersion) -> None:
    spec, name = version.spec, version.metadata.name
    facts = [f"Revision {version.revision}, published {spec.published_at}", f"Code {spec.package_digest}"]
    facts += [spec.env_runtime_image and f"Runtime {spec.env_runtime_image}", version.description]
    _section(f"Version {'/'.join(version.key)}", "\n".join(filter(None, facts)))
    _section(
        "Conditions",
        "\n".join(f"{one.type}={one.status} {one.reason} {one.message}" for one in version.status.conditions),
    )
    _section("Aliases", "\n".join(_aliases(call, function, name)))
    workers = map(pods.summary, of_versions(call.api, call.namespace, call["name"], [version]))
    _section("Workers", "\n".join(workers) or "None. The next call starts one.")


def _aliases(call: Invocation, function: Function, version: str = "") -> Iterator[str]:
    from fissile.client import releases

    for alias in releases.aliases_in(call.api, *function.key):
        if not version or version in alias.shares:
            ready, is_serving = alias.status.condition("Ready"), alias.alias == function.status.serving_alias
            error = f"{ready.reason}: {ready.message}" if ready and ready.status != "True" else ""
            parts = alias.alias, described(alias.shares), "(takes the calls that name no alias)" * is_serving, error
            yield "  ".join(filter(None, parts))


commands.add_list()


@commands.add("get", "Print the code that a Function serves.", flags.NAME, versioning.VERSION)
def get(call: Invocation) -> None:
    from fissile.cli.commands.resources.package import download
    from fissile.client.packaging import archives

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"]))
    versions = versioning.chosen_versions(call)
    revision = versions[0].revision if versions else function.status.serving_revision
    serving = (
        view(REVISION, call.api.get(REVISION, call.namespace, revision))
        if versions
        else call.api.read(REVISION, call.namespace, revision)
    )
    if (serving.spec.function if serving else function.spec).executor == "container":
        raise UserError(
            f"Function {call['name']!r} is a container and has no code.", "See `fissile fn getmeta -o yaml`."
        )
    name = function.spec.package.ref.name
    if serving is None:
        download(call, name, "deployment")
        return
    package = call.api.read(PACKAGE, call.namespace, name)
    if package and not versions and package.spec.deployment != serving.spec.code:
        output.say(
            f"This is the code of revision {serving.metadata.name}, which serves. Package {name!r} holds other code."
        )
    output.write_bytes(archives.content(call.api, call.namespace, serving.spec.code), None)


commands.add_get("getmeta")


@commands.add("pods/pod/po", "List a Function's workers.", flags.NAME, versioning.ALIAS, versioning.VERSION)
def list_pods(call: Invocation) -> None:
    call.api.get(FUNCTION, call.namespace, call["name"])
    pods.show(of_versions(call.api, call.namespace, call["name"], versioning.chosen_versions(call)))


@commands.add("delete", "Delete a Function. Its Package and its triggers stay.", flags.NAME, flags.IGNORE_NOT_FOUND)
def delete(call: Invocation) -> None:
    from fissile.cli.commands.triggers.httptrigger import to_function

    commands.delete(call, call["name"])
    if to_function(call, call["name"]):
        output.say(f"Its routes stay. To delete them: fissile route delete --function {call['name']}")


commands.add_wait()


def _section(title: str, text: str) -> None:
    if text:
        print(output.printable("\n  ".join([f"{title}:", *text.split("\n")])))


def _facts(function: Function, serving: Revision | None) -> Iterator[str]:
    """Of what serves, which is not what the spec says after a rollback or a failed update."""
    spec, status = serving.spec.function if serving else function.spec, function.status
    if spec.executor == "container":
        yield f"Image {', '.join(one.get('image', '') for one in spec.podspec.get('containers', []))}"
    else:
        entry = f", entry point {spec.package.function_name}" if spec.package.function_name else ""
        code = "the code of an earlier revision" if status.rollback.to else f"Package {function.spec.package.ref.name}"
        yield f"{spec.executor} in Environment {spec.environment.name}, {code}{entry}"
    if status.rollback.to:
        edited = (
            f", with later edits as {status.serving_revision}"
            if status.rollback.to != status.serving_revision == status.rollback.revision
            else ""
        )
        yield f"Rolled back to revision {status.rollback.to}{edited}"
    elif status.serving_revision:
        yield f"Revision {status.serving_revision}"
    if serving and (differing := rollback.differences(spec, function.spec)):
        yield f"What serves differs from the spec in: {', '.join(differing)}"


def _triggers(call: Invocation, function: Function) -> Iterator[str]:
    for kind in TRIGGER_KINDS:
        for raw in call.api.list(kind, call.namespace):
            trigger = view(kind, raw)
            reference = trigger.spec.function_ref
            if kind.trigger_source and reference and function.metadata.name in reference.functions:
                ready = trigger.status.condition("Ready")
                error = f"{readiness(trigger)}: {ready.message}" if ready and ready.status != "True" else ""
                yield "  ".join(
                    filter(None, (f"{kind.name} {trigger.metadata.name}", kind.trigger_source(trigger), error))
                )


def _calls(call: Invocation, function: Function) -> Iterator[str]:
    from fissile.client.inspect import metrics

    with suppress(metrics.MetricsUnavailable):
        if (counted := metrics.read(call.api).get(function.key)) and counted.calls:
            by_status = ", ".join(f"{count} with status {status}" for status, count in sorted(counted.statuses.items()))
            yield f"{by_status}; {counted.cold_starts} cold starts (since the router started)"


def _history(call: Invocation, name: str) -> tuple[list[str], list[str]]:
    """Its calls in three periods, and its latest failures."""
    from fissile.cli.common import history
    from fissile.client.inspect.metrics import counts_of
    from fissile.client.invocations import RouterApi

    periods = []
    try:
        router = RouterApi(call.api, call.namespace)
        for period, hours in (("hour", 1), ("day", 24), ("week", 168)):
            for counts in map(counts_of, router.statistics(time.time() - hours * 3600, name)):
                latency = f"p50 {history.latency(counts, 0.5)}, p99 {history.latency(counts, 0.99)}"
                periods.append(f"Last {period}: {counts.calls} calls, {counts.errors} errors, {latency}")
        failed = list(router.invocations(3, function=name, state="failed"))
    except UserError as error:
        return [f"Its history cannot be read. {error}"], []
    return periods, [
        f"{history.local_time(one.finished_at or one.created_at)}  {one.invocation_id}  {(one.error or '')[:200]}"
        for one in failed
    ]
