import hashlib
from contextlib import closing

from fissile.model.archives import ArchiveId


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def draft(blobs, content):
    blobs.staging.mkdir(parents=True, exist_ok=True)
    (path := blobs.staging / "of-the-test").write_bytes(content)
    return path


def put(blobs, key, content):
    blobs.put(key, draft(blobs, content))


def content_of(blobs, key):
    size, reader = blobs.open(key)
    with closing(reader):
        content = b"".join(iter(lambda: reader.read(1 << 20), b""))
    assert len(content) == size
    return content


def upload(archives, namespace, content):
    archive = ArchiveId(namespace, sha256(content)) if namespace else ArchiveId.unassigned(sha256(content))
    archives.add(archive, draft(archives.blobs, content))
    return archive
