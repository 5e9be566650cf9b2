"""The flags that say when a Function is published and that choose one of its versions, and waiting for an alias."""

import math

from fissile.base.errors import UserError
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.model.names import qualified, qualifier_of
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.version import FunctionVersion, full_name
from fissile.model.resources.versioning import DEFAULT_MIN_CALLS, DEFAULT_RETAIN, MAX_RETAIN, MOST_MIN_CALLS
from fissile.model.schema.fields import Json

FLAGS = (
    Flag(
        "versioning",
        "auto publishes a version of each change, manual only on `fn publish`, and off removes the setting",
        values.choice("auto", "manual", "off"),
    ),
    Flag("retain-versions", f"How many versions to keep. Otherwise {DEFAULT_RETAIN}", values.whole(1, MAX_RETAIN)),
)
DEPLOY_FLAGS = (
    Flag("versioning", "auto publishes a version of each change. Empty resets it", values.choice("auto", "manual", "")),
    FLAGS[1],
    Flag(
        "canary",
        "Give the new code its calls in steps, and roll back if they fail. For this deploy only",
        values.switch,
    ),
    Flag("canary-step", "The percentage of calls that each step moves. Otherwise 20", values.whole(1, 100)),
    Flag("canary-interval", "How long each step is watched. Otherwise 1m", values.duration),
    Flag("canary-threshold", "Roll back above this percentage of failures. Otherwise 10", values.whole(0, 100)),
    Flag(
        "canary-min-calls",
        f"The calls that a step needs. Otherwise {DEFAULT_MIN_CALLS}",
        values.whole(1, MOST_MIN_CALLS),
    ),
)
ALIAS = Flag("alias", "One of its aliases, such as prod", values.label)
VERSION = Flag("version", "One of its versions, such as v3")
WAIT = (
    Flag("wait", "Wait until every router has moved, and fail if it cannot move", values.switch, default="true"),
    Flag("wait-timeout/timeout", "How long to wait", values.duration, default="10m"),
)
TRIGGER_FLAGS = (
    Flag("function-alias", "Call this alias of the function. An empty value goes back to the function itself"),
    Flag("function-version", "Call this version of the function, such as v3"),
)


def edit(call: Invocation, spec: Json) -> None:
    mode, retain = call["versioning"], call["retain-versions"]
    if mode == "off" and retain:
        raise UserError("Give either --versioning off or --retain-versions.")
    if mode == "off":
        spec.pop("versioning", None)
    elif mode or retain:
        before = spec.get("versioning")
        spec["versioning"] = (before if isinstance(before, dict) else {"mode": "manual"}) | {
            name: value for name, value in (("mode", mode), ("retain", retain)) if value
        }


def deploy_settings(call: Invocation) -> Json:
    """As a project's keys."""
    given = {flag.name.replace("-", "_"): call[flag.name] for flag in DEPLOY_FLAGS if flag.name in call}
    return given | (
        {"canary_interval": max(math.ceil(given["canary_interval"]), 1)} if "canary_interval" in given else {}
    )


def chosen(call: Invocation) -> str:
    """The function that `--name` names, with its `--alias` or `--version`."""
    if call.get("alias") and call.get("version"):
        raise UserError("Give either --alias or --version.")
    return qualified(call["name"], call.get("alias") or full_name(call["name"], call.get("version") or ""))


def chosen_versions(call: Invocation) -> list[FunctionVersion]:
    """Those that `--alias` or `--version` stands for, the primary first. With neither there are none."""
    from fissile.client import releases
    from fissile.client.api import view
    from fissile.model.kinds import FUNCTION

    if not (qualifier := qualifier_of(chosen(call))):
        return []
    return releases.resolve(call.api, view(FUNCTION, call.api.get(FUNCTION, call.namespace, call["name"])), qualifier)


def wait_for_alias(call: Invocation, name: str) -> None:
    from fissile.client import releases

    if call["wait"]:
        output.say(releases.wait_for_alias(call.api, call.namespace, name, call["wait-timeout"], output.say))


def warn_if_declared(alias: FunctionAlias) -> None:
    from fissile.client.manifests import SPEC_UID

    if SPEC_UID in alias.metadata.annotations:
        output.warn(f"Alias {alias.alias!r} is in a spec folder, so the next `fissile spec apply` undoes this.")


def edit_reference(call: Invocation, spec: Json, before: Json | None) -> None:
    """Call it once `--function` is in the trigger's spec. An alias stays for as long as the function does."""
    reference, alias, version = spec.get("functionref") or {}, call["function-alias"], call["function-version"]
    if alias and version:
        raise UserError("Give either --function-alias or --function-version.")
    if (alias or version) and reference.get("type") != "name":
        raise UserError("An alias or a version needs one --function, with no weights.", "Split calls in the alias.")
    if alias is None and version is None:
        if before and (before.get("type"), before.get("name")) == (reference.get("type"), reference.get("name")):
            reference |= {key: before[key] for key in ("alias", "version") if before.get(key)}
        return
    for key, value in (("alias", alias), ("version", full_name(reference.get("name", ""), version or ""))):
        reference.pop(key, None)
        reference |= {key: value} if value else {}
