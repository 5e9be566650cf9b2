"""Preloading: pauses an ordinary load once its libraries are imported and before the function's own code does anything.

The load is the one that every worker makes, with all of the function's files and variables in place. All that is
added is one statement in the function's own modules, after their leading imports, which waits for `resume`.
"""

import ast
import contextlib
import functools
import os
import resource
import socket
import stat
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..errors import LoadError
from .importing import installed_names, split_entry_point

_NEVER_TRUE = "__name__ == '__main__'"
_HARMLESS = frozenset(
    {"getLogger", "dataclass", "staticmethod", "classmethod", "property", "abstractmethod", "cache", "lru_cache"}
)
_WAIT = f"__import__('sys').modules[{__name__!r}].wait()"
_NETWORK = ((socket, "getaddrinfo"), *((socket.socket, name) for name in ("connect", "connect_ex", "sendto")))

_reached, _resumed = threading.Event(), threading.Event()


def wait() -> None:
    _reached.set()
    _resumed.wait()


class Pause:
    """An import finder that adds the wait to the function's own modules. Make it before the load begins."""

    def __init__(self, code: Path, entry_point: str) -> None:
        self._code, self._entry = code, split_entry_point(entry_point)[0]
        if self._entry.partition(".")[0] in sys.stdlib_module_names:  # It has a finder of its own, ahead of this one.
            raise LoadError("its module has the name of one in the standard library")
        self._libraries = installed_names(code) - {self._entry.partition(".")[0]}
        self._has_library = self._used_network = False
        self._inherited = _connections()
        self._undo = contextlib.ExitStack()
        for owner, name in _NETWORK:
            self._watch(owner, name)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def until_reached(self) -> dict[str, object]:
        _reached.wait()
        return {"memory": _resident_bytes(), "unfit": self._unfit_reason()}

    def resume(self) -> dict[str, object]:
        """A library's thread may have connected since, and the load then stays where it is."""
        if not (reason := self._unfit_reason()):
            self._undo.close()
            sys.meta_path.remove(self)
            _resumed.set()
        return {"unfit": reason}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.origin is None or not Path(spec.origin).is_relative_to(self._code):
            return spec
        if name.partition(".")[0] in self._libraries:
            self._has_library = True
        elif isinstance(loader := spec.loader, SourceFileLoader):
            vars(loader)["get_code"] = functools.partial(_code_that_waits, loader, name == self._entry)
        else:
            wait()  # What compiled code will do is not known.
        return spec

    def _unfit_reason(self) -> str:
        """Why it cannot be preloaded. A connection, or what was fetched over one, would be stale by the first call."""
        if self._used_network or _connections() - self._inherited:
            return "its libraries use the network as they are imported"
        return "" if self._has_library else "it imports no library before code of its own runs"

    def _watch(self, owner: object, name: str) -> None:
        plain: Callable[..., Any] = getattr(owner, name)

        @functools.wraps(plain)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            self._used_network = True
            return plain(*arguments, **keywords)

        def restore() -> None:
            if getattr(owner, name) is watched:  # Unless a library has put its own there.
                setattr(owner, name, plain)

        setattr(owner, name, watched)
        self._undo.callback(restore)


def _code_that_waits(loader: SourceFileLoader, is_entry: bool, name: str) -> CodeType | None:
    del vars(loader)["get_code"]
    plain = loader.get_code(name)
    tree = ast.parse(loader.get_data(loader.path), loader.path)
    count = count_leading(tree.body)
    if compile(tree, loader.path, "exec", dont_inherit=True) != plain:  # Its bytecode is not that of this source.
        wait()
    elif is_entry or count < len(tree.body):
        tree.body[count:count] = ast.parse(_WAIT).body
        return compile(tree, loader.path, "exec", dont_inherit=True)
    return plain


def _connections() -> set[int]:
    """The inodes of this process's sockets, whoever opened them, but for pairs and those that our server accepted."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                # With this type, a default timeout cannot change the mode that the copy shares with the original.
                kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
                with contextlib.closing(socket.SocketType(type=kind, fileno=os.dup(descriptor))) as sock:
                    if sock.family != socket.AF_UNIX or sock.getpeername():
                        found.add(status.st_ino)
    return found


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:  # macOS. On Linux this figure would start from that of the process that started us.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def count_leading(statements: Sequence[ast.stmt]) -> int:
    """The number of leading imports and definitions: the statements before one that may have a side effect."""
    return next((index for index, statement in enumerate(statements) if _has_side_effect(statement)), len(statements))


def _has_side_effect(node: ast.AST) -> bool:
    if any(not _is_harmless(decorator) for decorator in getattr(node, "decorator_list", ())):
        return True
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return any(map(_has_side_effect, filter(None, (*node.decorator_list, node.args, node.returns))))
        case ast.If() if not node.orelse and ast.unparse(node.test) == _NEVER_TRUE:
            return False
        case ast.Call() if not _is_harmless(node):
            return True
        case ast.For() | ast.While() | ast.With():
            return True
    return any(map(_has_side_effect, ast.iter_child_nodes(node)))


def _is_harmless(called: ast.expr) -> bool:
    name = ast.unparse(called.func if isinstance(called, ast.Call) else called)
    return name.rpartition(".")[2] in _HARMLESS
