"""Image platforms, such as `linux/arm64`: those of the nodes, and those to build for."""

import platform
from collections.abc import Collection, Iterable

from fissile.model.schema.fields import Json

OS_LABEL = "kubernetes.io/os"
ARCHITECTURE_LABEL = "kubernetes.io/arch"
_GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}


def of_this_machine() -> str:
    machine = platform.machine().lower()
    return f"linux/{_GO_NAMES.get(machine, machine)}"


def of_nodes(nodes: Iterable[Json]) -> list[str]:
    """Nothing of ours runs on Windows, so such nodes do not count."""
    labels = (node["metadata"].get("labels", {}) for node in nodes)
    linux = (own for own in labels if own.get(OS_LABEL) == "linux" and own.get(ARCHITECTURE_LABEL))
    return sorted({f"linux/{own[ARCHITECTURE_LABEL]}" for own in linux})


def architecture(name: str) -> str:
    return name.split("/")[1]


def lacking(held: Collection[str], wanted: Iterable[str]) -> list[str]:
    """Variants aside, which a node does not tell and a registry may add."""
    return [name for name in wanted if architecture(name) not in map(architecture, held)]


def choose(given: Collection[str], locked: Collection[str], nodes: Collection[str], own: str) -> list[str]:
    """With no flag none is dropped, as the cluster at hand may not be the only one that pulls from a repository."""
    return sorted(given or [*locked, *lacking(locked, nodes)] or [own])


def flag(names: Iterable[str]) -> str:
    return f"--platform {','.join(names)}"
