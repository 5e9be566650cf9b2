"""Extracts one file from a multipart form on disk, in place and in constant memory.

Fission signs the whole body, so the form is stored and its signature checked before any of it is parsed.
"""

import hashlib
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO

from fissile.base.errors import UserError

BLOCK = 1024 * 1024
MAX_PARTS = 16
MAX_HEADER_BYTES = 16 * 1024


def boundary_of(content_type: str) -> bytes:
    header = BytesHeaderParser().parsebytes(b"Content-Type: " + content_type.encode(errors="replace"))
    if header.get_content_type() != "multipart/form-data" or not (boundary := header.get_boundary()):
        raise UserError("The body is not a form. Send multipart/form-data, with the archive as `uploadfile`.")
    return boundary.encode(errors="replace")


def reduce_to_field(form: Path, boundary: bytes, field: str) -> tuple[int, str]:
    """Leaves only that field's content in the file. Gives its size and SHA-256."""
    with form.open("r+b") as file:
        start, end = _locate(file, b"--" + boundary, field)
        digest = hashlib.sha256()
        for offset in range(start, end, BLOCK):
            file.seek(offset)
            digest.update(block := file.read(min(BLOCK, end - offset)))
            file.seek(offset - start)
            file.write(block)
        file.truncate(end - start)
    return end - start, digest.hexdigest()


def _locate(file: IO[bytes], delimiter: bytes, field: str) -> tuple[int, int]:
    position = _find(file, delimiter, 0) + len(delimiter)
    for _ in range(MAX_PARTS):
        file.seek(position)
        head, blank, _rest = file.read(MAX_HEADER_BYTES).partition(b"\r\n\r\n")
        if head.startswith(b"--") or not blank:
            break
        start = position + len(head) + len(blank)
        end = _find(file, b"\r\n" + delimiter, start)
        if BytesHeaderParser().parsebytes(head.lstrip()).get_param("name", header="Content-Disposition") == field:
            return start, end
        position = end + 2 + len(delimiter)
    raise UserError(f"The form has no field `{field}` among its first {MAX_PARTS}. Send the archive as that.")


def _find(file: IO[bytes], wanted: bytes, offset: int) -> int:
    while True:
        file.seek(offset)
        window = file.read(BLOCK + len(wanted))
        if (found := window.find(wanted)) >= 0:
            return offset + found
        if len(window) < BLOCK + len(wanted):
            raise UserError("The form ends before its closing boundary. Send it again.")
        offset += BLOCK
