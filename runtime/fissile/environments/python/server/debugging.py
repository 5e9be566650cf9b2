"""The worker's side of `dev --debug`: starts debugpy, and sends `breakpoint()` to the editor or to `dev`'s terminal.

FISSILE_DEBUGGER is JSON: the `port` and `token` of `dev`, and `debugpy`, the file of its copy of that package. Each
connection to `dev` starts with one line of JSON.
"""

import importlib.util
import json
import os
import pdb  # noqa: T100
import shutil
import socket
import sys
from types import FrameType, ModuleType
from typing import Any, TextIO

from .isolation import forks
from .loading.spec import Spec

_kept: list[TextIO] = []


class _Pdb(pdb.Pdb):
    """Talks to `dev` until the call continues."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True, readrc=False)
        self._terminal, self._earlier_trace = terminal, sys.gettrace()
        self.use_rawinput = False

    def set_continue(self) -> None:
        super().set_continue()
        if not self.breaks:
            self._hang_up()

    def set_quit(self) -> None:
        super().set_quit()
        self._hang_up()

    def _hang_up(self) -> None:
        sys.settrace(self._earlier_trace)  # debugpy's
        self._terminal.close()


def prepare(spec: Spec) -> None:
    settings = json.loads(os.environ.pop("FISSILE_DEBUGGER"))
    try:
        dev = _connect(settings)
    except OSError:
        return  # It has ended.
    if not spec.shown_path.exists():  # debugpy sets no breakpoint in a file that is not there.
        shutil.copyfile(spec.code, spec.shown_path)
    debugpy = _import_debugpy(settings["debugpy"])
    settrace = sys.settrace
    debugpy.configure(subProcess=False)
    _, port = debugpy.listen(("127.0.0.1", 0))
    sys.settrace = settrace  # debugpy's own warns when pdb uses it.
    # Code that is set up for debugpy listens by itself, on a port that the worker before this one still has.
    debugpy.listen = lambda *_, **__: ("127.0.0.1", port)  # type: ignore[attr-defined]

    def stop(*_: object, **__: object) -> None:
        if debugpy.is_client_connected():
            _stop_in_editor(sys._getframe(1))
        else:
            terminal = _connect(settings)
            print(json.dumps({"token": settings["token"]}), file=terminal, flush=True)
            _Pdb(terminal).set_trace(sys._getframe(1))

    sys.breakpointhook = pdb.set_trace = stop
    print(
        json.dumps({"token": settings["token"], "port": port, "folder": str(spec.working_folder)}), file=dev, flush=True
    )
    dev.readline()  # The editor's breakpoints are set, so that those in the import stop too.
    _kept.append(dev)


def _stop_in_editor(frame: FrameType) -> None:
    """`debugpy.breakpoint()` would stop in its caller, which is this module."""
    pydevd: Any = sys.modules["pydevd"]
    pydevd.settrace(suspend=True, trace_only_current_thread=True, patch_multiprocessing=False, stop_at_frame=frame)


def _connect(settings: dict[str, Any]) -> TextIO:
    connection = forks.close_on_fork(socket.create_connection(("127.0.0.1", settings["port"]), timeout=None))
    with connection:  # The file keeps it open.
        return connection.makefile("rw", encoding="utf-8", errors="replace")


def _import_debugpy(file: str) -> ModuleType:
    """By its file, as a function cannot import the node's other packages."""
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"
    spec = importlib.util.spec_from_file_location("debugpy", file)
    assert spec and spec.loader
    module = sys.modules["debugpy"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
