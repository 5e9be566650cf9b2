"""Selects the files of an archive, from a project's folder or from globs, by the same rules."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from fissile.base.errors import UserError
from fissile.client.packaging import ignoring
from fissile.client.packaging.ignoring import Ignores

MAX_FILES = 50_000
MAX_DEPTH = 100
NAMES_SHOWN = 10  # for each reason

Members = dict[str, Path]  # by name in the archive


@dataclass
class Selection:
    members: Members = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by the name that it would have had

    @property
    def omissions(self) -> str:
        """What is left out, for a sentence."""
        groups = []
        for reason in ignoring.REASONS:
            if names := [name for name, why in self.left_out.items() if why == reason and name not in self.members]:
                more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
                groups.append(f"{', '.join(names[:NAMES_SHOWN])}{more} ({reason})")
        return "; ".join(groups)


def of_project(
    path: Path, root: Path = Path(), private: Collection[Path] = (), *, node_modules: bool = True
) -> Selection:
    """A file, or a folder's content. `private` are further files to leave out."""
    walk = _Walk(root, (), private)
    walk.sends_node_modules = node_modules
    walk.add_named(path, "" if path.is_dir() else path.name)
    return walk.found


def of_globs(
    patterns: Sequence[str], root: Path = Path(), exclude: Sequence[str] = (), private: Collection[Path] = ()
) -> Selection:
    """Each match lands at the archive's root, and a folder keeps its name."""
    walk = _Walk(root, [path for pattern in exclude for path in _matches(pattern, root)], private)
    for pattern in patterns:
        if not (matches := _matches(pattern, root)):
            raise UserError(f"No file matches {str(root / pattern)!r}.", "Check the path.")
        if matches == [root / pattern]:
            walk.add_named(matches[0], _absolute(matches[0]).name)
        else:
            fixed = takewhile(lambda part: glob.escape(part) == part, Path(pattern).parts)
            walk.add_matches(root.joinpath(*fixed), matches)
    return walk.found


class _Walk:
    """Links are followed, as an archive holds none. One is judged both where it is and where it leads."""

    def __init__(self, root: Path, excluded: Collection[Path], private: Collection[Path]) -> None:
        self.found = Selection()
        self.sends_node_modules = True
        self._start = root.resolve()
        self._excluded = {_placed(path) for path in excluded} | {_absolute(path) for path in excluded}
        self._private = {path.resolve() for path in private}

    def add_named(self, path: Path, name: str) -> None:
        if self._is_excluded(path):
            return
        if not path.is_dir():
            self._add_file(name, path)
            return
        ignores = self._ignores(path)
        self._add_folder(path, name, ignores, ignores.base, ignores, ())

    def add_matches(self, folder: Path, matches: Sequence[Path]) -> None:
        """`folder` is the part of a glob that has no wildcard."""
        ignores = self._ignores(folder)
        places = {path: _absolute(ignores.base / path.relative_to(folder)) for path in matches}
        ignores.want_if_all_ignored([place for place in places.values() if place.is_relative_to(ignores.base)])
        for path, place in places.items():
            if not self._is_excluded(path):
                reason = ignores.reason_from_base(place) if place.is_relative_to(ignores.base) else ignoring.OUTSIDE
                self._add(path, place.name, reason, ignores, place, ignores, ())

    def _add_folder(
        self, path: Path, name: str, ignores: Ignores, place: Path, within: Ignores, above: tuple[Path, ...]
    ) -> None:
        if (real := path.resolve()) in above or len(above) >= MAX_DEPTH:
            raise UserError(
                f"{path} links to a folder above itself, or is over {MAX_DEPTH} deep.", "Remove or ignore it."
            )
        inners = sorted(path.iterdir())
        if place == ignores.base or ignores.is_named(place):
            ignores.want_if_all_ignored([place / inner.name for inner in inners])
        for inner in inners:
            if (inner_place := place / inner.name) not in self._excluded:
                inner_name, reason = f"{name}/{inner.name}".lstrip("/"), ignores.reason(inner_place)
                if inner.name == "node_modules" and not (reason or self.sends_node_modules):
                    is_installed = (path / "package.json").is_file() and not ignores.is_named(inner_place)
                    reason = ignoring.INSTALLED if is_installed else ""
                self._add(inner, inner_name, reason, ignores, inner_place, within, (*above, real))

    def _add(
        self,
        path: Path,
        name: str,
        reason: str,
        ignores: Ignores,
        place: Path,
        within: Ignores,
        above: tuple[Path, ...],
    ) -> None:
        """`place` is its path under `ignores.base`, and `within` has the folder that links may not leave."""
        is_folder = path.is_dir()
        if not (is_folder or path.is_file()):  # an editor's lock link, a socket or the like
            return
        real = above[-1] / path.name if above and not path.is_symlink() else path.resolve()
        if real in self._private:
            reason = ignoring.PRIVATE
        elif real != place and not reason:
            if ignores.is_named(place):
                within = self._ignores(real) if is_folder else within
            else:
                reason = within.reason_from_base(real) if real.is_relative_to(within.base) else ignoring.OUTSIDE
        if reason:
            if path.name not in ignoring.IGNORE_FILES:
                self.found.left_out[name + "/" * is_folder] = reason
        elif is_folder:
            self._add_folder(path, name, ignores, place, within, above)
        else:
            self._add_file(name, path)

    def _add_file(self, name: str, path: Path) -> None:
        members = self.found.members
        if members.setdefault(name, path) != path:
            raise UserError(f"{members[name]} and {path} would both be {name!r} in the archive.", "Name their folders.")
        if len(members) > MAX_FILES:
            raise UserError(f"There are over {MAX_FILES} files to send, up to {path}.", "Leave some out.")
        if name.encode(errors="ignore").decode() != name:
            raise UserError(f"The name of {str(path)!a} is not UTF-8.", "Rename it.")

    def _ignores(self, folder: Path) -> Ignores:
        ignores = Ignores(folder.resolve(), self._start)
        if ignores.is_node_state(ignores.base):
            raise UserError(f"{folder} is a node's FISSILE_HOME, with its secrets.", "Keep the code in another folder.")
        return ignores

    def _is_excluded(self, path: Path) -> bool:
        return not self._excluded.isdisjoint([_absolute(path), *_absolute(path).parents])


def _matches(pattern: str, root: Path) -> list[Path]:
    if os.path.lexists(root / pattern):  # its name may have a bracket in it
        return [root / pattern]
    return [root / found for found in sorted(glob.glob(pattern, root_dir=root, include_hidden=True))]  # noqa: PTH207


def _absolute(path: Path) -> Path:
    """Absolute and with no `..`, but with its links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _placed(path: Path) -> Path:
    """Resolved, but for its last part."""
    return _absolute(path).parent.resolve() / _absolute(path).name
