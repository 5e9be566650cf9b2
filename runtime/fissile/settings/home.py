"""The home folder, where a node of `fissile start` keeps its state."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from fissile.base.errors import UserError


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def default(cls) -> "Home":
        if chosen := os.environ.get("FISSILE_HOME"):
            try:
                return cls(Path(chosen).expanduser().absolute())
            except RuntimeError:
                raise UserError(
                    f"FISSILE_HOME is {chosen!r}, and its ~ is no user's home.", "Give a full path."
                ) from None
        # A home that is there is kept. No new one is made there, as native builds trip over the space.
        if sys.platform == "darwin" and (made := Path.home() / "Library" / "Application Support" / "fissile").is_dir():
            return cls(made)
        return cls(Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "fissile")

    @property
    def token(self) -> Path:
        """The management API's bearer token."""
        return self.root / "token"

    @property
    def secret(self) -> Path:
        """The master secret, as text."""
        return self.root / "secret"

    @property
    def address(self) -> Path:
        """JSON with the URLs `api` and `router`. It is true only while a node holds `lock`."""
        return self.root / "address"

    @property
    def lock(self) -> Path:
        return self.root / "lock"

    @property
    def target(self) -> Path:
        """What `fissile target` chose, as one word."""
        return self.root / "target"

    @property
    def database(self) -> Path:
        return self.root / "resources.db"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def archives(self) -> Path:
        return self.root / "archives"
