"""Code, secrets and configmaps on their way to the worker's folders."""

import base64
import hashlib
import http.server
import io
import os
import stat
import threading
import tracemalloc
import zipfile

import pytest

from fissile.agent import archive, files
from fissile.http import download
from fissile.protocol.agent import LoadFailed
from tests.support.agents import make_layout
from tests.support.proxy import make_request


class Link(str):
    pass


def zipped(entries, method=zipfile.ZIP_DEFLATED, mode=0):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as opened:
        for name, content in entries.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if isinstance(content, Link) else mode) << 16 | 0x20
            opened.writestr(info, content, method)
    return buffer.getvalue()


def tree(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def install(tmp_path):
    async def path_of(*source, **changes):
        return (await files.install(make_request(*source, **changes), make_layout(tmp_path), True))[0]

    return path_of


@pytest.mark.parametrize(
    ("entries", "entry_point", "expected"),
    [
        ({"main.py": "1", "lib/": "", "lib/a.py": "2"}, "", {"main.py": "1", "lib/a.py": "2"}),
        ({"main.py": "1"}, "", {"main.py": "1"}),
        ({}, "", {}),
        ({"./": "", "./main.py": "1"}, "", {"main.py": "1"}),
        ({"main.py": "1", "lib\\": "", "lib\\a.py": "2"}, "", {"main.py": "1", "lib/a.py": "2"}),
        ({"app/main.py": "1", "__MACOSX/app/._main.py": "x", ".DS_Store": "x"}, "", {"main.py": "1"}),
        ({"café.py": "1", "日本.py": "2"}, "", {"café.py": "1", "日本.py": "2"}),
        ({"app/": "", "app/api.py": "1"}, "api.main", {"api.py": "1"}),
        ({"app/api.py": "1"}, "app.api.main", {"app/api.py": "1"}),
        ({"app/api.js": "1"}, "app/api.handler", {"app/api.js": "1"}),
        ({"app/__init__.py": "1"}, "app.main", {"app/__init__.py": "1"}),
        ({"app/app.py": "1"}, "app.main", {"app.py": "1"}),
        ({"app/app/api.py": "1"}, "app.api.main", {"app/api.py": "1"}),
        ({"a/b": "1", "c/link": Link("../a/b")}, "", {"a/b": "1", "c/link": "1"}),
    ],
)
async def test_ordinary_archives(install, entries, entry_point, expected):
    assert tree(await install(zipped(entries), entry_point=entry_point)) == expected


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        *((one, True) for one in ("python app/run.py", "gunicorn app.run:app", "cd app && ./go", "serve ./app")),
        *((one, True) for one in ("http.server --directory app", "serve --root='app' -v", "python -m app")),
        *((one, False) for one in ("python run.py", "./my-app.sh", "gunicorn run:app", "npm run app", "x --app y")),
    ],
)
async def test_a_command_may_name_the_one_folder(install, command, kept):
    assert list(tree(await install(zipped({"app/run.py": "1"}), command=command))) == ["app/" * kept + "run.py"]


async def test_code_is_writable_for_a_runtime_that_is_another_user(tmp_path):
    request = make_request(zipped({"a/b/c": "1", "d": "2"}))
    code, _ = await files.install(request, make_layout(tmp_path, is_other_user=True), False)
    assert [path.stat().st_mode & 0o666 for path in (code, *code.rglob("*"))] == [0o666] * 5


async def test_names_as_macos_writes_them(install):
    decomposed = "cafe\u0301".encode()
    assert tree(await install(zipped({"XXXXXX": "1"}).replace(b"XXXXXX", decomposed))) == {"caf\u00e9": "1"}


async def test_scripts_from_windows_run(install):
    entries = {"build.sh": "\ufeffecho\r\n", "run": "#!/bin/sh\r\necho\r\n", "tool": "\x7fELF\r\n", "a.csv": "a\r\n"}
    root = await install(zipped(entries))
    assert {name: ((root / name).read_bytes(), (root / name).stat().st_mode & 0o7777) for name in entries} == {
        "build.sh": (b"echo\n", 0o755),
        "run": (b"#!/bin/sh\necho\n", 0o755),
        "tool": (b"\x7fELF\r\n", 0o755),
        "a.csv": (b"a\r\n", 0o644),
    }


async def test_a_run_bit_is_kept_and_setuid_is_not(install):
    assert ((await install(zipped({"a": "1"}, mode=0o4700))) / "a").stat().st_mode & 0o7777 == 0o755


async def test_keep_archive_leaves_the_zip(install):
    content = zipped({"a": "1"})
    assert (await install(content, keep_archive=True)).read_bytes() == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((zipped({name: "x"}), "outside") for name in ("../x", "a/../../x", "..\\x", "/x", "C:\\x")),
        *((zipped({"a": "1", "l": Link(to)}), "leaves") for to in ("..", "/", "../unpacked/a", "l")),
        (zipped({"d/up": Link(".."), "l": Link("d/up/..")}), "leaves"),
        (zipped({"a": "1", "l": Link(".."), "l/x": "x"}), "both as a folder"),
        (zipped({"a": "1", "a/b": "2"}), "both as a folder"),
        (zipped({"n" * 300: "1"}), "too long"),
        (zipped({"a": "1", "l": Link("")}), "leads nowhere"),
        (zipped({"a/" * 101 + "b": "1"}), "deep"),
        (zipped({"a": "1"}, zipfile.ZIP_BZIP2), "deflate"),
        (zipped({"a": "1"})[:-30], "damaged"),
        (zipped({"a": "content"}, zipfile.ZIP_STORED).replace(b"content", b"CONTENT"), "damaged"),
        (zipped({str(number): "" for number in range(11)}), "more than 10 files"),
        (zipped({"a": "0" * 600, "b": "0" * 600}), "the limit is 1000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_archive_is_refused_and_leaves_nothing(install, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(archive, "MAX_FILES", 10)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LoadFailed, match=f"BadArchive.*{cause}"):
        await install(content)
    assert list(tmp_path.rglob("*")) == [tmp_path / "userfunc"]


async def test_values_land_at_fissions_paths(install, tmp_path):
    values = {"db": {"user": base64.b64encode(b"me").decode(), ".dotted": ""}}
    await install("code", secrets=values, configmaps={"app": values["db"]})
    assert tree(tmp_path) == {
        "userfunc/deployarchive": "code",
        "secrets/team/db/user": "me",
        "secrets/team/db/.dotted": "",
        "configs/team/app/user": "me",
        "configs/team/app/.dotted": "",
    }


@pytest.mark.parametrize("secrets", [{"..": {"a": ""}}, {"db": {"../a": ""}}])
async def test_a_name_cannot_leave_its_folder(install, tmp_path, secrets):
    with pytest.raises(LoadFailed, match="BadName"):
        await install("code", secrets=secrets)
    assert not tree(tmp_path)


async def test_a_planted_link_is_not_followed(install, tmp_path):
    for folder in ("secrets", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "secrets/team").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(LoadFailed):
        await install("code", secrets={"db": {"a": ""}})
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.fixture
def site(monkeypatch):
    """Answers each request with the next of `site.replies`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.wfile.write(server.replies.pop(0))

    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def reply(body=b"", status=200, length=None, more=b""):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%b\r\n%b" % (status, length or len(body), more, body)


async def test_a_download_is_retried_redirected_checked_and_unpacked_in_flat_memory(install, site):
    data = os.urandom(20_000_000)
    content = zipped({"data": data}, zipfile.ZIP_STORED)
    site.replies = [
        reply(status=503),
        reply(b"cut", length=9),
        reply(status=302, more=b"Location: /b\r\n"),
        reply(content),
    ]
    code = {"url": f"http://me:pw@{site.host}/é a?sig=1", "sha256": hashlib.sha256(content).hexdigest().upper()}
    tracemalloc.start()
    try:
        root = await install(code=code)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert (root / "data").read_bytes() == data
    assert site.seen[-2:] == [("/%C3%A9%20a?sig=1", "Basic bWU6cHc="), ("/b", None)]


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([reply(b"other")], "ChecksumMismatch"),
        ([reply(status=404)], "answered 404"),
        ([reply(status=500)] * 3, "answered 500"),
        ([b""] * 3, "closed connection"),
        ([reply(b"cut", length=9)] * 3, "broke off after 3 bytes"),
        ([reply(length=download.MAX_BYTES + 1)], "larger than the limit"),
    ],
)
async def test_a_failed_download_says_why_and_shows_no_credential(install, site, tmp_path, replies, cause):
    site.replies = list(replies)
    with pytest.raises(LoadFailed, match=cause) as failed:
        await install(code={"url": f"http://me:hush@{site.host}/a?sig=hush", "sha256": "0" * 64})
    assert "hush" not in str(failed.value)
    assert (site.replies, tree(tmp_path)) == ([], {})


async def test_a_url_cannot_name_a_local_file(install, tmp_path):
    (tmp_path / "private").write_text("x")
    with pytest.raises(LoadFailed, match="not an http"):
        await install(code={"url": (tmp_path / "private").as_uri()})


async def test_a_literal_is_checked_too(install):
    with pytest.raises(LoadFailed, match="ChecksumMismatch"):
        await install(code={"literal": "YQ==", "sha256": "0" * 64})
