"""Whatever a function pins, and whatever it calls its modules, the server's own libraries keep working."""

import random
import shutil

import pytest
from packaging.specifiers import SpecifierSet

from fissile.environments.python.server.loading.pins import allows, clashes
from tests.support.environments import serving, websocket, write
from tests.support.libraries import install


def test_a_requirement_is_read_as_packaging_reads_it():
    chance = random.Random(1)

    def version():
        return ".".join(str(chance.choice([0, 1, 2, 10])) for _ in range(chance.randint(1, 3)))

    def clause():
        sign = chance.choice(["<", "<=", "==", "!=", ">=", ">"])
        return sign + version() + chance.choice(["", ".*"] if sign in ("==", "!=") else [""])

    for _ in range(500):
        specifier, given = ",".join(clause() for _ in range(chance.randrange(3))), version()
        assert allows(specifier, given) == SpecifierSet(specifier).contains(given), (specifier, given)


@pytest.mark.parametrize(
    ("brought", "clashing"),
    [
        ({"model": "2.1", "core": "7"}, set()),
        ({"model": "1.9"}, {"model"}),
        ({"model": "1.9", "core": "7"}, {"model", "core"}),
        ({"model": "1.9", "web": "0.5"}, set()),
        ({"core": ""}, {"core"}),
    ],
)
def test_only_the_needs_of_libraries_in_use_clash(brought, clashing):
    assert clashes({"web": [("model", ">=2")], "model": [("core", "==8")]}, brought, set()) == clashing


STYLES = {
    "def": "def main(): return 'ok'",
    "async def": "async def main(): return 'ok'",
    "request": "def main(request): return 'ok'",
    "websocket": "def main(ws, clients): ws.send('ok')",
    "wsgi": "def main(environ, start): start('200 OK', []); return [b'ok']",
    "asgi": "async def main(scope, receive, send):\n"
    "    assert scope['type'] == 'websocket'\n"
    "    await send({'type': 'websocket.accept'})\n"
    "    await send({'type': 'websocket.send', 'text': 'ok'})",
}
OURS = "flask werkzeug jinja2 click blinker fastapi starlette pydantic anyio typing_extensions websockets httptools"


def reply(folder, style, code, **fields):
    with serving("python", write(folder, {"main.py": code}), style="app" * style.endswith("sgi"), **fields) as server:
        if style in ("websocket", "asgi"):
            with websocket(server) as ws:
                return ws.recv(60)
        return server.call().text.strip('"')


@pytest.mark.parametrize("style", [pytest.param(s, marks=[pytest.mark.long] * (s != "def")) for s in STYLES])
def test_own_modules_may_have_the_names_of_our_libraries(tmp_path, style):
    write(tmp_path, {f"{name}.py": "WHOSE = 'mine'" for name in OURS.split()})
    code = f"assert all(__import__(name).WHOSE for name in {OURS.split()})\n{STYLES[style]}"
    assert reply(tmp_path, style, code) == "ok"


PINS = [
    "click==7.1.2 pydantic==1.10.15 websockets==10.4 httptools==0.5.0 typing-extensions==4.2.0",
    "werkzeug==1.0.1 jinja2==2.11.3 markupsafe==2.0.1 itsdangerous==1.1.0 starlette==0.19.1 anyio==3.6.2",
    "flask==1.1.4 markupsafe==2.0.1 fastapi==0.95.2",
    "flask==2.0.3 pydantic==2.5.3",  # This Flask cannot be imported with the Werkzeug that it gets.
]


@pytest.mark.long
@pytest.mark.parametrize("pins", PINS)
def test_every_style_runs_under_old_pins(tmp_path, pins):
    install(tmp_path, *pins.split())
    library = pins.split()[-1].partition("=")[0].replace("-", "_")
    for style, code in STYLES.items():
        own = f"import {library}\nassert {library}.__file__.startswith({str(tmp_path)!r})\n"
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        assert reply(tmp_path, style, own + code) == "ok", style


MODEL = "import pydantic\nclass Book(pydantic.BaseModel):\n    pages: int\ndef main(request): return Book(pages='7')"
STARLETTE = """
    from starlette import exceptions, responses
    def main(request):
        if request.url.query:
            raise exceptions.HTTPException(418)
        return responses.PlainTextResponse("tea", 201)
"""
WERKZEUG = """
    from flask import request
    from werkzeug import exceptions, wrappers
    def main():
        return exceptions.abort(418) if request.query_string else wrappers.Response("tea", 201)
"""
FASTAPI = "import click, fastapi\napp = fastapi.FastAPI()\napp.get('/')(lambda: click.__version__)"
OLD_MOUNT = """
    import fastapi
    app, inner = fastapi.FastAPI(), fastapi.FastAPI()
    app.mount("/", inner)
    @inner.get("/")
    def home(request: fastapi.Request):
        return request.url.path
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("pins", "code", "style", "replies"),
    [
        ("pydantic==1.10.15", MODEL, "", [(200, '{"pages":7}'), 200]),
        ("pydantic==2.5.3", MODEL, "", [(200, '{"pages":7}'), 200]),
        ("starlette==0.27.0", STARLETTE, "", [(201, "tea"), 418]),
        ("werkzeug==2.0.3", WERKZEUG, "", [(201, "tea"), 418]),
        ("click==7.1.2 pydantic==1.10.15", FASTAPI, "app", [(200, '"7.1.2"'), 200]),
        ("fastapi==0.95.2", OLD_MOUNT, "app", [(200, '"/shop/"'), 200]),
    ],
)
def test_what_a_function_makes_with_its_own_versions_is_understood(tmp_path, pins, code, style, replies):
    with serving("python", write(install(tmp_path, *pins.split()), {"main.py": code}), style=style) as server:
        plain = server.call(headers={"X-Forwarded-Prefix": "/shop"})
        assert [(plain.status, plain.text), server.call(target="/?fail").status] == replies, server.log
