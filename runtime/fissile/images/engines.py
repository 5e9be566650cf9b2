"""Container engines: buildah, podman and docker behind one interface. They hold the registry's credentials."""

import json
import secrets
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.images.catalog import RECIPE, Context
from fissile.images.platforms import architecture

PROGRAMS = ("buildah", "podman", "docker")
_OUTPUT_LINES_SHOWN = 25


@dataclass(frozen=True)
class ImageBuild:
    context: Context
    platforms: Sequence[str] = ()
    """Empty for the engine's own."""
    base: str | None = None
    base_ids: Mapping[str, str] = field(default_factory=dict)
    """By platform. Pulling a base for one platform takes its name from the copy for another."""


@dataclass
class Engine(ABC):
    program: str
    insecure: bool  # whether the registry may speak plain HTTP, or have any certificate

    @abstractmethod
    def platforms_of(self, reference: str) -> set[str]:
        """The platforms for which the registry holds the image; none if it lacks it, or will not say."""

    @abstractmethod
    def pull(self, image: str, platform: str, *, insecure: bool) -> None:
        """Brings this machine's copy up to date."""

    @abstractmethod
    def id_of(self, image: str, platform: str) -> str | None:
        """The digest of this machine's copy, which covers every layer. None if it has none for that platform."""

    @abstractmethod
    def publish(self, build: ImageBuild, reference: str) -> None:
        """Builds the image and pushes it."""

    @abstractmethod
    def export(self, build: ImageBuild, reference: str, archive: Path) -> None:
        """Builds the image for one platform and writes it as a Docker archive."""

    def _run(self, *arguments: str) -> str:
        return run_program([self.program, *arguments])

    def _inspected_id(self, image: str, platform: str, *flags: str) -> str | None:
        with suppress(UserError, ValueError):
            (found,) = json.loads(self._run("image", "inspect", *flags, image))
            # In containerd's store, an image that Docker pulled for another platform alone tells no architecture.
            if found.get("Architecture") in (architecture(platform), "", None):
                return _as_id(found["Id"])
        return None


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

    def pull(self, image: str, platform: str, *, insecure: bool) -> None:
        always = ["--policy=always"] if self.program == "buildah" else []
        trust = ["--tls-verify=false"] if insecure else []
        self._run("pull", "--quiet", *always, *trust, f"--platform={platform}", image)

    def id_of(self, image: str, platform: str) -> str | None:
        if self.program == "podman" and (found := self._inspected_id(image, platform)):
            return found
        with suppress(UserError):
            found = self._pick(image, platform)
            return found if architecture(platform) == self._architecture_of(found) else None
        return None

    def publish(self, build: ImageBuild, reference: str) -> None:
        self.push(self.build(build), reference)

    def export(self, build: ImageBuild, reference: str, archive: Path) -> None:
        (image,) = self.build(build)
        if self.program == "podman":
            self._run("tag", image, reference)
            self._run("save", "--output", str(archive), reference)
        else:
            self._run("push", image, f"docker-archive:{archive}:{reference}")

    def build(self, build: ImageBuild) -> list[str]:
        """Returns an image's id for each platform. The images stay in local storage, as the layer cache."""
        images = []
        with _context_dir(build.context) as folder, tempfile.TemporaryDirectory() as scratch:
            id_file = Path(scratch, "id")
            for platform in build.platforms or [""]:
                choice = [f"--platform={platform}"] if platform else []
                base = build.base_ids.get(platform, "").removeprefix("sha256:") or build.base
                # Older versions take a step on `scratch` from the cache whatever platform it was built for.
                for cache in ("--layers", "--no-cache"):
                    self._run("build", cache, f"--iidfile={id_file}", *choice, *_build_arguments(base, folder))
                    image = id_file.read_text().strip().removeprefix("sha256:")
                    if not platform or self._architecture_of(image) == architecture(platform):
                        break
                images.append(image)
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

    def _pick(self, image: str, platform: str) -> str:
        """The name may be that of a local manifest list, from which podman picks only as it builds."""
        if self.program == "buildah":
            picked = self._run("pull", "--quiet", "--policy=never", f"--platform={platform}", image)
        else:
            with _context_dir({RECIPE: f"FROM {image}\n".encode()}) as folder:
                picked = self._run("build", "--quiet", "--pull-never", f"--platform={platform}", str(folder))
        return _as_id(picked)

    def _architecture_of(self, image_id: str) -> str:
        field = "{{.OCIv1.Architecture}}" if self.program == "buildah" else "{{.Architecture}}"
        return self._run("inspect", "--type=image", f"--format={field}", image_id.removeprefix("sha256:")).strip()


class Docker(Engine):
    def platforms_of(self, reference: str) -> set[str]:
        trust = ["--insecure"] if self.insecure else []
        with suppress(UserError, ValueError):
            found = json.loads(self._run("manifest", "inspect", "--verbose", *trust, reference))
            return _platforms([entry["Descriptor"] for entry in (found if isinstance(found, list) else [found])])
        return set()

    def pull(self, image: str, platform: str, *, insecure: bool) -> None:
        self._run("pull", "--quiet", f"--platform={platform}", image)

    def id_of(self, image: str, platform: str) -> str | None:
        # Only newer versions of Docker take the flag.
        return self._inspected_id(image, platform, f"--platform={platform}") or self._inspected_id(image, platform)

    def publish(self, build: ImageBuild, reference: str) -> None:
        if len(build.platforms) > 1:
            self._build(build, reference, "buildx", "build", "--push")
        else:
            self._build(build, reference, "build")
            self._run("push", reference)

    def export(self, build: ImageBuild, reference: str, archive: Path) -> None:
        self._build(build, reference, "build")
        self._run("save", "--output", str(archive), reference)

    def _build(self, build: ImageBuild, reference: str, *command: str) -> None:
        choice = [f"--platform={','.join(build.platforms)}"] if build.platforms else []
        with _context_dir(build.context) as folder:
            self._run(*command, f"--tag={reference}", *choice, *_build_arguments(build.base, folder))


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


def _as_id(text: str) -> str:
    return "sha256:" + text.strip().removeprefix("sha256:")


def _build_arguments(base: str | None, folder: Path) -> list[str]:
    return [f"--file={folder / RECIPE}", *([f"--build-arg=BASE={base}"] if base else []), str(folder)]


def _platforms(descriptors: Sequence[dict[str, Any]]) -> set[str]:
    """A platform with a variant is listed both with it and without."""
    found = set()
    for platform in filter(None, (descriptor.get("platform") for descriptor in descriptors)):
        name = f"{platform['os']}/{platform['architecture']}"
        found |= {name, f"{name}/{platform['variant']}"} if platform.get("variant") else {name}
    return found


@contextmanager
def _context_dir(context: Context) -> Iterator[Path]:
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
