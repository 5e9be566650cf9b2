"""A Function's variables, and the Secrets and ConfigMaps that it gets as variables or as files."""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from fissile.model.schema.fields import Label, Value
from fissile.model.schema.objectmeta import is_dns_subdomain
from fissile.model.schema.rules import SchemaRule, Violation, quoted

MAX_VARIABLES = 1000
MAX_SOURCES = 100
MAX_MOUNT_PATH = 255

SourceKind = Literal["Secret", "ConfigMap"]

DEBUGGER_VARIABLE = "FISSILE_DEBUGGER"  # which `fissile dev` puts in `env`
OPEN_PORT_VARIABLE = "FISSILE_OPEN_PORT"  # lets a command on a node listen on every address
_SETTABLE = (DEBUGGER_VARIABLE, OPEN_PORT_VARIABLE)
_PLATFORM_PREFIXES = ("FISSION_", "FISSILE_")
_PLATFORM_NAME = "RESOURCE_VERSION_COUNT"
# These load other code or divert traffic. A Function may name one itself, but who can edit a Secret may not add it.
_PROXY_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PROCESS_NAMES = frozenset({"LD_PRELOAD", "NODE_OPTIONS", "PYTHONPATH", *_PROXY_NAMES, *map(str.lower, _PROXY_NAMES)})


class ObjectRef(Value, frozen=True, kw_only=True):
    namespace: str  # The Function's own namespace.
    name: Label  # The object's name.
    mount_path: str = ""  # A relative path, to use in place of NAMESPACE/NAME.

    @property
    def folder(self) -> str:
        """Under /secrets or /configs."""
        return posixpath.normpath(self.mount_path) if self.mount_path else f"{self.namespace}/{self.name}"

    @property
    def is_moved(self) -> bool:
        return self.folder != f"{self.namespace}/{self.name}"


ObjectRefs = Annotated[list[ObjectRef], Meta(extra={"keyed_by": "name"})]


class KeyRef(Value, frozen=True, kw_only=True):
    name: str  # The object's name.
    key: str  # The key in it.
    optional: bool = False  # Whether the object or the key may be missing.


class VariableSource(Value, frozen=True, kw_only=True):
    secret_key_ref: KeyRef | None = None  # A key of a Secret.
    config_map_key_ref: KeyRef | None = None  # A key of a ConfigMap.


_NAME_ADVICE = "use letters, digits, '_', '-' and '.', and do not start with a digit"
_NAME_PATTERN = r"^[-._a-zA-Z][-._a-zA-Z0-9]*\Z"
_PREFIX_PATTERN = r"^([-._a-zA-Z][-._a-zA-Z0-9]*)?\Z"
_LONGEST_NAME = 253
VariableName = Annotated[str, Meta(pattern=_NAME_PATTERN, max_length=_LONGEST_NAME, extra={"advice": _NAME_ADVICE})]
_Prefix = Annotated[str, Meta(pattern=_PREFIX_PATTERN, max_length=_LONGEST_NAME, extra={"advice": _NAME_ADVICE})]


class Variable(Value, frozen=True, kw_only=True):
    name: VariableName  # The variable's name.
    value: str = ""  # Its value.
    value_from: VariableSource = VariableSource()  # Where its value is read from instead.


class SourceRef(Value, frozen=True, kw_only=True):
    name: Annotated[str, Meta(max_length=_LONGEST_NAME)]  # The object's name.
    optional: bool = False  # Whether it may be missing.


class EnvFromSource(Value, frozen=True, kw_only=True):
    prefix: _Prefix = ""  # Goes before each key.
    secret_ref: SourceRef | None = None  # A Secret, each of whose keys is a variable.
    config_map_ref: SourceRef | None = None  # A ConfigMap, each of whose keys is a variable.

    @property
    def refs(self) -> list[tuple[SourceKind, SourceRef]]:
        """One, if it is valid."""
        both: list[tuple[SourceKind, SourceRef | None]] = [
            ("Secret", self.secret_ref),
            ("ConfigMap", self.config_map_ref),
        ]
        return [(kind, ref) for kind, ref in both if ref]


def is_variable_name(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(re.match(_NAME_PATTERN, name))


def is_reserved(name: str) -> bool:
    """Whether a key that comes by `envFrom` may not have this name."""
    return _is_platforms(name) or name in _PROCESS_NAMES


def _is_platforms(name: str) -> bool:
    return name.startswith(_PLATFORM_PREFIXES) or name == _PLATFORM_NAME


def mount_violations(path: str, refs: list[ObjectRef]) -> Iterator[Violation]:
    taken: dict[str, str] = {}
    for index, ref in enumerate(refs):
        given, folder, place = ref.mount_path, ref.folder, f"{path}[{index}].mountPath"
        if len(given.encode(errors="replace")) > MAX_MOUNT_PATH:
            yield Violation(place, f"has over {MAX_MOUNT_PATH} bytes: shorten it")
        elif not given.isprintable() or "\\" in given or ":" in given:
            yield Violation(place, f"{quoted(given)} has a backslash, a colon or a control character: remove it")
        elif given and (folder == "." or folder.startswith(("/", "..")) or "/.." in folder):
            # Kubernetes keeps its own entries in a mounted folder, under names that start with `..`.
            yield Violation(place, f"{quoted(given)} is not a folder inside the root: give a path such as app/db")
        elif (other := taken.setdefault(folder, ref.name)) != ref.name:
            yield Violation(place, f"{quoted(folder)} is also the folder of {quoted(other)}: choose another")


RULES = (
    SchemaRule(
        "spec.env[]",
        "has both value and valueFrom: remove one",
        "!has(self.valueFrom) || !has(self.value) || self.value == ''",
        lambda variable: "valueFrom" not in variable or not variable.get("value"),
    ),
    SchemaRule(
        "spec.env[].name",
        f"FISSION_*, FISSILE_* and {_PLATFORM_NAME} are reserved for the platform: rename it",
        f"self in {list(_SETTABLE)} || !self.matches('^(FISSION_|FISSILE_|{_PLATFORM_NAME}$)')",
        lambda name: name in _SETTABLE or not _is_platforms(name),
    ),
    SchemaRule(
        "spec.env[].valueFrom",
        "give exactly one of secretKeyRef and configMapKeyRef",
        "has(self.secretKeyRef) != has(self.configMapKeyRef)",
        lambda source: ("secretKeyRef" in source) != ("configMapKeyRef" in source),
    ),
)


def source_violations(sources: list[EnvFromSource]) -> Iterator[Violation]:
    """Not a schema rule, as an earlier release stored `envFrom` unchecked."""
    for index, source in enumerate(sources):
        if len(source.refs) != 1:
            yield Violation(f"spec.envFrom[{index}]", "give exactly one of secretRef and configMapRef")
        elif not is_dns_subdomain(name := source.refs[0][1].name):
            yield Violation(f"spec.envFrom[{index}]", f"{quoted(name)} is not the name of an object: correct it")
        if source.prefix.startswith(_PLATFORM_PREFIXES):
            yield Violation(f"spec.envFrom[{index}].prefix", "is reserved for the platform: choose another")
