"""Ids, URLs, presigned tokens and forms."""

import random

import pytest

from fissile.auth import presigned
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.model.archives import ArchiveId, named_by
from fissile.services.archives import multipart
from tests.archives.helpers import sha256

SUM = "ab" * 32
OURS = ArchiveId("team", SUM)


@pytest.mark.parametrize(
    "text",
    [
        "",
        SUM,
        f"/{SUM}",
        f"../{SUM}",
        f"a/../{SUM}",
        f"A/{SUM}",
        f"a/{SUM.upper()}",
        f"a/{SUM}\n",
        f"a/{SUM}.owner",
        f"_uploads/{SUM}",
        f"a/{SUM}-{'0' * 32}",
        f".staging/{SUM}",
    ],
)
def test_what_is_no_id(text):
    assert ArchiveId.parse(text) is None


@pytest.mark.parametrize(
    ("url", "ours"),
    [
        (OURS.url, True),
        (f"http://storagesvc.fission/v1/archive?id=team%2F{SUM}", True),
        (f"http://storagesvc.fission.svc.cluster.local:80/v1/archive?id=team/{SUM}", True),
        (f"https://our.bucket.s3.amazonaws.com/team/{SUM}", True),
        (f"http://storagesvc.other/v1/archive?id=team/{SUM}", False),
        (f"http://storagesvc.fission:81/v1/archive?id=team/{SUM}", False),
        (f"http://storagesvc.fission@example.com/v1/archive?id=team/{SUM}", False),
        (f"http://example.com/v1/archive?id=team/{SUM}", False),
        (f"https://their-bucket.s3.amazonaws.com/team/{SUM}", False),
        (f"https://our.bucket.s3.amazonaws.com/team/{SUM}?X-Amz-Signature=1", False),
        ("https://our.bucket.s3.amazonaws.com/payroll.csv", False),
        ("http://[broken/v1/archive", False),
        ("", False),
    ],
)
def test_which_urls_are_this_installs(url, ours):
    assert named_by(url, "fission", "our.bucket") == (OURS if ours else None)


def test_a_presigned_token_is_for_one_action_on_one_archive_for_a_while():
    keys = presigned.namespace_keys(Keyring(b"install"), "team")
    token = presigned.sign(keys, "read", str(OURS), 1000)
    assert presigned.allows(keys, "read", str(OURS), token, 999 + presigned.LIFETIME_SECONDS)
    assert not presigned.allows(keys, "read", str(OURS), token, 1000 + presigned.LIFETIME_SECONDS)
    assert not presigned.allows(keys, "delete", str(OURS), token, 1000)
    assert not presigned.allows(keys, "read", f"team/{'0' * 64}", token, 1000)
    assert not presigned.allows(presigned.namespace_keys(Keyring(b"install"), "other"), "read", str(OURS), token, 1000)


@pytest.mark.parametrize(("signer", "checker"), [((b"old",), (b"new", b"old")), ((b"new", b"old"), (b"old",))])
def test_a_presigned_token_passes_whichever_side_rotates_first(signer, checker):
    assert presigned.allows(Keyring(*checker), "list", "", presigned.sign(Keyring(*signer), "list", "", 0), 0)


def form(*fields):
    parts = (b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % field for field in fields)
    return b"".join(parts) + b"--edge--\r\n"


def test_a_file_survives_a_form_wherever_the_blocks_fall(tmp_path, monkeypatch):
    chance, path = random.Random(1), tmp_path / "form"
    pieces = [b"\r\n", b"--", b"\r\n--edg", b"\r\n\r\n", b"\0", b"text"]
    for _ in range(200):
        monkeypatch.setattr(multipart, "BLOCK", chance.randint(1, 40))
        before, content, after = (b"".join(chance.choices(pieces, k=chance.randint(0, 12))) for _ in range(3))
        path.write_bytes(form(*[(b"note", before)] * chance.randint(0, 2), (b"uploadfile", content), (b"z", after)))
        assert multipart.reduce_to_field(path, b"edge", "uploadfile") == (len(content), sha256(content))
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (b"", "ends before"),
        (form((b"uploadfile", b"code"))[:-12], "ends before"),
        (form((b"file", b"code")), "no field"),
        (form(*[(b"x", b"")] * multipart.MAX_PARTS, (b"uploadfile", b"code")), "no field"),
    ],
)
def test_a_bad_form_is_refused(tmp_path, body, told):
    (path := tmp_path / "form").write_bytes(body)
    with pytest.raises(UserError, match=told):
        multipart.reduce_to_field(path, b"edge", "uploadfile")
