"""Starts the Python environment's server: `python -P serve.py`.

The server is imported under a private name and its folder stays off `sys.path`, so a function may call its own
modules whatever it likes.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import signal
import sys
from types import ModuleType


def import_part(name: str) -> ModuleType:
    from pathlib import Path

    spec = importlib.machinery.ModuleSpec("_fissile_server", None, is_package=True)
    spec.submodule_search_locations = [str(Path(__file__).absolute().with_name("server"))]
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    return importlib.import_module(f"{spec.name}.{name}")


if __name__ == "__main__":
    # A container's first process drops a signal that it has no handler for, and the imports below take a while.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):  # Python 3.10 has no `-P`.
        del sys.path[0]
    import_part("main").main()
