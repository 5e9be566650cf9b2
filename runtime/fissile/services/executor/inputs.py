"""A function's inputs: the files and variables that it gets from Secrets and ConfigMaps."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations

from fissile.base.errors import ConditionError
from fissile.base.redaction import Redactor
from fissile.model.pods.inputs import PodInput, holds_cluster_credentials, pod_inputs
from fissile.model.resources.core import ConfigMap, Secret
from fissile.model.resources.environment import EnvironmentSpec
from fissile.model.resources.function import FunctionSpec
from fissile.model.resources.revision import RevisionSpec, digest
from fissile.model.resources.variables import (
    MAX_VARIABLES,
    KeyRef,
    ObjectRef,
    SourceKind,
    Variable,
    VariableSource,
    is_reserved,
    is_variable_name,
)
from fissile.model.schema.fields import Json
from fissile.protocol.agent import LoadError

Reference = tuple[SourceKind, str]
Sources = Mapping[Reference, Secret | ConfigMap]

KEYS_NAMED = 10
MAX_VARIABLE_BYTES = 128 * 1024 - 2  # past this, Linux starts no program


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
    # Both are by `folder_key`.
    secrets: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    configmaps: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # Of the content, so it stays between the executor and the agent.
    digest: str = field(default="", repr=False)
    # Of the objects' versions, so it is safe to show.
    version: str = ""
    # The values that came from Secrets, in base64, each with its key.
    private: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # Where the variables of `envFrom` come from, and sentences about those of its keys that are left out.
    from_sources: tuple[Variable, ...] = ()
    left_out: tuple[str, ...] = ()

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
    found |= {(kind, ref.name) for source in spec.env_from for kind, ref in source.refs}
    return found | {source[0] for variable in spec.env if (source := _source(variable))}


def folder_key(ref: ObjectRef) -> str:
    """The object's name, or its `mountPath` after a slash. An agent that is too old for that fails the load."""
    return f"/{ref.folder}" if ref.is_moved else ref.name


def resolve(spec: FunctionSpec, sources: Sources, environment: EnvironmentSpec | None = None) -> Inputs:
    """`sources` holds those of `references(spec)` that exist in the function's own namespace. Raises Blocked."""
    for (_, name), source in sources.items():
        if isinstance(source, Secret) and holds_cluster_credentials(name, source.type):
            raise Blocked("Refused", f"Secret {name} holds credentials of the cluster. Use a Secret of your own.")
    _check_shared(spec, environment)
    secrets, configmaps = _files("Secret", spec.secrets, sources), _files("ConfigMap", spec.configmaps, sources)
    variables = {variable.name: text for variable in spec.env if (text := _text(variable, sources)) is not None}
    from_sources, left_out = _from_sources(spec, sources, {*variables, *_own_variables(spec, environment)})
    variables = {variable.name: _text(variable, sources) or "" for variable in from_sources} | variables
    versions = sorted((source.metadata.uid, source.metadata.resource_version) for source in sources.values())
    content = digest([secrets, configmaps, variables])
    private = (item for (kind, _), source in sources.items() if kind == "Secret" for item in source.encoded.items())
    version = digest(versions) if versions else ""
    return Inputs(secrets, configmaps, variables, content, version, tuple(sorted(private)), from_sources, left_out)


def _check_shared(spec: FunctionSpec, environment: EnvironmentSpec | None) -> None:
    is_shared = environment and environment.shared and spec.executor == "poolmgr" and not spec.command
    if is_shared and any(ref.is_moved for ref in (*spec.secrets, *spec.configmaps)):
        raise Blocked(
            "Refused",
            "The Environment's workers hold several functions, whose files a mountPath could mix up. "
            "Remove it, or use an Environment whose allowedFunctionsPerContainer is single.",
        )


def _files(kind: SourceKind, refs: list[ObjectRef], sources: Sources) -> dict[str, dict[str, str]]:
    """One folder may lie in another, as long as no key has its name."""
    found = {folder_key(ref): _values(sources, (kind, ref.name)) for ref in refs}
    for outer, inner in permutations(refs, 2) if any(ref.is_moved for ref in refs) else ():
        key = inner.folder.removeprefix(f"{outer.folder}/").partition("/")[0]
        if inner.folder.startswith(f"{outer.folder}/") and key in found[folder_key(outer)]:
            message = f"Key {key} of {kind} {outer.name} is where the folder of {inner.name} goes. Change a mountPath."
            raise Blocked("MountConflict", message)
    return found


def _from_sources(
    spec: FunctionSpec, sources: Sources, taken: set[str]
) -> tuple[tuple[Variable, ...], tuple[str, ...]]:
    """A key that cannot be a variable is left out, so that adding one to a shared object stops no function."""
    found: dict[str, Variable] = {}
    left_out: dict[str, list[str]] = {}
    for kind, source, key, name, text in _keys(spec, sources):
        if name in taken:
            continue
        if why := _why_left_out(name, text, len(found) >= MAX_VARIABLES and name not in found):
            left_out.setdefault(f"envFrom leaves out keys of {kind} {source} that {why}", []).append(key)
            continue
        # Optional, so that a pod from a moment before the key was deleted can still start.
        ref = KeyRef(name=source, key=key, optional=True)
        origin = VariableSource(secret_key_ref=ref) if kind == "Secret" else VariableSource(config_map_key_ref=ref)
        found[name] = Variable(name=name, value_from=origin)
    sentences = (
        f"{start}: {', '.join(keys[:KEYS_NAMED])}{' and more' * (len(keys) > KEYS_NAMED)}."
        for start, keys in left_out.items()
    )
    return tuple(found[name] for name in sorted(found)), tuple(sentences)


def _keys(spec: FunctionSpec, sources: Sources) -> Iterator[tuple[SourceKind, str, str, str, str | None]]:
    """The kind and name of each object in `envFrom`, with each key, its variable's name and its text, if it is text."""
    for source in spec.env_from:
        for kind, ref in source.refs:
            if (kind, ref.name) in sources or not ref.optional:
                held, values = sources.get((kind, ref.name)), _values(sources, (kind, ref.name))
                for key in sorted(values):
                    is_binary = isinstance(held, ConfigMap) and key in held.binary_data  # the kubelet skips those
                    yield kind, ref.name, key, source.prefix + key, None if is_binary else as_text(values[key])


def _why_left_out(name: str, text: str | None, is_surplus: bool) -> str:
    if is_reserved(name):
        return "have reserved names"
    if not is_variable_name(name):
        return "are not names of variables"
    if text is None:
        return "are binary"
    if len(name) + len(text.encode()) > MAX_VARIABLE_BYTES:
        return f"have over {MAX_VARIABLE_BYTES} bytes"
    return f"come after the first {MAX_VARIABLES}" if is_surplus else ""


def _own_variables(spec: FunctionSpec, environment: EnvironmentSpec | None) -> Iterator[str]:
    """Those that the Environment's runtime, or a container function's podspec, sets by name."""
    for container in _main_containers(spec, environment):
        yield from (str(variable.get("name")) for variable in container.get("env") or ())


def _main_containers(spec: FunctionSpec, environment: EnvironmentSpec | None) -> list[Json]:
    if environment is None:
        return list(spec.podspec.get("containers", [])[:1])
    runtime = environment.runtime
    names = spec.environment.name, runtime.container.get("name")
    return [*(one for one in runtime.podspec.get("containers", []) if one.get("name") in names), runtime.container]


def of_pod(spec: RevisionSpec, *, main_only: bool = False) -> set[PodInput]:
    """What the Environment's runtime, or a container function's podspec, names."""
    runtime = spec.environment.runtime if spec.environment else None
    if main_only:
        return set(pod_inputs(_main_containers(spec.function, spec.environment)))
    return set(pod_inputs([runtime.podspec, runtime.container] if runtime else spec.function.podspec))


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
