"""Declared and guessed settings: what `deploy` chooses for a function that is deployed again.

What a user set stays, and a guess stays while it is true. A Function records the guesses. So a value that differs
from the record was set, by whatever tool.
"""

import tempfile
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.base.text import MAX_TEXT_BYTES
from fissile.client.api import Api, view
from fissile.client.deploy import interpreters, projects, runtimes
from fissile.client.deploy.projects import Choices, Project
from fissile.client.manifests import GUESSED, json_annotation, set_json_annotation
from fissile.client.packaging import archives
from fissile.model.builtins import builtin_for, language_of
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from fissile.model.resources.package import Package
from fissile.model.schema.fields import Json


class ResolvedChoices(NamedTuple):
    project: Project
    guessed: Json  # by field of Choices
    is_new: bool  # whether it differs from what the Function has


class DeployedFunction(NamedTuple):
    choices: Choices = Choices()
    guessed: Json | None = None  # None where no `deploy` has recorded any
    package: Package | None = None

    @property
    def declared(self) -> Choices:
        values = self.choices._asdict()
        if self.guessed is None:
            # These are values that no guess gives.
            values["environment"] = None if language_of(values["environment"] or "") else values["environment"]
            return Choices(**{key: value or None for key, value in values.items()})
        guessed = {"style": "", "command": ""} | self.guessed
        declared = Choices(**{key: value for key, value in values.items() if value != guessed.get(key)})
        # Whoever sets one of these on the Function means it to be run, and the command is what runs.
        return declared._replace(entrypoint=None, style=None) if declared.command else declared


def read_live(api: Api, function: Json | None) -> DeployedFunction:
    if function is None or (live := view(FUNCTION, function)).spec.executor == "container":
        return DeployedFunction()
    package = api.read(PACKAGE, live.metadata.namespace, live.spec.package.ref.name)
    build = None if package is None else not package.spec.source.empty
    entrypoint = function["spec"]["package"].get("functionName") or ""
    choices = Choices(live.spec.environment.name or None, entrypoint, build, live.spec.style, live.spec.command)
    return DeployedFunction(choices, json_annotation(function, GUESSED, Json), package)


def resolve(api: Api, namespace: str, path: Path, given: Choices, live: DeployedFunction) -> ResolvedChoices:
    """An entry point or a command that is given as "" is guessed anew."""
    earlier, kept = live.choices, live.declared
    if live.guessed is None and kept.entrypoint and projects.has_lost(path, kept.entrypoint):
        kept = kept._replace(entrypoint=None)
    if given.entrypoint == "":
        given, kept, earlier = (one._replace(entrypoint=None) for one in (given, kept, earlier))
    if given.command == "":
        given, kept = (one._replace(command=None) for one in (given, kept))
    declared = given.over(kept)
    if declared.build is None and live.package and live.package.spec.buildcmd:
        declared = declared._replace(build=True)
    project = projects.examine(path, *declared, earlier=earlier)
    if live.guessed is None and live.package:
        declared = _without_likely_guesses(path, project, given, declared, live.package)
        if declared.build is None and project.needs_build and _was_left_unbuilt(api, live.package, project):
            declared, project = declared._replace(build=False), project._replace(needs_build=False)
    asked = project.environment
    if (version := runtimes.wanted(project)) and not _is_customised(api, namespace):
        choice = runtimes.choose(version, interpreters.at_hand(api))
        project = project._replace(environment=choice.environment, notes=(*project.notes, *choice.notes))
    project = interpreters.fit(api, namespace, project, may_build=declared.build is not False)
    if project.environment != asked:  # It follows the project's Python version from now on.
        declared = declared._replace(environment=None)
    return ResolvedChoices(project, projects.guesses_of(project, declared), project.choices != live.choices)


def resolve_fn(
    api: Api, namespace: str, path: Path, given: Choices, live: DeployedFunction, in_file: str | UserError
) -> ResolvedChoices:
    """`in_file` is func.yaml's entry point, or why it has none. It holds over an earlier flag once it is edited."""
    stated = in_file if isinstance(in_file, str) else None
    is_unedited = stated is None or (live.guessed or {}).get("entrypoint", stated) == stated
    kept = live.choices.entrypoint if is_unedited and given.entrypoint is None else None
    if live.guessed is None and stated and kept and projects.has_lost(path, kept):
        kept = None
    if not (entrypoint := given.entrypoint or kept or stated):
        raise UserError(str(in_file))
    environment = given.environment or live.choices.environment or "python"
    resolved = resolve(api, namespace, path, Choices(environment, entrypoint, given.build, style=""), live)
    return resolved._replace(guessed=resolved.guessed | {"entrypoint": stated})


def record(function: Json, guessed: Json) -> None:
    set_json_annotation(function, GUESSED, guessed)


def declare(function: Json, fields: Collection[str]) -> None:
    """These fields of Choices have been set, even if to what was guessed."""
    if guessed := json_annotation(function, GUESSED, Json):
        kept = {key: value for key, value in guessed.items() if key not in fields}
        record(function, kept | ({"style": None} if "style" in fields else {}))


def guess_again(function: Json, **values: object) -> None:
    """Another command has guessed these fields of Choices, so they must not look as if they were set."""
    if (guessed := json_annotation(function, GUESSED, Json)) is not None:
        record(function, guessed | values)


def _is_customised(api: Api, namespace: str) -> bool:
    """Whether the Environment `python` has an image of the user's own, which a variant would lack."""
    own = api.read(ENVIRONMENT, namespace, "python")
    return own is not None and not builtin_for(own.spec.runtime.image, stock=not api.target.is_cluster)


def _without_likely_guesses(path: Path, project: Project, given: Choices, declared: Choices, old: Package) -> Choices:
    """With no record, a value that would be guessed now is taken for a guess."""
    with suppress(UserError):
        fresh = projects.examine(path, project.environment, given.entrypoint)
        if given.entrypoint is None and fresh.entrypoint == project.entrypoint:
            declared = declared._replace(entrypoint=None)
        if given.style is None and fresh.style == project.style:
            declared = declared._replace(style=None)
        if given.command is None and fresh.command == project.command:
            declared = declared._replace(command=None)
        if given.build is None and fresh.needs_build == project.needs_build and not old.spec.buildcmd:
            declared = declared._replace(build=None)
    return declared


def _was_left_unbuilt(api: Api, package: Package, project: Project) -> bool:
    """Whether its code listed dependencies too, so that somebody chose not to build it."""
    if package.spec.deployment.empty or not package.spec.source.empty:
        return False
    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
        file.writelines(archives.content(api, package.metadata.namespace, package.spec.deployment))
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if member.filename.lower() in projects.BUILD_FILES and member.file_size <= MAX_TEXT_BYTES:
                        archive.extract(member, folder)
                vendored = projects.is_vendored(archive.namelist())
            return not vendored and projects.examine(Path(folder), project.environment, "").needs_build
        except (zipfile.BadZipFile, UserError):
            return False
