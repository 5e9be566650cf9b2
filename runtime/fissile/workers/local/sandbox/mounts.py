"""Turns the paths to show and to hide into a sandbox's mounts. These calls block."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fissile.base.errors import UserError
from fissile.model.schema.rules import quoted

CODE, SECRETS, CONFIGS, SOCKETS, SCRATCH = "/userfunc", "/secrets", "/configs", "/run/fissile", "/tmp"
NETWORK = "/run/fissile-network"
MAX_MOUNTS = 64
_MAX_LINKS = 40  # in one path, as in Linux

# A sandbox has its own. The machine's /run also holds sockets that lead out of it.
_OWN = ("/", "/run", "/dev", SCRATCH)
_WHOLLY_OWN = ("/proc", CODE, SECRETS, CONFIGS, SOCKETS, NETWORK)

Access = Literal["ro", "rw", "hidden"]
Volumes = Mapping[Path, str]  # folders of the machine, each with its path in a sandbox or a container


@dataclass(frozen=True)
class Mounts:
    """What the node's user adds to the allow-list, and the node's files that stay hidden even there."""

    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()

    @classmethod
    def given(cls, words: Sequence[str], home: Path, hidden: Iterable[str]) -> "Mounts":
        """Each word is `PATH`, `PATH:ro` or `PATH:rw`."""
        if len(words) > MAX_MOUNTS:
            raise UserError(f"There are over {MAX_MOUNTS} mounts.", "Mount a folder that holds several of them.")
        readable, writable = list[Path](), list[Path]()
        for word in words:
            name = word[:-3] if word.endswith((":ro", ":rw")) else word
            path = Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111 (these never raise)
            if not name or not os.path.exists(path):  # noqa: PTH110
                raise UserError(f"Cannot mount {quoted(name)}: there is no such path.", "Give PATH, or PATH:rw.")
            if _is_own(str(real := path.resolve())) or real.is_relative_to("/dev"):
                raise UserError(f"Cannot mount {quoted(name)}: a sandbox has its own.", "Name another file or folder.")
            if real.is_relative_to(home.resolve()):
                raise UserError(f"Cannot mount {quoted(name)}: the node's state is there.", f"Move it out of {home}.")
            (writable if word.endswith(":rw") else readable).append(path)
        return cls(tuple(readable), tuple(writable), tuple(Path(file).absolute() for file in hidden if file))


def arguments(wanted: Iterable[tuple[Path, Access]], more_links: dict[str, str]) -> list[str]:
    """Bubblewrap's arguments. Each path is at its own place, with the links that lead to it. Of two, the later wins."""
    access: dict[str, Access] = {}
    links: dict[str, str] = {}
    known: dict[str, str | None] = {}
    for path, how in wanted:
        passed: dict[str, str] = {}
        if (real := _follow(str(path), passed, known)) and not _is_own(real):
            access[real] = how
            links |= {} if how == "hidden" else passed
    words, remounts = [], []
    mounted: dict[str, Access] = {}
    for real, how in sorted(access.items()):  # a folder comes before what is in it
        if how == _inherited_access(real, mounted):
            continue
        mounted[real] = how
        if how != "hidden":
            words += ["--bind-try" if how == "rw" else "--ro-bind-try", real, real]
        elif Path(real).is_dir():
            words += ["--tmpfs", real]
            remounts += ["--remount-ro", real]
        else:
            words += ["--ro-bind", os.devnull, real]
    for link, target in (links | more_links).items():
        if link not in mounted and _inherited_access(link, mounted) == "hidden" and not _is_own(link):
            words += ["--symlink", target, link]
    return words + remounts


def _is_own(path: str) -> bool:
    return path in _OWN or any(path == place or path.startswith(f"{place}/") for place in _WHOLLY_OWN)


def _inherited_access(path: str, mounted: dict[str, Access]) -> Access:
    while path := path.rpartition("/")[0]:
        if path in mounted:
            return mounted[path]
    return "hidden"


def _follow(path: str, links: dict[str, str], known: dict[str, str | None]) -> str | None:
    """The real path, or None if it leads nowhere. `links` gains those on the way, and `known` spares system calls."""
    real, rest, passed = "", path.split("/")[::-1], 0
    while rest:
        if (name := rest.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            if (step := f"{real}/{name}") not in known:
                known[step] = os.readlink(step) if os.path.islink(step) else None  # noqa: PTH114, PTH115
            if (target := known[step]) is None:
                real = step
            elif (passed := passed + 1) > _MAX_LINKS:
                return None
            else:
                links[step], real = target, "" if target.startswith("/") else real
                rest += target.split("/")[::-1]
    return real if os.path.exists(real) else None  # noqa: PTH110
