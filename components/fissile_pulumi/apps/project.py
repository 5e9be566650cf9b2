"""A `Function`'s settings: its arguments, over those of the project file in its code."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pulumi

from fissile.base.errors import UserError
from fissile.client.deploy import config, envfile, fields, projectfile, projects
from fissile.client.deploy.config import Config
from fissile.client.deploy.fields import Fields
from fissile.client.deploy.projects import Choices, Project
from fissile.model.builtins import language_of

# Each argument that sets a field of the resource by itself, with the setting that it is another way to give.
_SAME_AS = {
    "timeout_seconds": "timeout",
    "resources": "memory",
    "retain_pods": "scale.min",
    "min_scale": "scale.min",
    "concurrency": "scale.max",
    "max_scale": "scale.max",
    "requests_per_pod": "scale.calls",
}


class Settings(NamedTuple):
    config: Config
    fields: Fields
    secret_values: dict[str, pulumi.Output[str]]  # the env file's
    private: list[Path]  # the files that are not to be sent
    has_file: bool


def parse_arguments(keys: Mapping[str, Any]) -> Config:
    """Those that are written as in a project file."""
    try:
        return config.parse({key: value for key, value in keys.items() if value is not None})
    except config.Invalid as invalid:
        raise invalid.error from None


def settings_of(
    code: Path | None, given: Config, keys: Mapping[str, Any], direct: Mapping[str, Any], warn: Callable[[str], None]
) -> Settings:
    """`keys` are the arguments that are written as in a project file, and `direct` those of `_SAME_AS`."""
    parsed = parse_arguments(keys)
    if parsed.entry and given.entry:
        raise UserError("entry repeats entrypoint.", "Keep one.")
    both = given._replace(**{key: value for key, value in parsed._asdict().items() if value != getattr(Config(), key)})
    if clash := config.conflict(both):
        raise UserError("{} and {} do not go together.".format(*clash), "Keep one.")
    file = projectfile.read(code) if code else projectfile.ProjectFile()
    if file.note:
        warn(file.note)
    merged, own = both.over(file.config), fields.of_config(both)
    declared = fields.of_config(merged)
    for argument in (name for name, value in direct.items() if value is not None):
        if (key := _SAME_AS[argument]) in own:
            raise UserError(f"{key} repeats {argument}.", "Keep one.")
        declared.pop(key, None)
    values = envfile.read(Path(merged.env_file), warn) if merged.env_file else {}
    secret = {name: pulumi.Output.secret(value) for name, value in values.items() if name not in both.variables}
    private = [Path(one) for one in (file.config.env_file, both.env_file) if one]
    return Settings(merged, declared, secret, private, file.path is not None)


def examine(code: Path, settings: Settings) -> Project:
    """PHP and Go that can run as a handler do, unless a project file or an argument says otherwise.

    As an app it would serve its other files or paths, and a program cannot see what it deployed before.
    """
    choices = settings.config.choices
    project = projects.examine(code, *choices)
    if settings.has_file or choices.style or (language := language_of(project.environment)) not in ("php", "go"):
        return project
    narrow = projects.examine(code, *choices, earlier=Choices(language, "", None, "", ""))
    note = 'It could also run as an app, which serves more. style="app" or a project file chooses that.'
    return project if narrow == project else narrow._replace(notes=(*narrow.notes, note))


def with_template(settings: Settings, project: Project, *, has_timeout: bool) -> Settings:
    template = config.of_template(project)
    weaker = fields.of_config(template._replace(timeout=None) if has_timeout else template)
    return settings._replace(fields=weaker | settings.fields)
