"""Puts a function's inputs into the Template of workers that can take them only as they start."""

from dataclasses import replace

import msgspec

from fissile.model.resources.function import FunctionSpec
from fissile.model.schema.fields import Json
from fissile.services.executor.inputs import Inputs, as_text, folder_key
from fissile.workers.base import Template


def with_inputs(template: Template, function: FunctionSpec, inputs: Inputs, *, inline: bool) -> Template:
    """Local workers have no kubelet to look references up, so with `inline` the template holds the values."""
    is_container = template.purpose == "container"
    mounts = _mounts(function, inputs, inline) if is_container else ()
    if inline:
        files = [*inputs.configmaps.values(), *inputs.secrets.values()] if is_container else []
        texts = {key: as_text(value) for values in files for key, value in values.items()} | inputs.variables
        literals = [{"name": name, "value": _literal(text)} for name, text in texts.items() if text is not None]
        return replace(template, variables=tuple(literals), mounts=mounts)
    # Each key of `envFrom` is named, as the kubelet would otherwise also set those that are reserved.
    variables: list[Json] = [
        msgspec.to_builtins(msgspec.structs.replace(variable, value=_literal(variable.value)))
        for variable in (*inputs.from_sources, *function.env)
    ]
    sources: list[Json] = []
    if is_container:
        sources = [{"configMapRef": {"name": ref.name}} for ref in function.configmaps]
        sources += [{"secretRef": {"name": ref.name}} for ref in function.secrets]
    if inputs.version and (variables or sources):
        # A pod reads these once, at its start, so new values must make a new template.
        variables.append({"name": "FISSILE_INPUTS_VERSION", "value": inputs.version})
    return replace(template, variables=tuple(variables), variables_from=tuple(sources), mounts=mounts)


def _mounts(function: FunctionSpec, inputs: Inputs, inline: bool) -> tuple[Json, ...]:
    """An image runs before its agent has a request, so its files must be there from the start."""
    kinds = (("secret", function.secrets, inputs.secrets), ("configMap", function.configmaps, inputs.configmaps))
    return tuple(
        {"kind": kind, "name": ref.name, "folder": ref.folder} | ({"files": held[folder_key(ref)]} if inline else {})
        for kind, refs, held in kinds
        for ref in refs
        if ref.mount_path
    )


def _literal(text: str) -> str:
    """A variable's value is expanded where it has `$(NAME)`."""
    return text.replace("$", "$$")
