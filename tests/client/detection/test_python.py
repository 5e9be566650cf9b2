import pytest

from fissile.base.errors import UserError
from fissile.client.deploy.projects import Choices, examine
from fissile.client.deploy.urls import why_refused
from tests.client.detection.helpers import chosen, folder

HANDLER = "def main():\n    return 'hi'\n"
FLASK = "from flask import Flask\napp = Flask(__name__)\n"
FASTAPI = "from fastapi import FastAPI\napp = FastAPI()\n"
FACTORY = "from flask import Flask\ndef create_app(config=None):\n    app = Flask(__name__)\n    return app\n"
GUARD = "if __name__ == '__main__':\n    main()\n"
STUB = "def main():\n    print('Hello from shop!')\n" + GUARD
LAMBDA = "def lambda_handler(event, context):\n    return {'statusCode': 200}\n"
POWERTOOLS = "from aws_lambda_powertools.event_handler import KIND\napp = KIND()\n" + LAMBDA
WSGI = "from django.core.wsgi import get_wsgi_application\napplication = get_wsgi_application()\n"
SETTINGS = "WSGI_APPLICATION = 'shop.wsgi.application'\n"


def django(root="", settings="shop.settings"):
    manage = f"import os\ndef main():\n    os.environ.setdefault('DJANGO_SETTINGS_MODULE', '{settings}')\n{GUARD}"
    files = {"manage.py": manage, "shop/__init__.py": "", "shop/settings.py": SETTINGS, "shop/wsgi.py": WSGI}
    return {root + name: text for name, text in (files | {"shop/asgi.py": WSGI.replace("wsgi", "asgi")}).items()}


LAYOUTS = {
    "a handler": ({"main.py": HANDLER}, "handler"),
    "a handler that its module tries": ({"main.py": HANDLER + GUARD}, "handler"),
    "a handler beside an app in its module": ({"main.py": FLASK + HANDLER}, "handler"),
    "a handler beside an app's module": ({"main.py": HANDLER, "local.py": FLASK}, "handler"),
    "a handler beside manage.py": (django() | {"main.py": HANDLER}, "handler"),
    "an imported handler": ({"main.py": "from work import run as main", "work.py": "def run(): return 1"}, "handler"),
    "a decorated handler": ({"main.py": "import lib\nmain = lib.traced(lambda: 'hi')"}, "handler"),
    "the only function": ({"main.py": "def resize(): return 'a'", "local.py": FLASK}, "handler main.resize"),
    "a WebSocket handler": ({"main.py": "def main(ws, clients): ws.send('a')"}, "handler"),
    "Fn's handler": ({"func.py": "def handler(ctx, data=None): ..."}, "handler func.handler"),
    "a function named app": ({"app.py": "def app(): return 'hi'"}, "handler app.main"),
    "a handler in a folder": ({"src/handler.py": HANDLER}, "handler handler.main"),
    "what only the load can explain": ({"main.py": "import absent"}, "handler"),
    "Flask": ({"app.py": FLASK}, "app app:app"),
    "a view named main": ({"app.py": FLASK + "@app.route('/')\n" + HANDLER}, "app app:app"),
    "a blueprint named main": ({"app.py": FLASK + "main = Blueprint('main', 'x')"}, "app app:app"),
    "an app of another name": ({"web.py": "import fastapi as f\napi: f.FastAPI = f.FastAPI()"}, "app web:api"),
    "main runs uvicorn": ({"main.py": FASTAPI + "def main():\n    uvicorn.run(app)\n"}, "app main:app"),
    "main returns what uvicorn does": ({"main.py": FASTAPI + "def main(): return uvicorn.run(app)"}, "app main:app"),
    "uv's stub beside an app": ({"main.py": STUB, "app.py": FLASK}, "app app:app"),
    "uv's stub beside a package": ({"main.py": STUB, "app/main.py": FASTAPI}, "app app.main:app"),
    "app/main.py": ({"app/__init__.py": "", "app/main.py": FASTAPI, "tests/app.py": FLASK}, "app app.main:app"),
    "app/main.py with its siblings": ({"app/main.py": "import db\n" + FASTAPI, "app/db.py": ""}, "app app/main:app"),
    "a library's namesake": (
        {"app/main.py": "import app.db\nimport db\n" + FASTAPI, "app/db.py": ""},
        "app app.main:app",
    ),
    "a src layout": ({"src/shop/__init__.py": "", "src/shop/api.py": FASTAPI}, "app shop.api:app"),
    "src as a package": ({"src/main.py": "from src import db\n" + FASTAPI, "src/db.py": ""}, "app src.main:app"),
    "src with relative imports": ({"src/main.py": "from . import db\n" + FASTAPI, "src/db.py": ""}, "app src.main:app"),
    "a folder that is no name": ({"my-api/main.py": FASTAPI}, "app my-api/main:app"),
    "a backend": (
        {"requirements.txt": "", "backend/app/main.py": "from app import db\n" + FASTAPI, "backend/app/db.py": ""},
        "app backend/app.main:app",
    ),
    "a package's __init__": ({"shop/__init__.py": FLASK, "shop/views.py": "from shop import app"}, "app shop:app"),
    "api/index.py": ({"api/index.py": FLASK}, "app api.index:app"),
    "a factory": ({"shop/__init__.py": FACTORY}, "app shop:create_app()"),
    "a factory of another name": ({"app.py": FACTORY.replace("create_app", "build")}, "app app:build()"),
    "a factory that wsgi.py calls": (
        {"app.py": FACTORY, "wsgi.py": "from app import create_app\napplication = create_app('live')"},
        "app wsgi:application",
    ),
    "a factory that scripts call": (
        {"shop/__init__.py": FACTORY}
        | dict.fromkeys(("a.py", "b.py"), "from shop import create_app\napp = create_app()"),
        "app shop:create_app()",
    ),
    "an app that is exported again": ({"main.py": "from shop.web import app", "shop/web.py": FLASK}, "app main:app"),
    "an app by a star": ({"wsgi.py": "from shop.web import *", "shop/web.py": FLASK}, "app wsgi:app"),
    "run.py blocks": (
        {"run.py": "from shop import app\nwaitress.serve(app)", "shop/__init__.py": FLASK},
        "app shop:app",
    ),
    "middleware": ({"app.py": FLASK + "application = ProxyFix(app)"}, "app app:application"),
    "an app around an app": ({"main.py": FASTAPI + "both = socketio.ASGIApp(sio, app)"}, "app main:both"),
    "an extension is no app": ({"app.py": FLASK + "db = SQLAlchemy(app)"}, "app app:app"),
    "a mounted app": ({"web.py": "a = FastAPI()\nb = FastAPI()\nb.mount('/a', a)"}, "app web:b"),
    "a mounted module": ({"x/site.py": "from x import v1\n" + FASTAPI, "x/v1.py": FASTAPI}, "app x.site:app"),
    "Celery's app is none": (
        {"x/tasks.py": "from celery import Celery\napp = Celery()", "x/y.py": FLASK},
        "app x.y:app",
    ),
    "Falcon": ({"things.py": "import falcon.asgi\napi = falcon.asgi.App()"}, "app things:api"),
    "an unknown framework": ({"main.py": "from rare import Site\napp = Site()"}, "app main:app"),
    "a subclass": ({"web.py": "class Mine(Flask): ...\nsite = Mine()"}, "app web:site"),
    "Dash": ({"app.py": "import dash\napp = dash.Dash()\nserver = app.server"}, "app app:server"),
    "plain WSGI": ({"wsgi.py": "def application(environ, start_response): ..."}, "app wsgi:application"),
    "plain ASGI": ({"main.py": "async def main(scope, receive, send): ..."}, "app main:main"),
    "an app in a try": ({"main.py": "try:\n    app = Flask('a')\nexcept OSError:\n    app = None"}, "app main:app"),
    "a newer Python's syntax": ({"app/main.py": FASTAPI + "def f[T](a: T):\n    a ?? b\n"}, "app app.main:app"),
    "Latin-1": ({"main.py": b"# coding: latin-1\n# \xe9\n" + FLASK.encode()}, "app main:app"),
    "UTF-16": ({"main.py": FLASK.replace("\n", "\r\n").encode("utf-16")}, "app main:app"),
    "a cycle of imports": ({"main.py": "from b import app", "b.py": "from main import app"}, "app main:app"),
    "Django": (django(), "app shop.wsgi:application"),
    "FastAPI with Django's models": (django() | {"main.py": FASTAPI}, "app main:app"),
    "Django with uv's stub": (django() | {"main.py": STUB}, "app shop.wsgi:application"),
    "Django in a folder": (django("site/") | {"requirements.txt": "django"}, "app site/shop.wsgi:application"),
    "Django with a settings package": (
        django(settings="shop.conf.dev")
        | {"shop/conf/dev.py": "from .base import *", "shop/conf/base.py": SETTINGS.replace("wsgi.", "web.")}
        | {"shop/web.py": WSGI},
        "app shop.web:application",
    ),
    "Django that names no application": (django() | {"shop/settings.py": ""}, "app shop.wsgi:application"),
    "Django with Channels": (
        django() | {"shop/settings.py": SETTINGS + SETTINGS.replace("WSGI", "ASGI").replace("wsgi", "asgi")},
        "app shop.asgi:application",
    ),
    "Django whose settings depend on a variable": (
        django() | {"manage.py": "name = 'shop.live' if A else 'shop.settings'\nenv['DJANGO_SETTINGS_MODULE'] = name"},
        "app shop.wsgi:application",
    ),
    "Django with assets": (
        django() | {"package.json": {"scripts": {"start": "vite"}}, "vite.config.js": "", "static/a.js": ""},
        "app shop.wsgi:application",
    ),
    "FastAPI's setting": (
        {"main.py": FASTAPI, "x/y.py": FASTAPI, "pyproject.toml": "[tool.fastapi]\nentrypoint = 'x.y:app'"},
        "app x.y:app",
    ),
    "FLASK_APP as a file": (
        {"app.py": FLASK, "blog.py": FLASK, ".flaskenv": "\ufeffFLASK_APP=blog.py\r\n"},
        "app blog:app",
    ),
    "FLASK_APP as a factory": (
        {"app.py": FLASK, "blog.py": FACTORY, ".env": "export FLASK_APP='blog:create_app'"},
        "app blog:create_app()",
    ),
    "Lambda": ({"lambda_function.py": LAMBDA, "helper.py": ""}, "lambda lambda_function.lambda_handler"),
    "Lambda named main": ({"main.py": "def main(event, context): ..."}, "lambda main.main"),
    "Lambda of any name": ({"handler.py": "def a(): ...\ndef hello(event, _): ..."}, "lambda handler.hello"),
    "Lambda that reads httpMethod": ({"app.py": LAMBDA + "    event['httpMethod']"}, "lambda-v1 app.lambda_handler"),
    "Powertools for REST": (
        {"app.py": POWERTOOLS.replace("KIND", "APIGatewayRestResolver")},
        "lambda-v1 app.lambda_handler",
    ),
    "Powertools for HTTP": (
        {"app.py": POWERTOOLS.replace("KIND", "APIGatewayHttpResolver")},
        "lambda app.lambda_handler",
    ),
    "Mangum beside its app": ({"main.py": FASTAPI + "handler = Mangum(app)"}, "app main:app"),
    "an app that reads Mangum's event": (
        {"main.py": FASTAPI + "handler = Mangum(app)", "who.py": "def who(request): return request.scope['aws.event']"},
        "lambda main.handler",
    ),
    "Mangum alone": ({"main.py": "from mangum import Mangum\nhandler = Mangum(FastAPI())"}, "lambda main.handler"),
    "Google's functions": (
        {"main.py": "def hello(request): return 'a'", "requirements.txt": "functions-framework"},
        "$ functions-framework --source main.py --target hello",
    ),
    "aiohttp": ({"main.py": "from aiohttp import web\napp = web.Application()\nweb.run_app(app)"}, "$ python main.py"),
    "http.server": ({"serve.py": "def main():\n    HTTPServer(a, B).serve_forever()\n" + GUARD}, "$ python serve.py"),
    "a server in a with": ({"a.py": "with TCPServer(a, B) as one:\n    one.serve_forever()"}, "$ python a.py"),
    "a package that serves": ({"src/shop/__main__.py": "Server().serve_forever()"}, "$ python -m shop"),
    "Flask that runs on import": ({"app.py": FLASK + "app.run(port=81)"}, "app app:app"),
    "FastAPI that runs on import": ({"app.py": FASTAPI + "uvicorn.run(app, port=PORT)"}, "$ python app.py"),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=list(LAYOUTS))
def test_a_layout_tells_what_to_serve(tmp_path, files, expected):
    assert chosen(folder(tmp_path, files)) == expected
    first = examine(tmp_path)
    assert first.environment == "python"
    assert examine(tmp_path, earlier=first.choices) == first
    if first.entrypoint:
        assert chosen(tmp_path, entrypoint=first.entrypoint) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("library.py", FASTAPI, "app library:app"),
        ("my site.py", FACTORY, "app main:create_app()"),
        ("job.py", LAMBDA, "lambda job.lambda_handler"),
        ("job.py", "def go(): ...", "handler main.go"),
        ("test_job.py", HANDLER, "handler"),
        ("my site.py", "Server().serve_forever()", "$ python 'my site.py'"),
    ],
)
def test_a_lone_file(tmp_path, name, text, expected):
    assert chosen(folder(tmp_path, {name: text, "wsgi.py": FLASK, ".flaskenv": "FLASK_APP=x"}) / name) == expected


@pytest.mark.parametrize(
    ("files", "declared", "expected"),
    [
        ({"main.py": FASTAPI + "handler = Mangum(app)"}, {"style": "lambda"}, "lambda main.handler"),
        ({"main.py": FLASK + HANDLER}, {"style": "app"}, "app main:app"),
        ({"app/main.py": FLASK}, {"style": "handler"}, "handler app.main:app"),
        ({"main.py": LAMBDA}, {"style": "lambda-v1"}, "lambda-v1 main.lambda_handler"),
        ({"main.py": "def go(a, b): ..."}, {"style": "lambda"}, "lambda main.go"),
        ({"app.py": FLASK}, {"entrypoint": "app.main"}, "app app.main"),
        ({"main.py": FLASK}, {"entrypoint": ""}, "app"),
        ({"main.py": ""}, {"entrypoint": "installed.web:app"}, "app installed.web:app"),
        ({"main.py": STUB}, {"environment": "mine"}, "handler"),
    ],
)
def test_the_rest_follows_what_is_declared(tmp_path, files, declared, expected):
    assert chosen(folder(tmp_path, files), **declared) == expected


@pytest.mark.parametrize(
    ("files", "entrypoint", "expected"),
    [
        ({"a.py": FLASK, "b.py": FLASK}, "b:app", "app b:app"),
        ({"app.py": FLASK}, "app.main", "app app:app"),
        (django(), "shop.asgi:application", "app shop.wsgi:application"),
        (django(), "manage.main", "app shop.wsgi:application"),
        ({"main.py": STUB, "app/main.py": FASTAPI}, "", "app app.main:app"),
        ({"a.py": FLASK, "b.py": FLASK, ".flaskenv": "FLASK_APP=a"}, "b:app", "app a:app"),
    ],
)
def test_an_earlier_guess_stays_while_it_is_true(tmp_path, files, entrypoint, expected):
    assert chosen(folder(tmp_path, files), earlier=Choices("python", entrypoint)) == expected


@pytest.mark.parametrize(
    ("hosts", "is_refused"),
    [
        ("['a.test']", True),
        ("[\n    'localhost',  # mine\n    \"b.shop.test\",\n]", True),
        ("('.shop.test',)", False),
        ("['a.test', 'SHOP.test']", False),
        ("['a.test', '*']", False),
        ("['localhost']", False),
        ("[]", False),
        ("['a.test', os.environ['HOST']]", False),
        ("['a.test'] + more", False),
        ("['a.test']\nALLOWED_HOSTS.append(host)", False),
    ],
)
def test_a_host_that_django_would_refuse_is_known(tmp_path, hosts, is_refused):
    project = examine(folder(tmp_path, django() | {"shop/settings.py": f"{SETTINGS}ALLOWED_HOSTS = {hosts}\n"}))
    assert ("Add shop.test to it" in why_refused("http://shop.test:1/a", project.allowed_hosts)) == is_refused


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"shop.py": FLASK, "blog.py": FASTAPI}, "several apps: blog:app, shop:app. Choose one with --entry"),
        ({"main.py": "a = Flask('a')\nb = Flask('b')"}, "several apps: main:a, main:b"),
        (django("a/") | django("b/"), "several apps: a/shop.wsgi:application, b/shop.wsgi:application"),
        ({"h.py": "def a(event, context): ...\ndef b(event, context): ..."}, "several handlers: h.a, h.b"),
        ({"main.py": "print('hi')"}, "no app, and no function.*--entry.*--command"),
        ({"main.py": STUB}, "It has main.main"),
        ({"main.py": "def a(): ...\ndef b(): ..."}, "It has main.a, main.b"),
        ({"src/lib/__init__.py": "def add(a, b): return a + b"}, "no app.*It has lib.add"),
        ({"lib.py": "def add(a, b): return a + b"}, "no app.*It has lib.add"),
        ({"app.py": FACTORY.replace("=None", "")}, "It has app.create_app"),
        ({"app.py": FLASK, ".flaskenv": "FLASK_APP=gone"}, "FLASK_APP is 'gone', but the project has no such module"),
        ({"app.py": FACTORY, ".flaskenv": "FLASK_APP=app:create_app('a')"}, "called with no arguments"),
        ({"app.py": FLASK, "pyproject.toml": "[tool"}, "pyproject.toml is not valid"),
    ],
)
def test_what_cannot_be_called_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        examine(folder(tmp_path, files))


@pytest.mark.parametrize(
    ("engine", "count"), [("'django.db.backends.sqlite3'", 1), ("'postgresql'  # 'django.db.backends.sqlite3'", 0)]
)
@pytest.mark.parametrize("more", [{}, {"Procfile": "web: gunicorn shop.wsgi"}])
def test_a_database_in_the_folder_gets_a_note(tmp_path, engine, count, more):
    files = django() | {"shop/settings.py": f"{SETTINGS}ENGINE = {engine}\n"} | more
    assert ["as long as a worker" in note for note in examine(folder(tmp_path, files)).notes] == [True] * count


def test_the_code_is_not_run(tmp_path):
    trace = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    examine(folder(tmp_path / "shop", {name: trace + text for name, text in (django() | {"setup.py": ""}).items()}))
    assert not (tmp_path / "ran").exists()
