"""Imports a function's code, so that its names mean what they would in a project of its own.

The order of the path is: standard library, the function's folder, the environment's libraries. A library that
the function brings therefore replaces ours, even one that this server has already imported. `pins.py` keeps
that from breaking our other libraries.

A shared worker has one `sys.modules` for several functions. The first is imported as usual. The source modules of
each later one go into a private package; installed distributions cannot, and must agree on their versions.
"""

import builtins
import contextlib
import csv
import functools
import importlib
import importlib.util
import os
import site
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import LoadError
from . import layout, pins, sourcefile
from .spec import Spec

_SERVE = str(Path(__file__).parents[2] / "serve.py")
# These hold references into each other, so they are replaced together.
_FLASK_FAMILY = frozenset({"flask", "werkzeug", "jinja2", "markupsafe", "itsdangerous", "click", "blinker"})

_sources: list["Sources"] = []


def split_entry_point(entry_point: str) -> tuple[str, str]:
    """The name keeps the `()` of a factory."""
    path, bracket, arguments = entry_point.partition("(")
    if bracket and arguments.strip() != ")":
        raise LoadError(f"the factory in {entry_point!r} can be given no arguments; set --entry to {path}()")
    module, _, name = path.rpartition("/")[2].replace(":", ".").rpartition(".")
    return module or "main", (name or "main") + ("()" if bracket else "")


@functools.lru_cache(maxsize=1024)
def is_own_file(file: str) -> bool:
    """Whether code with this `co_filename` is a function's own, and not a library's."""
    return any(Path(file) in sources for sources in _sources)


class Importer:
    def __init__(self) -> None:
        self.libraries = pins.Libraries()
        self._count = 0
        self._versions: dict[str, str] = {}
        self._own_names: set[str] = set()
        self._roots: list[Path] = []

    def prepare(self, spec: Spec, module: str, sources: "Sources") -> None:
        """Puts the code on the path. From here on, `import flask` gives the Flask that the function will see."""
        code = spec.code
        self._count += 1
        _sources.append(sources)
        if not code.is_dir():
            return
        self._claim_versions(code)
        self._roots = layout.import_roots(code, spec.working_folder, module)
        self._own_names = set().union(*map(_top_level_names, self._roots)) - sys.stdlib_module_names
        if self._count == 1:
            _forget(self._own_names - _same_as_ours(code))
        self.libraries.bring(self._own_names, {pins.module_name(name): one for name, one in self._versions.items()})
        for root in self._roots:
            _put_on_path(root)
        site.addsitedir(str(code))  # For the `import` lines of libraries' .pth files.
        if spec.style and not spec.is_shared:
            layout.put_programs_on_path(code)
            layout.export_import_roots(self._roots)

    def load(self, spec: Spec, module: str) -> ModuleType:
        code, roots = spec.code, [str(root) for root in self._roots]
        if not code.is_dir():
            return _run_file(code, spec.shown_path, "mod" if self._count == 1 else f"mod{self._count}")
        top = module.partition(".")[0]
        if PathFinder.find_spec(top, roots) is None:
            found = ", ".join(sorted(path.name for path in spec.working_folder.glob("*.py"))[:10]) or "no .py file"
            raise LoadError(f"the package has no module {top!r} (it has {found}); set --entry to MODULE:NAME")
        if self._count == 1 and top not in sys.stdlib_module_names:
            return importlib.import_module(module)
        private = set() if self._count == 1 else self._own_names - installed_names(code)
        package = PrivatePackage(f"_function{self._count}", roots, private)
        _write_stub(package.name, "importing", f"PrivatePackage(__name__, {roots!r}, {private!r})")
        return importlib.import_module(f"{package.name}.{module}")

    def _claim_versions(self, code: Path) -> None:
        wanted = dict(path.stem.lower().partition("-")[::2] for path in code.glob("*.dist-info"))
        for name, version in wanted.items():
            if self._versions.get(name, version) != version:
                raise LoadError(
                    f"this shared worker already holds {name} {self._versions[name]}, not {version}; pin the same"
                    " version, or use an environment that gives each function its own worker"
                )
        self._versions.update(wanted)


def _put_on_path(code: Path) -> None:
    if str(code) not in sys.path:
        libraries = (index for index, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(libraries, len(sys.path)), str(code))


def _top_level_names(folder: Path) -> set[str]:
    return {
        path.name.partition(".")[0]
        for path in folder.iterdir()
        if path.suffix in (".py", ".so") or (path.name.isidentifier() and next(path.rglob("*.py"), None))
    }


def installed_names(folder: Path) -> set[str]:
    records = (record.read_text("utf-8").splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {row[0].partition("/")[0].partition(".")[0] for lines in records for row in csv.reader(lines) if row}


def _same_as_ours(folder: Path) -> set[str]:
    """The parts of Flask that the function brings in our own version. Importing them again would only cost time."""
    installed = (path.name for path in folder.glob("*.dist-info") if (pins.LIBRARIES / path.name).exists())
    return {name.lower().partition("-")[0] for name in installed} & _FLASK_FAMILY


def _forget(names: set[str]) -> None:
    if names & _FLASK_FAMILY:
        names = names | _FLASK_FAMILY
    for name in [name for name in sys.modules if name.partition(".")[0] in names - {"__main__"}]:
        del sys.modules[name]


def _run_file(file: Path, shown: Path, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    _write_stub(name, "sourcefile", f"run({_literal(file)}, {_literal(shown)}, globals())")
    sourcefile.run(file, shown, vars(module))
    return module


def _write_stub(name: str, module: str, call: str) -> None:
    """Lets another Python process import `name`, by a stub that makes that call in a module of this folder.

    Pickle refers to functions and classes by their module's name, so `spawn`, `forkserver` and the like need it.
    They pass on `sys.path`, which has the stubs' folder.
    """
    source = f"__import__('runpy').run_path({_SERVE!r})['import_part']('loading.{module}').{call}\n"
    with contextlib.suppress(OSError):  # With nowhere to write, a function that spawns nothing still loads.
        (_stub_folder() / f"{name}.py").write_text(source, "utf-8")


def _literal(path: Path) -> str:
    return f"__import__('pathlib').Path({str(path)!r})"


@functools.cache
def _stub_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="modules-", dir=os.environ.get("FISSILE_SOCKET_DIR"))
    sys.path.append(folder)
    return Path(folder)


class PrivatePackage:
    """A project as a package, in whose modules `import helper` means the project's own `helper`."""

    def __init__(self, name: str, folders: list[str], private: set[str]) -> None:
        self.name = name
        self._private = private
        self._builtins = {**vars(builtins), "__import__": self._import}
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(f"{self.name}."):
            return None
        return pins.with_builtins(PathFinder.find_spec(name, path), self._builtins)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        return pins.import_within(self.name, self._private, name, globals, locals, fromlist, level)


class Sources:
    """A function's own source files, without the libraries that are installed beside them."""

    def __init__(self, code: Path, shown: Path) -> None:
        self._code, self._shown = code, shown

    def __contains__(self, file: Path) -> bool:
        if file == self._code or not file.is_relative_to(self._code):
            return file in (self._code, self._shown)
        top = file.relative_to(self._code).parts[0]
        return top != ".fissile" and top.partition(".")[0] not in self._installed

    def __iter__(self) -> Iterator[Path]:
        if not self._code.is_dir():
            yield self._code
            return
        for top in filter(self.__contains__, self._code.iterdir()):
            yield from [top] if top.suffix == ".py" else top.rglob("*.py")

    @functools.cached_property
    def _installed(self) -> set[str]:
        return installed_names(self._code)
