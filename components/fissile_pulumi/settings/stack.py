"""Reads a stack's config: from the running Pulumi, or where there is none from its file, whose secrets stay unread."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pulumi
import yaml
from pulumi.runtime.config import CONFIG, get_config_env, is_config_secret
from pulumi.runtime.settings import get_root_directory
from yaml.composer import Composer

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile_pulumi.settings.parse import S, SettingsError, folded, nearest, parse
from fissile_pulumi.settings.types import setting_type

MOST_VALUES = 100_000  # counting each use of an alias
DEEPEST = 50
WITHHELD = "<a secret that is not rendered: set your own>"


def from_stack_config(section: type[S], namespace: str | None = None) -> S:
    """The keys under `namespace`, which defaults to the project's name."""
    root = Path(get_root_directory() or ".")
    if (root / "Pulumi.yaml").exists() and (path := stack_file(root, pulumi.get_stack())).exists():
        refuse_stray_keys(path, read_yaml(path), pulumi.get_project())
    # `pulumi.Config` cannot list keys, and so cannot tell of a misspelt one.
    config = get_config_env() | CONFIG.get()
    return from_config(section, namespace or pulumi.get_project(), config, set(filter(is_config_secret, config)))


def from_config(section: type[S], namespace: str, config: Mapping[str, Any], encrypted: Collection[str]) -> S:
    known = {folded(entry.encode_name) for entry in setting_type(section).fields()}
    ours: dict[str, Any] = {}
    for full_key, value in config.items():
        prefix, _, key = full_key.partition(":")
        if folded(prefix) == folded(namespace):
            if key in ours:
                raise SettingsError(f"{namespace}:{key} is set twice, once as {full_key}; remove one")
            ours[key] = value
        elif nearest(prefix, [namespace], cutoff=0.7) and folded(key) in known:
            raise SettingsError(f"{full_key} is not a setting; the nearest is {namespace}:{key}")
    return parse(section, ours, encrypted=[key.partition(":")[2] for key in encrypted])


class _Loader(Composer, yaml.CSafeLoader):
    """Pulumi reads YAML 1.2, where `off`, `1:30` and a date are text, and it refuses a key that is there twice.

    libyaml takes tabs where Pulumi does. Its own composer would overflow the C stack on deep nesting.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is there twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]{0,17})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})\\Z"), None)


def read_yaml(path: Path) -> dict[Any, Any]:
    try:
        content = yaml.load(text := read_text(path), _Loader)
    except UserError as error:
        raise SettingsError(str(error)) from None
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces" if re.search(r"(?m)^ *\t", text) else "Correct it"
        raise SettingsError(f"{path}{line} is not valid YAML: {error.problem}. {fix}.") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path} holds control characters.", "Remove them.") from None
    except RecursionError:
        raise SettingsError(f"{path} is nested more than {DEEPEST} deep.", "Flatten it.") from None
    if not isinstance(content, dict | None):
        raise SettingsError(f"{path} must be a mapping, with the settings under `config`.")
    return content or {}


def stack_file(root: Path, stack: str) -> Path:
    folder: Path = root / read_yaml(root / "Pulumi.yaml").get("stackConfigDir", ".")
    return folder / f"Pulumi.{stack}.yaml"


def refuse_stray_keys(path: Path, content: dict[Any, Any], project: str) -> None:
    """Pulumi passes over a top-level key that it does not know, which would put every setting at its default."""
    for key in map(str, content):
        if key.startswith(f"{project}:"):
            raise SettingsError(
                f"{path} has {key} at its top level, where Pulumi ignores it.", "Indent it under `config`."
            )
        if key != "config" and nearest(key, ["config"], cutoff=0.7):
            raise SettingsError(f"{path} has the key {key}, which Pulumi ignores.", "Spell it `config`.")


def read_config(path: Path, project: str) -> tuple[dict[str, Any], list[str]]:
    """The values by their full keys, and the keys that hold a secret."""
    content = read_yaml(path)
    refuse_stray_keys(path, content, project)
    given = content.get("config") or {}
    if not isinstance(given, dict):
        raise SettingsError(f"`config` in {path} must be a mapping of settings.")
    config, encrypted, values = {}, [], iter(range(MOST_VALUES))

    def withheld(key: str, value: Any, depth: int) -> Any:
        if depth > DEEPEST or next(values, None) is None:
            raise SettingsError(f"{path} is nested more than {DEEPEST} deep, or has more than {MOST_VALUES} values.")
        if isinstance(value, dict) and list(value) == ["secure"]:
            encrypted.append(key)
            return WITHHELD
        if isinstance(value, dict):
            return {name: withheld(key, item, depth + 1) for name, item in value.items()}
        return [withheld(key, item, depth + 1) for item in value] if isinstance(value, list) else value

    for key, value in given.items():
        full_key = str(key) if ":" in str(key) else f"{project}:{key}"
        if full_key in config:
            raise SettingsError(f"{path} sets {full_key} twice, once without `{project}:`.", "Remove one.")
        config[full_key] = withheld(full_key, value, 0)
    return config, encrypted
