"""Gets images to where a cluster can run them: a registry, or the nodes of a kind cluster."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fissile.images import catalog, tags
from fissile.images.engines import Build, Engine, run_program
from fissile.model.errors import UserError
from fissile.model.hosts import is_loopback

Report = Callable[[str], None]

_PLATFORM = re.compile(r"linux/[a-z0-9]+(/v[0-9]+)?")


@dataclass(frozen=True)
class Order:
    repository: str
    names: Sequence[str]
    platforms: Sequence[str] = ()
    bases: dict[str, str] = field(default_factory=dict)
    """By image name; under "" for all the others."""

    def __post_init__(self) -> None:
        for name in {*self.names, *self.bases} - {""}:
            catalog.context(name)
        for platform in self.platforms:
            if not _PLATFORM.fullmatch(platform):
                raise UserError(f"{platform!r} is not a platform for these images; try linux/amd64 or linux/arm64")

    def build(self, name: str) -> Build:
        return Build(catalog.context(name), self.platforms, self.bases.get(name) or self.bases.get(""))


def push(order: Order, engine: Engine, report: Report, *, force: bool = False) -> None:
    for name in order.names:
        reference = tags.reference(order.repository, name)
        held = set() if force else engine.platforms_of(reference)
        if held and held >= set(order.platforms):
            report(f"{reference} is there already")
            continue
        # A push replaces the tag, and nodes of the platforms that it had may still need it.
        if lost := [platform for platform in sorted(held) if not _is_covered(platform, order.platforms)]:
            raise UserError(f"{reference} is there for {', '.join(lost)}; add that to --platform, or pass --force")
        report(f"Building {name} with {engine.program}")
        engine.publish(order.build(name), reference)
        report(f"Pushed {reference}")


def load_into_kind(order: Order, engine: Engine, cluster: str, report: Report) -> None:
    if len(order.platforms) > 1:
        raise UserError("a kind cluster runs one platform; give --platform once, or leave it out")
    if not shutil.which("kind"):
        raise UserError("--kind needs the program kind on PATH; install it, or push to a registry")
    if cluster not in (clusters := run_program(["kind", "get", "clusters"]).split()):
        others = f", or name one of {', '.join(clusters)}" if clusters else ""
        raise UserError(f"there is no kind cluster {cluster!r}; make it with `kind create cluster --name`{others}")
    for name in order.names:
        reference = tags.reference(order.repository, name)
        report(f"Building {name} with {engine.program}")
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "image.tar")
            engine.export(order.build(name), reference, archive)
            run_program(["kind", "load", "image-archive", f"--name={cluster}", str(archive)])
        report(f"Loaded {reference}")


def is_on_loopback(repository: str) -> bool:
    """Docker and containerd take plain HTTP from such a registry, so we do with every engine."""
    return is_loopback(urlsplit(f"//{repository}").hostname or "")


def _is_covered(platform: str, wanted: Sequence[str]) -> bool:
    """Variants aside, which a registry may add. Attestations are listed as unknown/unknown."""
    return platform.startswith("unknown/") or any(other.split("/")[:2] == platform.split("/")[:2] for other in wanted)
