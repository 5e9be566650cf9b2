"""The YAML reader for specs: raw objects, with the line of each field for errors.

Fission decodes a spec into Go structs, so files that work there may spell a key in another case, leave out a
field that the API requires, or give a number where text is meant. Each value is therefore read by the schema of
its field. What the schema does not know is read as plain YAML, and kept.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import Shape

MAX_DEPTH = 64
MAX_VALUES = 100_000  # in a file, with its aliases spelled out
MAX_CHARACTERS = 16 * 1024**2

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_ANY, _TEXT = Shape("any", partial=True), Shape("string")
# The schema leaves out most of Kubernetes' own types. These are the texts in them that tend to look like numbers.
_TEXT_PATH = re.compile(r"((env|tolerations)\[\d+]\.value|(args|command|values)\[\d+]|(nodeSelector|matchLabels)\..+)$")
# What pasting leaves behind, on the line of an error or the one above it.
_HINTS = (
    (r"^ *\t", "Indent with spaces, as YAML takes no tabs there."),
    (r"[\xa0\u202f]", "Replace the non-breaking spaces with plain ones."),
    (r"^```", "Remove the Markdown fence."),
)


@dataclass
class Document:
    file: Path
    node: yaml.MappingNode
    raw: Json = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)  # by field path
    is_item: bool = False  # of a List

    @property
    def kind(self) -> str:
        named = (value.value for key, value in self.node.value if str(key.value).lower() == "kind")
        return next((value for value in named if isinstance(value, str)), "")

    def items(self) -> list["Document"]:
        """Those of a `List`, as kubectl prints several objects."""
        lists = (
            value for key, value in self.node.value if key.value == "items" and isinstance(value, yaml.SequenceNode)
        )
        nodes = [node for found in lists for node in found.value]
        if stray := next((node for node in nodes if not isinstance(node, yaml.MappingNode)), None):
            raise UserError(f"{self.file}:{_line(stray)}: an item must be `key: value` lines.", "Correct it.")
        return [Document(self.file, node, is_item=True) for node in nodes]

    def has(self, key: str) -> bool:
        return any(str(name.value).lower() == key for name, _ in self.node.value)

    def unquoted(self, fields: Collection[str]) -> Iterator[str]:
        """The entries of these top-level maps that YAML takes for no value or a tag, as it does `#a` and `!a`."""
        for name, entries in self.node.value:
            if name.value in fields and isinstance(entries, yaml.MappingNode):
                for key, value in entries.value:
                    if value.tag == f"{_TAG}null" or not value.tag.startswith(_TAG):
                        yield f"{name.value}.{key.value}"

    def place(self, path: str = "") -> str:
        """`file:line` of a field, or of the nearest thing above it that is in the file."""
        while path and path not in self.lines:
            path = path[: max(path.rfind("."), path.rfind("["), 0)]
        return f"{self.file}:{self.lines.get(path, _line(self.node))}"

    def read(self, shape: Shape) -> None:
        self.raw = self._value(self.node, shape, "")

    def _value(self, node: yaml.Node, shape: Shape, path: str) -> Any:
        self.lines.setdefault(path, _line(node))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, shape, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, shape.each or _ANY, f"{path}[{n}]") for n, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        try:
            return _scalar(node, _TEXT if shape is _ANY and _TEXT_PATH.search(path) else shape)
        except (ValueError, KeyError, IndexError):
            raise UserError(
                f"{self.place(path)}: {path}: cannot read {node.value[:40]!r}.", "Put it in quotes."
            ) from None

    def _mapping(self, node: yaml.MappingNode, shape: Shape, path: str) -> Json:
        known = {name.lower(): name for name in shape.fields}
        found: Json = {}
        own: set[str] = set()
        for key_node, value_node, merged in self._entries(node):
            key = str(key_node.value)
            key = key if key in shape.fields else known.get(key.lower(), key)
            inner = f"{path}.{key}" if path else key
            if key in own:
                raise UserError(f"{self.file}:{_line(key_node)}: {inner}: is there twice.", "Keep one.")
            own |= set() if merged else {key}
            self.lines[inner] = _line(key_node)
            found[key] = self._value(value_node, shape.fields.get(key) or shape.each or _ANY, inner)
        return _as_go_would(found, shape)

    def _entries(self, node: yaml.Node, merged: bool = False) -> Iterator[tuple[yaml.Node, yaml.Node, bool]]:
        """Those that `<<` brings come first, so that the mapping's own win."""
        if not isinstance(node, yaml.MappingNode) or not all(isinstance(k, yaml.ScalarNode) for k, _ in node.value):
            raise UserError(
                f"{self.file}:{_line(node)}: expected `key: value` lines.", "If this is a template, render it."
            )
        for key, value in node.value:
            if key.tag == f"{_TAG}merge":
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    yield from self._entries(source, merged=True)
        yield from ((key, value, merged) for key, value in node.value if key.tag != f"{_TAG}merge")


def documents_in(file: Path) -> list[Document]:
    """Those that are mappings. Empty ones are skipped."""
    text = read_text(file)
    try:
        _check_size(file, text)
        nodes = [node for node in yaml.compose_all(text, _LOADER) if node.tag != f"{_TAG}null"]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        around = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
        hint = next((hint for sign, hint in _HINTS if re.search(sign, around, re.MULTILINE)), "Correct the YAML.")
        raise UserError(f"{file}:{line + 1}: {error.problem}.", hint) from None
    except yaml.YAMLError:
        raise UserError(f"{file} has control characters in it, so it is not YAML.", "Correct or ignore it.") from None
    if stray := next((node for node in nodes if not isinstance(node, yaml.MappingNode)), None):
        raise UserError(f"{file}:{_line(stray)}: a document must be `key: value` lines.", "Correct or ignore the file.")
    return [Document(file, node) for node in nodes if isinstance(node, yaml.MappingNode)]


@dataclass
class _Extent:
    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 0


def _check_size(file: Path, text: str) -> None:
    """On the parser's events, before anything is built, as a few aliases can stand for billions of values."""
    open_, anchors = [_Extent(values=0)], dict[str | None, _Extent]()
    for event in yaml.parse(text, _LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            open_.append(ended := _Extent(event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent | yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise UserError(
                        f"{file}:{line}: this alias names nothing that ends above it.", "Quote text with a `*`."
                    )
                ended = anchors[event.anchor]
            else:
                ended = (
                    _Extent(event.anchor, 1, len(event.value)) if isinstance(event, yaml.ScalarEvent) else open_.pop()
                )
                anchors[ended.anchor] = ended
            open_[-1].values += ended.values
            open_[-1].characters += ended.characters
            open_[-1].depth = max(open_[-1].depth, ended.depth + 1)
        else:
            continue
        if len(open_) + ended.depth > MAX_DEPTH:
            raise UserError(f"{file}:{line}: this is nested over {MAX_DEPTH} deep.", "Flatten it.")
        if open_[-1].values > MAX_VALUES or open_[-1].characters > MAX_CHARACTERS:
            raise UserError(
                f"{file}:{line}: with its aliases spelled out, the file has over {MAX_VALUES} values "
                f"or {MAX_CHARACTERS >> 20} MiB.",
                "Split it.",
            )


def _scalar(node: yaml.ScalarNode, shape: Shape) -> Any:
    text, tag = str(node.value), node.tag.removeprefix(_TAG)
    if tag == "null":
        return None
    if shape.type == "string":
        return next((allowed for allowed in shape.enum if allowed.lower() == text.lower()), text)
    if shape.type == "array" and shape.each and shape.each.type == "string":
        return [_scalar(node, shape.each)]
    if shape.type == "integer" and re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    if tag == "bool" or (shape.type == "boolean" and text.lower() in SafeConstructor.bool_values):
        return SafeConstructor.bool_values[text.lower()]
    if tag == "int":
        return SafeConstructor().construct_yaml_int(node)
    if tag == "float":
        if not math.isfinite(number := SafeConstructor().construct_yaml_float(node)):
            raise ValueError(text)
        # The only fractions in these resources are quantities, such as `cpu: 0.5`, which the API takes as text.
        return int(number) if number.is_integer() else text
    return text


def _as_go_would(found: Json, shape: Shape) -> Json:
    """Unset fields are dropped, and required ones get their zero value."""
    for key, value in list(found.items()):
        allowed = shape.fields[key].enum if key in shape.fields else ()
        if value is None or (value == "" and allowed and "" not in allowed):
            del found[key]
    for key in shape.required:
        inner = shape.fields[key]
        if key not in found and inner.type in ("object", "array", "string") and not inner.enum:
            found[key] = _as_go_would({}, inner) if inner.type == "object" else [] if inner.type == "array" else ""
    return found


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
