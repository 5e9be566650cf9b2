"""The home folder, where a node of `fissile start` keeps its state."""

import os
import sys
from pathlib import Path

from fissile.base.errors import UserError

INVOCATIONS_FILE = "invocations.db"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.token = root / "token"  # the management API's bearer token
        self.secret = root / "secret"  # the master secret, as text
        self.lock = root / "lock"
        self.address = root / "address"  # JSON with the URLs `api` and `router`, true only while a node holds `lock`
        self.target = root / "target"  # what `fissile target` chose, as one word
        self.database = root / "resources.db"
        self.invocations = root / INVOCATIONS_FILE
        self.logs = root / "logs"
        self.archives = root / "archives"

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
