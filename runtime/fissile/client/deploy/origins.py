"""A Function's origin: the project that it was deployed from, so that another of the same name does not replace it.

Only digests are stored, as a path or a remote's URL can hold a user's name or a token.
"""

import hashlib
import os
import platform
import re
from pathlib import Path

import msgspec

from fissile.client import manifests
from fissile.client.api import view
from fissile.client.manifests import ORIGIN, json_annotation, set_json_annotation
from fissile.client.packaging import git
from fissile.model.fn import stored
from fissile.model.kinds import FUNCTION
from fissile.model.schema.fields import Json

# A URL, or scp's `user@host:path`. The user and the port differ between checkouts.
_REMOTE = re.compile(r"(?:[\w+]+://(?:[^/]*@)?([^/]+?)(?::\d*)?/|(?:[^/]*@)?([^/:]+):(?!//))(.*)")


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    remotes: frozenset[str] = frozenset()  # each with the path in the repository
    places: frozenset[str] = frozenset()  # what tells projects apart where there is no remote
    machine: str = ""
    tail: str = ""  # the path's last two names

    def is_same(self, other: "Origin") -> bool:
        if self.remotes and other.remotes:
            return bool(self.remotes & other.remotes)
        return bool(self.places & other.places) or (self.machine != other.machine and self.tail == other.tail)


def origin_of(path: Path) -> Origin:
    path, home = path.resolve(), Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
    remotes, places, first_commits = set(), [path], list[str]()
    if repository := git.repository_of(path):
        inside = path.relative_to(repository.root)
        if repository.git_dir.resolve().name == ".git":  # a linked working tree is its main one
            places.append(repository.git_dir.resolve().parent / inside)
        for url in repository.remotes():
            if parts := _REMOTE.fullmatch(url):
                name = parts[3].strip("/").removesuffix(".git")
                remotes.add(_digest(f"{parts[1] or parts[2]}/{name}".lower(), inside))
            else:
                places.append((repository.root / url.removeprefix("file://").removesuffix("/.git")).resolve() / inside)
        if not remotes:
            first_commits = [_digest(commit, inside) for commit in repository.first_commits()]
    own = (_digest(place.relative_to(home) if place.is_relative_to(home) else place) for place in places)
    machine = _digest(platform.node(), home)
    return Origin(frozenset(remotes), frozenset([*own, *first_commits]), machine, _digest(*path.parts[-2:]))


def other_maker(function: Json, origin: Origin, *, is_fn: bool) -> str:
    """What made this Function, if that was not this project. `is_fn` is whether the project has a func.yaml."""
    live = view(FUNCTION, function)
    annotations = live.metadata.annotations
    if theirs := recorded(function):
        return "" if theirs.is_same(origin) else "was deployed from another project"
    if manifests.SPEC_UID in annotations:
        return "is from a spec folder"
    if stored.RECORD in annotations:
        return "" if is_fn else "is one of Fn's functions"
    return "" if is_deployed(function) else "was not made by `deploy`"


def is_deployed(function: Json) -> bool:
    """Whether `deploy` made it, from whatever project. Nothing else gives a Package that name."""
    live = view(FUNCTION, function)
    return recorded(function) is not None or live.spec.package.ref.name == manifests.package_name(live.metadata.name)


def recorded(raw: Json) -> Origin | None:
    return json_annotation(raw, ORIGIN, Origin)


def record(raw: Json, origin: Origin) -> None:
    """On a Function, or on what was made for one. Another checkout of the same remote writes nothing."""
    if not (origin.remotes and (before := recorded(raw)) and before.remotes == origin.remotes):
        set_json_annotation(raw, ORIGIN, origin)


def _digest(*parts: str | Path) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:12]
