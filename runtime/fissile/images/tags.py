"""Image references. All images share one repository, and a tag is a name, a hash of its files and one of its base."""

import hashlib
import re

from fissile.base.errors import UserError
from fissile.images import catalog, lock

# The name under which images are loaded straight into a cluster, with no registry.
LOCAL_REPOSITORY = "localhost/fissile"

_HOST = re.compile(r"([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[::1\])(:[0-9]{1,5})?")
_SEGMENT = re.compile(r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*")
_LONGEST_REPOSITORY = 255


def reference(repository: str, name: str) -> str:
    """On the base that the lock file names."""
    repository = parse_repository(repository)
    return f"{repository}:{tag(name, lock.pin(repository, name))}"


def names_in(repository: str) -> list[str]:
    """The images that every install has, and the variants that were pushed there."""
    repository = parse_repository(repository)
    return [*catalog.names(), *(name for name in catalog.variants() if lock.pin(repository, name))]


def tag(name: str, pin: lock.Pin | None = None) -> str:
    """Nothing is pushed under a tag that has no pin.

    The platforms are part of it, as a node that has pulled an image of the wrong one would never pull that tag again.
    """
    source = f"{name}-{digest(catalog.context(name))}"
    return f"{source}-{digest({key: value.encode() for key, value in pin.digests.items()})[:8]}" if pin else source


def digest(context: catalog.Context) -> str:
    summed = hashlib.sha256()
    for path, content in sorted(context.items()):
        summed.update(f"{path}\0{len(content)}\0".encode())
        summed.update(content)
    return summed.hexdigest()[:12]


def parse_repository(text: str) -> str:
    """The repository that `text` names. A registry's host alone means its repository `fissile`."""
    host, *path = text.strip().rstrip("/").split("/")
    # Without a host, buildah, Docker and the kubelet would each guess a different registry.
    has_host = _HOST.fullmatch(host) and (host == "localhost" or "." in host or ":" in host)
    if len(text) > _LONGEST_REPOSITORY or not has_host or not all(map(_SEGMENT.fullmatch, path)):
        raise UserError(
            f"{text[:_LONGEST_REPOSITORY]!r} is not an image repository; give a registry's host and a lower-case path, "
            "with no scheme or tag, such as registry.example.com/team/fissile"
        )
    return "/".join([host, *(path or ["fissile"])])
