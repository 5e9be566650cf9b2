"""What a file or folder of code is: its language, its entry point, and whether it needs a build."""

import ast
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fissile.client.packing import project_members
from fissile.client.text import read_text
from fissile.model.builtins import LANGUAGES
from fissile.model.errors import UserError

_SUFFIXES = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "bash"}
_SUFFIXES |= {".rb": "ruby", ".php": "php", ".go": "go"}
_MANIFESTS = {"requirements.txt": "python", "pyproject.toml": "python", "package.json": "node"}
_MANIFESTS |= {"gemfile": "ruby", "composer.json": "php", "go.mod": "go"}
_USUAL_MODULES = ("main", "app", "handler", "func", "index")
_FOUND_UNNAMED = ("main", "app", "application")  # by the Python environment itself

Files = Mapping[str, Path]


class Project(NamedTuple):
    path: Path
    environment: str
    entrypoint: str  # empty where the environment finds it alone
    needs_build: bool


def examine(
    path: Path, environment: str | None = None, entrypoint: str | None = None, build: bool | None = None
) -> Project:
    """Works out whatever is given as None."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a file or a folder of code.")
    everything = project_members(path)
    files = {name.lower(): file for name, file in everything.items() if "/" not in name}
    found = [environment] if environment in LANGUAGES else _languages(files)
    if not environment and len(found) != 1:
        seen = f"could be {' or '.join(found)}" if found else "has no code that a built-in environment runs"
        raise UserError(f"{path} {seen}. Name its environment.")
    language = found[0] if len(found) == 1 else ""
    if entrypoint is None:
        entrypoint = _python_entry(path, files) if language == "python" else ""
    if build is None:
        vendored = any(name.startswith(("node_modules/", "vendor/")) for name in everything)
        build = language == "go" or (path.is_dir() and not vendored and _has_dependencies(language, files))
    return Project(path, environment or language, entrypoint, build)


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
        raise UserError(f"{manifest} is not valid: {error}. Correct it.") from None
    return {"ruby": "gemfile", "php": "composer.json", "bash": "build.sh"}.get(language) in files


def _python_entry(path: Path, files: Files) -> str:
    modules = {file.stem: file for file in files.values() if file.suffix == ".py"}
    if path.is_file():
        handler = _python_handler(path)
        return "" if handler == "main" else f"main.{handler}"  # a lone file is loaded whatever its module is called
    own = [name for name in modules if not name.startswith(("test_", "_", "conftest", "setup"))]
    usual = [name for name in (*_USUAL_MODULES, path.resolve().name) if name in modules]
    if not usual and len(own) != 1:
        raise UserError(f"{path} has no main.py or app.py. Name the entry point, as MODULE.FUNCTION.")
    module = (usual or own)[0]
    entry = f"{module}.{_python_handler(modules[module])}"
    return "" if entry == "main.main" else entry


def _python_handler(file: Path) -> str:
    """`main` where in doubt: the environment then says what is wrong, with a traceback."""
    try:
        tree = ast.parse(read_text(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError, UserError):
        return "main"
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    bound = set(functions)
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            bound |= {alias.asname or alias.name for alias in statement.names}
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            stored = (
                one for one in ast.walk(statement) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
            )
            bound |= {one.id for one in stored}
    if bound.intersection(_FOUND_UNNAMED):
        return "main"
    public = [name for name in functions if not name.startswith("_")]
    return "handler" if "handler" in bound else public[0] if len(public) == 1 else "main"
