"""A function's settings. An edit is parsed and written as the same key of a project file would be."""

from collections.abc import Iterator
from typing import Literal

from fissile.client.deploy import config, fields
from fissile.console.connection import Scope
from fissile.console.documents import Document, Named, Nothing
from fissile.model.kinds import FUNCTION
from fissile.model.resources.function import APP_SLOTS, Function
from fissile.model.resources.variables import Variable as SpecVariable
from fissile.model.schema.fields import Json

Key = Literal["timeout", "memory", "scale.min", "scale.max", "scale.calls"]


class Setting(Document):
    key: Key
    value: str  # empty if it is unset
    default: str


class Variable(Document):
    name: str
    value: str
    source: str  # in place of a value, the Secret or ConfigMap that has it


class Settings(Document):
    editable: list[Setting]
    variables: list[Variable]
    facts: list[tuple[str, str]]


class Edit(Named):
    """Only what has changed, so that it keeps another user's edit of the rest."""

    values: dict[Key, str] = {}  # an empty one asks for the default
    variables: dict[str, str | None] = {}  # None removes one


def of_function(raw: Json, function: Function) -> Settings:
    spec, given = function.spec, fields.of_function(raw["spec"])
    defaults: dict[Key, str] = {
        "timeout": "60",
        "memory": "The Environment's",
        "scale.min": "0",
        "scale.max": "500" if spec.is_pooled else "1",
        "scale.calls": str(APP_SLOTS if spec.is_app else 1),
    }
    return Settings(
        editable=[
            Setting(key=key, value=str(given[key] or ""), default=default)
            for key, default in defaults.items()
            if key in given
        ],
        variables=list(map(_variable, spec.env)),
        facts=[(name, value) for name, value in _facts(function) if value],
    )


def write(scope: Scope, edit: Edit) -> Nothing:
    changes = changes_of(edit)
    scope.api.update(
        FUNCTION, scope.namespace, edit.name, lambda raw: fields.write_function(raw["spec"], scope.namespace, changes)
    )
    return Nothing()


def changes_of(edit: Edit) -> fields.Fields:
    given = {key: text for key, text in edit.values.items() if text.strip()}
    declared: Json = {key: text for key, text in given.items() if "." not in key}
    declared["scale"] = {key.removeprefix("scale."): text for key, text in given.items() if "." in key}
    declared["variables"] = {name: value for name, value in edit.variables.items() if value is not None}
    try:
        parsed = fields.of_config(config.parse(declared))
    except config.Invalid as invalid:
        raise invalid.error from None
    return dict.fromkeys([*edit.values, *(fields.VARIABLE + name for name in edit.variables)]) | parsed


def _variable(variable: SpecVariable) -> Variable:
    origin = variable.value_from
    refs = (("Secret", origin.secret_key_ref), ("ConfigMap", origin.config_map_key_ref))
    source = next((f"{kind} {ref.name}, key {ref.key}" for kind, ref in refs if ref), "")
    return Variable(name=variable.name, value=variable.value, source=source)


def _facts(function: Function) -> Iterator[tuple[str, str]]:
    spec = function.spec
    yield "Executor", spec.executor
    yield "Environment", spec.environment.name
    yield "Image", ", ".join(one.get("image", "") for one in spec.podspec.get("containers", ())).strip(", ")
    yield "Package", spec.package.ref.name
    yield "Entry point", spec.package.function_name
    yield "Command", spec.command
    yield "Style", spec.style
    yield "Idle workers stop after", f"{spec.idle_seconds} s"
    yield "Variables from", ", ".join(f"{kind} {ref.name}" for whole in spec.env_from for kind, ref in whole.refs)
    yield "Secrets as files", ", ".join(ref.name for ref in spec.secrets)
    yield "ConfigMaps as files", ", ".join(ref.name for ref in spec.configmaps)
