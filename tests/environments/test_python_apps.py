"""What an app gets from the Python server: its address, its folder, its log, and an orderly stop."""

import contextlib
import functools
import http.client
import json
import signal
import sys
from urllib.parse import unquote

import pytest

from fissile.environments.python.server.errors import LoadError
from fissile.environments.python.server.handlers.forwarded import split_host
from fissile.environments.python.server.handlers.styles import Style, style_of
from fissile.environments.python.server.loading.importing import split_entry_point
from fissile.environments.python.server.loading.layout import import_roots
from tests.support.environments import serving, start, websocket, write
from tests.support.waiting import wait_for

FORWARDED = {
    "Host": "shop.test:8443",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-For": "203.0.113.9, 10.0.0.1",
    "X-Forwarded-Prefix": "/caf%C3%A9",
}


def background(server):
    return sorted(server.control_request("GET", "/running").json()["background"])


@pytest.mark.parametrize(
    ("host", "is_secure", "parts"),
    [
        ("a:81", False, ("a", 81)),
        ("a", True, ("a", 443)),
        ("[::1]", False, ("[::1]", 80)),
        ("[::1]:9", True, ("[::1]", 9)),
    ],
)
def test_a_host_has_a_name_and_a_port(host, is_secure, parts):
    assert split_host(host, is_secure) == parts


def test_an_entry_point_may_call_a_factory_without_arguments():
    assert split_entry_point("site/shop.web:create_app()") == ("shop.web", "create_app()")
    with pytest.raises(LoadError, match=r"set --entry to shop:create_app\(\)"):
        split_entry_point("shop:create_app('a.b')")


@pytest.mark.parametrize(
    ("files", "module", "roots"),
    [
        (["main.py", "src/requests.py"], "main", ["."]),
        (["src/shop/web.py"], "shop.web", [".", "src"]),
        (["src/shop/web.py", "shop/notes.txt"], "shop.web", [".", "src"]),
        (["src/main.py", "src/redis.py"], "src.main", ["."]),
        (["main.py", "shop.pth", "lib/shop.py"], "main", [".", "lib"]),
    ],
)
def test_imports_start_from_the_folders_that_the_project_needs(tmp_path, files, module, roots):
    write(tmp_path, dict.fromkeys(files, "# a comment\nimport os\nlib\nmissing\n"))
    assert import_roots(tmp_path, tmp_path, module) == [tmp_path / root for root in roots]


async def wrapped(*arguments): ...


def given_a_database(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments, database=0))


@pytest.mark.parametrize(
    ("handler", "declared", "outcome"),
    [
        (lambda a, b: 0, "app", Style.WSGI),
        (lambda *arguments: 0, "app", Style.WSGI),
        (wrapped, "app", Style.ASGI),
        (lambda event, context=None: 0, "lambda-v1", Style.LAMBDA),
        (lambda sock, peers: 0, "", Style.WEBSOCKET),
        (lambda ws, ctx: 0, "", Style.WEBSOCKET),
        (lambda event, context: 0, "", "--style lambda"),
        (lambda event, context=None: 0, "", "--style lambda"),
        (lambda e, _ctx: 0, "app", "--style lambda"),
        (lambda ctx, data=None: 0, "", "func.yaml"),
        (lambda request, response: 0, "", "cannot take"),
        (lambda: 0, "app", r"end --entry with \(\) if it is a factory"),
        (lambda request: 0, "app", "--style handler"),
        (lambda event: 0, "lambda", r"with \(event, context\)"),
        (wrapped, "lambda", "a plain def"),
        (lambda *, key: 0, "", "argument 'key'"),
        (given_a_database(lambda *, database: 0), "", Style.FLASK),
        (given_a_database(lambda event, context, database: 0), "lambda", Style.LAMBDA),
        (lambda event, context, database: 0, "lambda", r"with \(event, context\)"),
    ],
)
def test_what_cannot_be_called_in_its_style_is_refused(handler, declared, outcome):
    if isinstance(outcome, Style):
        assert style_of(handler, declared) is outcome
    else:
        with pytest.raises(LoadError, match=outcome):
            style_of(handler, declared)


def test_a_load_error_names_the_users_file_or_the_candidates():
    with start("python") as server:
        code = "from flask import Flask, request\nweb = Flask('a')\ndef main(event, context): pass"
        error = server.specialize(write(server.folder / "user", code)).json()
        assert "--style lambda" in error["message"]
        assert "candidates (web, main)" in error["message"]

        error = server.specialize(write(server.folder / "user", "x = 0\n1 / x"), filename="rates.py").json()
        assert (error["file"], error["line"]) == ("rates.py", 2)
        assert 'Traceback (most recent call last):\n  File "rates.py", line 2, in <module>\n    1 / x' in server.log


def test_a_wsgi_factory_has_its_address_folder_and_log():
    files = {
        "site/rates.txt": "7",
        "site/src/shop/__init__.py": """
            import logging, flask, library
            assert not flask.has_app_context()

            def create_app():
                app = flask.Flask(__name__)

                @app.get("/cart/")
                def cart():
                    logging.info("one"), logging.getLogger("other").info("two"), app.logger.info("three")
                    library.chat()
                    return [flask.url_for("cart", _external=True), flask.request.remote_addr, open("rates.txt").read()]

                @app.get("/fail")
                def fail():
                    logging.basicConfig(format="own %(message)s")
                    logging.info("four"), logging.exception("five"), library.chat()
                    raise ValueError

                app.run()
                return app
        """,
        "library.py": "import logging\ndef chat(): logging.getLogger('library').info('token')",
        "library-1.dist-info/RECORD": "library.py,,",
    }
    with serving("python", files, "site/shop:create_app()", style="app") as server:
        cart = "https://shop.test:8443/caf%C3%A9/cart/"
        assert server.call(target="/cart/", headers=FORWARDED).json() == [unquote(cart), "203.0.113.9", "7"]
        assert server.call(target="/cart", headers=FORWARDED).headers["Location"] == cart
        assert [server.log.count(word) for word in ("one", "two", "three")] == [1, 1, 1]
        assert server.call(target="/fail").status == 500
        assert "own four\nown five\nNoneType: None\n" in server.log
        assert "token" not in server.log
        assert 'File "site/src/shop/__init__.py", line 17, in fail' in server.log


def test_a_starlette_app_has_its_address_in_routes_mounts_and_websockets():
    files = {
        "static/a.css": "teal",
        "main.py": """
            from starlette.applications import Starlette
            from starlette.responses import JSONResponse
            from starlette.routing import Mount, Route, WebSocketRoute
            from starlette.staticfiles import StaticFiles

            async def cart(request):
                return JSONResponse([str(request.url_for("static", path="a.css")), request.client.host])

            async def talk(ws):
                await ws.accept()
                await ws.send_json([str(ws.url), ws.client.host])

            static = Mount("/static", StaticFiles(directory="static"), name="static")
            app = Starlette(routes=[Route("/", cart), Route("/shop/", cart), WebSocketRoute("/ws", talk), static])
        """,
    }
    headers = FORWARDED | {"X-Forwarded-Prefix": "/shop"}
    with serving("python", files, style="app") as server:
        for path in ("/", "/shop/"):
            seen = server.call(target=path, headers=headers).json()
            assert seen == ["https://shop.test:8443/shop/static/a.css", "203.0.113.9"]
        assert server.call(target="/static/a.css", headers=headers).text == "teal"
        assert server.call(target="/shop", headers=headers).headers["Location"] == "https://shop.test:8443/shop/shop/"
        del headers["Host"]
        with websocket(server, "/ws", additional_headers=headers) as ws:
            assert json.loads(ws.recv(60)) == ["wss://function/shop/ws", "203.0.113.9"]


@pytest.mark.parametrize("declared", ["", pytest.param("/api", marks=pytest.mark.long)])
def test_fastapis_middleware_guards_the_paths_that_its_routes_have(declared):
    code = f"""
        import fastapi
        app = fastapi.FastAPI(root_path={declared!r})
        app.get("/{{page}}")(lambda page: page)

        @app.middleware("http")
        async def guard(request, call_next):
            return fastapi.Response(status_code=401) if request.url.path == "/admin" else await call_next(request)
    """
    with serving("python", code, style="app") as server:
        assert [server.call(target=path, headers=FORWARDED).status for path in ("/admin", "/cart")] == [401, 200]


def test_a_bare_asgi_app_routes_by_the_path_after_its_mount():
    code = """
        async def app(scope, receive, send):
            assert scope["type"] == "http"
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": "{root_path} {path} {server}".format(**scope).encode()})
    """
    with serving("python", code, style="app") as server:
        assert server.call(target="/cart", headers=FORWARDED).text == "/café /cart ('shop.test', 8443)"


WORKING = """
    import asyncio, atexit, contextlib, signal, threading
    from concurrent.futures import ThreadPoolExecutor
    from starlette.applications import Starlette
    from starlette.background import BackgroundTask
    from starlette.responses import Response
    from starlette.routing import Route

    go, pool = threading.Event(), ThreadPoolExecutor()
    threading.Thread(target=threading.Event().wait).start()
    atexit.register(print, "at exit")
    signal.signal(signal.SIGTERM, lambda *_: print("own handler"))

    @contextlib.asynccontextmanager
    async def lifespan(app):
        forever = asyncio.create_task(asyncio.Event().wait())
        yield
        print("lifespan over")

    def mail():
        go.wait()

    async def notify():
        await asyncio.to_thread(mail)

    async def begin(request):
        go.clear()
        threading.Thread(target=mail, name="mailer", daemon=True).start()
        pool.submit(mail)
        asyncio.create_task(notify())
        return Response(background=BackgroundTask(mail))

    async def end(request):
        go.set()
        return Response()

    app = Starlette(routes=[Route("/begin", begin), Route("/end", end)], lifespan=lifespan)
"""


def test_work_that_a_call_started_is_listed_until_it_ends_and_logged_if_it_is_cut():
    work = ["job mail", "job mail", "task notify", "the tasks after GET /begin", "thread mailer"]
    with serving("python", WORKING, style="app") as server:
        assert background(server) == []
        server.call(target="/begin?key=private", headers={"Fissile-Agent": "t1"})
        wait_for(lambda: background(server) == work)
        assert server.control_request("GET", "/running").json()["calls"] == []
        server.call(target="/end")
        wait_for(lambda: background(server) == [])

        server.call(target="/begin", headers={"X-Fission-Request-Id": "r7"})
        wait_for(lambda: background(server) == work)
        server.process.terminate()
        assert server.process.wait(60) == 0
        first, *cuts, shutdown, last = server.log.splitlines()
    assert (first, shutdown, last) == ("own handler", "lifespan over", "at exit")
    assert sorted(cuts) == [f"background work was cut, as the worker is stopping: {n} fissile_request=r7" for n in work]


def test_the_codes_own_handler_is_no_part_of_the_call_that_it_interrupts():
    code = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: print("own handler"))
        async def main():
            signal.raise_signal(signal.SIGTERM)
    """
    with serving("python", code) as server:
        with contextlib.suppress(http.client.HTTPException, ConnectionError):
            server.call(headers={"X-Fission-Request-Id": "r7"})
        assert (server.process.wait(60), server.log.splitlines()[0]) == (0, "own handler")


def test_a_thread_that_the_codes_own_handler_tells_to_stop_ends_its_work():
    code = """
        import signal, threading
        told = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: told.set())
        threading.Thread(target=lambda: (told.wait(), threading.Event().wait(0.2), print("saved"))).start()
        def main(): ...
    """
    with serving("python", code) as server:
        server.process.terminate()
        assert (server.process.wait(60), server.log) == (0, "saved\n")


@pytest.mark.parametrize(
    ("shutdown", "logged"), [("await asyncio.Event().wait()", "shutdown was cut"), ("1 / 0", "ZeroDivisionError")]
)
def test_exit_hooks_run_after_a_lifespan_that_does_not_end_well(shutdown, logged):
    code = f"""
        import asyncio, atexit, sys
        sys.modules["_fissile_server.functions"].SHUTDOWN_SECONDS = {0.1 if "wait" in shutdown else 60}
        atexit.register(print, "at exit")
        async def app(scope, receive, send):
            await receive()
            await send({{"type": "lifespan.startup.complete"}})
            await receive()
            {shutdown}
    """
    with serving("python", code, style="app") as server:
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert logged in server.log
        assert server.log.endswith("at exit\n")


@pytest.mark.parametrize("can_split", [True, False] if sys.platform == "linux" else [False])
def test_a_shared_workers_functions_never_get_each_others_folder(can_split):
    code = "import pathlib\n{} main(): return [file.read_text() for file in pathlib.Path().glob('name.txt')]"
    with start("python") as server:
        if not can_split:
            forbid = "import sys\nsys.modules['_fissile_server.isolation.folders']._split_off = bool\nmain = lambda: ''"
            server.load(write(server.folder / "first" / "user", forbid), uid="first")
        for name, kind in [("a", "def"), ("b", "async def"), ("c", "def")]:
            server.load(write(server.folder / name, {"main.py": code.format(kind), "name.txt": name}), uid=name)
        seen = [server.call(headers={"X-Fission-Function-Uid": name}).json() for name in "abca"]
    assert seen == [[name] * can_split for name in "abca"]


@pytest.mark.long
def test_a_shared_workers_lone_files_have_a_folder_and_a_source_each():
    with start("python") as server:
        for name in "ab":
            code = f"open('kept', 'w').write({name!r})\ndef main(): raise ValueError(open('kept').read())  # of {name}"
            server.load(write(server.folder / name, code), uid=name, filename="hello.py")
        assert server.call(headers={"X-Fission-Function-Uid": "a"}).status == 500
        assert 'File "hello.py", line 2' in server.log
        assert ("# of a" in server.log, "ValueError: a" in server.log) == (True, True)


def test_a_command_replaces_the_server_with_the_projects_paths_and_default_signals():
    files = {
        "shop.pth": "src",
        "src/shop.py": "import os; print(os.environ['COLOUR'], open('rates.txt').read(), flush=True)",
        "rates.txt": "7",
        ".fissile/bin/serve": "#!/usr/bin/env python3\nimport shop",
    }
    with start("python") as server:
        code = write(server.folder / "code", files)
        (code / ".fissile/bin/serve").chmod(0o755)
        asked = {"filepath": str(code), "variables": {"COLOUR": "teal"}}
        assert "no program 'absent'" in server.control_request("POST", "/exec", asked | {"argv": ["absent"]}).text
        assert (
            server.control_request("POST", "/exec", asked | {"argv": ["sh", "-c", "serve; kill -PIPE $$"]}).status
            == 200
        )
        assert server.process.wait(60) == -signal.SIGPIPE
        assert (server.log, list(server.folder.glob("*.sock"))) == ("teal 7\n", [])


def test_neither_a_function_nor_its_child_finds_the_nodes_own_packages():
    code = """
        import importlib.util, subprocess, sys
        def main():
            child = subprocess.run([sys.executable, "-c", "import yaml"], stderr=subprocess.PIPE, text=True)
            return [name for name in ("yaml", "fissile", "requests") if importlib.util.find_spec(name)] + [child.stderr]
    """
    with serving("python", code) as server:
        *found, complaint = server.call().json()
    assert (found, "No module named 'yaml'" in complaint) == (["requests"], True)
