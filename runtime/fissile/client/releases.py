"""Versions and aliases for the CLI and Pulumi: reading, publishing and pruning them, and waiting for a move."""

from collections.abc import Callable
from contextlib import suppress

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.client.api import Api, view
from fissile.client.inspect import progress, waiter
from fissile.client.inspect.progress import Progress
from fissile.kube.errors import AlreadyExists
from fissile.model import names, releases
from fissile.model.kinds import CANARY, ENVIRONMENT, FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, REVISION
from fissile.model.resources.alias import FunctionAlias, object_name
from fissile.model.resources.function import Function
from fissile.model.resources.version import DESCRIPTION_ANNOTATION, FunctionVersion
from fissile.model.resources.versioning import DEFAULT_ALIAS

PUBLISH_TRIES = 5


def versions_of(api: Api, function: Function) -> dict[str, FunctionVersion]:
    """By name, the oldest first."""
    return releases.versions_of(function, _all_versions(api, function))


def aliases_in(api: Api, namespace: str, function: str = "") -> list[FunctionAlias]:
    found = (view(FUNCTION_ALIAS, raw) for raw in api.list(FUNCTION_ALIAS, namespace))
    return [alias for alias in found if function in ("", alias.spec.function_name)]


def find_alias(api: Api, namespace: str, name: str, function: str = "") -> FunctionAlias | None:
    """`name` is the alias or its object's name. With no `function`, only one function may have it."""
    found = [one for one in aliases_in(api, namespace, function) if name in (one.alias, one.metadata.name)]
    if len(functions := sorted({one.spec.function_name for one in found})) > 1:
        raise UserError(f"{' and '.join(functions)} each have an alias {name!r}.", "Name one with --function.")
    return next(iter(releases.aliases_of(found).values()), None)


def get_alias(api: Api, namespace: str, name: str, function: str = "") -> FunctionAlias:
    if alias := find_alias(api, namespace, name, function):
        return alias
    where = f"Function {function!r} has" if function else f"Namespace {namespace!r} has"
    raise UserError(f"{where} no alias {name!r}.", "See `fissile alias list`.")


def get_version(api: Api, function: Function, name: str) -> FunctionVersion:
    if version := (versions := versions_of(api, function)).get(name):
        return version
    hint = f"It has {', '.join(list(versions)[-10:])}." if versions else "`fissile fn publish` makes one."
    raise UserError(f"Function {function.metadata.name!r} has no version {name!r}.", hint)


def resolve(api: Api, function: Function, qualifier: str) -> list[FunctionVersion]:
    """The versions that an alias or a version's name stands for, the primary first."""
    if version := versions_of(api, function).get(qualifier):
        return [version]
    if not (alias := find_alias(api, function.key[0], qualifier, function.key[1])):
        raise UserError(
            f"Function {function.key[1]!r} has no alias or version {qualifier!r}.", "See `fissile fn versions`."
        )
    if not alias.shares:
        raise UserError(f"Alias {qualifier!r} leads to no version yet.", "See `fissile alias get`.")
    return [get_version(api, function, name) for name in alias.shares]


def published(api: Api, function: Function) -> FunctionVersion | None:
    """The newest version, if that is what serves."""
    newest = releases.newest(versions_of(api, function))
    return newest if newest and newest.revision == function.status.serving_revision else None


def publish(api: Api, namespace: str, name: str, description: str = "") -> tuple[FunctionVersion, bool]:
    """Of the Revision that serves, which the caller has waited for. Also tells whether the version is new."""
    for _ in range(PUBLISH_TRIES):
        function = view(FUNCTION, api.get(FUNCTION, namespace, name))
        if version := published(api, function):
            if description and not version.description:  # it may have been published automatically just now
                change = {"metadata": {"annotations": {DESCRIPTION_ANNOTATION: description}}}
                api.patch(FUNCTION_VERSION, *version.key, change)
            return version, False
        status = function.status
        revision = api.read(REVISION, namespace, status.serving_revision)
        if revision is None or status.serving_revision != status.loaded_revision:
            raise UserError(f"Function {name!r} has no code that loads.", f"See `fissile fn describe --name {name}`.")
        environment = api.read(ENVIRONMENT, namespace, revision.spec.function.environment.name)
        frozen, taken = (revision.metadata.name, revision.spec), _all_versions(api, function)
        with suppress(AlreadyExists):
            raw = releases.new_version(function, frozen, environment, taken, description)
            return view(FUNCTION_VERSION, api.create(FUNCTION_VERSION, raw)), True
    raise UserError(f"Others keep publishing Function {name!r}.", "Try again.")


def prune(api: Api, function: Function, keep: int) -> tuple[list[str], list[str]]:
    """Gives the old versions that it has deleted, and those that stay because something names them."""
    from fissile.client.invocations import Refused, RouterApi

    (namespace, name), versions = function.key, versions_of(api, function)
    old, named = [one.metadata.name for one in releases.surplus(versions, keep)], set[str]()
    if not old:
        return [], []
    for kind in releases.NAMING_KINDS:
        named.update(*(releases.named_by(view(kind, raw)) for raw in api.list(kind, namespace)))
    try:
        named.update(RouterApi(api, namespace).ask(list[str], "POST", f"/v1/versions/{name}/named", old))
    except Refused as refusal:
        if refusal.status != 501:  # async calls are turned off
            raise
    deleted = [one for one in old if one not in named]
    for one in deleted:
        api.delete(FUNCTION_VERSION, namespace, one)
    return deleted, [one for one in old if one in named]


def wait_for_alias(api: Api, namespace: str, name: str, timeout: float, report: waiter.Report | None = None) -> str:
    """Until every router sends its calls where its spec says. `name` is the object's. Gives what they do."""

    def poll() -> Progress:
        alias = view(FUNCTION_ALIAS, api.get(FUNCTION_ALIAS, namespace, name))
        ready = alias.status.condition("Ready")
        state, message = progress.of_condition(alias.metadata, alias.status, "Ready", fail_if_false=True)
        if state == "blocked" and ready:
            return Progress(state, f"Alias {alias.alias!r} is not ready. {ready.message}")
        return Progress(state, ready.message if state == "done" and ready else message)

    return waiter.wait(poll, f"Alias {name!r}", timeout, report)


def release_progress(api: Api, namespace: str, name: str, *, to_the_end: bool = True) -> Progress:
    """Of a function that canaries release, once its new code has loaded."""
    function, own = view(FUNCTION, api.get(FUNCTION, namespace, name)), object_name(name, DEFAULT_ALIAS)
    version, alias = published(api, function), find_alias(api, namespace, DEFAULT_ALIAS, name)
    if version is None or alias is None:
        return Progress("waiting", "its version")
    canary, new = api.read(CANARY, namespace, own), version.metadata.name
    if canary and canary.spec.new_function == new:
        seen = canary.status.condition("Progressing") if canary.status.release == canary.release else None
        if seen is None:
            return Progress("waiting", "its canary to begin")
        if canary.status.status in ("failed", "aborted") or (
            canary.status.status != "pending" and new not in alias.shares
        ):
            return Progress("failed", f"The release of {new} has ended. {seen.message}")
        is_over = canary.status.status != "pending"
        if is_over or (canary.status.step.since and not to_the_end):
            return Progress("done", seen.message)
        starved = " A step needs calls to judge by." * (seen.reason == "WaitingForTraffic")
        return Progress("waiting", f"its canary: {new} has {canary.status.step.weight}%.{starved}")
    ready = alias.status.condition("Ready")
    if alias.shares == {new: 100} and function.status.serving_alias and ready and ready.status == "True":
        return Progress("done", f"{new} takes every call.")
    if ready and ready.status == "False" and alias.spec.version == new:
        return Progress("blocked", ready.message)
    return Progress("waiting", "its canary to begin")


def wait_for_release(
    api: Api, namespace: str, name: str, timeout: float, report: Callable[[str], None], *, to_the_end: bool = True
) -> None:
    """Does nothing unless canaries release the function. The canary's own steps are added to `timeout`."""
    if policy := view(FUNCTION, api.get(FUNCTION, namespace, name)).spec.canary_policy:
        timeout += parse_duration(policy.interval) * -(-100 // policy.step) * to_the_end
        what = f"Function {name!r}"
        try:
            report(
                waiter.wait(
                    lambda: release_progress(api, namespace, name, to_the_end=to_the_end), what, timeout, report
                )
            )
        except waiter.TimedOut as error:
            hint = f"It goes on. See `fissile canary get --name {object_name(name, DEFAULT_ALIAS)}`."
            raise UserError(error.message, hint) from None


def retry_failed_release(api: Api, namespace: str, name: str) -> None:
    """A version is released once. With its canary gone, the executor begins another."""
    if not (canary := api.read(CANARY, namespace, object_name(name, DEFAULT_ALIAS))):
        return
    version = published(api, view(FUNCTION, api.get(FUNCTION, namespace, name)))
    alias = find_alias(api, namespace, DEFAULT_ALIAS, name)
    if version and alias and canary.spec.new_function == version.metadata.name not in alias.shares:
        has_ended = canary.status.status not in ("", "pending") and canary.status.release == canary.release
        if has_ended and names.RELEASED_BY in canary.metadata.labels:
            api.delete(CANARY, *canary.key)


def _all_versions(api: Api, function: Function) -> list[FunctionVersion]:
    """Not by label, which a version that is written by hand may lack."""
    listed = api.list(FUNCTION_VERSION, function.key[0])
    return [view(FUNCTION_VERSION, raw) for raw in listed if raw["spec"]["functionName"] == function.key[1]]
