"""A function's code as text files, where it is small enough to read on a screen."""

import io
import zipfile
import zlib
from contextlib import closing

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.packaging import archives
from fissile.client.packaging.storage import Storage
from fissile.model.kinds import PACKAGE, REVISION
from fissile.model.resources.function import Function
from fissile.model.resources.package import Archive

MAX_BYTES = 2 * 1024**2  # of the archive, and of its files together
MAX_FILES = 500

_HINT = "`fissile fn get` downloads it."


def files_of(api: Api, function: Function) -> dict[str, bytes]:
    """What serves, as its source if the Package still has that. With nothing serving, what the Package holds."""
    namespace, name = function.key
    if function.spec.executor == "container":
        raise UserError("It is a container, and has no code.")
    package = api.read(PACKAGE, namespace, function.spec.package.ref.name)
    serving = api.read(REVISION, namespace, function.status.serving_revision)
    archive = serving.spec.code if serving else package.spec.deployment if package else Archive()
    if package and not package.spec.source.empty:
        is_built = package.status.build_status == "succeeded" and package.spec.deployment == archive
        archive = package.spec.source if is_built or not serving else archive
    if archive.empty:
        raise UserError("It has no code yet.")
    if not (archive.literal or Storage(api, namespace).named_by(archive.url)):
        raise UserError("Its code is at an outside URL.", _HINT)
    content = b""
    with closing(archives.content(api, namespace, archive)) as blocks:
        for block in blocks:
            if len(content := content + block) > MAX_BYTES:
                raise _too_large()
    return unpacked(content) if content.startswith(b"PK\x03\x04") else {archive.filename or name: content}


def unpacked(content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [one for one in archive.infolist() if not one.is_dir()]
            if len(members) > MAX_FILES or sum(one.file_size for one in members) > MAX_BYTES:
                raise _too_large()
            # With a size, so that a member that lies about its own is not inflated past it.
            return {one.filename: archive.open(one).read(one.file_size) for one in members}
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, EOFError) as error:
        raise UserError(f"Its archive cannot be read: {error}.", _HINT) from None


def _too_large() -> UserError:
    return UserError(f"Its code is over {MAX_BYTES >> 20} MiB or {MAX_FILES} files, which is too much to show.", _HINT)
