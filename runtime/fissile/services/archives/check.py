"""The write check: a program that writes, reads and deletes a blob. `pulumi up` runs it as the service would run."""

import os
import secrets
import sys
import threading
from contextlib import closing, suppress

from fissile.base.errors import UserError
from fissile.services.archives.blobs.base import Blobs, BlobsError
from fissile.services.archives.blobs.factory import blobs_at
from fissile.services.archives.blobs.staging import check_free_space
from fissile.settings.storage import ArchivePlace

FOLDER = "_check"  # no namespace has such a name
TIMEOUT_SECONDS = 30


def check(blobs: Blobs) -> None:
    key, content = f"{FOLDER}/{secrets.token_hex(16)}", secrets.token_bytes(32)
    check_free_space(blobs.staging, 0)
    blobs.write(key, content, replace=False)
    try:
        if not (blobs.stat(key) and (opened := blobs.open(key))):
            raise BlobsError("The storage service cannot find what it has just written.")
        with closing(opened[1]) as reader:
            if reader.read(len(content) + 1) != content:
                raise BlobsError("The storage service read other bytes than it wrote.")
    except BlobsError:
        with suppress(BlobsError):
            blobs.delete(key)
        raise
    blobs.delete(key)


def _give_up() -> None:
    print(f"The storage service got no response from its bucket or disk in {TIMEOUT_SECONDS} s.", file=sys.stderr)
    os._exit(1)


def main() -> None:
    (timer := threading.Timer(TIMEOUT_SECONDS, _give_up)).start()
    try:
        check(blobs_at(ArchivePlace.load()))
    except (BlobsError, UserError) as error:
        sys.exit(str(error))
    finally:
        timer.cancel()


if __name__ == "__main__":
    main()
