"""Rules for references from one object to another."""

from collections.abc import Iterator
from typing import Any

from fissile.model.names import is_platform_secret
from fissile.model.schema.fields import DNS_LABEL, LABEL_ADVICE, Resource
from fissile.model.schema.kind import PrinterColumn, Reference
from fissile.model.schema.objectmeta import is_dns_label
from fissile.model.schema.rules import SchemaRule, Violation, quoted

FUNCTION_COLUMN = PrinterColumn("Function", ".spec.functionref.name")
NAMES_A_FUNCTION = SchemaRule(
    "spec.functionref",
    f"with type 'name', name must be a function's name: {LABEL_ADVICE}",
    f"self.type != 'name' || (self.name.size() <= 63 && self.name.matches('^{DNS_LABEL}$'))",
    lambda ref: ref["type"] != "name" or is_dns_label(ref["name"]),
)
_HAS_ALIAS, _HAS_VERSION = (f"(has(self.{name}) && self.{name} != '')" for name in ("alias", "version"))
NAMES_ONE_QUALIFIER = SchemaRule(
    "spec.functionref",
    "give at most one of alias and version, and either only with type 'name'",
    f"self.type == 'name' ? !({_HAS_ALIAS} && {_HAS_VERSION}) : !({_HAS_ALIAS} || {_HAS_VERSION})",
    lambda ref: bool(ref.get("alias")) + bool(ref.get("version")) <= (ref["type"] == "name"),
)


def called_functions(trigger: Any) -> Iterator[Reference]:
    if target := trigger.spec.function_ref:
        for name in target.functions:
            yield Reference("spec.functionref", "Function", name)


def foreign_namespace(owner: Resource, path: str, namespace: str, *, may_be_empty: bool = True) -> Iterator[Violation]:
    """An object that has no namespace yet is judged once it has."""
    own = owner.metadata.namespace
    if own and namespace != own and (namespace or not may_be_empty):
        yield Violation(path, f"{quoted(namespace)} is not this object's namespace: set it to {quoted(own)}")


def platform_secret(path: str, name: str) -> Iterator[Violation]:
    if is_platform_secret(name):
        yield Violation(path, f"{quoted(name)} is one of the platform's Secrets: use your own")
