"""Which language a project is in, and which of its folders is the project."""

import posixpath
import re
from collections.abc import Iterable

from fissile.base.errors import UserError
from fissile.client.deploy.detection import node
from fissile.client.deploy.detection.javascript import SUFFIXES as _SCRIPTS
from fissile.client.deploy.detection.sources import Sources, listing

_SUFFIXES = {".py": "python", ".sh": "bash", ".rb": "ruby", ".ru": "ruby", ".php": "php", ".go": "go"}
_SUFFIXES |= dict.fromkeys(_SCRIPTS, "node")
_MANIFESTS = dict.fromkeys(("requirements.txt", "pyproject.toml", "pipfile", "setup.py"), "python")
_MANIFESTS |= {"package.json": "node", "gemfile": "ruby", "composer.json": "php", "go.mod": "go"}
_FRAMEWORKS = {"manage.py": "python", "config.ru": "ruby", "artisan": "php"}
_PROGRAMS = {
    "python": r"python[\d.]*|gunicorn|uvicorn|hypercorn|daphne|granian|waitress-serve|flask|fastapi|streamlit",
    "node": r"node|npm|npx|yarn|pnpm|tsx",
    "ruby": r"ruby|bundle|puma|rackup|rails",
    "php": r"php|heroku-php-\w+",
    "go": r"go",
}
_ASSETS = {"static", "public", "assets"}


def candidates(sources: Sources, command: str = "") -> list[str]:
    """By the strongest evidence that there is. `command` is the declared one."""
    if sources.is_lone and (language := _SUFFIXES.get(sources.path.suffix.lower())):
        return [language]
    top, deep = _of_code(sources.top_names), _of_code(sources.own_names)
    listed = {_MANIFESTS.get(name.lower()) for name in sources.top_names} - {None}
    started = _of_command(command)
    frameworks = {_FRAMEWORKS.get(name.rpartition("/")[2]) for name in sources.own_names if name.count("/") < 2}
    # A package.json beside another language's code is often only for its assets or its tools.
    is_aside = "node" in listed and (top | listed) - {"node", "bash"} and not node.is_program(sources)
    aside = {"node"} if is_aside else set()
    for evidence in (
        started & listed,
        frameworks & (listed | top),
        (top & listed) - aside,
        (deep & listed) - aside,
        started & top,
        top - {"bash"} - aside,  # A shell script beside other code is that code's helper.
        listed - aside,
        started,
        top,
        deep - {"bash"},
        {"bash"} if command else set(),
    ):
        if found := sorted(filter(None, evidence)):
            return found
    return []


def is_at_top(sources: Sources, language: str) -> bool:
    return language in _of_code(sources.top_names)


def inner_project(sources: Sources) -> str:
    """The folder to deploy in place of one that has neither code nor a manifest itself. Else ""."""
    if _of_code(sources.top_names) or any(name.lower() in _MANIFESTS for name in sources.top_names):
        return ""
    split = (name.rpartition("/") for name in sources.own_names)
    folders = [folder for folder, _, name in split if name.lower() in _MANIFESTS and folder not in _ASSETS]
    folders = sorted({folder for folder in folders if folder.count("/") == folders[0].count("/")})
    if len(folders) > 1:
        raise UserError(f"{sources.path} holds several projects: {listing(folders)}.", "Deploy one of those folders.")
    return folders[0] if folders else ""


def _of_code(names: Iterable[str]) -> set[str | None]:
    found: set[str | None] = set()
    for name in names:
        language = _SUFFIXES.get(posixpath.splitext(name)[1].lower())
        if language and (language != "node" or node.is_own_script(name)):
            found.add(language)
    return found


def _of_command(command: str) -> set[str | None]:
    """By the programs that it runs, as in `cd api && A=1 gunicorn app:app`."""
    programs = (
        next((word for word in part.split() if "=" not in word and word != "exec"), "")
        for part in re.split("[;&|]", command)
    )
    names = [program.rpartition("/")[2] for program in programs]
    found = [language for name in names for language, known in _PROGRAMS.items() if re.fullmatch(known, name)]
    return set(found[-1:])
