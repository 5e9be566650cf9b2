"""`fissile init`."""

import json
from contextlib import suppress
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.commands.develop import deploy
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.client import manifests
from fissile.client.deploy import config, fields, funcfile, projectfile, projects
from fissile.client.deploy.config import Config

commands = Commands()

_NOT_FOR_FN = """\
# timeout = "60s"
# memory = "512Mi"
# host = "{name}.example.com"
"""
_EXAMPLES = """\
# scale = { min = 0, max = 10 }
# schedule = "0 3 * * *"
# env_file = ".env"
# variables = { MODE = "live" }
# secrets = { DATABASE_URL = "db:url" }
"""


@commands.add(
    "",
    f"Write a {projectfile.NAME} with what `deploy` would detect in a folder. It never replaces one.",
    Argument("path", "A folder of code", default="."),
    Flag("name", "The Function's name. Otherwise the folder's", values.label),
    *deploy.CODE_FLAGS,
    example="fissile init\nfissile init shop --command 'gunicorn shop.wsgi'",
)
def init(call: Invocation) -> None:
    projects.check_exists(folder := Path(call["path"]))
    if not folder.is_dir():
        raise UserError(f"{folder} is a file, and a project file is for a folder.", "Name the folder.")
    if existing := projectfile.read(folder).path:
        raise UserError(f"{existing} already has this project's settings.", "Edit it.")
    given = Config(call["name"], call["env"], call["entrypoint"] or None, call["command"] or None, call["style"])
    if clash := config.conflict(given):
        raise UserError("Give either --{} or --{}.".format(*clash))
    if (func_file := funcfile.find(folder)) and given != Config():
        raise UserError(f"{func_file} gives the name and the entry point.", "Edit it, and leave out the flags.")
    text = _EXAMPLES if func_file else _detected(folder, given) + _EXAMPLES
    with (file := folder / projectfile.NAME).open("x", encoding="utf-8") as written:
        written.write(text)
    output.say(f"Wrote {file}")


def _detected(folder: Path, given: Config) -> str:
    name, project = given.name or manifests.name_of_code(folder), projects.examine(folder, *given.choices)
    output.say(projects.describe(project, projects.guesses_of(project, given.choices)))
    found = Config(environment=project.environment, entry=project.entrypoint or None, command=project.command or None)
    found = found._replace(style=None if project.command else project.style or "handler")
    # A declaration can outrank more than it says, such as the folder that a SAM template names.
    declared = given
    with suppress(UserError):
        if projects.examine(folder, *found.choices)._replace(notes=()) == project._replace(notes=()):
            declared = found
    settings = {"name": name} | {key: value for key, value in fields.of_choices(declared.choices).items() if value}
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    return "".join(lines) + "\n" + _NOT_FOR_FN.format(name=name)
