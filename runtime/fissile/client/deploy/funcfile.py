"""Fn's `func.yaml` and `app.yaml`, for a Python function that is deployed as code and needs no image."""

import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from fissile.base.errors import UserError
from fissile.client.deploy import projects
from fissile.client.deploy.fdk import FdkProject
from fissile.model.fn.objects import App, Fn, FnApiError, Trigger
from fissile.model.fn.stored import DEFAULT_APP
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import Shape

if TYPE_CHECKING:
    from fissile.client.deploy.documents import Document

SCHEMA_VERSION = 20180708

Warn = Callable[[str], None]

_TEXT, _NUMBER, _ANY = Shape("string"), Shape("integer"), Shape("any", partial=True)
_SHARED = {"name": _TEXT, "config": Shape("object", each=_TEXT), "annotations": _ANY}
_TRIGGER = {"name": _TEXT, "type": Shape("string", enum=("http",)), "source": _TEXT}
_APP = _SHARED | {"syslog_url": _TEXT}
_FUNC = (
    _SHARED
    | dict.fromkeys(("version", "runtime", "entrypoint", "cmd"), _TEXT)
    | dict.fromkeys(("schema_version", "memory", "timeout", "idle_timeout"), _NUMBER)
    # These are about images, or about Oracle's cloud.
    | dict.fromkeys(("build_image", "run_image", "content_type", "type", "expects"), _ANY)
    | dict.fromkeys(("deploy", "signing_details"), _ANY)
    | {"build": Shape("array", each=_TEXT)}
    | {"triggers": Shape("array", each=Shape("object", fields=_TRIGGER))}
)
_SENT = ("memory", "timeout", "idle_timeout", "config", "annotations")


class Description(NamedTuple):
    app: App
    fn: Fn
    triggers: list[Trigger]
    entrypoint: str | UserError  # the error counts only if no other entry point is given

    def with_code(self, code: projects.Project) -> FdkProject:
        return FdkProject(code, self.app, self.fn, self.triggers)


def find(folder: Path, stem: str = "func") -> Path | None:
    names = (f"{stem}.yaml", f"{stem}.yml")
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names) if folder.is_dir() else []
    if len(found) > 1:
        raise UserError(f"{folder} has both {found[0].name} and {found[1].name}.", "Keep one.")
    return found[0] if found else None


def describe(file: Path, app_name: str | None, warn: Warn) -> Description:
    document, folder = _read(file, _FUNC, warn), file.parent
    raw = document.raw
    if raw.get("schema_version") != SCHEMA_VERSION:
        hint = f"Set it to {SCHEMA_VERSION}, or run `fn migrate` on an older file."
        raise UserError(f"{document.place('schema_version')}: schema_version is missing or unknown.", hint)
    if not str(raw.get("runtime", "")).lower().startswith("python"):
        hint = "Only Python runs without an image. Deploy this one with `fn deploy`."
        raise UserError(f"{document.place('runtime')}: the runtime is {raw.get('runtime') or 'not named'}.", hint)
    _build_commands(document)
    with _located(document):
        name = raw.get("name") or folder.resolve().name
        image = f"{name}:{raw.get('version') or 'latest'}"
        fn = Fn.parse({"name": name, "image": _as_image(image)} | {key: raw[key] for key in _SENT if key in raw})
        structs.replace(fn, app_id="?").created("")
    try:
        entrypoint: str | UserError = _entry_point(document, folder)
    except UserError as error:
        entrypoint = error
    return Description(_app(folder, app_name, warn), fn, _triggers(document), entrypoint)


def run_build_commands(file: Path) -> None:
    """In the function's folder on this machine, as Fn's CLI does. Their output goes to stderr."""
    document = _read(file, _FUNC, lambda warning: None)
    for index, command in enumerate(_build_commands(document)):
        if status := subprocess.run(["/bin/sh", "-c", command], cwd=file.parent, stdout=2).returncode:
            raise UserError(
                f"{document.place(f'build[{index}]')}: this command ended with status {status}.", "Correct it."
            )


def _build_commands(document: "Document") -> list[str]:
    commands = document.raw.get("build", [])
    if not isinstance(commands, list) or not all(isinstance(one, str) and "\0" not in one for one in commands):
        raise UserError(f"{document.place('build')}: build must be a list of commands.", "Put each in quotes.")
    return commands


def _read(file: Path, fields: dict[str, Shape], warn: Warn) -> "Document":
    from fissile.client.deploy.documents import documents_in  # other deployments need not load YAML

    documents = documents_in(file)
    if len(documents) != 1:
        raise UserError(f"{file} has {len(documents)} documents.", "It must have one.")
    documents[0].read(Shape("object", fields=fields))
    for key in documents[0].raw:
        if key not in fields:
            warn(f"{documents[0].place(key)}: {key!r} is not a field of {file.name}, and is ignored.")
    return documents[0]


def _app(folder: Path, name: str | None, warn: Warn) -> App:
    """As with Fn's CLI, `app.yaml` is in the function's folder or in the one above."""
    file = find(folder, "app") or find(folder.resolve().parent, "app")
    if file is None:
        return App(name=name or DEFAULT_APP)
    document = _read(file, _APP, warn)
    with _located(document):
        app = App.parse({key: value for key, value in document.raw.items() if key in _APP})
        app = structs.replace(app, name=name or app.name)
        app.check()
    return app


def _triggers(document: "Document") -> list[Trigger]:
    listed, found = document.raw.get("triggers", []), list[Trigger]()
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise UserError(f"{document.place('triggers')}: triggers must be a list, each with a name, type and source.")
    for index, entry in enumerate(listed):
        with _located(document, f"triggers[{index}]"):
            fields: Json = {key: value for key, value in entry.items() if key in _TRIGGER}
            if isinstance(source := fields.get("source"), str) and source[:1] not in ("", "/"):
                fields["source"] = f"/{source}"  # as Fn's CLI does
            trigger = Trigger.parse(fields)
            structs.replace(trigger, app_id="?", fn_id="?").check()
            if any(trigger.name == other.name or trigger.source == other.source for other in found):
                raise FnApiError("An earlier trigger has this name or source.", "Change one.")
            found.append(trigger)
    return found


def _entry_point(document: "Document", folder: Path) -> str:
    """From a command such as `/python/bin/fdk /function/func.py handler`."""
    command = " ".join(str(document.raw.get(key, "")) for key in ("entrypoint", "cmd"))
    try:
        words = shlex.split(command) or ["fdk", "func.py"]
    except ValueError:
        words = []
    if len(words) not in (2, 3) or PurePosixPath(words[0]).name != "fdk" or not words[1].endswith(".py"):
        hint = "Write it like /python/bin/fdk /function/func.py handler, or give --entrypoint."
        raise UserError(f"{document.place('entrypoint')}: this does not start Python's FDK.", hint)
    file = PurePosixPath(words[1].removeprefix("/function/"))
    if file.is_absolute() or ".." in file.parts or not (folder / file).is_file():
        raise UserError(f"{document.place('entrypoint')}: {folder} has no {file}.", "Correct the entrypoint.")
    return ".".join([*file.with_suffix("").parts, *(words[2:] or ["handler"])])


def _as_image(text: str) -> str:
    """What Fn's API shows as the image of a function that has none."""
    return "".join(letter if letter.isalnum() or letter in "-_.:" else "-" for letter in text).lstrip("-_.:")


@contextmanager
def _located(document: "Document", path: str = "") -> Iterator[None]:
    try:
        yield
    except FnApiError as error:
        path = path or error.field
        raise UserError(f"{document.place(path) if path else document.file}: {error.message}", error.hint) from None
