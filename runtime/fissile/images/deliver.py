"""Builds images, and pushes them to a registry or loads them into a kind cluster."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fissile.base.errors import UserError
from fissile.http.proxies import is_loopback
from fissile.images import catalog, lock, platforms, tags
from fissile.images.engines import Engine, ImageBuild, run_program

Report = Callable[[str], None]

_IMAGE = re.compile(r"(\[::1]|\w)[\w.:/@+-]*")


@dataclass(frozen=True)
class ImageRequest:
    repository: str
    names: Sequence[str]
    platforms: Sequence[str] = ()
    bases: dict[str, str] = field(default_factory=dict)
    """By image name; under "" for all the others."""

    def __post_init__(self) -> None:
        for name in {*self.names, *self.bases} - {""}:
            catalog.context(name)
        for platform in self.platforms:
            if not re.match(lock.PLATFORM, platform):
                raise UserError(f"{platform!r} is not a platform for these images; try linux/amd64 or linux/arm64")


class Delivery:
    """An image goes into the lock file once it has arrived, so a failed push leaves a stack as it was."""

    def __init__(self, request: ImageRequest, engine: Engine, say: Report, warn: Report) -> None:
        self.request, self.engine, self._say, self._warn = request, engine, say, warn
        self.changed_lock = False
        self._base_ids: dict[tuple[str, str], str] = {}

    def push(self, nodes: Sequence[str], *, force: bool = False) -> None:
        """`nodes` has the platforms of the cluster at hand, which need not be the one that will pull."""
        if self.request.platforms and (mismatch := self._mismatch(nodes)):
            self._warn(mismatch)
        for name in self.request.names:
            locked = lock.pin(self.request.repository, name)
            held = list(locked.digests) if locked else []
            wanted = platforms.choose(self.request.platforms, held, nodes, platforms.of_this_machine())
            with self._delivering(name, wanted) as (build, reference):
                if not force and not platforms.lacking(self.engine.platforms_of(reference), wanted):
                    self._say(f"{reference} is there already, for {', '.join(wanted)}")
                    continue
                with self._building(name, build):
                    self.engine.publish(build, reference)
                self._say(f"Pushed {reference}")

    def load_into_kind(self, cluster: str, nodes: Sequence[str]) -> None:
        if len(self.request.platforms) > 1:
            raise UserError("a kind cluster runs one platform; give --platform once, or leave it out")
        if self.request.platforms and (mismatch := self._mismatch(nodes)):
            raise UserError(mismatch)
        wanted = platforms.choose(self.request.platforms, (), nodes[:1], platforms.of_this_machine())
        for name in self.request.names:
            with self._delivering(name, wanted) as (build, reference), tempfile.TemporaryDirectory() as folder:
                archive = Path(folder, "image.tar")
                with self._building(name, build):
                    self.engine.export(build, reference, archive)
                run_program(["kind", "load", "image-archive", f"--name={cluster}", str(archive)])
                self._say(f"Loaded {reference}")

    def _mismatch(self, nodes: Sequence[str]) -> str | None:
        if left_out := platforms.lacking(self.request.platforms, nodes):
            return (
                f"The cluster has {' and '.join(left_out)} nodes, which cannot run images for "
                f"{' and '.join(self.request.platforms)}. For those nodes, pass {platforms.flag(nodes)}."
            )
        return None

    @contextmanager
    def _delivering(self, name: str, wanted: Sequence[str]) -> Iterator[tuple[ImageBuild, str]]:
        repository, given = self.request.repository, self.request.bases
        locked, default = lock.pin(repository, name), catalog.default_base(name)
        base = given.get(name) or given.get("") or (locked and locked.base) or default
        pin = lock.Pin({one: self._base_id(base, one) for one in wanted}, None if base == default else base)
        yield ImageBuild(catalog.context(name), wanted, base, pin.digests), f"{repository}:{tags.tag(name, pin)}"
        self.changed_lock |= lock.record(repository, {name: pin})

    @contextmanager
    def _building(self, name: str, build: ImageBuild) -> Iterator[None]:
        self._say(f"Building {name} for {', '.join(build.platforms)} on {build.base} with {self.engine.program}")
        try:
            yield
        except UserError as error:
            foreign = platforms.lacking([platforms.of_this_machine()], build.platforms)
            if foreign and "exec format error" in str(error).lower():
                raise UserError(
                    f"{error}\nThis machine needs emulation (QEMU) to build for {' and '.join(foreign)}. "
                    "Install it, build on such a machine, or choose with --platform."
                ) from None
            raise

    def _base_id(self, base: str, platform: str) -> str:
        if not _IMAGE.fullmatch(base):
            raise UserError(f"{base!r} is not an image; give --base one such as registry.example.com/python:3.13")
        if (base, platform) not in self._base_ids:
            self._base_ids[base, platform] = "" if base == "scratch" else self._newest(base, platform)
        return self._base_ids[base, platform]

    def _newest(self, base: str, platform: str) -> str:
        failure, host = None, base.split("/")[0]
        # The engines keep the name `localhost` for images that were made on this machine.
        if host != "localhost":
            self._say(f"Pulling {base} for {platform}")
            ours = self.engine.insecure and host == self.request.repository.split("/")[0]
            try:
                self.engine.pull(base, platform, insecure=ours or ("/" in base and is_on_loopback(host)))
            except UserError as error:
                failure = error
        if not (found := self.engine.id_of(base, platform)):
            message = f"There is no base {base} for {platform}. Choose another with --base, or change --platform."
            raise UserError(f"{message}\n{failure}" if failure else message)
        if failure:
            self._warn(f"Using this machine's copy of {base}, which may lack patches, as {failure}")
        return found


def kubeconfig_of_kind(cluster: str) -> str:
    if not shutil.which("kind"):
        raise UserError("--kind needs the program kind on PATH; install it, or push to a registry")
    if cluster not in (clusters := run_program(["kind", "get", "clusters"]).split()):
        others = f", or name one of {', '.join(clusters)}" if clusters else ""
        raise UserError(f"there is no kind cluster {cluster!r}; make it with `kind create cluster --name`{others}")
    return run_program(["kind", "get", "kubeconfig", f"--name={cluster}"])


def is_on_loopback(repository: str) -> bool:
    """Docker and containerd take plain HTTP from such a registry, so we do with every engine."""
    return is_loopback(urlsplit(f"//{repository}").hostname or "")
