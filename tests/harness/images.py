"""Images for the tests' cluster: the project's own on a local Debian base, and ones that hold a single program.

Each method returns a reference that the cluster can pull, and builds only what the registry lacks.
The project's images get the tags that `fissile images push --base` gives them on that base. Their lock file is in the
cache, and from the first of them on, FISSILE_IMAGES_LOCK names it to this process and to the programs that it starts.
"""

import json
import os
import shutil
import ssl
import tempfile
from functools import cache
from pathlib import Path

from fissile.images import catalog, lock, platforms, tags
from fissile.images.engines import Buildah, ImageBuild
from tests.harness import install, network
from tests.harness.shell import CACHE, HarnessError, locked, run, say

# buildah's default isolation needs more privileges than a CI job or a container has.
os.environ.setdefault("BUILDAH_ISOLATION", "chroot")

BASE_PACKAGES = "python3,python3-venv,python3-pip,ca-certificates"
BASE_RECIPE = b"""FROM scratch
ADD debian.tar /
"""
# The machine's own authorities, so that builds reach its package mirrors.
TRUST_RECIPE = b"""ARG BASE
FROM ${BASE}
COPY machine.crt /usr/local/share/ca-certificates/machine.crt
COPY machine.crt /etc/ssl/certs/ca-certificates.crt
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENV npm_config_cafile=/etc/ssl/certs/ca-certificates.crt
"""
# Python's own images have its headers, and the platform's image is compiled only on a base that does.
HEADERS_RECIPE = b"""ARG BASE
FROM ${BASE}
RUN apt-get update -qq && cd /tmp && apt-get download -qq libpython3.11-dev && dpkg -x libpython3*.deb dev \\
 && cp -r dev/usr/include /usr && rm -r dev libpython3*.deb /var/lib/apt/lists/*
"""
BUSYBOX_RECIPE = b"""FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENV PATH=/bin
USER 10001:10001
CMD ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]
"""


class Images:
    def __init__(self, repository):
        self.repository = tags.parse_repository(repository)

    def push(self, *names):
        """Readies the project's images of these names, from the present source. Returns the repository."""
        for name in names:
            self.reference(name)
        return self.repository

    def reference(self, name):
        self._lock()
        return self.provide(name, tags.reference(self.repository, name), catalog.context(name), on_base=True)

    def busybox(self):
        """A shell and its usual tools. It runs as uid 10001, and by default sleeps until it is stopped."""
        install.require("busybox")
        return self.custom("busybox", {catalog.RECIPE: BUSYBOX_RECIPE, "busybox": _read_program("busybox")})

    def program(self, program, path=None):
        """An image that holds one static program, at `path`, as its entry point."""
        install.require(program)
        path = path or f"/{program}"
        recipe = f"FROM scratch\nCOPY program {path}\nUSER 65532:65532\nENTRYPOINT {json.dumps([path])}\n"
        return self.custom(program, {catalog.RECIPE: recipe.encode(), "program": _read_program(program)})

    def custom(self, name, context, on_base=False):
        """`context` holds bytes by path, a Containerfile among them. With `on_base`, its BASE is our Debian."""
        return self.provide(name, f"{self.repository}:{name}-{tags.digest(context)}", context, on_base)

    def _lock(self):
        """Pins every image, so that one that is pushed after an install is found by it."""
        os.environ[lock.VARIABLE] = os.fspath(CACHE / lock.FILE)
        pins = {name: _pin(base_of(name)) for name in catalog.names()}
        with locked("images-lock"):
            lock.record(self.repository, pins)

    def provide(self, name, reference, context, on_base):
        with locked(f"image-{name}"):
            if not _engine().platforms_of(reference):
                say(f"building {reference}")
                with network.outside():
                    built = _engine().build(ImageBuild(context, base=base_of(name) if on_base else None))
                _engine().push(built, reference)
        return reference


@cache
def base():
    """The name, in buildah's storage, of Debian 12 with Python. It needs no registry."""
    bundle = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    trust = {catalog.RECIPE: TRUST_RECIPE, "machine.crt": Path(bundle).read_bytes()}
    debian = f"localhost/fissile-tests-debian:{tags.digest({'packages': BASE_PACKAGES.encode()})}"
    trusting = f"localhost/fissile-tests-base:{tags.digest({**trust, 'debian': debian.encode()})}"
    with locked("base"), network.outside():
        _store(debian, lambda: ImageBuild({catalog.RECIPE: BASE_RECIPE, "debian.tar": _debian_archive()}))
        _store(trusting, lambda: ImageBuild(trust, base=debian))
    return trusting


@cache
def base_of(name):
    if name != catalog.PLATFORM:
        return base()
    recipe = {catalog.RECIPE: HEADERS_RECIPE}
    with_headers = f"localhost/fissile-tests-headers:{tags.digest({**recipe, 'base': base().encode()})}"
    with locked("base"), network.outside():
        _store(with_headers, lambda: ImageBuild(recipe, base=base()))
    return with_headers


@cache
def _pin(image):
    platform = platforms.of_this_machine()
    return lock.Pin({platform: _engine().id_of(image, platform)}, image)


def _store(name, make_build):
    engine = _engine()
    try:
        run("buildah", "inspect", "--type=image", name)
    except HarnessError:
        run("buildah", "tag", *engine.build(make_build()), name)


def _debian_archive():
    archive = CACHE / f"debian-{tags.digest({'packages': BASE_PACKAGES.encode()})}.tar"
    if not archive.exists():
        install.require("mmdebstrap")
        say("making the base image")
        # On Debian 12 the machine's sources name its mirror; elsewhere mmdebstrap's default serves.
        sources = Path("/etc/apt/sources.list.d/debian.sources")
        mirror = [sources] if sources.exists() and "bookworm" in sources.read_text() else []
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            made = Path(folder, "debian.tar")
            run("mmdebstrap", "--variant=apt", f"--include={BASE_PACKAGES}", "bookworm", made, *mirror, timeout=1800)
            made.replace(archive)
    return archive.read_bytes()


def _engine():
    install.require("buildah")
    return Buildah("buildah", insecure=True)


def _read_program(program):
    path = Path(shutil.which(program))
    content = path.read_bytes()
    # A dynamic executable names its loader in its first page.
    if b"/ld-" in content[:4096]:
        raise HarnessError(f"an image needs a static {program}, and {path} is not; for busybox, install busybox-static")
    return content
