"""Zips of any names, links and damage. Each is unpacked inside its folder, or refused by name."""

import io
import shutil
import stat
import warnings
import zipfile

import pytest

from fissile.agent.archive import BadArchive, unpack
from tests.fuzz.mutations import mutated

STEPS = [*"aaaabbbb", ".", "..", "", "out", "C:", "__MACOSX", "\u00e9", "e\u0301", "a\\b", " ", "n" * 300]
MODES = [0, 0, stat.S_IFREG | 0o4755, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFLNK, stat.S_IFIFO]
NUMBERS = [bytes([byte]) * size for byte in (0, 1, 0x7F, 0xFF) for size in (1, 2, 4, 8)]
MARKS = [b"PK\1\2", b"PK\3\4", b"PK\5\6", b"PK\6\6", b"PK\6\7", b"\1\0\x18\0", b"up"]


def a_name(chance):
    return "/".join(chance.choices(STEPS, k=chance.choice([1, 1, 1, 2, 3])))


def zipped(entries):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, mode, text in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr, info.compress_type = mode << 16 | 0x20, zipfile.ZIP_DEFLATED
            archive.writestr(info, text)
    return content.getvalue()


@pytest.fixture
def check(tmp_path):
    def check(content):
        shutil.rmtree(room := tmp_path / "room", ignore_errors=True)
        room.mkdir()
        (tmp_path / "zip").write_bytes(content)
        try:
            unpack(tmp_path / "zip", target := room / "out")
        except BadArchive:
            return False
        finally:
            assert {path.name for path in (*tmp_path.iterdir(), *room.iterdir())} <= {"room", "zip", "out"}
        for path in target.rglob("*"):
            assert path.resolve().is_relative_to(target.resolve())
            assert path.is_symlink() or path.is_dir() or (path.is_file() and not path.stat().st_mode & 0o7000)
        return True

    return check


def test_any_names_and_links(holds, check):
    def draw(chance):
        return [(a_name(chance) or "a", chance.choice(MODES), a_name(chance)) for _ in range(chance.randint(1, 4))]

    holds(lambda entries: check(zipped(entries)), draw, 400)


def test_any_damage(holds, check, monkeypatch):
    entries = [("a/b.py", 0, "text" * 50), ("c.sh", 0, "#!/bin/sh\r\n"), ("l", stat.S_IFLNK, "c.sh")]
    small = zipped(entries)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 30)  # so that its sizes and offsets have 64 bits
        large = zipped([(name, mode, text[:20]) for name, mode, text in entries])

    def draw(chance):
        whole, put = chance.choice([small, large]), chance.choice(NUMBERS)
        at = chance.randrange(len(whole) - len(put))
        return whole[:at] + put + whole[at + len(put) :] if chance.random() < 0.8 else mutated(chance, whole, MARKS)

    holds(check, draw, 600)
