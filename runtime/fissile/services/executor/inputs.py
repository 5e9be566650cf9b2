"""A function's inputs: the files and variables that it gets from Secrets and ConfigMaps."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from fissile.base.errors import ConditionError
from fissile.base.redaction import Redactor
from fissile.model.pods.inputs import PodInput, holds_cluster_credentials, pod_inputs
from fissile.model.resources.core import ConfigMap, Secret
from fissile.model.resources.function import FunctionSpec, KeyRef, Variable
from fissile.model.resources.revision import RevisionSpec, digest
from fissile.protocol.agent import LoadError

Reference = tuple[Literal["Secret", "ConfigMap"], str]
Sources = Mapping[Reference, Secret | ConfigMap]


class Blocked(ConditionError):
    """A function cannot run until the user supplies, corrects or waits for something."""

    def __init__(self, reason: str, message: str, *, temporary: bool = False) -> None:
        super().__init__(reason, message)
        self.temporary = temporary

    @property
    def missing_input(self) -> bool:
        return self.reason in ("SecretNotFound", "ConfigMapNotFound", "KeyNotFound")


@dataclass(frozen=True)
class Inputs:
    secrets: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    configmaps: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # Of the content, so it stays between the executor and the agent.
    digest: str = field(default="", repr=False)
    # Of the objects' versions, so it is safe to show.
    version: str = ""
    # The values that came from Secrets, in base64, each with its key.
    private: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def names(self) -> set[tuple[str, ...]]:
        """Of each file and variable."""
        folders = (("Secret", self.secrets), ("ConfigMap", self.configmaps))
        files = {(kind, name, key) for kind, folder in folders for name, values in folder.items() for key in values}
        return files | {(name,) for name in self.variables}

    def masked(self, text: str) -> str:
        """Code may repeat a Secret as it fails, and a status or a log has readers who may not see Secrets."""
        return text and self._redactor(text)

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor((key, base64.b64decode(encoded)) for key, encoded in self.private)

    def mask(self, error: LoadError) -> LoadError:
        masked = error.copy()
        for part in ("type", "message", "file", "traceback"):
            if part in error:
                masked[part] = self.masked(error[part])
        return masked


def references(spec: FunctionSpec) -> set[Reference]:
    found: set[Reference] = {("Secret", ref.name) for ref in spec.secrets}
    found |= {("ConfigMap", ref.name) for ref in spec.configmaps}
    return found | {source[0] for variable in spec.env if (source := _source(variable))}


def resolve(spec: FunctionSpec, sources: Sources) -> Inputs:
    """`sources` holds those of `references(spec)` that exist in the function's own namespace. Raises Blocked."""
    for (_, name), source in sources.items():
        if isinstance(source, Secret) and holds_cluster_credentials(name, source.type):
            raise Blocked("Refused", f"Secret {name} holds credentials of the cluster. Use a Secret of your own.")
    secrets = {ref.name: _values(sources, ("Secret", ref.name)) for ref in spec.secrets}
    configmaps = {ref.name: _values(sources, ("ConfigMap", ref.name)) for ref in spec.configmaps}
    variables = {variable.name: text for variable in spec.env if (text := _text(variable, sources)) is not None}
    versions = sorted((source.metadata.uid, source.metadata.resource_version) for source in sources.values())
    content = digest([secrets, configmaps, variables])
    private = (item for (kind, _), source in sources.items() if kind == "Secret" for item in source.encoded.items())
    return Inputs(secrets, configmaps, variables, content, digest(versions) if versions else "", tuple(sorted(private)))


def of_pod(spec: RevisionSpec, *, main_only: bool = False) -> set[PodInput]:
    """What the Environment's runtime, or a container function's podspec, names."""
    runtime = spec.environment.runtime if spec.environment else None
    podspec, container = (runtime.podspec, runtime.container) if runtime else (spec.function.podspec, {})
    if not main_only:
        return set(pod_inputs([podspec, container]))
    containers = podspec.get("containers", [])
    main = (
        [one for one in containers if one.get("name") == spec.function.environment.name] if runtime else containers[:1]
    )
    return set(pod_inputs([main, container]))


def with_pod(inputs: Inputs, needed: set[PodInput], sources: Sources) -> Inputs:
    """The kubelet delivers these, but they are as secret, and as much missed once deleted. Raises Blocked."""
    for kind, name, key, optional in sorted(needed):
        if optional:
            continue
        values = _values(sources, (kind, name))
        if key and key not in values:
            raise Blocked("KeyNotFound", f"{kind} {name} has no key {key}, which the function's pod names. Add it.")
    secrets = (
        one
        for (_, name), one in sources.items()
        if isinstance(one, Secret) and not holds_cluster_credentials(name, one.type)
    )
    return replace(inputs, private=(*inputs.private, *(item for one in secrets for item in one.encoded.items())))


def _values(sources: Sources, reference: Reference) -> dict[str, str]:
    if reference not in sources:
        kind, name = reference
        raise Blocked(f"{kind}NotFound", f"{kind} {name} does not exist in the function's namespace. Create it.")
    return sources[reference].encoded


def _source(variable: Variable) -> tuple[Reference, KeyRef] | None:
    if ref := variable.value_from.secret_key_ref:
        return ("Secret", ref.name), ref
    if ref := variable.value_from.config_map_key_ref:
        return ("ConfigMap", ref.name), ref
    return None


def _text(variable: Variable, sources: Sources) -> str | None:
    source = _source(variable)
    if source is None:
        return variable.value
    reference, ref = source
    values = {} if ref.optional and reference not in sources else _values(sources, reference)
    if ref.key not in values:
        if ref.optional:
            return None
        raise Blocked("KeyNotFound", f"{reference[0]} {ref.name} has no key {ref.key} for {variable.name}. Add it.")
    if (text := as_text(values[ref.key])) is None:
        message = (
            f"Key {ref.key} of {reference[0]} {ref.name} is binary, so it cannot be a variable. Read it as a file."
        )
        raise Blocked("BinaryVariable", message)
    return text


def as_text(encoded: str) -> str | None:
    """A base64 value as a variable can hold it, if one can."""
    try:
        text = base64.b64decode(encoded).decode()
    except ValueError:
        return None
    return None if "\0" in text else text
