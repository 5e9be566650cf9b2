"""The reference of stack settings, generated from their types and their comments."""

import ast
import inspect as sources
import textwrap
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec import inspect

from fissile_pulumi.platform import PlatformArgs
from fissile_pulumi.settings.types import SettingType, setting_type
from fissile_pulumi.settings.workload import WorkloadArgs
from tools.reference import NOTICE

INTRO = f"""# Settings

{NOTICE}

These are a cluster's. A node takes its settings [from variables](../start/install.md#change-a-nodes-settings).

A stack's file holds only what differs from these defaults. A dot in a key is a level of nesting, so
`pulumi config set --path router.service.type NodePort` and this are the same:

```yaml
config:
  fissile:router:
    service:
      type: NodePort
```

Set secret text with `pulumi config set --secret --path`; in the clear it is refused. In a Python program the keys
are the fields of `PlatformArgs`, in snake case. [Fission's chart values](../migrate/chart-values.md) maps Helm's names
to these, and [Components](components.md) lists the classes that take them.
"""
_HEAD = "| Key | Takes | Default | Meaning |\n|---|---|---|---|"


def page() -> str:
    root = setting_type(PlatformArgs)
    groups = [entry for entry in root.fields() if _nested(SettingType.of(entry.type))]
    services = [entry.encode_name for entry in groups if _is_service(SettingType.of(entry.type))]
    sections = [
        _section("The install", "", [row(PlatformArgs, entry, "") for entry in root.fields() if entry not in groups])
    ]
    about = f"`SERVICE` is any of {', '.join(f'`{name}`' for name in services)}. {sources.getdoc(WorkloadArgs)}"
    sections.append(_section("Every service", about, list(rows(setting_type(WorkloadArgs), "SERVICE."))))
    sections += [_section(f"`{entry.encode_name}`", "", list(_rows_of(PlatformArgs, entry, ""))) for entry in groups]
    return "\n".join([INTRO, *sections])


def rows(setting: SettingType, prefix: str) -> Iterator[str]:
    assert isinstance(setting.type, inspect.StructType)
    inherited = WorkloadArgs.__struct_fields__ if _is_service(setting) and setting.type.cls is not WorkloadArgs else ()
    for entry in setting.fields():
        if entry.name not in inherited:
            yield from _rows_of(setting.type.cls, entry, prefix)


def row(struct: type, entry: inspect.Field, prefix: str) -> str:
    default = entry.default if entry.default_factory is msgspec.NODEFAULT else entry.default_factory()
    if entry.required:
        shown = "required"
    elif default is None or default in ("", (), [], {}):
        shown = ""
    else:
        shown = f"`{default if isinstance(default, str) else msgspec.json.encode(default).decode()}`"
    meaning = meaning_of(struct, entry.name)
    cells = (
        f"`{prefix}{entry.encode_name}`",
        SettingType.of(entry.type).allowed(),
        shown,
        meaning[:1].upper() + meaning[1:],
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def meaning_of(struct: type, name: str) -> str:
    return next((_comments(base)[name] for base in struct.__mro__ if name in sources.get_annotations(base)), "")


def _rows_of(struct: type, entry: inspect.Field, prefix: str) -> Iterator[str]:
    if not (nested := _nested(SettingType.of(entry.type))):
        yield row(struct, entry, prefix)
        return
    if entry.default is None:
        yield row(struct, entry, prefix)
    yield from rows(nested[0], f"{prefix}{entry.encode_name}{nested[1]}")


def _nested(setting: SettingType) -> tuple[SettingType, str] | None:
    """The group of settings that a value is, or that each of its items is, and what joins its keys on."""
    match setting.type:
        case inspect.StructType():
            return setting, "."
        case inspect.DictType(value_type=item) if isinstance(SettingType.of(item).type, inspect.StructType):
            return SettingType.of(item), ".NAME."
    return None


def _is_service(setting: SettingType) -> bool:
    return isinstance(setting.type, inspect.StructType) and issubclass(setting.type.cls, WorkloadArgs)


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
            parts = [line.strip().removeprefix("#").strip() for line in [*lines[first : node.lineno - 1], after]]
            found[node.target.id] = " ".join(filter(None, parts)).removesuffix(".")
    return found
