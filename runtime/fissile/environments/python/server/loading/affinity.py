"""Detects thread affinity: `signal` works only on the main thread, and `sqlite3` on a connection's own.

A call cannot change threads once it has begun, so this has to be read from the code beforehand.
"""

import ast
import contextlib
import enum
import functools
import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from . import sourcefile
from .importing import Sources

_TIMERS = {"alarm", "setitimer"}
_SET_ONCE = {"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGCHLD"}


class SignalUse(enum.IntEnum):
    NONE = 0
    MAIN_THREAD = 1
    """It installs a handler, perhaps only as it starts."""
    EACH_CALL = 2
    """It sets the process's one timer, or a handler that is a call's own."""


def signal_use(source: bytes) -> SignalUse:
    if b"signal" not in source:
        return SignalUse.NONE
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return SignalUse.NONE
    meanings = dict(_imported_from_signal(tree))

    def meaning(node: ast.AST) -> str:
        match node:
            case ast.Name(name):
                return meanings.get(name, "")
            case ast.Attribute(ast.Name(module), name) if meanings.get(module) == ".":
                return name
            case ast.Attribute(_, "add_signal_handler"):
                return "add_signal_handler"
        return ""

    def calls_in(node: ast.AST) -> Iterator[tuple[str, str]]:
        """Each call into `signal`, with its first argument."""
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and (called := meaning(call.func)):
                yield called, meaning(call.args[0]) if call.args else ""

    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.Lambda):
            for called, first in calls_in(function):
                if called in _TIMERS or (called == "signal" and first and first not in _SET_ONCE):
                    return SignalUse.EACH_CALL
    if any(called in {*_TIMERS, "signal", "add_signal_handler"} for called, _ in calls_in(tree)):
        return SignalUse.MAIN_THREAD
    return SignalUse.NONE


def _imported_from_signal(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each local name with its own name, which is `.` for the module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, ".") for alias in node.names if alias.name == "signal")
        elif isinstance(node, ast.ImportFrom) and node.module == "signal" and not node.level:
            for alias in node.names:
                names = dir(signal) if alias.name == "*" else [alias.name]
                yield from ((alias.asname or name, name) for name in names)


def needs_main_thread(files: Iterable[Path]) -> bool:
    return any(signal_use(_read(file)) for file in files)


class Overlap:
    """Whether a function's calls may run on other threads than its own. It is checked when two first overlap."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._is_serial = False

    def __call__(self) -> bool:
        if (reason := self._serial_reason) and not self._is_serial:
            self._is_serial = True
            print(f"calls run one at a time on this worker, as the code {reason}", file=sys.__stderr__)
        return not self._is_serial

    def has_alarm_decorator(self) -> bool:
        """Whether a handler is wrapped in code that uses SIGALRM, as by `timeout_decorator`."""
        values = (value for module in self._modules() for value in list(vars(module).values()))
        return any(type(value) is FunctionType and "SIGALRM" in value.__code__.co_names for value in values)

    @functools.cached_property
    def _serial_reason(self) -> str:
        modules = self._modules()
        sources = [_read(Path(vars(module)["__file__"])) for module in modules]
        if SignalUse.EACH_CALL in map(signal_use, sources) or self.has_alarm_decorator():
            return "uses signals in its calls, which work only on the main thread"
        held = {name for module in modules for name in _bound_connections(module)}
        if held and (used := held & {name for source in sources for name in _names_in_functions(source)}):
            return f"keeps a sqlite3 connection in `{min(used)}`, which works only on the thread that made it"
        return ""

    def _modules(self) -> list[ModuleType]:
        found = ((module, vars(module).get("__file__")) for module in sys.modules.copy().values() if _is_plain(module))
        return [module for module, file in found if isinstance(file, str) and Path(file) in self._sources]


def _is_plain(module: object) -> bool:
    """A lazy module would load itself for being looked at."""
    return type(module) is ModuleType


def _bound_connections(module: ModuleType) -> Iterator[str]:
    """The globals, and their attributes, that hold a connection which refuses this thread."""
    if (sqlite3 := sys.modules.get("_sqlite3")) is None:
        return
    named = list(vars(module).items())
    for _, holder in named.copy():
        if not issubclass(type(holder), ModuleType):
            with contextlib.suppress(Exception):
                named += list(object.__getattribute__(holder, "__dict__").items())
    for name, value in named:
        connection = value.connection if issubclass(type(value), sqlite3.Cursor) else value
        if issubclass(type(connection), sqlite3.Connection):
            with contextlib.suppress(sqlite3.ProgrammingError):
                connection.total_changes  # noqa: B018 (it raises for one that is closed)
                try:
                    connection.cursor()
                except sqlite3.ProgrammingError:
                    yield name


def _names_in_functions(source: bytes) -> Iterator[str]:
    """The globals and attributes that its functions use."""
    with contextlib.suppress(SyntaxError, ValueError):
        pending = [compile(source, "", "exec", dont_inherit=True)]
        while pending:
            for inner in pending.pop().co_consts:
                if isinstance(inner, CodeType):
                    pending.append(inner)
                    yield from inner.co_names


def _read(file: Path) -> bytes:
    try:
        return sourcefile.read(file)
    except (OSError, UnicodeError):
        return b""
