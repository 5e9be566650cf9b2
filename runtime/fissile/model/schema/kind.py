"""Kind: the declaration of one resource kind, from which its CRD, validation, RBAC and CLI tables are derived."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NamedTuple
from urllib.parse import quote

import msgspec

from fissile.model.schema.fields import Json, Metadata, R, Value, without_nulls
from fissile.model.schema.rules import ResourceError, Rule, Violation

FISSION_GROUP, FISSILE_GROUP = "fission.io", "fissile.dev"


class PrinterColumn(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: str = "string"
    wide: bool = False


READY_COLUMNS = (
    PrinterColumn("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    PrinterColumn("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
)


class Reference(NamedTuple):
    """Another object in the same namespace, which the field at `path` names."""

    path: str
    kind: str
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Kind(Generic[R]):
    """A resource kind. For one of Kubernetes' own, the first four fields are enough.

    Kinds compare by identity, so a copy is in none of the lists of `model.kinds`, and must not be pickled.
    """

    api_version: str
    name: str
    plural: str
    view: type[R]  # its typed view, which is also its schema
    _: KW_ONLY
    short_names: tuple[str, ...] = ()
    user_written: bool = True  # False if only the platform writes it. Users may then only read it
    rules: tuple[Rule, ...] = ()  # a write that breaks one is refused
    # Fields of the spec that an earlier release stored unchecked. A value that does not fit counts as unknown still.
    once_unknown: tuple[str, ...] = ()  # each is `field`, or `list[].field`
    check: Callable[[R], ResourceError | None] | None = None  # its service reports this, and spec folders fail on it
    references: Callable[[R], Iterable[Reference]] | None = None  # a spec folder that lacks one is not valid
    # The kind and name of each object that `spec destroy` and `spec apply --delete` keep while this one stays.
    dependencies: Callable[[R], Iterable[tuple[str, str]]] | None = None
    trigger_source: Callable[[R], str] | None = None  # what fires it, for a kind that calls `spec.function_ref`
    apply_order: int = 100  # a spec folder creates the lowest first, and deletes it last
    spec_file_prefix: str = ""  # of the file that `--spec` writes. Otherwise its name in lower case
    printer_columns: tuple[PrinterColumn, ...] = ()
    columns: Mapping[str, Callable[[R], object]] = field(default_factory=dict)  # of the CLI's `list`, after NAME
    wide_columns: Mapping[str, Callable[[R], object]] = field(default_factory=dict)  # after those, with `-o wide`

    def __repr__(self) -> str:
        return f"Kind({self.api_version} {self.name})"

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def is_custom(self) -> bool:
        """Whether the platform installs its CRD."""
        return self.group in (FISSION_GROUP, FISSILE_GROUP)

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """The REST path of one object, of a namespace's objects, or of all."""
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")

    def parse(self, raw: Json) -> R:
        """Raises msgspec.ValidationError, which names the field."""
        present = without_nulls(raw)
        try:
            view = msgspec.convert(present, self.view)
        except msgspec.ValidationError as error:
            if not (misfit := self._without_misfit(present, str(error))):
                raise
            path, spec = misfit
            view = self.parse(present | {"spec": spec})
            vars(view)["unknown"] = (*view.unknown_fields, f"spec.{path}")
            return view
        warns = self.user_written and self.is_custom
        if warns and (found := tuple(_unknown_fields(getattr(view, "spec", None), present.get("spec")))):
            vars(view)["unknown"] = tuple(path for path, _ in found)
            vars(view)["unsupported"] = tuple(
                Violation(path, f"is not supported: {advice}") for path, advice in found if advice
            )
        return view

    def _without_misfit(self, raw: Json, error: str) -> tuple[str, Json] | None:
        """The path in `once_unknown` that the error is about, and the spec without it."""
        for name in self.once_unknown:
            pattern = re.escape(name).replace(r"\[\]", r"\[(\d+)\]")
            if found := re.search(rf"`\$\.spec\.({pattern})\b", error):
                spec, (outer, _, inner) = raw["spec"], name.partition("[].")
                if not inner:
                    return found[1], spec | {name: None}
                items = list(spec[outer])
                items[int(found[2])] = items[int(found[2])] | {inner: None}
                return found[1], spec | {outer: items}
        return None

    def manifest(self, namespace: str, name: str, metadata: Json | None = None, **body: object) -> Json:
        """A raw object; the values in `body` may be typed ones."""
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": {"namespace": namespace, "name": name, **(metadata or {})},
            **msgspec.to_builtins(body),
        }

    def owner_reference(self, owner: Metadata) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "name": owner.name, "uid": owner.uid}


def _unknown_fields(typed: object, raw: Any, path: str = "spec") -> Iterator[tuple[str, str]]:
    """Each path that the view lacks, with advice if it is wrong to ignore. Go clients' zero values do not count."""
    if isinstance(typed, Value):
        known = dict(zip(typed.__struct_encode_fields__, typed.__struct_fields__, strict=True))
        for key, item in raw.items():
            if (newer := typed.newer_fields.get(key)) and not newer.harmless(item, typed):
                yield f"{path}.{key}", newer.advice
            elif key not in known and item:
                yield f"{path}.{key}", ""
            elif key in known and isinstance(item, dict | list):
                yield from _unknown_fields(getattr(typed, known[key]), item, f"{path}.{key}")
    elif isinstance(typed, list):
        for index, (one, item) in enumerate(zip(typed, raw, strict=True)):
            yield from _unknown_fields(one, item, f"{path}[{index}]")


def readiness(resource: Any) -> str:
    """A CLI column: True, or the reason why the object is not ready."""
    ready = resource.status.condition("Ready")
    return "" if ready is None else "True" if ready.status == "True" else ready.reason or ready.status


def request_and_limit(resources: Json, name: str) -> str:
    """A CLI column, such as `100m/500m`."""
    amounts = [(resources.get(side) or {}).get(name) for side in ("requests", "limits")]
    return "/".join(str(amount or "-") for amount in amounts) if any(amounts) else ""
