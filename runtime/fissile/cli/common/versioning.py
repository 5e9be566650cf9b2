"""The flags that say when a Function is published, and those that choose one of its versions."""

from fissile.base.errors import UserError
from fissile.cli.framework import values
from fissile.cli.framework.command import Flag, Invocation
from fissile.model.names import qualified
from fissile.model.resources.versioning import DEFAULT_RETAIN, MAX_RETAIN
from fissile.model.schema.fields import Json

FLAGS = (
    Flag(
        "versioning",
        "auto publishes a version of each change, manual only on `fn publish`, and off removes the setting",
        values.choice("auto", "manual", "off"),
    ),
    Flag("retain-versions", f"How many versions to keep. Otherwise {DEFAULT_RETAIN}", values.whole(1, MAX_RETAIN)),
)
ALIAS = Flag("alias", "One of its aliases, such as prod", values.label)
VERSION = Flag("version", "One of its versions, such as v3")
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


def version_name(function: str, text: str) -> str:
    """`3` and `v3` stand for `FUNCTION-v3`."""
    return f"{function}-v{number}" if (number := text.removeprefix("v")).isdecimal() else text


def chosen(call: Invocation) -> str:
    """The function that `--name` names, with its `--alias` or `--version`."""
    if call.get("alias") and call["version"]:
        raise UserError("Give either --alias or --version.")
    return qualified(call["name"], call.get("alias") or version_name(call["name"], call["version"] or ""))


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
    for key, value in (("alias", alias), ("version", version_name(reference.get("name", ""), version or ""))):
        reference.pop(key, None)
        reference |= {key: value} if value else {}
