"""Project detection for a file or folder of code: its language, its entry point, and whether it needs a build."""

import ast
import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.client.packaging.packing import project_members
from fissile.model.builtins import LANGUAGES
from fissile.model.resources.function import Style
from fissile.model.schema.fields import Json

_SUFFIXES = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "bash"}
_SUFFIXES |= {".rb": "ruby", ".php": "php", ".go": "go"}
_MANIFESTS = {"requirements.txt": "python", "pyproject.toml": "python", "package.json": "node"}
_MANIFESTS |= {"gemfile": "ruby", "composer.json": "php", "go.mod": "go"}
BUILD_FILES = ("requirements.txt", "pyproject.toml", "package.json", "gemfile", "composer.json", "build.sh")
_USUAL_MODULES = ("main", "app", "handler", "func", "index")
_DEFAULT_HANDLERS = ("main", "app", "application")  # what the Python environment finds with no entry point

STYLES: dict[str, Style] = {"handler": "", "app": "app", "lambda": "lambda", "lambda-v1": "lambda-v1"}
_CALLED = {"": "a handler", "app": "an app", "lambda": "a Lambda handler"}
_CALLED["lambda-v1"] = "a Lambda handler with payload format 1.0"

Files = Mapping[str, Path]


class Project(NamedTuple):
    path: Path
    environment: str
    entrypoint: str  # empty where the environment finds it alone
    needs_build: bool
    style: Style = ""
    command: str = ""
    notes: tuple[str, ...] = ()  # what the user should be told besides

    @property
    def choices(self) -> "Choices":
        return Choices(self.environment, self.entrypoint, self.needs_build, self.style, self.command)


class Choices(NamedTuple):
    """The settings that a user may declare for a project. None means undeclared."""

    environment: str | None = None
    entrypoint: str | None = None
    build: bool | None = None
    style: str | None = None  # a Function's, or one of STYLES
    command: str | None = None

    def over(self, weaker: "Choices") -> "Choices":
        """A command and an entry point are two answers to one question, so the stronger one drops the other."""
        if self.command:
            weaker = weaker._replace(entrypoint=None, style=None)
        elif self.entrypoint or self.style not in (None, "app"):
            weaker = weaker._replace(command=None)
        return weaker._replace(**{key: value for key, value in self._asdict().items() if value is not None})


def examine(
    path: Path,
    environment: str | None = None,
    entrypoint: str | None = None,
    build: bool | None = None,
    style: str | None = None,
    command: str | None = None,
    *,
    earlier: Choices = Choices(),  # noqa: B008
) -> Project:
    """Works out whatever is given as None. An `earlier` environment or entry point stays while the code has it."""
    check_exists(path)
    everything = project_members(path)
    files = {name.lower(): file for name, file in everything.items() if "/" not in name}
    found = [environment] if environment in LANGUAGES else _languages(files)
    if not environment and earlier.environment in LANGUAGES and _could_be(earlier.environment, files, found):
        found = [earlier.environment]
    if not environment and len(found) != 1:
        seen = f"could be {' or '.join(found)}" if found else "has no code that a built-in environment runs"
        raise UserError(f"{path} {seen}.", "Name its environment.")
    language = found[0] if len(found) == 1 else ""
    if command is None and entrypoint is None and style in (None, "app"):
        procfile = read_text(files["procfile"]) if "procfile" in files else ""
        command = next((line[4:].strip() for line in procfile.splitlines() if line.startswith("web:")), None)
        if not command and language == "node" and "package.json" in files:
            command = "npm start" if '"start"' in read_text(files["package.json"]) else None
    if entrypoint is None:
        entrypoint = _python_entry(path, files, earlier.entrypoint) if language == "python" and not command else ""
    if style is None:
        texts = (read_text(file) for file in everything.values() if file.suffix in (".py", ".js", ".mjs", ".ts"))
        marks = ("Flask(", "FastAPI(", "get_wsgi_application(", "express(", "Hono(", "astify(")
        style = "app" if command or any(mark in text for text in texts for mark in marks) else ""
    if build is None:
        is_listed = path.is_dir() and not is_vendored(everything) and _has_dependencies(language, files)
        build = language == "go" or is_listed
    return Project(path, environment or language, entrypoint, build, STYLES[style or "handler"], command or "")


def guesses_of(project: Project, declared: Choices) -> Json:
    """The choices that nobody declared. A declared style is there as None, as a record with none means a handler."""
    guessed = {key: value for key, value in project.choices._asdict().items() if getattr(declared, key) is None}
    return {"style": None} | guessed


def describe(project: Project, guessed: Json) -> str:
    """The line that says what was chosen."""
    parts = {"environment": f"Environment {project.environment!r}"}
    if project.command:
        parts["command"] = f"the command `{project.command}`"
    else:
        entry = f"the entry point {project.entrypoint}" if project.entrypoint else "the default entry point"
        parts |= {"entrypoint": entry, "style": f"as {_CALLED[project.style]}"}
    parts["build"] = "a build" if project.needs_build else "no build"
    found = " (from the files)"
    return "Using " + ", ".join(text + found * (guessed.get(key) is not None) for key, text in parts.items())


def check_exists(path: Path) -> None:
    if not path.exists():
        raise UserError(f"{path} does not exist.", "Name a file or a folder of code.")


def is_vendored(names: Iterable[str]) -> bool:
    return any(name.startswith(("node_modules/", "vendor/")) for name in names)


def has_lost(path: Path, entrypoint: str) -> bool:
    """Whether it is a MODULE.FUNCTION that this Python code no longer has."""
    module, _, handler = entrypoint.partition(".")
    if not (module.isidentifier() and handler.isidentifier()):
        return False
    if path.is_file():
        return path.suffix == ".py" and not _defines(path, handler)
    if (file := path / f"{module}.py").is_file():
        return not _defines(file, handler)
    return any(path.glob("*.py")) and not any(path.glob(f"{module}*"))


def _could_be(language: str, files: Files, found: list[str]) -> bool:
    return not found or language in {*found, *(_SUFFIXES.get(PurePosixPath(name).suffix) for name in files)}


def _languages(files: Files) -> list[str]:
    by_suffix = {_SUFFIXES.get(PurePosixPath(name).suffix) for name in files}
    by_manifest = {_MANIFESTS.get(name) for name in files}
    # A shell script beside other code is that code's helper.
    for evidence in (by_suffix & by_manifest, by_suffix - {"bash"}, by_manifest, by_suffix):
        if found := sorted(filter(None, evidence)):
            return found
    return []


def _has_dependencies(language: str, files: Files) -> bool:
    def text(name: str) -> str:
        return read_text(files[name]) if name in files else ""

    try:
        if language == "python":
            settings = tomllib.loads(text("pyproject.toml"))
            listed = any(line.strip()[:1] not in ("", "#") for line in text("requirements.txt").splitlines())
            return listed or bool(
                settings.get("project", {}).get("dependencies") or "poetry" in settings.get("tool", {})
            )
        if language == "node":
            return bool(json.loads(text("package.json") or "{}").get("dependencies"))
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        manifest = files["pyproject.toml" if language == "python" else "package.json"]
        raise UserError(f"{manifest} is not valid: {error}.", "Correct it.") from None
    return {"ruby": "gemfile", "php": "composer.json", "bash": "build.sh"}.get(language) in files


def _python_entry(path: Path, files: Files, earlier: str | None) -> str:
    modules = {file.stem: file for file in files.values() if file.suffix == ".py"}
    if path.is_file():
        modules = {"main": path}  # a lone file is loaded whatever its module is called
    module, _, handler = (earlier or "main.main").partition(".")
    if earlier is not None and module in modules and _defines(modules[module], handler):
        handler = _python_handler(modules[module]) or handler
    else:
        own = [name for name in modules if not name.startswith(("test_", "_", "conftest", "setup"))]
        usual = [name for name in (*_USUAL_MODULES, path.resolve().name) if name in modules]
        if not usual and len(own) != 1:
            raise UserError(f"{path} has no main.py or app.py.", "Name the entry point, as MODULE.FUNCTION.")
        module = (usual or own)[0]
        # `main` where in doubt: the environment then says what is wrong, with a traceback.
        handler = _python_handler(modules[module]) or "main"
    return "" if module == handler == "main" else f"{module}.{handler}"


def _python_handler(file: Path) -> str | None:
    if (tree := _parsed(file)) is None:
        return None
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    bound = set(_bound(tree))
    if bound.intersection(_DEFAULT_HANDLERS):
        return "main"
    public = [name for name in functions if not name.startswith("_")]
    return "handler" if "handler" in bound else public[0] if len(public) == 1 else None


def _defines(file: Path, handler: str) -> bool:
    """True where in doubt."""
    if (tree := _parsed(file)) is None:
        return True
    return not {"*", *(_DEFAULT_HANDLERS if handler == "main" else [handler])}.isdisjoint(_bound(tree))


def _parsed(file: Path) -> ast.Module | None:
    try:
        return ast.parse(read_text(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError, UserError):
        return None


def _bound(tree: ast.Module) -> Iterator[str]:
    """The module's global names."""
    nodes: list[ast.AST] = [tree]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            nodes += ast.iter_child_nodes(node)
