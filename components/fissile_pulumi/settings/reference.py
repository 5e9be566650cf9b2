"""The reference of stack settings, generated from their types. `make docs` writes it to docs/reference/settings.md."""

import ast
import inspect as sources
import textwrap
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec import inspect

from fissile_pulumi.platform import PlatformArgs
from fissile_pulumi.settings.shapes import Shape, shape_of
from fissile_pulumi.settings.workload import WorkloadArgs

INTRO = """# Settings

<!-- Generated. To update: make docs -->

A stack's file holds only what differs from these defaults. A dot in a key is a level of nesting, so
`pulumi config set --path router.service.type NodePort` and this are the same:

```yaml
config:
  fissile:router:
    service:
      type: NodePort
```

Set secret text with `pulumi config set --secret --path`; in the clear it is refused. In a Python program the keys
are the fields of `PlatformArgs`, in snake case. [Fission's chart values](chart-values.md) maps Helm's names to these.
"""
_HEAD = "| Key | Takes | Default | Meaning |\n|---|---|---|---|"


def page() -> str:
    root = shape_of(PlatformArgs)
    groups = [entry for entry in root.fields() if _nested(Shape.of(entry.type))]
    services = [entry.encode_name for entry in groups if _is_service(Shape.of(entry.type))]
    sections = [
        _section("The install", "", [row(PlatformArgs, entry, "") for entry in root.fields() if entry not in groups])
    ]
    about = f"`SERVICE` is any of {', '.join(f'`{name}`' for name in services)}. {sources.getdoc(WorkloadArgs)}"
    sections.append(_section("Every service", about, list(rows(shape_of(WorkloadArgs), "SERVICE."))))
    sections += [_section(f"`{entry.encode_name}`", "", list(_rows_of(PlatformArgs, entry, ""))) for entry in groups]
    return "\n".join([INTRO, *sections])


def rows(shape: Shape, prefix: str) -> Iterator[str]:
    assert isinstance(shape.type, inspect.StructType)
    inherited = WorkloadArgs.__struct_fields__ if _is_service(shape) and shape.type.cls is not WorkloadArgs else ()
    for entry in shape.fields():
        if entry.name not in inherited:
            yield from _rows_of(shape.type.cls, entry, prefix)


def row(struct: type, entry: inspect.Field, prefix: str) -> str:
    default = entry.default if entry.default_factory is msgspec.NODEFAULT else entry.default_factory()
    if entry.required:
        shown = "required"
    elif default is None or default in ("", (), [], {}):
        shown = ""
    else:
        shown = f"`{default if isinstance(default, str) else msgspec.json.encode(default).decode()}`"
    meaning = meaning_of(struct, entry.name)
    cells = f"`{prefix}{entry.encode_name}`", Shape.of(entry.type).allowed(), shown, meaning[:1].upper() + meaning[1:]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def meaning_of(struct: type, name: str) -> str:
    return next((_comments(base)[name] for base in struct.__mro__ if name in sources.get_annotations(base)), "")


def _rows_of(struct: type, entry: inspect.Field, prefix: str) -> Iterator[str]:
    if not (nested := _nested(Shape.of(entry.type))):
        yield row(struct, entry, prefix)
        return
    if entry.default is None:
        yield row(struct, entry, prefix)
    yield from rows(nested[0], f"{prefix}{entry.encode_name}{nested[1]}")


def _nested(shape: Shape) -> tuple[Shape, str] | None:
    """The group of settings that a value is, or that each of its items is, and what joins its keys on."""
    match shape.type:
        case inspect.StructType():
            return shape, "."
        case inspect.DictType(value_type=item) if isinstance(Shape.of(item).type, inspect.StructType):
            return Shape.of(item), ".NAME."
    return None


def _is_service(shape: Shape) -> bool:
    return isinstance(shape.type, inspect.StructType) and issubclass(shape.type.cls, WorkloadArgs)


def _section(title: str, about: str, lines: list[str]) -> str:
    paragraphs = [f"## {title}", textwrap.fill(about, 120), "\n".join([_HEAD, *lines]) if lines else ""]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


@cache
def _comments(struct: type) -> dict[str, str]:
    """By field, the comment lines above it and the comment after it."""
    source = textwrap.dedent(sources.getsource(struct))
    (definition,), lines, found = ast.parse(source).body, source.splitlines(), {}
    assert isinstance(definition, ast.ClassDef)
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            first = node.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            after = lines[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :].decode()
            parts = (line.strip().removeprefix("#").strip() for line in [*lines[first : node.lineno - 1], after])
            found[node.target.id] = " ".join(filter(None, parts)).removesuffix(".")
    return found


if __name__ == "__main__":
    print(page(), end="")
