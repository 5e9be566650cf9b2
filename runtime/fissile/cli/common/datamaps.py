"""`fissile secret` and `fissile configmap`, which differ only in how they hold a value."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.model.kinds import SECRET, Kind
from fissile.model.schema.fields import Json

MAX_VALUE_BYTES = 1024**2

_ENTRIES = (
    # Not read by `values.pair`, whose error would repeat a secret.
    Flag("from-literal", "KEY=VALUE", repeat=True),
    Flag("from-file", "KEY=PATH, or a PATH whose name is the key", repeat=True),
)


def commands_for(kind: Kind[Any]) -> Commands:
    commands, group = ResourceCommands(kind), kind.name.lower()

    @commands.add(
        "create",
        f"Create a {kind.name}.",
        flags.NAME,
        *_ENTRIES,
        example=f"fissile {group} create --name db --from-literal user=shop --from-file ca.pem",
    )
    def create(call: Invocation) -> None:
        raw = kind.manifest(call.namespace, call["name"])
        _set(kind, raw, _entries(call))
        writing.create(call, raw)

    @commands.add(
        "update",
        "Set or remove entries, and keep the others.",
        flags.NAME,
        *_ENTRIES,
        Flag("remove", "A key to remove", repeat=True),
    )
    def update(call: Invocation) -> None:
        entries = dict.fromkeys(call["remove"]) | _entries(call)
        writing.update(call, kind, lambda raw: _set(kind, raw, entries))

    @commands.add("list", f"List {kind.name}s and their keys, without values.", flags.ALL_NAMESPACES)
    def list_(call: Invocation) -> None:
        commands.show(call, commands.fetch(call))

    commands.add_delete()
    return commands


def _entries(call: Invocation) -> dict[str, bytes]:
    entries = {}
    for text in call["from-literal"]:
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError("--from-literal takes KEY=VALUE, and one has no `=`.")
        entries[key] = os.fsencode(value)
    for text in call["from-file"]:
        key, path = text.split("=", 1) if "=" in text else (Path(text).name, text)
        with Path(path).open("rb") as file:
            entries[key] = file.read(MAX_VALUE_BYTES + 1)
    for key, content in entries.items():
        if not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", key) or key == "." or key.startswith(".."):
            raise UserError(f"The key {key!r} must be a file name of letters, digits, `-`, `_` and `.`.")
        if len(content) > MAX_VALUE_BYTES:
            raise UserError(f"The value of {key!r} is over 1 MiB.", "Put so large a file in the function's Package.")
    return entries


def _set(kind: Kind[Any], raw: Json, entries: dict[str, bytes | None] | dict[str, bytes]) -> None:
    texts, binaries = raw.get("data") or {}, raw.get("binaryData") or {}
    for key, content in entries.items():
        was_there = key in texts or key in binaries
        texts.pop(key, None)
        binaries.pop(key, None)
        if content is None:
            if not was_there:
                output.warn(f"There is no key {key!r} to remove.")
        elif kind is SECRET:
            texts[key] = base64.b64encode(content).decode()
        elif content.decode(errors="ignore").encode() == content:
            texts[key] = content.decode()
        else:
            binaries[key] = base64.b64encode(content).decode()
    edits.put(raw, "data", texts)
    edits.put(raw, "binaryData", binaries)
