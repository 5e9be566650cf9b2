"""`fissile archive`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fissile.cli import output
from fissile.cli.grammar import Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.model.archives import ArchiveId
from fissile.model.errors import UserError

if TYPE_CHECKING:
    from fissile.client.storage import Storage

commands = Commands()

_ID = Flag("id", "As `fissile archive list` shows it", required=True)


@commands.add(
    "upload",
    "Store a file as it is. Its id goes to stdout. It is pruned unless a Package soon refers to it.",
    Flag("name", "The file", required=True),
    example="fissile archive upload --name model.zip",
)
def upload(call: Invocation) -> None:
    from fissile.client.packing import pack_file

    print(_storage(call).upload(pack_file(Path(call["name"]))))


@commands.add("list", "List the ids of a namespace's archives.")
def list_(call: Invocation) -> None:
    for archive in _storage(call).list():
        print(output.printable(archive))


@commands.add("download", "Download an archive.", _ID, Flag("output/-o", "The file to write. Otherwise stdout"))
def download(call: Invocation) -> None:
    output.write_bytes(_storage(call).download(_archive(call)), call.get("output"))


@commands.add("get-url", "Print the URL by which a Package refers to an archive.", _ID)
def get_url(call: Invocation) -> None:
    _storage(call).check(archive := _archive(call))
    print(archive.url)


@commands.add(
    "delete",
    "Delete an archive. A Function that runs it can then start no more workers.",
    _ID,
    Flag("output/-o", ""),
)
def delete(call: Invocation) -> None:
    _storage(call).delete(archive := _archive(call))
    output.say(f"Archive {str(archive)!r} deleted")


def _storage(call: Invocation) -> "Storage":
    from fissile.client.storage import Storage

    return Storage(call.api, call.namespace)


def _archive(call: Invocation) -> ArchiveId:
    if (archive := ArchiveId.parse(call["id"])) is None:
        raise UserError(f"{call['id'][:200]!r} is not an archive's id. See `fissile archive list`.")
    if archive.namespace not in (None, call.namespace):
        raise UserError(f"That archive is in namespace {archive.namespace!r}. Pass --namespace {archive.namespace}.")
    return archive
