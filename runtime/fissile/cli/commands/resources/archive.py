"""`fissile archive`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fissile.base.errors import UserError
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.model.archives import ArchiveId

if TYPE_CHECKING:
    from fissile.client.api import Api
    from fissile.client.migrate.archives import MigrationSummary
    from fissile.client.packaging.storage import Storage

commands = Commands()

_ID = Flag("id", "As `fissile archive list` shows it", required=True)
_FOLDER = Flag("dir", "The folder of archives", Path, default="archives")


@commands.add(
    "upload",
    "Store a file as it is. Its id goes to stdout. It is pruned unless a Package soon refers to it.",
    Flag("name", "The file", required=True),
    example="fissile archive upload --name model.zip",
)
def upload(call: Invocation) -> None:
    from fissile.client.packaging.packing import pack_file

    print(_storage(call).upload(pack_file(Path(call["name"]))))


@commands.add("list", "List the ids of a namespace's archives.")
def list_(call: Invocation) -> None:
    for archive in _storage(call).list():
        print(output.printable(archive))


@commands.add("download", "Download an archive.", _ID, flags.OUTPUT_FILE)
def download(call: Invocation) -> None:
    output.write_bytes(_storage(call).download(_archive(call)), call.get("output"))


@commands.add("get-url", "Print the URL by which a Package refers to an archive.", _ID)
def get_url(call: Invocation) -> None:
    _storage(call).check(archive := _archive(call))
    print(archive.url)


@commands.add(
    "delete",
    "Delete an archive that no Package or Revision uses.",
    _ID,
    Flag("force/-f", "Even if it is in use. A Function that runs it can then start no more workers", values.switch),
    Flag("output/-o", ""),
)
def delete(call: Invocation) -> None:
    _storage(call).delete(archive := _archive(call), force=call["force"])
    output.say(f"Archive {str(archive)!r} deleted")


@commands.add(
    "export",
    "Save the archives in use from the storage service, be it Fissile's or Fission's, to a folder, and verify them.",
    _FOLDER,
    flags.ALL_NAMESPACES,
    example="fissile archive export -A --dir archives",
)
def export(call: Invocation) -> None:
    from fissile.client.migrate.archives import export_archives

    _report(
        export_archives(_unambiguous_api(call), call.listed_namespace, call["dir"]), f"Archives saved in {call['dir']}"
    )


@commands.add(
    "import",
    "Upload an exported folder to the storage service that runs now, and point the Packages at the copies.",
    _FOLDER,
    flags.ALL_NAMESPACES,
    example="fissile archive import -A --dir archives",
)
def import_(call: Invocation) -> None:
    from fissile.client.migrate.archives import import_archives

    _report(import_archives(_unambiguous_api(call), call.listed_namespace, call["dir"]), "Archives moved")


def _unambiguous_api(call: Invocation) -> "Api":
    """The user's next step deletes the originals, or the folder."""
    if call.api.target.is_ambiguous:
        raise UserError(
            "A node runs on this machine and there is a kubeconfig, so either may be meant.",
            "Pass --kube-context NAME, or choose with `fissile target node` or `fissile target cluster`.",
        )
    call.api.announce_target()
    return call.api


def _report(summary: "MigrationSummary", done: str) -> None:
    output.say(f"{done}: {summary.copied}")
    for skipped in summary.skipped:
        output.warn(skipped)
    if summary.failures:
        raise UserError("\n  ".join(["These could not be copied:", *summary.failures]))


def _storage(call: Invocation) -> "Storage":
    from fissile.client.packaging.storage import Storage

    return Storage(call.api, call.namespace)


def _archive(call: Invocation) -> ArchiveId:
    if (archive := ArchiveId.parse(call["id"])) is None:
        raise UserError(f"{call['id'][:200]!r} is not an archive's id.", "See `fissile archive list`.")
    if archive.namespace not in (None, call.namespace):
        raise UserError(
            f"That archive is in namespace {archive.namespace!r}.", f"Pass --namespace {archive.namespace}."
        )
    return archive
