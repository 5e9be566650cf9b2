import os
import random
import zipfile
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.client.packaging import packing
from fissile.client.packaging.packing import pack_globs, pack_project


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def names(packed):
    return zipfile.ZipFile(packed.rewound()).namelist()


def test_only_names_contents_and_the_run_bit_decide_the_bytes(tmp_path):
    first = tree(tmp_path / "a", {"main.py": "1", "lib/x.py": "2"})
    second = tree(tmp_path / "b", {"lib/x.py": "2", "main.py": "1"})
    os.utime(second / "main.py", (1, 1))
    (second / "main.py").chmod(0o600)
    assert pack_project(first).sha256 == pack_project(second).sha256
    (second / "main.py").chmod(0o700)
    assert pack_project(first).sha256 != pack_project(second).sha256
    assert zipfile.ZipFile(pack_project(second).rewound()).getinfo("main.py").external_attr >> 16 == 0o100755


def test_it_compresses_only_what_would_not_fit_inline(tmp_path):
    for size, method in ((262_000, zipfile.ZIP_STORED), (262_100, zipfile.ZIP_DEFLATED)):
        packed = pack_project(tree(tmp_path, {"main.py": "#" * size}))
        assert zipfile.ZipFile(packed.rewound()).getinfo("main.py").compress_type == method
        assert packed.size <= packing.MAX_LITERAL_BYTES


def test_a_project_leaves_out_secrets_tools_and_what_git_would(tmp_path):
    kept = ["a.py", "keep.log", "sub/b.py", "sub/build", "sub/mine.log", "vendor/v.py"]
    dropped = [
        ".env",
        ".env.prod",
        ".git/config",
        ".venv/x",
        "sub/.env",
        "__pycache__/a.pyc",
        "x.log",
        "build/o",
        "sub/t",
    ]
    tree(tmp_path, dict.fromkeys(kept + dropped, "x"))
    rules = "*.log\r\n!keep.log\r\nbuild/\r\n!.env\r\nvendor\r\n".encode("utf-16")
    tree(tmp_path, {".gitignore": rules, ".fissileignore": "!vendor", "sub/.gitignore": "!mine.log\n/t\n"})
    (tmp_path / ".#a.py").symlink_to("an editor's lock")
    os.mkfifo(tmp_path / "pipe")
    assert names(pack_project(tmp_path)) == kept


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["src"], ["src/.rc", "src/a.py", "src/lib/b.py"]),
        (["src/*"], [".rc", "a.py", "lib/b.py"]),
        (["src/a.py"], ["a.py"]),
        (["src/a.py", "src/?.py"], ["a.py"]),
        (["[id].py"], ["[id].py"]),
    ],
)
def test_each_match_lands_at_the_root(tmp_path, patterns, expected):
    tree(tmp_path, dict.fromkeys(["src/a.py", "src/.rc", "src/lib/b.py", "[id].py"], "x"))
    assert names(pack_globs(patterns, tmp_path)) == expected


def test_a_single_zip_is_sent_as_it_is(tmp_path):
    content = pack_project(tree(tmp_path / "in", {"a": random.Random(1).randbytes(99)})).rewound().read()
    assert pack_globs(["app.jar"], tree(tmp_path, {"app.jar": content})).rewound().read() == content


def test_what_cannot_be_packed_is_named(tmp_path, monkeypatch):
    tree(tmp_path, {"a/x.py": "1", "b/x.py": "22", "empty.py": "", "bare/.env": "x"})
    (tmp_path / "a" / "up").symlink_to(tmp_path / "a")
    for pack, message in [
        (lambda: pack_globs(["*/x.py"], tmp_path), "would both be 'x.py'"),
        (lambda: pack_project(tmp_path / "a"), "links to a folder above itself"),
        (lambda: pack_project(tmp_path / "empty.py"), "is empty"),
        (lambda: pack_project(tmp_path / "bare"), "has no file to send"),
        (lambda: pack_project(Path(os.devnull)), "is not a regular file"),
    ]:
        with pytest.raises(UserError, match=message):
            pack()
    for limit, value, message in (("packing.MAX_BYTES", 1, "the most is"), ("members.MAX_FILES", 0, "over 0 files")):
        monkeypatch.setattr(f"fissile.client.packaging.{limit}", value)
        with pytest.raises(UserError, match=message):
            pack_project(tmp_path / "b")
