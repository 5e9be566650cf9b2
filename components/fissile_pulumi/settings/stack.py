"""Reads the running stack's config, once."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime.config import CONFIG, get_config_env, is_config_secret
from pulumi.runtime.settings import get_root_directory

from fissile_pulumi.settings.parse import S, SettingsError, folded, nearest, parse
from fissile_pulumi.settings.stackfile import read_yaml, refuse_stray_keys, stack_file
from fissile_pulumi.settings.types import setting_type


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
