"""Which of a project's files lists its dependencies, and whether the project is itself a package."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from .files import BuildError, read_text, read_toml, table, tables, top_files

Kind = Literal["uv", "poetry", "pipenv", "requirements", "pyproject", "package"]


class Manifest(NamedTuple):
    kind: Kind  # a `package` has to be built to tell its dependencies
    file: Path
    note: str = ""  # why another file is not used
    export: Path | None = None  # beside a lock file; it may name more than the lock's main group


def find(source: Path) -> Manifest | None:
    """A lock file outranks a requirements.txt that could be its export."""
    files = top_files(source)
    lock, listed = _lock(files), files.get("requirements.txt")
    if listed and lock:
        # uv marks its exports, however old they are, with the command that made them.
        by_uv = re.search(r"^#\s+uv export(.*)", read_text(listed), re.MULTILINE) if lock.kind == "uv" else None
        if not by_uv and (extra := _not_locked(listed, lock)):
            return Manifest("requirements", listed, f"{lock.file.name} is not used, as it lacks {extra}")
        may_add = not by_uv or re.search(r"--(all-|only-)?(extra|group)", by_uv[1])
        return Manifest(lock.kind, lock.file, f"{lock.file.name} outranks {listed.name}", listed if may_add else None)
    unlocked = lock or _unlocked(files)
    return Manifest("requirements", listed) if listed and (requirement_lines(listed) or not unlocked) else unlocked


def is_installable(source: Path) -> bool:
    files = top_files(source)
    settings = read_toml(files.get("pyproject.toml"))
    project, poetry = table(settings, "project"), table(settings, "tool", "poetry")
    chosen = table(settings, "tool", "uv").get("package", poetry.get("package-mode"))
    if isinstance(chosen, bool):
        return chosen
    if project and ("build-system" in settings or "scripts" in project or (source / "src").is_dir()):
        return True
    return "name" in poetry or _uses_setuptools(files)


def needs_build(source: Path) -> bool:
    """Raises BuildError."""
    manifest, files = find(source), top_files(source)
    if manifest is None or is_installable(source):
        return manifest is not None
    if manifest.kind == "requirements":
        return bool(requirement_lines(manifest.file))
    if manifest.kind == "uv" and len(_locked_names(manifest)) > 1:
        return True
    settings = read_toml(files.get("pyproject.toml"))
    is_listed = table(settings, "project").get("dependencies") or "workspace" in table(settings, "tool", "uv")
    return manifest.kind not in ("uv", "pyproject") or bool(is_listed)


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement_name(line: str) -> str:
    """Empty for an option, a path or a URL."""
    found = re.match(r"([A-Za-z0-9][\w.-]*)\s*($|[\[<>=!~;@(]|--)", line)
    return normalized(found[1]) if found else ""


def _lock(files: Mapping[str, Path]) -> Manifest | None:
    has_pyproject = "pyproject.toml" in files
    if has_pyproject and "uv.lock" in files:
        return Manifest("uv", files["uv.lock"])
    if has_pyproject and "poetry.lock" in files:
        return Manifest("poetry", files["poetry.lock"])
    return Manifest("pipenv", files["pipfile.lock"]) if "pipfile.lock" in files and "pipfile" in files else None


def _unlocked(files: Mapping[str, Path]) -> Manifest | None:
    settings = read_toml(pyproject := files.get("pyproject.toml"))
    project, poetry = table(settings, "project"), table(settings, "tool", "poetry")
    if pyproject and poetry.get("package-mode") is False and not project.get("dependencies"):
        return Manifest("poetry", pyproject)
    if pyproject and (poetry or project.get("dependencies")):
        return Manifest("pyproject", pyproject)
    if "pipfile" in files:
        return Manifest("pipenv", files["pipfile"])
    if pyproject and (project or "workspace" in table(settings, "tool", "uv")):
        return Manifest("package" if "dependencies" in str(project.get("dynamic")) else "pyproject", pyproject)
    return Manifest("package", files.get("setup.py") or files["setup.cfg"]) if _uses_setuptools(files) else None


def _uses_setuptools(files: Mapping[str, Path]) -> bool:
    """A setup.py may as well be the app's own script."""
    if re.search(r"^\s*(from|import) (setuptools|distutils)\b", read_text(files.get("setup.py")), re.MULTILINE):
        return True
    return "pyproject.toml" in files and "[options]" in read_text(files.get("setup.cfg"))


def requirement_lines(requirements: Path) -> list[str]:
    text = re.sub(r"(^|\s)#.*", "", read_text(requirements)).replace("\\\n", " ")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _not_locked(requirements: Path, lock: Manifest) -> str:
    """The first thing that the list has and the lock has not."""
    locked, text = _locked_names(lock), read_text(lock.file)
    for line in requirement_lines(requirements):
        name = requirement_name(line)
        is_locked = name in locked if name else _last_of_place(line) in text
        if not is_locked or line.startswith(("-r", "--requirement")):
            return f"{(name or line)[:100]!r} of {requirements.name}"
    return ""


def _last_of_place(line: str) -> str:
    """The last part of the path or URL that the line installs. Empty for an option, and for the project itself."""
    place = re.sub(r"^(-e|--editable)[\s=]*|^-.*", "", line)
    path = re.sub(r"^[\w+]+://[^/]*|^file:|[@#?;\[\s].*", "", place)
    return path.rstrip("/.").rpartition("/")[2].removesuffix(".git")


def _locked_names(lock: Manifest) -> set[str]:
    if lock.kind != "pipenv":
        return {normalized(str(one.get("name"))) for one in tables(read_toml(lock.file), "package")}
    try:
        groups = json.loads(read_text(lock.file))
        return {normalized(name) for group in groups.values() for name in group}
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise BuildError(f"{lock.file.name} is not valid: {error}") from None
