"""Ignore rules (.gitignore, .fissileignore and built-in ones): which files are left out of an archive, and why."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from fissile.base.text import read_ignore_rules
from fissile.client.packaging import git
from fissile.settings.home import Home

PRIVATE = "private"
NODE_STATE = "a node's state"
OUTSIDE = "a link out of the project"
GIT_IGNORED = "ignored by git"
OWN_IGNORED = "in .fissileignore"
TOOLS = "a tool's own"
INSTALLED = "the build installs it"
REASONS = (PRIVATE, NODE_STATE, OUTSIDE, GIT_IGNORED, OWN_IGNORED, TOOLS, INSTALLED)

GIT_FILE, OWN_FILE = IGNORE_FILES = (".gitignore", ".fissileignore")
_BY_NAME = {  # in lower case
    PRIVATE: (".env", ".env.*", ".envrc", ".git", ".hg/", ".svn/"),
    TOOLS: (".venv", "venv/", "__pycache__/", ".*_cache/", ".ds_store", *IGNORE_FILES),
}
_PLACEHOLDERS = (".gitkeep", ".keep")  # what keeps an ignored folder in git


class _Rule(NamedTuple):
    """One line of an ignore file."""

    depth: int  # of the file's folder
    ignores: bool  # or brings back
    regex: re.Pattern[str]
    text: str  # with no `!`, and no slash at its end

    def matches(self, parts: tuple[str, ...], slash: str) -> bool:
        """The path itself. The library also matches all that is under a match, which a walk must not."""
        if "/" not in self.text:
            return bool(self.regex.search(parts[-1] + slash))
        below = parts[self.depth :]
        is_as_deep = "**" in self.text or len(below) == self.text.count("/", 1) + 1
        return is_as_deep and bool(self.regex.search("/".join(below) + slash))


class _Rules(NamedTuple):
    """Those that hold in one folder, the weakest first."""

    git: tuple[_Rule, ...] = ()
    own: tuple[_Rule, ...] = ()


class Ignores:
    """The verdicts under `base`, which was named and so is never left out itself. Both paths are resolved.

    Ignore files count from the root of the repository, or outside one from `start` if that is above `base`.
    """

    def __init__(self, base: Path, start: Path) -> None:
        self.base, self._home = base, Home.default().root.resolve()
        self._wanted: set[Path] = set()
        repository = git.repository_of(base)
        self._top = repository.root if repository else start if base.is_relative_to(start) else base
        self._flags = re.IGNORECASE if repository and repository.ignores_case() else re.NOFLAG
        excluded = _read(self._top, repository.exclude_files() if repository else (), self._flags)
        self._rules = {self._top: self._with_files_of(self._top, _Rules(excluded))}

    def reason(self, path: Path) -> str:
        """Why it is left out, if it is. The folders above it are taken to be sent."""
        slash, rules = _slash(path), self._in(path.parent)
        if self.is_node_state(path):
            return NODE_STATE
        if self.is_named(path):
            return ""
        for why, globs in _BY_NAME.items():
            if any(fnmatchcase(path.name.lower() + (slash if one.endswith("/") else ""), one) for one in globs):
                return why
        if rule := _last_match(rules.own, path):
            return OWN_IGNORED if rule.ignores else ""
        return GIT_IGNORED if path not in self._wanted and _ignores(rules.git, path) else ""

    def reason_from_base(self, path: Path) -> str:
        """As `reason`, for the first of the folders on the way to it that has one."""
        steps = [self.base / step for step in reversed(path.relative_to(self.base).parents[:-1])]
        return next(filter(None, map(self.reason, [*steps, path] if path != self.base else [])), "")

    def is_named(self, path: Path) -> bool:
        """By a `!` line of a .fissileignore that has no wildcard."""
        rule = _last_match(self._in(path.parent).own, path)
        return bool(rule and not rule.ignores and not any(sign in rule.text for sign in "*?["))

    def is_node_state(self, path: Path) -> bool:
        if path.is_dir():
            home = Home(path)
            return path == self._home or (home.secret.is_file() and home.database.is_file())
        return path.suffix == ".tar" and _is_backup(path)

    def want_if_all_ignored(self, matches: Sequence[Path]) -> None:
        """Where git would leave nothing of what was asked for, that is built output, and was meant."""
        if all(path.name in _PLACEHOLDERS or self.reason_from_base(path) for path in matches):
            for path in matches:
                self._wanted |= {path, *path.parents}

    def _in(self, folder: Path) -> _Rules:
        if folder not in self._rules:
            above = self._in(folder.parent)
            # Git reads nothing in a folder that it ignores, so its rules were not written for what is in there.
            inherited = above._replace(git=()) if _ignores(above.git, folder) else above
            self._rules[folder] = self._with_files_of(folder, inherited)
        return self._rules[folder]

    def _with_files_of(self, folder: Path, above: _Rules) -> _Rules:
        gits, own = _read(folder, [folder / GIT_FILE], self._flags), _read(folder, [folder / OWN_FILE])
        return _Rules(above.git + gits, above.own + own)


def _read(folder: Path, files: Iterable[Path], flags: re.RegexFlag = re.NOFLAG) -> tuple[_Rule, ...]:
    if not (present := [file for file in files if file.is_file()]):
        return ()
    rules = []
    for one in read_ignore_rules(present).patterns:
        if one.include is not None and one.regex:
            text = str(one.pattern).rstrip().removeprefix("!").rstrip("/")
            regex = re.compile(unicodedata.normalize("NFC", one.regex.pattern), flags)
            rules.append(_Rule(len(folder.parts), one.include, regex, text))
    return tuple(rules)


def _last_match(rules: Sequence[_Rule], path: Path) -> _Rule | None:
    if not rules:
        return None
    # macOS may list an accent apart from its letter, and git there joins the two.
    parts, slash = tuple(unicodedata.normalize("NFC", part) for part in path.parts), _slash(path)
    return next((rule for rule in reversed(rules) if rule.matches(parts, slash)), None)


def _ignores(rules: Sequence[_Rule], path: Path) -> bool:
    return bool((rule := _last_match(rules, path)) and rule.ignores)


def _slash(path: Path) -> str:
    return "/" if path.is_dir() else ""


def _is_backup(file: Path) -> bool:
    """`fissile backup` writes the node's keys first."""
    import tarfile

    try:
        with tarfile.open(file, "r:") as tar:
            return {member.name for member in (tar.next(), tar.next()) if member} == {"token", "secret"}
    except (tarfile.TarError, OSError):
        return False
