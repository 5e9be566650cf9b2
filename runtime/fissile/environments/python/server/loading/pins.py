"""Keeps the environment's libraries working, whatever versions of their dependencies a function brings.

The function's own code always gets what it brought. So does a library of the environment, if its requirement allows
that version. Otherwise, as when a module of the function merely has the name of a dependency, the library is given the
environment's own copy, which is imported into a private package.
"""

import builtins
import functools
import importlib
import importlib.util
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import flask

LIBRARIES = Path(flask.__file__).parents[1]
_PACKAGE = "_environment"
_MODULES = {"python_dateutil": "dateutil", "opentelemetry_api": "opentelemetry"}
_REQUIREMENT = re.compile(r"^Requires-Dist: ([\w.-]+)([^;\n]*)(?:;(?!.*\bextra\b).*)?$", re.MULTILINE)
_CLAUSE = re.compile(r"([<>=!~]=|[<>])\s*(\d[\d.]*)(\*?)")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "~=": operator.ge,
    ">": operator.gt,
}

Requirements = Mapping[str, Sequence[tuple[str, str]]]
"""For each library, what it needs and in which versions."""


def module_name(distribution: str) -> str:
    name = re.sub(r"[-.]", "_", distribution.lower())
    return _MODULES.get(name, name)


def release(version: str) -> tuple[int, ...]:
    """A version's leading numbers, padded so that any two compare."""
    found = re.match(r"[\d.]*", version)
    return (*map(int, re.findall(r"\d+", found[0] if found else "")), 0, 0, 0, 0)[:4]


def allows(specifier: str, version: str) -> bool:
    for sign, bound, wildcard in _CLAUSE.findall(specifier):
        length = bound.count(".") if wildcard else None
        if not _COMPARISONS[sign](release(version)[:length], release(bound)[:length]):
            return False
    return True


def clashes(requirements: Requirements, brought: Mapping[str, str], known: set[str]) -> set[str]:
    """The names under which the environment's libraries cannot use what is brought. An own module has version ""."""
    found = known | {name for name, version in brought.items() if not version}
    while True:
        more = {
            name
            for library, needs in requirements.items()
            if library not in brought or library in found
            for name, specifier in needs
            if name in brought and not allows(specifier, brought[name])
        }
        if more <= found:
            return found
        found |= more


class Libraries:
    """An import finder for the environment's libraries, whose `import` statements it leads past the clashes."""

    def __init__(self) -> None:
        self._brought: dict[str, str] = {}
        self._ours: set[str] = set()
        self._broken: set[str] = set()
        self._builtins = {**vars(builtins), "__import__": self._import}

    def bring(self, names: set[str], versions: Mapping[str, str]) -> None:
        """Notes a function's top-level modules, and the versions of those that are installed."""
        ours = {path.name.removesuffix(".py") for path in LIBRARIES.iterdir()} if names else set()
        self._brought = {name: versions.get(name, "") for name in names & ours} | self._brought
        vars(self).pop("_clashes", None)
        if self._brought and self not in sys.meta_path:
            spec = ModuleSpec(_PACKAGE, None, is_package=True)
            spec.submodule_search_locations = [str(LIBRARIES)]
            sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
            self._ours = ours
            sys.meta_path.insert(0, self)

    def for_adapter(self, name: str) -> ModuleType:
        """The framework to call a handler with: the one that the handler would import, unless that is of no use."""
        if self._brought.get(name) != "" and name not in self._broken:
            try:
                return importlib.import_module(name)
            except Exception:  # If the handler imports it too, that fails the load with the cause.
                if not self._brought:
                    raise
        self._broken |= {name} | self._brought.keys()
        vars(self).pop("_clashes", None)
        return importlib.import_module(f"{_PACKAGE}.{name}")

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top != _PACKAGE and (top in self._brought or top not in self._ours or top in sys.stdlib_module_names):
            return None
        return with_builtins(PathFinder.find_spec(name, path), self._builtins) if self._clashes else None

    @functools.cached_property
    def _clashes(self) -> set[str]:
        return clashes(_requirements(), self._brought, self._broken)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if fromlist == []:  # Compiled code asks in this way, and then looks for the plain name in `sys.modules`.
            return builtins.__import__(name, globals, locals, fromlist, level)
        if name == "importlib" and fromlist == ("import_module",):  # Pydantic's lazy names come this way.
            return SimpleNamespace(import_module=self._import_module)
        return import_within(_PACKAGE, self._clashes, name, globals, locals, fromlist, level)

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        name = importlib.util.resolve_name(name, package)
        return importlib.import_module(f"{_PACKAGE}.{name}" if name.partition(".")[0] in self._clashes else name)


@functools.cache
def _requirements() -> Requirements:
    return {
        module_name(file.parent.name.partition("-")[0]): [
            (module_name(name), specifier)
            for name, specifier in _REQUIREMENT.findall(file.read_text("utf-8", "replace").partition("\n\n")[0])
        ]
        for file in LIBRARIES.glob("*.dist-info/METADATA")
    }


def import_within(
    package: str, private: set[str], name: str, globals: Any, locals: Any, fromlist: Any, level: int
) -> Any:
    """`__import__`, but the `private` names mean the modules of that package."""
    top = name.partition(".")[0]
    if level or top not in private:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package}.{top}"]


def with_builtins(spec: ModuleSpec | None, own_builtins: dict[str, Any]) -> ModuleSpec | None:
    if spec and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _Loader(spec.name, spec.loader.path, own_builtins)
    return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
