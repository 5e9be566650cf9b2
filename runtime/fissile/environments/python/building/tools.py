"""Runs uv, and through it the other package managers, with the build's index settings."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import uv

from .files import BuildError

# They are fetched from the build's index when a project first needs them.
PACKAGES = {"poetry": ("poetry==2.5.4", "poetry-plugin-export==1.10.1"), "pipenv": ("pipenv==2026.10.3",)}
INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
# pip's variables, and what uv calls them.
_SYNONYMS = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE": "SSL_CERT_FILE",
}
NOT_INSTALLED = "the dependencies could not be installed; uv gives the cause above"


def configure(cache: Path) -> None:
    for theirs, ours in _SYNONYMS.items():
        if os.environ.get(theirs):
            os.environ.setdefault(ours, os.environ[theirs])
    if bundle := os.environ.get("SSL_CERT_FILE"):
        os.environ.setdefault("REQUESTS_CA_BUNDLE", bundle)
    os.environ.setdefault("UV_CACHE_DIR", str(cache / "uv"))
    os.environ.setdefault("UV_SYSTEM_CERTS", "1")
    os.environ.update(UV_PYTHON_DOWNLOADS="never", UV_NO_PROGRESS="1")


def default_index() -> str:
    """Empty for PyPI."""
    return os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or ""


@functools.cache
def public_index() -> str:
    """PyPI's address, as uv has it."""
    command = ("pip", "compile", "--no-config", "--offline", "--emit-index-url", "--python", sys.executable, "-")
    printed = run(Path("/"), *command, variables=dict.fromkeys(INDEX_VARIABLES), quiet=True).stdout
    return next(iter(re.findall(r"^--index-url (\S+)", printed, re.MULTILINE)), "")


def run(
    folder: Path, *arguments: str | Path, variables: Mapping[str, str | None] | None = None, quiet: bool = False
) -> subprocess.CompletedProcess[str]:
    """Captures stdout, and with `quiet` stderr too. A variable that is None is unset."""
    merged = {**os.environ, **(variables or {})}
    return subprocess.run(
        [uv.find_uv_bin(), *arguments],
        cwd=folder,
        env={name: value for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if quiet else None,
        encoding="utf-8",
        errors="replace",
    )


@dataclass(frozen=True)
class Tools:
    python: str  # the interpreter that the build is for
    version: str
    stdlib: frozenset[str]  # its modules
    fresh: bool  # whether to ask the indexes again

    def install(self, folder: Path, target: Path, *arguments: str | Path, quiet: bool = False) -> None:
        options = ["--python", self.python, "--link-mode=copy", *_index_options(), *["--refresh"] * self.fresh]
        done = run(folder, "pip", "install", "--target", target, *options, *arguments, quiet=quiet)
        if done.returncode:
            raise BuildError(done.stdout.strip() if quiet else NOT_INSTALLED)

    def manager(self, folder: Path, name: str, *arguments: str, variables: Mapping[str, str | None]) -> str:
        """Runs Poetry or Pipenv, and gives its stdout."""
        first, *plugins = PACKAGES[name]
        options = ["--quiet", "--python", self.python, *_index_options(), f"--from={first}"]
        options += [f"--with={plugin}" for plugin in plugins]
        done = run(folder, "tool", "run", *options, name, *arguments, variables=variables)
        if done.returncode:
            print(done.stdout, end="", flush=True)
            raise BuildError(f"`{name} {arguments[0]}` failed; the cause is above")
        return done.stdout


def _index_options() -> list[str]:
    return ["--no-index"] if os.environ.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on") else []
