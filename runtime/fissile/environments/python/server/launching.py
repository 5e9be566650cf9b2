"""The feature `exec`: this process becomes a command that brings its own server."""

import os
import shutil
import signal
from pathlib import Path
from typing import NoReturn

from .errors import LoadError
from .loading import layout
from .loading.spec import Spec


def prepare(spec: Spec, argv: list[str]) -> str:
    """Gives this process the command's variables and folder, and returns the program's path."""
    os.environ.update(spec.variables)
    os.environ.setdefault("PYTHONUNBUFFERED", "1")  # Its output is a log, and would otherwise come in blocks.
    os.chdir(spec.folder)
    layout.put_programs_on_path(spec.folder)
    layout.export_import_roots(layout.import_roots(spec.folder, spec.folder, ""))
    if not argv or not (program := shutil.which(argv[0])):
        raise LoadError(f"there is no program {''.join(argv[:1])!r} to run")
    return program


def replace_process(program: str, argv: list[str]) -> NoReturn:
    """Call it on the main thread, which blocks no signal. Every socket closes with the exec."""
    for name in ("control.sock", "call.sock"):
        Path(os.environ["FISSILE_SOCKET_DIR"], name).unlink(missing_ok=True)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, argv)
