import contextlib
import functools
import shutil
from importlib import metadata
from pathlib import Path

import flask
import pytest

from fissile.environments.conformance.server import Client
from fissile.environments.python.server.errors import LoadError
from fissile.environments.python.server.handlers.styles import Style, style_of
from fissile.environments.python.server.loading.importing import split_entry_point
from tests.support.environments import load_error, serving, start, write


@pytest.mark.parametrize(
    ("entry_point", "module", "name"),
    [("", "main", "main"), ("fn", "main", "fn"), ("a.b.fn", "a.b", "fn"), ("api:app", "api", "app")],
)
def test_entry_points(entry_point, module, name):
    assert split_entry_point(entry_point) == (module, name)


async def asynchronous(): ...


@pytest.mark.parametrize(
    ("handler", "style"),
    [
        (lambda: 0, Style.FLASK),
        (lambda name="x", *rest, **more: 0, Style.FLASK),
        (functools.wraps(lambda user: 0)(lambda: 0), Style.FLASK),
        (functools.wraps(lambda request: 0)(lambda *arguments: 0), Style.FASTAPI),
        (asynchronous, Style.FLASK_ASYNC),
        (lambda request: 0, Style.FASTAPI),
        (lambda ws, clients: 0, Style.WEBSOCKET),
        (lambda environ, start: 0, Style.WSGI),
        (flask.Flask("app"), Style.WSGI),
        (lambda scope, receive, send: 0, Style.ASGI),
    ],
)
def test_the_signature_gives_the_style(handler, style):
    assert style_of(handler) is style


def test_an_unknown_signature_is_refused():
    with pytest.raises(LoadError, match=r"cannot take \(a, b, c, d\)"):
        style_of(lambda a, b, c, d: 0)


def test_a_lone_file_from_windows_loads_whatever_module_the_entry_point_names():
    with serving("python", b"\xef\xbb\xbfdef hi():\r\n\treturn __name__\r\n", "some.where.hi") as server:
        assert server.call().text == "mod"


def test_a_lone_file_in_utf_16_loads():
    with serving("python", "def main():\r\n\treturn 'grüß'\r\n".encode("utf-16")) as server:
        assert server.call().text == "grüß"


def test_the_functions_modules_come_before_the_servers_but_after_the_standard_librarys():
    mine = ["server", "serve", "errors", "fissile", "httptools", "websockets", "requests"]
    files = {f"{name}.py": "WHOSE = 'mine'" for name in mine}
    files["json.py"] = "raise SystemExit('shadowed')"
    files["calendar.py"] = f"""
        import json, {", ".join(mine)}
        def main():
            return json.dumps([module.WHOSE for module in ({", ".join(mine)})])
    """
    with serving("python", files, "calendar.main") as server:
        assert server.call().json() == ["mine"] * len(mine)


def test_variables_that_python_reads_at_its_start_still_apply(tmp_path):
    write(tmp_path, {"extra.py": ""})
    code = "import extra, time\ndef main(): return time.strftime('%H', time.localtime(0))"
    with serving("python", code, variables={"TZ": "EAST-9", "PYTHONPATH": str(tmp_path)}) as server:
        assert server.call().text == "09"


@pytest.mark.parametrize("differs", [True, False])
def test_a_function_that_brings_flask_gets_its_own_if_the_version_differs(tmp_path, differs):
    (tmp_path / f"flask-{'0.1' if differs else metadata.version('flask')}.dist-info").mkdir()
    write(tmp_path, {"main.py": "import flask\ndef main(): return [flask.__file__, flask.request.path]"})
    shutil.copytree(Path(flask.__file__).parent, tmp_path / "flask")
    with serving("python", tmp_path) as server:
        file, path = server.call(target="/p").json()
    assert (Path(file).is_relative_to(tmp_path), path) == (differs, "/p")


FAILED_STARTUP = """
    import contextlib, starlette.applications
    @contextlib.asynccontextmanager
    async def lifespan(app):
        raise OSError("no database")
        yield
    app = starlette.applications.Starlette(lifespan=lifespan)
"""


@pytest.mark.parametrize(
    ("code", "kind", "message", "place"),
    [
        ("x = 1\ndef main(:\n", "SyntaxError", "invalid syntax", ("deployarchive", 2)),
        (
            {"main.py": "import lib.a", "lib/a.py": "import json\n\njson.loads('')"},
            "JSONDecodeError",
            "Expecting value",
            ("lib/a.py", 3),
        ),
        ("import sys\nsys.exit('bye')", "SystemExit", "bye", ("deployarchive", 2)),
        ("def main(): pass".encode("utf-16-le"), "LoadError", "save it as UTF-8", (None, None)),
        ("def hello(): pass", "LoadError", "no 'main'; set --entry to one of its candidates (hello)", (None, None)),
        ({"hello.py": ""}, "LoadError", "no module 'main' (it has hello.py)", (None, None)),
        (FAILED_STARTUP, "OSError", "no database", ("deployarchive", 4)),
    ],
)
def test_a_load_error_points_at_the_users_code(code, kind, message, place):
    error = load_error("python", code)
    assert (error["type"], (error.get("file"), error.get("line"))) == (kind, place)
    assert message in error["message"]
    assert (kind in error["traceback"]) == (kind != "LoadError")
    assert "importlib" not in error["traceback"]


def test_a_shared_worker_keeps_its_functions_modules_apart(tmp_path):
    def function(name, kind, version="1.0"):
        main = f"import helper\n{kind} main():\n    from lib.late import NAME\n    return helper.NAME + NAME"
        files = {"main.py": main, "helper.py": f"NAME = {name!r}", "lib/late.py": "from helper import NAME"}
        return write(tmp_path / name, {**files, f"dependency-{version}.dist-info/RECORD": ""})

    with start("python") as server, contextlib.closing(Client(server.calls)) as client:
        for name, kind in [("a", "def"), ("b", "async def"), ("c", "def")]:
            server.load(function(name, kind), uid=name, slots=1)
        clash = server.specialize(function("d", "def", version="2.0"), uid="d")
        assert "already holds dependency 1.0, not 2.0" in clash.json()["message"]

        for name in "cbabca":
            assert client.ask("POST", "/", b"x" * 100_000, {"X-Fission-Function-Uid": name}).text == name * 2
        assert client.ask("GET", "/", None, {"X-Fission-Function-Uid": "d"}).status == 404
