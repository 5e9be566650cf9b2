"""The built-in environments, and how to run each one's server and build script on this machine."""

import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent


class MissingInterpreter(Exception):
    """This machine lacks a program or library that an environment needs. The message says what to install."""


@dataclass(frozen=True)
class Builtin:
    name: str

    @property
    def folder(self) -> Path:
        """The server, the build script and both Containerfiles; also the context of their images."""
        return ROOT / self.name

    def server_command(self, cache: Path | None = None) -> list[str]:
        """Start it as the leader of a process group: `POST /exit` ends that group."""
        return [sys.executable, "-P", str(self.folder / "serve.py")]


BUILTINS: dict[str, Builtin] = {"python": Builtin("python")}
