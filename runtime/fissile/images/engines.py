"""buildah, podman and docker behind one interface. They, and not we, hold the registry's credentials."""

import json
import secrets
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fissile.images.catalog import RECIPE, Context
from fissile.model.errors import UserError

PROGRAMS = ("buildah", "podman", "docker")
_OUTPUT_LINES_SHOWN = 25


@dataclass(frozen=True)
class Build:
    context: Context
    platforms: Sequence[str] = ()
    """Empty for the engine's own."""
    base: str | None = None


class Engine(ABC):
    def __init__(self, program: str, insecure: bool) -> None:
        self.program = program
        self.insecure = insecure

    @abstractmethod
    def platforms_of(self, reference: str) -> set[str]:
        """The platforms for which the registry holds the image; none if it lacks it, or will not say."""

    @abstractmethod
    def publish(self, build: Build, reference: str) -> None:
        """Builds the image and pushes it."""

    @abstractmethod
    def export(self, build: Build, reference: str, archive: Path) -> None:
        """Builds the image for one platform and writes it as a Docker archive."""

    def _run(self, *arguments: str) -> str:
        return run_program([self.program, *arguments])


class Buildah(Engine):
    """Also podman, which builds with the same library and takes the same flags.

    It always pushes a manifest list, as these programs cannot inspect anything else in a registry.
    """

    def platforms_of(self, reference: str) -> set[str]:
        # Older versions of `manifest inspect` have no --tls-verify.
        with tempfile.NamedTemporaryFile("w", suffix=".conf") as registries, suppress(UserError, ValueError):
            registries.write(f'[[registry]]\nlocation = "{reference.split("/")[0]}"\ninsecure = true\n')
            registries.flush()
            trust = [f"--registries-conf={registries.name}"] if self.insecure else []
            index = json.loads(self._run(*trust, "manifest", "inspect", reference))
            return _platforms(index.get("manifests") or [])
        return set()

    def publish(self, build: Build, reference: str) -> None:
        self.push(self.build(build), reference)

    def export(self, build: Build, reference: str, archive: Path) -> None:
        (image,) = self.build(build)
        if self.program == "podman":
            self._run("tag", image, reference)
            self._run("save", "--output", str(archive), reference)
        else:
            self._run("push", image, f"docker-archive:{archive}:{reference}")

    def build(self, build: Build) -> list[str]:
        """Returns an image's id for each platform. The images stay in local storage, as the layer cache."""
        images = []
        with _laid_out(build.context) as folder, tempfile.TemporaryDirectory() as scratch:
            id_file = Path(scratch, "id")
            for platform in build.platforms or [""]:
                choice = [f"--platform={platform}"] if platform else []
                self._run("build", "--layers", f"--iidfile={id_file}", *choice, *_build_arguments(build, folder))
                images.append(id_file.read_text().strip().removeprefix("sha256:"))
        return images

    def push(self, images: Sequence[str], reference: str) -> None:
        index = f"localhost/fissile-index:{secrets.token_hex(8)}"
        self._run("manifest", "create", index)
        try:
            for image in images:
                self._run("manifest", "add", index, f"containers-storage:{image}")
            trust = ["--tls-verify=false"] if self.insecure else []
            self._run("manifest", "push", "--all", *trust, index, f"docker://{reference}")
        finally:
            self._run("manifest", "rm", index)


class Docker(Engine):
    def platforms_of(self, reference: str) -> set[str]:
        trust = ["--insecure"] if self.insecure else []
        with suppress(UserError, ValueError):
            found = json.loads(self._run("manifest", "inspect", "--verbose", *trust, reference))
            return _platforms([entry["Descriptor"] for entry in (found if isinstance(found, list) else [found])])
        return set()

    def publish(self, build: Build, reference: str) -> None:
        if len(build.platforms) > 1:
            self._build(build, reference, "buildx", "build", "--push")
        else:
            self._build(build, reference, "build")
            self._run("push", reference)

    def export(self, build: Build, reference: str, archive: Path) -> None:
        self._build(build, reference, "build")
        self._run("save", "--output", str(archive), reference)

    def _build(self, build: Build, reference: str, *command: str) -> None:
        choice = [f"--platform={','.join(build.platforms)}"] if build.platforms else []
        with _laid_out(build.context) as folder:
            self._run(*command, f"--tag={reference}", *choice, *_build_arguments(build, folder))


def find_engine(wanted: str | None = None, *, insecure: bool = False) -> Engine:
    for program in [wanted] if wanted else PROGRAMS:
        if shutil.which(program):
            return (Docker if program == "docker" else Buildah)(program, insecure)
    raise UserError(f"building images needs {wanted or 'buildah, podman or docker'} on PATH; install it and try again")


def run_program(command: Sequence[str]) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        output = (done.stdout + done.stderr).strip().splitlines()[-_OUTPUT_LINES_SHOWN:]
        raise UserError("\n".join([f"`{' '.join(command)}` failed:", *output]))
    return done.stdout


def _build_arguments(build: Build, folder: Path) -> list[str]:
    base = [f"--build-arg=BASE={build.base}"] if build.base else []
    return [f"--file={folder / RECIPE}", *base, str(folder)]


def _platforms(descriptors: Sequence[dict[str, Any]]) -> set[str]:
    """A platform with a variant is listed both with it and without."""
    found = set()
    for platform in filter(None, (descriptor.get("platform") for descriptor in descriptors)):
        name = f"{platform['os']}/{platform['architecture']}"
        found |= {name, f"{name}/{platform['variant']}"} if platform.get("variant") else {name}
    return found


@contextmanager
def _laid_out(context: Context) -> Iterator[Path]:
    """Modes come from the content alone, so that no umask or checkout spoils the layer cache."""
    with tempfile.TemporaryDirectory(prefix="fissile-image-") as name:
        folder = Path(name)
        for relative, content in context.items():
            path = folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644)
        for path in folder.rglob("*"):
            if path.is_dir():
                path.chmod(0o755)
        yield folder
