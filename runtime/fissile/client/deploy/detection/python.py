"""A Python project's entry point and style."""

import ast
import io
import posixpath
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.client.deploy.detection import django, lambdas
from fissile.client.deploy.detection.python_modules import (
    APP_NAMES,
    FACTORY_NAMES,
    Import,
    Kind,
    Modules,
    answers,
    dotted,
    folders_above,
    is_typed,
    may_take_a_call,
    names_in,
    parameters,
    required_count,
)
from fissile.client.deploy.detection.sources import NAMES_SHOWN, Hints, Sources, Start, joined, read_code, text_field
from fissile.model.resources.function import Style

_HANDLER_MODULES = ("main", "app", "handler", "func", "index")
_APP_MODULES = ("wsgi", "asgi", "main", "app", "application", "server", "index", "api", "run", "__init__")
_LAMBDA_MODULES = ("lambda_function", "handler")
_LAMBDA_NAMES: tuple[str, ...] = ("lambda_handler", "handler")
_DEFAULT_NAMES = ("main", *APP_NAMES)  # what the Python environment tries for `main`
_STYLES: dict[Kind, Style] = {Kind.APP: "app", Kind.FACTORY: "app", Kind.LAMBDA: "lambda"}


class Candidate(NamedTuple):
    file: str
    name: str
    kind: Kind


def find(sources: Sources, hints: Hints) -> Start:
    return _Search(sources, hints).run()


def style_of(sources: Sources, entrypoint: str) -> Style:
    search = _Search(sources, Hints())
    if candidate := search.named(entrypoint):
        return search.start(candidate).style
    return "app" if entrypoint.endswith(("()", ":app", ":application")) else ""


def notes(sources: Sources) -> tuple[str, ...]:
    return django.notes(Modules(sources))


def with_static_files(sources: Sources, start: Start) -> Start:
    return django.with_static_files(Modules(sources), start)


def has_own_database(sources: Sources) -> bool:
    return django.has_only_sqlite(Modules(sources))


def allowed_hosts(sources: Sources) -> tuple[str, ...]:
    return django.allowed_hosts(Modules(sources))


def has_lost(sources: Sources, entrypoint: str) -> bool:
    """Whether it is a MODULE.FUNCTION that this Python code no longer has."""
    module, _, name = entrypoint.partition(".")
    if not (module.isidentifier() and name.isidentifier()):
        return False
    search = _Search(sources, Hints())
    if not any(file.endswith(".py") for file in sources.top_names):
        return False
    if file := search.locate(entrypoint)[0]:
        return not search.modules[file].is_unclear and not search.named(entrypoint)
    return not any(file.startswith(module) for file in sources.files)


class _Search:
    def __init__(self, sources: Sources, hints: Hints) -> None:
        self.sources, self.hints, self.modules = sources, hints, Modules(sources)
        self.files = list(sources.files) if sources.is_lone else [f for f in sources.search(".py") if _is_own(f)]
        top = [file for file in self.files if "/" not in file]
        usual = (f"{stem}.py" for stem in (*_HANDLER_MODULES, sources.path.resolve().name))
        # Where a handler is looked for. Apps are looked for everywhere.
        self.first = next((file for file in usual if file in sources), top[0] if len(top) == 1 else None)

    def run(self) -> Start:
        if found := self._clear():
            return self._started(found)
        if command := self._server():
            return Start(style="app", command=command)
        if found := self._last_resort():
            return self.start(found)
        paths = {file: self._import_path(file) for file in self.files[:20]}
        seen = [f"{path}.{name}" for file, path in paths.items() for name in self.modules[file].functions]
        raise self.sources.nothing_to_serve("no app, and no function that is clearly its handler", "MODULE.NAME", seen)

    def _clear(self) -> Candidate | None:
        steps = (self._declared, self._earlier, self._handler, self._django, self._usual_app, self._anywhere)
        return next(filter(None, (step() for step in steps)), None)

    def locate(self, entrypoint: str) -> tuple[str | None, str]:
        folder, _, rest = entrypoint.removesuffix("()").rpartition("/")
        module, _, name = rest.replace(":", ".").rpartition(".")
        file = self.files[0] if self.sources.is_lone else self.modules.file_of(module or "main", [folder, "", "src"])
        return file, name or "main"

    def named(self, entrypoint: str) -> Candidate | None:
        """What the Python environment would load."""
        file, name = self.locate(entrypoint)
        for one in _DEFAULT_NAMES if name == "main" else [name]:
            if file and (kind := self._kind(file, one)):
                return Candidate(file, one, Kind.FACTORY if entrypoint.endswith("()") else kind)
        return None

    def start(self, found: Candidate) -> Start:
        module = self._import_path(found.file)
        if found.kind in (Kind.APP, Kind.FACTORY):
            return Start(f"{module}:{found.name}{'()' * (found.kind is Kind.FACTORY)}", "app")
        if found.kind is Kind.LAMBDA:
            files = [found.file, *self._imported_by(found.file)]
            return Start(f"{module}.{found.name}", lambdas.style_in("\n".join(self.modules[f].text for f in files)))
        module = "main" if self.sources.is_lone else module
        name = "main" if found.name in APP_NAMES and "main" not in self.modules[found.file].bindings else found.name
        return Start("" if module == name == "main" else f"{module}.{name}")

    def _started(self, found: Candidate) -> Start:
        module = self.modules[found.file]
        if found.kind is Kind.APP and self._blocks(found):
            return Start(style="app", command=self._command(found.file))
        # Google's functions take Flask's request, where a handler with one argument gets FastAPI's.
        listed = module.text + self.sources.text("requirements.txt")
        is_googles = re.search(r"functions[-_]framework", listed) and self.hints.style is None
        if is_googles and (function := module.function(found.name)) and required_count(function) == 1:
            words = ["functions-framework", "--source", found.file, "--target", found.name]
            return Start(style="app", command=shlex.join(words))
        return self.start(found)

    def _declared(self) -> Candidate | None:
        if self.hints.style not in (None, "app"):
            return None
        if value := text_field(self.sources.toml("pyproject.toml"), "tool", "fastapi", "entrypoint"):
            return self._declared_app(value, "pyproject.toml: tool.fastapi.entrypoint")
        # Flask's order. `.env` is never sent, so it is read from the folder.
        for file in (self.sources.path / ".env", self.sources.path / ".flaskenv"):
            if value := _flask_app(file):
                return self._declared_app(value, f"{file.name}: FLASK_APP")
        return None

    def _declared_app(self, value: str, place: str) -> Candidate:
        path, _, name = value.strip().partition(":")
        folder, _, module = joined(path.replace("\\", "/").removesuffix(".py")).rpartition("/")
        file = self.modules.file_of(module, [folder] if folder else ["", "src"])
        if not file:
            problem = "the project has no such module"
        elif name and not re.fullmatch(r"\w+(\(\s*\))?", name):
            problem = "a factory can only be called with no arguments"
        elif name:
            bare = name.partition("(")[0]
            is_factory = bare != name or self._kind(file, bare) is Kind.FACTORY
            return Candidate(file, bare, Kind.FACTORY if is_factory else Kind.APP)
        else:
            return self._only(self._apps_in(file)) or Candidate(file, "app", Kind.APP)
        raise UserError(f"{self.sources.path / place} is {value!r}, but {problem}.", "Correct it, or give --entry.")

    def _earlier(self) -> Candidate | None:
        """A guess stays while it is true, but gives way to a usual name in its own module."""
        if not (earlier := self.hints.earlier) or earlier.command:
            return None
        if not (found := self.named(earlier.entrypoint)) or found.kind in (Kind.SCRIPT, Kind.OTHER):
            return None
        if _stem(found.file) in ("wsgi", "asgi") and (site := self._django()):  # Its settings may name the other.
            return site
        if found.name not in ("main", "handler", "lambda_handler", *APP_NAMES) and found.kind is not Kind.HANDLER:
            return found if self._is_wanted(found) else None
        return self._best_in(found.file) or (found if self._is_wanted(found) else None)

    def _handler(self) -> Candidate | None:
        if not self.first or not (found := self._best_in(self.first)):
            return None
        if found.kind is Kind.APP and self._origin(found)[0] == found.file and django.sites(self.modules):
            # Another framework's app may use Django only for its models.
            tops = {one.name.partition(".")[0] for one in self.modules[found.file].imports}
            return found if tops & {"fastapi", "flask", "starlette"} else None
        return None if found.kind in (Kind.APP, Kind.FACTORY) else found

    def _django(self) -> Candidate | None:
        if self.hints.style in ("lambda", "lambda-v1"):
            return None
        found = filter(None, (django.application(self.modules, site) for site in django.sites(self.modules)))
        return self._only([Candidate(file, name, Kind.APP) for file, name in found])

    def _usual_app(self) -> Candidate | None:
        files = [file for file in ("wsgi.py", "asgi.py", self.first) if file and file in self.sources]
        apps = [one for file in files for one in self._apps_in(file)[:1]]
        # A factory may be called with the right settings in another module.
        apps = [one for one in apps if one.kind is Kind.APP and not self._blocks(one)]
        return self._only(self._apps_in(apps[0].file)) if apps else None

    def _anywhere(self) -> Candidate | None:
        if apps := [one for file in self.files for one in self._apps_in(file) if self._is_served_from(one)]:
            made: dict[object, list[Candidate]] = {}
            for one in sorted(apps, key=self._rank):
                made.setdefault(self._origin(one), []).append(one)
            apps = [same[0] for same in made.values()]
            mounted = {file for one in apps for file in self._imported_by(one.file) if file != one.file}
            twins = {one.file.removesuffix("wsgi.py") + "asgi.py" for one in apps if _stem(one.file) == "wsgi"}
            apps = [one for one in apps if one.file not in mounted | twins] or apps
            return self._only([one for one in apps if _stem(one.file) in _APP_MODULES] or apps)
        found = [one for file in self.files for one in self._lambdas_in(file) if self._origin(one)[0] == file]
        return self._only([one for one in found if _stem(one.file) in _LAMBDA_MODULES] or found, "handlers")

    def _server(self) -> str:
        """A script with a server of its own, such as aiohttp's or the standard library's."""
        if self.hints.style not in (None, "app"):
            return ""
        found = [file for file in self.files if self.modules[file].is_server]
        found = [file for file in found if _stem(file) in (*_APP_MODULES, "__main__")] or found
        commands = [self._command(file) for file in found if file.count("/") == found[0].count("/")]
        if len(commands) > 1:
            raise self.sources.several("servers", map(repr, commands), "--command")
        return commands[0] if commands else ""

    def _last_resort(self) -> Candidate | None:
        """Where reading cannot tell, the environment says what is wrong, with a traceback."""
        # If nothing looks like the declared style, that is applied to what there is.
        if self.hints.style is not None and (found := _Search(self.sources, Hints())._clear()):
            return found
        if not self.first:
            inner = [self._best_in(file) for file in self.files if _stem(file) in _HANDLER_MODULES]
            return self._only(list(filter(None, inner)), "handlers") or self._typed_at_the_top()
        module = self.modules[self.first]
        alone = module.functions if len(module.functions) == 1 else []
        alone = [name for name in alone if self.hints.style or may_take_a_call(module.function(name))]
        for name in (*_DEFAULT_NAMES, "handler", *(alone or self._outermost_typed(self.first))):
            if self._kind(self.first, name) in (Kind.UNKNOWN, Kind.HANDLER):
                return Candidate(self.first, name, Kind.UNKNOWN)
        # Loading these runs no script, and a failed import or a `raise` says more than that there is no handler.
        is_bare = not module.calls and all(isinstance(one, ast.Import | ast.Expr) for one in module.body)
        fails = is_bare or any(isinstance(one, ast.Raise) for one in module.body)
        return Candidate(self.first, "main", Kind.UNKNOWN) if module.is_unclear or fails else None

    def _typed_at_the_top(self) -> Candidate | None:
        """In the one module that no other imports."""
        imported = {other for file in self.files for other in self._imported_by(file) if other != file}
        files = [file for file in self.files if "/" not in file and file not in imported]
        names = self._outermost_typed(files[0]) if len(files) == 1 else []
        return Candidate(files[0], names[0], Kind.HANDLER) if names else None

    def _outermost_typed(self, file: str) -> list[str]:
        """The one function that no other uses, if it has type hints and a docstring, as an MCP tool has."""
        module = self.modules[file]
        functions = [one for name in module.bindings if (one := module.function(name))]
        used = {name for one in functions for name in names_in(one) if name != one.name}
        outermost = [one for one in functions if one.name in module.functions and one.name not in used]
        found = [one.name for one in outermost if (is_typed(one) or one.returns) and ast.get_docstring(one)]
        if len(functions) == 1 and outermost and is_typed(outermost[0]):
            found = [outermost[0].name]
        return found if len(found) == 1 and found[0] not in FACTORY_NAMES else []

    def _best_in(self, file: str) -> Candidate | None:
        module, apps = self.modules[file], self._apps_in(file)

        def handlers(*names: str) -> list[Candidate]:
            found = (Candidate(file, name, self._kind(file, name) or Kind.OTHER) for name in names)
            return [one for one in found if self._is_handler(one, beside_app=bool(apps)) and self._is_wanted(one)]

        # With no usual name, a function is the handler only if it is alone, and looks like one.
        alone = [name for name in module.functions if len(module.functions) == 1 and self._takes_a_call(file, name)]
        return (
            self._only(handlers("main"))
            or self._only(apps)
            or self._only(handlers(*APP_NAMES, "handler")[:1])
            or self._only(self._lambdas_in(file), "handlers")
            or self._only(handlers(*alone))
        )

    def _is_handler(self, found: Candidate, *, beside_app: bool) -> bool:
        if found.kind is Kind.UNKNOWN:
            return found.name in ("main", "handler") or not self._lambdas_in(found.file)
        function = self.modules[found.file].function(found.name)
        is_silent = beside_app and function is not None and not answers(function)
        return found.kind is Kind.LAMBDA or (found.kind is Kind.HANDLER and not is_silent)

    def _takes_a_call(self, file: str, name: str) -> bool:
        function = self.modules[file].function(name)
        if not function or not answers(function):
            return False
        return not required_count(function) or parameters(function)[:1] in (["request"], ["req"], ["ws"], ["websocket"])

    def _apps_in(self, file: str) -> list[Candidate]:
        """The outermost apps, or else the factories."""
        module = self.modules[file]
        names = [name for name in dict.fromkeys([*module.bindings, *APP_NAMES]) if not name.startswith("_")]
        found = [Candidate(file, name, kind) for name in names if (kind := self._kind(file, name))]
        found = list(filter(self._is_wanted, found))
        if apps := [one for one in found if one.kind is Kind.APP]:
            apps = [one for one in apps if self.modules.kind(file, one.name) is Kind.APP] or apps
            makers = [(one.name, node) for one in apps for node in module.bindings.get(one.name, [])]
            inner = {n for name, node in makers if isinstance(node, ast.Call) for n in names_in(node) - {name}}
            inner |= {
                n
                for call in module.calls
                if getattr(call.func, "attr", "") == "mount"
                for one in call.args
                for n in names_in(one)
            }
            apps = [one for one in apps if one.name not in inner] or apps
            usual = [one for name in APP_NAMES for one in apps if one.name == name]
            return usual[:1] or list({self._origin(one): one for one in reversed(apps)}.values())[::-1]
        factories = [one for one in found if one.kind is Kind.FACTORY and self._needs_no_argument(one)]
        return [one for one in factories if one.name in FACTORY_NAMES][:1] or factories

    def _lambdas_in(self, file: str) -> list[Candidate]:
        names = [name for name in self.modules[file].bindings if self._kind(file, name) is Kind.LAMBDA]
        names = [name for name in _LAMBDA_NAMES if name in names][:1] or names
        found = (Candidate(file, name, Kind.LAMBDA) for name in names if not name.startswith("_"))
        return list(filter(self._is_wanted, found))

    def _kind(self, file: str, name: str) -> Kind | None:
        kind = self.modules.kind(file, name)
        if kind is Kind.UNKNOWN and name in APP_NAMES:
            # An instance of some framework's class, or what a library's factory made.
            for bound in self.modules[file].bindings.get(name, []):
                called = self.modules[file].imported_name(bound.func) if isinstance(bound, ast.Call) else ""
                if isinstance(bound, Import) or re.search(r"(^|\.)[A-Z]\w*$|app", called):
                    return Kind.APP if not self._lambdas_in_text(file) else Kind.OTHER
        return kind

    def _lambdas_in_text(self, file: str) -> bool:
        return any(self.modules.kind(file, name) is Kind.LAMBDA for name in self.modules[file].functions)

    def _is_wanted(self, found: Candidate) -> bool:
        wanted = self.hints.style
        return wanted is None or wanted.removesuffix("-v1") == _STYLES.get(found.kind, "")

    def _is_served_from(self, found: Candidate) -> bool:
        """Views and scripts import the app too, or make one of their own."""
        if _stem(found.file) in _APP_MODULES or found.file == self.first:
            return True
        bound = self.modules[found.file].bindings.get(found.name, [])
        return self.modules.kind(found.file, found.name) is not Kind.UNKNOWN and not all(
            isinstance(one, Import) for one in bound
        )

    def _rank(self, found: Candidate) -> tuple[object, ...]:
        stem = _stem(found.file)
        is_usual = stem in _APP_MODULES or found.file == self.first
        order = _APP_MODULES.index(stem) if stem in _APP_MODULES else len(_APP_MODULES)
        is_call = found.kind is Kind.FACTORY
        return self._blocks(found), not is_usual, is_call == is_usual, found.file.count("/"), order

    def _blocks(self, found: Candidate) -> bool:
        """Whether importing it would never end. The Python environment has Flask skip `app.run()`."""
        module = self.modules[found.file]
        is_flask = any(one.name in ("flask", "flask.Flask") for one in self.modules[self._origin(found)[0]].imports)
        own_run = f"{found.name}.run" if is_flask else ""
        return module.starts_server(call for call in module.calls if dotted(call.func) != own_run)

    def _origin(self, found: Candidate) -> tuple[str, str]:
        symbol = self.modules.symbol(found.file, found.name)
        return symbol.origin if symbol else (found.file, found.name)

    def _needs_no_argument(self, found: Candidate) -> bool:
        file, name = self._origin(found)
        function = self.modules[file].function(name) if file else None
        return function is not None and not required_count(function)

    def _imported_by(self, file: str) -> Iterator[str]:
        for one in self.modules[file].imports:
            parent = one._replace(name=one.name.rpartition(".")[0])
            if found := self.modules.imported_file(file, one) or self.modules.imported_file(file, parent):
                yield found

    def _only(self, found: list[Candidate], what: str = "apps") -> Candidate | None:
        if len(found) > 1:
            raise self.sources.several(what, (self.start(one).entrypoint for one in found[:NAMES_SHOWN]))
        return found[0] if found else None

    def _import_path(self, file: str) -> str:
        """`pkg.module`, after the folder that it must be imported from unless the environment looks there."""
        if self.sources.is_lone:
            return _stem(file) if _stem(file).isidentifier() else "main"
        root = self._import_root(file)
        parts = file.removeprefix(f"{root}/" if root else "").removesuffix(".py").removesuffix("/__init__").split("/")
        is_found = not root or (root == "src" and self.modules.file_of(".".join(parts)) == file)
        return ("" if is_found else f"{root}/") + ".".join(parts)

    def _import_root(self, file: str) -> str:
        """The highest folder from which the module's own imports work."""
        folders = folders_above(file)
        if sites := [site.root for site in django.sites(self.modules) if site.root in folders[1:]]:
            return sites[0]
        imports = self.modules[file].imports
        levels = max([one.level for one in imports] + [file.endswith("/__init__.py")])
        possible = folders[: max(len(folders) - levels, 1)]
        possible = [
            one for one in possible if all(map(str.isidentifier, filter(None, folders[-1][len(one) :].split("/"))))
        ] or folders[-1:]
        tops = {one.name.partition(".")[0] for one in imports if not one.level} - sys.stdlib_module_names

        def provides(folder: str) -> bool:
            # In a package, a module that shares a library's name, such as `celery.py`, is not what is imported.
            own = tops - {_stem(file)} if folder == folders[-1] and folder else tops
            return any(
                f"{joined(folder, top)}.py" in self.sources or self.sources.has_folder(joined(folder, top))
                for top in own
            )

        return next(filter(provides, possible), "src" if "src" in possible else possible[0])

    def _command(self, file: str) -> str:
        module = self._import_path(file).removesuffix(".__main__")
        return shlex.join(["python", file] if "/" not in file or "/" in module else ["python", "-m", module])


def _flask_app(file: Path) -> str:
    """As Flask does, this passes over other lines that it cannot read."""
    if not file.is_file() or "FLASK_APP" not in (text := read_code(file) or ""):
        return ""
    from dotenv.parser import parse_stream

    return {one.key: one.value for one in parse_stream(io.StringIO(text))}.get("FLASK_APP") or ""


def _stem(file: str) -> str:
    return posixpath.basename(file).removesuffix(".py")


def _is_own(file: str) -> bool:
    stem = _stem(file)
    is_private = stem.startswith("_") and not (stem in ("__init__", "__main__") and "/" in file)
    return not (
        is_private or stem.startswith(("test_", "conftest", "setup")) or stem.endswith("_test") or stem == "tests"
    )
