"""The image lock file: the base that `fissile images push` built each image on.

A Pulumi program asks no engine and no registry, so it learns a base's digest here. The file is committed, so that
another machine, and a checkout of an earlier commit, name the same images.
"""

import codecs
import os
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from fissile.base.errors import UserError, os_errors

FILE = "fissile-images.lock"
VARIABLE = "FISSILE_IMAGES_LOCK"
PLATFORM = r"^linux/[a-z0-9]+(/v[0-9]+)?\Z"
_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")
_MAX_BYTES = 1 << 20

Platform = Annotated[str, Meta(pattern=PLATFORM)]


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    digests: Annotated[dict[Platform, str], Meta(min_length=1)]
    """The base's image id on each platform that the image was built for."""
    base: str | None = None
    """What `--base` chose in place of the recipe's own."""


Pins = dict[str, dict[str, Pin]]  # by repository, then by image


def path() -> Path:
    """The nearest one from the working folder up. A new one goes where every Pulumi project on that way finds it."""
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).absolute()
    here = Path.cwd()
    way = [here, *here.parents]
    folders = way[: len([*takewhile(lambda folder: not (folder / ".git").exists(), way)]) + 1]
    locked = (folder for folder in folders if (folder / FILE).exists())
    projects = (folder for folder in reversed(folders) if any((folder / name).exists() for name in _PROJECT_FILES))
    return (next(locked, None) or next(projects, here)) / FILE


def pin(repository: str, name: str) -> Pin | None:
    return _read(path()).get(repository, {}).get(name)


def record(repository: str, pins: dict[str, Pin]) -> bool:
    """Returns whether the file changed."""
    before = _read(file := path())
    after = before | {repository: before.get(repository, {}) | pins}
    if after == before:
        return False
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    with os_errors(f"Cannot write {file}", "Run this in your Pulumi project."):
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(after, order="sorted")) + b"\n")
        draft.replace(file)
    return True


def _read(file: Path) -> Pins:
    hint = "Restore it, or delete it and run `fissile images push` again."
    try:
        with file.open("rb") as opened:
            content = opened.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise UserError(f"{file} is larger than 1 MiB.", hint)
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=Pins)
    except (msgspec.DecodeError, UnicodeError) as error:
        cause = "it has a merge conflict" if b"<<<<<<<" in content else error
        raise UserError(f"{file} is not valid: {cause}.", hint) from None
