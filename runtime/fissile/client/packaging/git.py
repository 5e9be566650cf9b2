"""The git repository around a path. Its files are read directly, as many CI images have a checkout and no git."""

import configparser
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

GIT_SECONDS = 10


class Repository(NamedTuple):
    root: Path  # of the working tree
    git_dir: Path  # the `.git` folder, which linked working trees share

    def remotes(self) -> list[str]:
        config = _config(self.git_dir / "config")
        urls = (_value(config, name, "url") for name in config.sections() if name.startswith("remote "))
        return list(filter(None, urls))

    def exclude_files(self) -> list[Path]:
        """The user's, and then this clone's."""
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or _expanded("~/.config")) / "git"
        config = _config(settings / "config", _expanded("~/.gitconfig"), self.git_dir / "config")
        chosen = _value(config, "core", "excludesfile")
        return [self.root / _expanded(chosen) if chosen else settings / "ignore", self.git_dir / "info" / "exclude"]

    def ignores_case(self) -> bool:
        """Git sets this where the file system does, as on macOS."""
        return _value(_config(self.git_dir / "config"), "core", "ignorecase").lower() == "true"

    def first_commits(self) -> list[str]:
        """There are none before the first commit, or without git."""
        command = ["git", "rev-list", "--max-parents=0", "HEAD", "--"]
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=GIT_SECONDS)
            return done.stdout.split()
        return []


def repository_of(path: Path) -> Repository | None:
    """`path` is resolved."""
    for root in (path, *path.parents):
        if (mark := root / ".git").is_dir():
            return Repository(root, mark)
        if mark.is_file():  # a linked working tree, or a submodule
            own = root / _line(mark).removeprefix("gitdir: ")
            return Repository(root, own / _line(own / "commondir") if (own / "commondir").is_file() else own)
    return None


def _line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` raises for a user with no home)


def _config(*files: Path) -> configparser.RawConfigParser:
    config = configparser.RawConfigParser(strict=False, allow_no_value=True, inline_comment_prefixes=("#", ";"))
    for file in files:
        # The parser reads on past a line that it does not understand, and raises at the end.
        with suppress(OSError, configparser.Error):
            config.read_file(line.strip() for line in _line(file).splitlines())
    return config


def _value(config: configparser.RawConfigParser, section: str, key: str) -> str:
    return (config.get(section, key, fallback="") or "").strip('"')
