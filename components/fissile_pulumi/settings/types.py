"""Introspection of a setting's type: what it allows, in the words that errors and the reference both use."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec import inspect


@dataclass(frozen=True)
class SettingType:
    """A type without its `None` and its annotations."""

    type: inspect.Type
    description: str = ""
    marks: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, type_: inspect.Type) -> "SettingType":
        if isinstance(type_, inspect.Metadata):
            inner = cls.of(type_.type)
            description = (type_.extra_json_schema or {}).get("description", inner.description)
            return cls(inner.type, description, inner.marks | (type_.extra or {}))
        if isinstance(type_, inspect.UnionType):
            choices = tuple(choice for choice in type_.types if not isinstance(choice, inspect.NoneType))
            return cls.of(choices[0]) if len(choices) == 1 else cls(inspect.UnionType(choices))
        return cls(type_)

    def fields(self) -> list[inspect.Field]:
        """Those of a struct that users may set."""
        assert isinstance(self.type, inspect.StructType)
        return [entry for entry in self.type.fields if entry.name not in self.marks.get("derived", ())]

    def allowed(self) -> str:
        match self.type:
            case _ if self.description:
                return self.description
            case inspect.BoolType():
                return "true or false"
            case inspect.IntType() | inspect.FloatType():
                return ("a whole number" if isinstance(self.type, inspect.IntType) else "a number") + _range(self.type)
            case inspect.LiteralType(values):
                return f"one of {', '.join(map(str, values))}" if len(values) > 1 else str(values[0])
            case inspect.StrType(min_length=least, pattern=pattern):
                length = f" of {least} characters or more" if least and least > 1 else ""
                matching = " that matches " + pattern.replace("\\Z", "$") if pattern else ""
                return ("secret text" if self.marks.get("secret") else "text") + length + matching
            case inspect.UnionType(choices):
                return ", or ".join(SettingType.of(choice).allowed() for choice in choices)
            case inspect.CollectionType(item):
                return "a list" if _is_free(item) else f"a list, each item {SettingType.of(item).allowed()}"
            case inspect.DictType(value_type=item) if not _is_free(item):
                return f"a mapping, each value {SettingType.of(item).allowed()}"
            case _:
                return "a mapping"


@cache
def setting_type(struct: type) -> SettingType:
    return SettingType.of(inspect.type_info(struct))


def _is_free(type_: inspect.Type) -> bool:
    return isinstance(SettingType.of(type_).type, inspect.AnyType)


def _range(number: inspect.IntType | inspect.FloatType) -> str:
    if number.ge is not None and number.le is not None:
        return f" from {number.ge} to {number.le}"
    bounds = {"at least": number.ge, "above": number.gt, "at most": number.le, "below": number.lt}
    stated = " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)
    return f", {stated}" if stated else ""
