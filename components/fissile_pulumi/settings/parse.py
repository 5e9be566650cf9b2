"""Parses stack config into typed settings, or reports every error in it.

Pulumi hands over a top-level value as text, and YAML guesses at types, so a value is read by the type of
its setting. What could be read in two ways is refused. No message quotes a secret.
"""

import difflib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import pulumi
from msgspec import inspect

from fissile.base.errors import UserError
from fissile_pulumi.settings.types import SettingType, setting_type
from fissile_pulumi.settings.values import Section

S = TypeVar("S", bound=Section)

MOST_ERRORS_SHOWN = 20
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BAD = object()


class SettingsError(UserError, pulumi.RunError):
    """Pulumi prints a RunError without a traceback."""


def parse(section: type[S], config: Mapping[str, Any], *, encrypted: Collection[str] | None = None) -> S:
    """`encrypted` names the top-level keys that the stack file encrypts; a secret under any other is refused."""
    reader = _Reader(setting_type(section), encrypted)
    parsed: S = reader.read(reader.root, config, "")
    if reader.errors:
        shown, more = reader.errors[:MOST_ERRORS_SHOWN], len(reader.errors) - MOST_ERRORS_SHOWN
        lines = ["The settings are not valid:", *shown, *([f"and {more} more"] if more > 0 else [])]
        raise SettingsError("\n  ".join(lines))
    return parsed


def checked(args: S) -> S:
    """Holds arguments that a program built to the rules of a stack file."""
    return parse(type(args), _as_mapping(args))


def folded(key: str) -> str:
    """`logLevel`, `log_level` and `Log-Level` are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


def nearest(word: str, known: Collection[str], cutoff: float = 0) -> str | None:
    by_folded = {folded(entry): entry for entry in known}
    matches = difflib.get_close_matches(folded(word)[:100], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


class _Reader:
    def __init__(self, root: SettingType, encrypted: Collection[str] | None) -> None:
        self.root = root
        self.errors: list[str] = []
        self._encrypted = None if encrypted is None else set(map(folded, encrypted))

    def read(self, setting: SettingType, value: Any, path: str) -> Any:
        if isinstance(setting.type, inspect.AnyType):
            return value
        if isinstance(value, pulumi.Output):
            return value if setting.marks.get("deferred") else self._refuse(path, "cannot be another resource's output")
        in_the_clear = self._encrypted is not None and folded(path.partition(".")[0]) not in self._encrypted
        if setting.marks.get("secret") and in_the_clear:
            return self._refuse(path, f"is not encrypted; set it with `pulumi config set --secret --path {path}`")
        match setting.type, _unpacked(setting, value):
            case inspect.StructType(cls), Mapping() as given:
                return self._struct(setting, cls, given, path)
            case inspect.DictType(key_type, item_type), Mapping() as given:
                return {
                    self.read(SettingType.of(key_type), key, f"{path} has a key that"): self.read(
                        SettingType.of(item_type), item, f"{path}.{key}"
                    )
                    for key, item in given.items()
                }
            case inspect.CollectionType(item_type), list() | tuple() as given:
                items = [self.read(SettingType.of(item_type), item, f"{path}[{at}]") for at, item in enumerate(given)]
                return items if isinstance(setting.type, inspect.ListType) else tuple(items)
        if (scalar := _scalar(setting, value)) is not _BAD:
            return scalar
        return self._refuse(path, f"must be {setting.allowed()}{_instead(setting, value)}")

    def _struct(self, setting: SettingType, cls: type[Any], given: Mapping[Any, Any], path: str) -> Any:
        fields = {folded(entry.encode_name): entry for entry in setting.fields()}
        before = len(self.errors)
        values: dict[str, Any] = {}
        for key, value in given.items():
            entry = fields.get(folded(str(key)))
            if entry is None:
                self._refuse(_join(path, str(key)[:100]), self._unknown(setting, str(key), path))
            elif entry.name in values:
                self._refuse(_join(path, entry.encode_name), f"is set twice, once as {key}; remove one")
            elif value is not None:
                values[entry.name] = self.read(SettingType.of(entry.type), value, _join(path, entry.encode_name))
        for entry in fields.values():
            if entry.required and entry.name not in values:
                self._refuse(_join(path, entry.encode_name), f"is missing; give {SettingType.of(entry.type).allowed()}")
        if len(self.errors) > before:
            return _BAD
        built = cls(**values)
        for key, message in built.conflicts() if isinstance(built, Section) else ():
            self._refuse(_join(path, key), message)
        return built

    def _unknown(self, setting: SettingType, key: str, path: str) -> str:
        here = [entry.encode_name for entry in setting.fields()]
        if "." in key:
            return "is not a setting; nest the keys, or use `pulumi config set --path`"
        # A right key at the wrong depth is a likelier slip than a look-alike at this one.
        elsewhere = [known for known in _paths(self.root, "") if folded(known.rpartition(".")[2]) == folded(key)]
        elsewhere.sort(key=lambda known: not known.startswith(path))
        guess = elsewhere[0] if elsewhere else _join(path, nearest(key, here) or "")
        return f"is not a setting; the nearest is {guess}. Allowed here: {', '.join(here)}"

    def _refuse(self, path: str, message: str) -> object:
        self.errors.append(f"{path} {message}")
        return _BAD


def _unpacked(setting: SettingType, value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return _as_mapping(value)
    if value is None and isinstance(setting.type, inspect.StructType):
        return {}
    if isinstance(value, str) and isinstance(
        setting.type, inspect.StructType | inspect.DictType | inspect.CollectionType
    ):
        with suppress(ValueError, RecursionError):
            # A key with nothing after it arrives as empty text.
            empty: Any = [] if isinstance(setting.type, inspect.CollectionType) else {}
            return json.loads(value) if value.strip() else empty
    return value


def _as_mapping(struct: msgspec.Struct) -> dict[str, Any]:
    given = {entry.name: (getattr(struct, entry.name), entry) for entry in msgspec.structs.fields(struct)}
    return {name: value for name, (value, entry) in given.items() if not _is_default(value, entry)}


def _is_default(value: Any, entry: msgspec.structs.FieldInfo) -> bool:
    default = entry.default if entry.default_factory is msgspec.NODEFAULT else entry.default_factory()
    return type(value) is type(default) and bool(value == default)


def _scalar(setting: SettingType, value: Any) -> Any:
    if not isinstance(value, str | int | float):
        return _BAD
    text = str(value).lower() if isinstance(value, bool) else str(value)
    match setting.type:
        case inspect.UnionType(choices):
            readings = (_scalar(SettingType.of(choice), value) for choice in choices)
            return next((reading for reading in readings if reading is not _BAD), _BAD)
        case inspect.BoolType():
            return _TRUTH.get(text.strip().lower(), _BAD)
        case inspect.LiteralType(values):
            # YAML 1.1, which many tools write, reads a bare `off` as false.
            spelled = "off" if value is False else folded(text)
            return next((choice for choice in values if folded(str(choice)) == spelled), _BAD)
        case inspect.IntType() if re.fullmatch(r"\s*[-+]?[0-9]{1,18}(\.0*)?\s*", text):
            return _within(setting.type, int(text.partition(".")[0]))
        case inspect.FloatType():
            with suppress(ValueError):
                return _within(setting.type, float(text))
        # A bare 1.10 has already become 1.1.
        case inspect.StrType(least, most, pattern) if not isinstance(value, float) or setting.marks.get("numeric"):
            text = text.strip() if pattern else text
            if (least or 0) <= len(text) <= (most or len(text)) and (not pattern or re.search(pattern, text)):
                return text
    return _BAD


def _within(bounds: inspect.IntType | inspect.FloatType, number: float) -> Any:
    fits = (
        math.isfinite(number)
        and (bounds.ge is None or number >= bounds.ge)
        and (bounds.gt is None or number > bounds.gt)
        and (bounds.le is None or number <= bounds.le)
        and (bounds.lt is None or number < bounds.lt)
    )
    return number if fits else _BAD


def _instead(setting: SettingType, value: Any) -> str:
    """A list or mapping is never quoted, as it may hold a secret."""
    value = _unpacked(setting, value)
    if isinstance(value, Mapping | list | tuple):
        return ", not a mapping" if isinstance(value, Mapping) else ", not a list"
    if isinstance(value, str) and "\N{NO-BREAK SPACE}" in value and not setting.marks.get("secret"):
        return ", but it holds a non-breaking space, as pasted text does; retype its spaces"
    if isinstance(setting.type, inspect.StructType):
        return f" with keys from {', '.join(entry.encode_name for entry in setting.fields())}"
    if setting.marks.get("secret"):
        return ""
    shown = f", not {json.dumps(value, default=str, ensure_ascii=False)[:80]}"
    if isinstance(setting.type, inspect.LiteralType):
        return f"{shown}; the nearest is {nearest(str(value), [str(choice) for choice in setting.type.values])}"
    if isinstance(setting.type, inspect.StrType) and isinstance(value, float):
        return f"{shown}; put it in quotes"
    return shown


def _paths(setting: SettingType, path: str) -> Iterator[str]:
    for entry in setting.fields():
        yield _join(path, entry.encode_name)
        if isinstance((inner := SettingType.of(entry.type)).type, inspect.StructType):
            yield from _paths(inner, _join(path, entry.encode_name))


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
