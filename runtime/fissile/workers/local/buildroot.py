"""Where builds with no sandbox keep their files.

make, and so node-gyp, mkmf and autotools, cannot work below a path that has a space or a character of the shell's.
They resolve links, so the files themselves have to be elsewhere.
"""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

_PLAIN = re.compile(r"[\w./+@-]+")
SHARED = Path("/var/tmp")


def build_root(home: Path) -> Path:
    """The home, if its path will do or nothing better is to be had. Else a folder that only this home uses."""
    if _PLAIN.fullmatch(str(home)):
        return home
    name = "fissile-builds-" + hashlib.sha256(os.fsencode(home)).hexdigest()[:12]
    for parent in (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"), SHARED):
        folder = parent.resolve() / name
        if _PLAIN.fullmatch(str(folder)):
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # In a shared folder, another user could have made it first.
                found = folder.lstat()
                if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
                    return folder
    return home
