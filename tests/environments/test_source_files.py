"""Source code as editors save it, alone or in a zip: it gives the same answer, or its load says what is wrong."""

import codecs
import zipfile

import pytest

from fissile.agent.archive import unpack
from tests.support.environments import start, write

SOURCES = {
    "bash": "#!/bin/bash\n# A comment\nif true; then\nprintf grüß\nfi\n",
    "node": "#!/usr/bin/env node\n// A comment\nmodule.exports = () => ({ status: 200, body: 'grüß' });\n",
    "ruby": "# A comment\ndef handler\n'grüß'\nend\n",
    "php": "<?php\n// A comment\ndeclare(strict_types=1);\necho 'grüß';\n",
}
FORMS = {
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "mixed": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").replace("\r\n", "\n", 1).encode(),
}
LANGUAGES = [pytest.param(name, marks=[] if name == "bash" else [pytest.mark.full]) for name in SOURCES]


@pytest.mark.parametrize("form", ["utf-16", *(pytest.param(name, marks=pytest.mark.long) for name in list(FORMS)[1:])])
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_lone_file(language, form):
    with start(language) as server:
        unmarked = server.specialize(write(server.folder / "unmarked", SOURCES[language].encode("utf-16-le")))
        assert (unmarked.status, "as UTF-8" in unmarked.json()["message"]) == (500, True)
        server.load(write(server.folder / "deployarchive", FORMS[form](SOURCES[language])))
        assert server.call().text == "grüß"


@pytest.mark.full
def test_node_refuses_another_encoding_outside_comments():
    with start("node") as server:
        error = server.specialize(write(server.folder / "a", SOURCES["node"].encode("cp1252"))).json()
        assert error["message"] == "line 3 of a is not UTF-8 text; save the file as UTF-8"
        server.load(write(server.folder / "b", "module.exports = () => {}; // grüß".encode("cp1252")))


def test_the_source_files_of_a_zip(tmp_path):
    shell = SOURCES["bash"].encode()
    files = {
        **{f"{name}.sh": (form(SOURCES["bash"]), shell) for name, form in FORMS.items()},
        **{name: (form(SOURCES["bash"]), shell) for name, form in FORMS.items()},
        **{f"lib/a.{end}": ("ü\r\n".encode("utf-16"), "ü\r\n".encode()) for end in ("js", "rb", "php", "go", "py")},
        "package.json": ("{}".encode("utf-16"), b"{}"),
        "mac.bash": (b"a\rb\r", b"a\nb\n"),
        "marked.php": (codecs.BOM_UTF8 + b"<?php\r\n", b"<?php\r\n"),
    }
    kept = {
        "data.csv": "ü\r\n".encode("utf-16"),
        "marked.csv": codecs.BOM_UTF8 + b"a\r\n",
        "payload.sh": b"#!/bin/sh\nexit\n\0\r\n",
        "damaged.js": b"\xff\xfe\x00\xd8",
        "tool": b"#!/usr/bin/perl\nprint '\r\n'",
    }
    files |= {name: (content, content) for name, content in kept.items()}
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        for name, (saved, _) in files.items():
            archive.writestr(name, saved)
    unpack(tmp_path / "zip", tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == {n: f[1] for n, f in files.items()}
