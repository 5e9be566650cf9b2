"""Starts the Python environment's server: `python -P serve.py`.

The server is imported under a private name and its folder stays off `sys.path`, so a function may call its own
modules whatever it likes.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.machinery.ModuleSpec("_fissile_server", None, is_package=True)
    spec.submodule_search_locations = [str(Path(__file__).absolute().with_name("server"))]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.main").main()
