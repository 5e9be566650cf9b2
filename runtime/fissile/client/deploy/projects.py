"""How to run a file or folder of code: its language, its entry point or command, its style, and its build.

A declaration outranks a guess. The order is: what the caller gives, a Procfile, `npm start`, what the project declares
to its own tools, and then the code. `detection` has each language's rules.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError, with_full_stop
from fissile.client.deploy.detection import go, lambdas, languages, node, php, procfile, python, ruby
from fissile.client.deploy.detection.sources import Hints, NothingToServe, Sources, Start
from fissile.model.builtins import language_of
from fissile.model.resources.function import Style
from fissile.model.schema.fields import Json

BUILD_FILES = ("requirements.txt", "pyproject.toml", "package.json", "gemfile", "composer.json", "build.sh")
STYLES: dict[str, Style] = {"handler": "", "app": "app", "lambda": "lambda", "lambda-v1": "lambda-v1"}
_CALLED = {"": "a handler", "app": "an app", "lambda": "a Lambda handler"}
_CALLED["lambda-v1"] = "a Lambda handler with payload format 1.0"

_FIND: dict[str, Callable[[Sources, Hints], Start]] = {
    "python": python.find,
    "node": node.find,
    "go": go.find,
    "ruby": ruby.find,
    "php": php.find,
}
_STYLE_OF: dict[str, Callable[[Sources, str], Style]] = {
    "python": python.style_of,
    "node": node.style_of,
    "ruby": ruby.style_of,
    "php": php.style_of,
}


class Project(NamedTuple):
    path: Path  # what to send, which may be a folder inside the one that was examined
    environment: str
    entrypoint: str  # empty where the environment finds it alone
    needs_build: bool
    style: Style = ""
    command: str = ""
    notes: tuple[str, ...] = ()  # what the user should be told besides
    has_own_database: bool = False  # in its folder, so that two workers would have different users and sessions
    allowed_hosts: tuple[str, ...] = ()  # Django's, if it refuses all others
    template: lambdas.Settings = lambdas.Settings()  # what a Lambda template declares for it

    @property
    def is_app(self) -> bool:
        """Whether it answers every method by itself, as a Lambda handler does too."""
        return bool(self.style or self.command)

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
    wanted = _checked_style(entrypoint, style, command)
    sources = Sources(path)
    may_command = entrypoint is None and command is None and wanted in (None, "app")
    processes = _processes(sources, is_used=may_command)
    web = processes.get("web", "") if may_command else ""
    named = language_of(environment or "")
    function, template = None, lambdas.Settings()
    if not (command or web or entrypoint == "" or wanted == ""):
        function = lambdas.find(sources, entrypoint, unless=lambda: may_command and node.has_start(sources))
    if function and named in (None, function.language):
        sources, language = Sources(path / function.folder) if function.folder else sources, function.language
        start, template = _of_function(sources, function), function.settings
    elif entrypoint is None and not (command or web) and (folder := languages.inner_project(sources)):
        inner = examine(path / folder, environment, None, build, style, command, earlier=earlier)
        return inner._replace(notes=(f"The project is in {inner.path}, so only that folder is sent.", *inner.notes))
    else:
        language = named or _language(sources, environment, command or web, earlier)
        if command:
            start = Start(style="app", command=command)
        elif web:
            start = _of_web(sources, language, web)
        elif entrypoint is not None:
            start = Start(entrypoint, _style_of(sources, language, entrypoint) if wanted is None else wanted)
        else:
            start = _find(sources, language, wanted, earlier, is_builtin=bool(named) or not environment)
    start = procfile.with_processes(start, processes, is_web=bool(web))
    if web and language == "python":
        start = python.with_static_files(sources, start)
    if start.command and wanted not in (None, "app"):
        raise UserError(f"{path} is a server, so its style is `app`.", "Leave out the style, or name an entry point.")
    is_built = _needs_build(sources, language) if build is None else build
    notes = start.notes + (python.notes(sources) if language == "python" else ())
    notes += node.notes(sources, is_built=is_built) if language == "node" and build is None else ()
    chosen = start.style if wanted is None else wanted
    project = Project(sources.path, environment or language, start.entrypoint, is_built, chosen, start.command, notes)
    if language == "python":
        project = project._replace(
            has_own_database=python.has_own_database(sources), allowed_hosts=python.allowed_hosts(sources)
        )
    return project._replace(template=template)


def needs_build(path: Path, environment: str) -> bool:
    """For a folder in a built-in Environment, whatever its entry point is."""
    return _needs_build(Sources(path), language_of(environment) or "")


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
        parts |= {"entrypoint": entry, "style": _CALLED[project.style]}
    parts["build"] = "a build" if project.needs_build else "no build"
    declared = ", ".join(text for key, text in parts.items() if guessed.get(key) is None)
    detected = ", ".join(text for key, text in parts.items() if guessed.get(key) is not None)
    return " ".join([f"Using {declared}."] * bool(declared) + [f"Detected {detected}."] * bool(detected))


def check_exists(path: Path) -> None:
    if not path.exists():
        raise UserError(f"{path} does not exist.", "Name a file or a folder of code.")


def is_vendored(names: Iterable[str]) -> bool:
    return any(name.startswith(("node_modules/", "vendor/")) for name in names)


def has_lost(path: Path, entrypoint: str) -> bool:
    """Whether it is a MODULE.FUNCTION that this Python code no longer has."""
    return python.has_lost(Sources(path), entrypoint)


def _checked_style(entrypoint: str | None, style: str | None, command: str | None) -> Style | None:
    if style and style not in STYLES:
        raise UserError(f"There is no style {style!r}.", f"Choose from {', '.join(STYLES)}.")
    if command and entrypoint:
        raise UserError("A command takes the place of an entry point.", "Give one of them.")
    if command and style not in (None, "app"):
        raise UserError("A command starts a server, so its style is `app`.", "Leave out the style or the command.")
    return None if style is None else STYLES[style or "handler"]


def _processes(sources: Sources, *, is_used: bool) -> procfile.Processes:
    """A Procfile that a declaration overrides cannot fail the deploy."""
    with suppress(*() if is_used else (UserError,)):
        return procfile.read(sources)
    return {}


def _language(sources: Sources, environment: str | None, command: str, earlier: Choices) -> str:
    """Empty if an Environment of the user's own is named, and the files do not tell."""
    found = languages.candidates(sources, command)
    before = language_of(earlier.environment or "")
    if not environment and before and (not found or before in found or languages.is_at_top(sources, before)):
        # A new Procfile may be for another language.
        is_displaced = command != (earlier.command or "") and command and before not in found
        found = found if is_displaced else [before]
    if len(found) == 1 or environment:
        return found[0] if len(found) == 1 else ""
    if not found and sources.manifest("index.html"):
        raise sources.static_site()
    seen = f"could be {' or '.join(found)}" if found else "has no code that a built-in environment runs"
    raise UserError(f"{sources.path} {seen}.", "Name its environment with --env.")


def _of_function(sources: Sources, function: lambdas.Declared) -> Start:
    in_code = _style_of(sources, function.language, function.entrypoint)
    style = function.style or ("lambda-v1" if in_code == "lambda-v1" else "lambda")
    return Start(function.entrypoint, style, notes=function.notes)


def _of_web(sources: Sources, language: str, command: str) -> Start:
    if language == "php" and (site := php.of_command(sources, command)):
        return site
    return Start(style="app", command=go.built(sources, command) if language == "go" else command)


def _style_of(sources: Sources, language: str, entrypoint: str) -> Style:
    return _STYLE_OF[language](sources, entrypoint) if language in _STYLE_OF else ""


def _find(sources: Sources, language: str, wanted: Style | None, earlier: Choices, *, is_builtin: bool) -> Start:
    before = None
    if earlier.entrypoint is not None and language_of(earlier.environment or "") in (None, language):
        before = Start(earlier.entrypoint, STYLES[earlier.style or "handler"], earlier.command or "")
    try:
        start = _FIND[language](sources, Hints(wanted, before)) if language in _FIND else Start()
    except NothingToServe:
        if is_builtin:
            raise
        return Start()  # Another image has rules of its own.
    if wanted is None and start.style == "app" and not start.command and lambdas.is_needed(sources, language):
        with suppress(NothingToServe):
            if (adapter := _FIND[language](sources, Hints("lambda", before))).style.startswith("lambda"):
                return adapter
    return start


def _needs_build(sources: Sources, language: str) -> bool:
    if sources.is_lone or language == "go":
        return language == "go"
    if language == "node":
        return node.needs_build(sources)
    if language == "python":
        from fissile.environments.python.building import files, manifests

        is_installed = any(name.startswith("vendor/") and ".dist-info/" in name for name in sources.files)
        try:
            return not is_installed and manifests.needs_build(sources.path)
        except files.BuildError as error:
            raise UserError(with_full_stop(f"In {sources.path}, {error}"), "Correct that file.") from None
    if language == "ruby":
        return bool(sources.manifest("Gemfile")) and not sources.has_folder("vendor/bundle")
    if language == "php":
        return bool(sources.manifest("composer.json")) and "vendor/autoload.php" not in sources
    return language == "bash" and bool(sources.manifest("build.sh")) and not is_vendored(sources.files)
