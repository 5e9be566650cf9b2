import pytest

from fissile.base.errors import UserError
from fissile.client.deploy.projects import Choices, examine
from tests.client.detection.helpers import chosen, folder

HANDLER = "module.exports = async (context) => ({ status: 200, body: 'hi' });\n"
EXPRESS = "const express = require('express');\nconst app = express();\n"
EXPORTED = EXPRESS + "module.exports = app;\n"
LISTENS = EXPRESS + "app.listen(process.env.PORT);\n"
HONO = "import { Hono } from 'hono'\nconst app = new Hono<{ Bindings: B }>()\n"
LAMBDA = "exports.handler = async (event) => ({ statusCode: 200 });\n"


def package(start=None, build=None, **more):
    return {"package.json": {"scripts": {"start": start, "build": build}, **more}}


LAYOUTS = {
    "a handler": ({"index.js": HANDLER}, "handler"),
    "a handler with a callback": ({"a.js": "module.exports = function (c, callback) { callback(200) }"}, "handler"),
    "a handler that calls its context an event": ({"a.js": HANDLER.replace("context", "event")}, "handler"),
    "a handler that takes nothing": ({"a.mjs": "export default async () => ({ status: 200 })"}, "handler"),
    "a handler that takes its context apart": ({"a.js": "module.exports = ({ request }) => a(request)"}, "handler"),
    "a handler that names its callback res": ({"a.js": "module.exports = (req, res) => res(200, 'a')"}, "handler"),
    "a WebSocket handler": ({"a.js": "module.exports = (ws, clients) => {}"}, "handler"),
    "a wrapped handler": ({"index.js": "module.exports = traced(work)", "local.js": LISTENS}, "handler"),
    "a handler in the first script": ({"a.js": HANDLER, "b.js": "exports.x = 1"}, "handler"),
    "a handler in main": ({"lib/a.js": HANDLER} | package(main="lib/a.js"), "handler"),
    "a handler that asks another server": ({"a.js": HANDLER + "const { statusCode } = reply"}, "handler"),
    "a handler that start only loads": ({"index.js": HANDLER} | package("node index.js"), "handler"),
    "a wrapped handler that start only loads": ({"a.js": "module.exports = b(c)"} | package("node a.js"), "handler"),
    "a handler with a server to try it": ({"index.js": HANDLER, "try.js": LISTENS} | package("node try.js"), "handler"),
    "a handler whose start is a test": ({"a.js": HANDLER, "b.js": ""} | package("fission fn test"), "handler"),
    "a handler that is exported by name": ({"a.js": HANDLER.replace("module.exports", "exports.go")}, "handler a.go"),
    "a handler in TypeScript": ({"src/index.ts": "export default async (context: C) => 1"}, "handler src/index.ts"),
    "Express": ({"app.js": EXPORTED}, "app app.js"),
    "Express in one line": ({"app.js": "var app = module.exports = require('express')()"}, "app app.js"),
    "Express by name": ({"src/app.js": EXPRESS + "module.exports = { helper, app }"}, "app src/app.app"),
    "Express from another file": (
        {"index.js": "module.exports = require('./x/y')", "x/y.js": EXPORTED},
        "app index.js",
    ),
    "Express in api": ({"api/index.js": EXPORTED, "public/main.js": ""}, "app api/index.js"),
    "Express anywhere": ({"x/site.js": EXPORTED, "x/routes.js": "module.exports = express.Router()"}, "app x/site.js"),
    "Express beside middleware": ({"auth.js": "module.exports = (ctx, next) => {}", "web.js": EXPORTED}, "app web.js"),
    "an app from a factory": (
        {"index.js": "import { buildApp } from './a.js'\nexport default await buildApp()", "a.js": EXPRESS},
        "app index.js",
    ),
    "Fastify": ({"a.mjs": "import F from 'fastify'\nconst one = F({})\nexport { one as default }"}, "app a.mjs"),
    "Koa": (
        {"a.js": "const Koa = require('koa'), x = 1\nconst app = new Koa()\nmodule.exports = app.callback()"},
        "app a.js",
    ),
    "Hono": ({"src/index.ts": HONO + "export default app"}, "app src/index.ts"),
    "an object with fetch": ({"a.mjs": "export default { port: 1, async fetch(request) {} }"}, "app a.mjs"),
    "a request listener": ({"api/index.js": "export default function handler(req, res) {}"}, "app api/index.js"),
    "a file that only listens": ({"server.js": LISTENS, "db.js": "module.exports = connect()"}, "app server.js"),
    "a file that listens when run": (
        {"server.js": EXPRESS + "if (require.main === module) app.listen(process.env.PORT)"},
        "$ node server.js",
    ),
    "listen in a comment": ({"a.js": "// app.listen(1)\n/* module.exports = app */\n" + HANDLER}, "handler"),
    "npm start": ({"server.js": LISTENS} | package("node server.js"), "$ npm start"),
    "npm start by a tool": ({"pages/index.js": ""} | package("next start", "next build"), "$ npm start"),
    "Express's generator": (
        {"app.js": EXPORTED, "bin/www": "require('../app'); server.listen(process.env.PORT)"}
        | package("node ./bin/www"),
        "$ npm start",
    ),
    "npm start with the port elsewhere": (
        {"a.js": EXPRESS + "app.listen(require('./c').port)", "c.js": "exports.port = env.PORT"} | package("node a"),
        "$ npm start",
    ),
    "npm start that only exports": ({"index.js": EXPORTED} | package("node ."), "app index.js"),
    "npm start on a fixed port": (
        {"src/index.ts": HONO + "serve({ fetch: app.fetch, port: 3000 })"} | package("node dist/index.js", "tsc"),
        "app dist/index.js",
    ),
    "npm start that does more": (
        {"a.js": EXPRESS + "app.listen(3000)"} | package("node migrate.js && node a.js"),
        "$ npm start",
    ),
    "Nest": (
        {"src/main.ts": "", "package.json": {"scripts": {"start": "nest start", "start:prod": "node dist/main"}}},
        "$ node dist/main",
    ),
    "main after the build": (
        {"src/web.ts": HONO + "export default app"} | package(build="tsc", main="./dist/web.js"),
        "app dist/web.js",
    ),
    "main with no build": ({"src/web.ts": HONO + "export default app"} | package(main="dist/web.js"), "app src/web.ts"),
    "main from a bundler": ({"x/y.ts": ""} | package(build="a", main=".output/a.mjs"), "app .output/a.mjs"),
    "main that npm init wrote": ({"src/app.ts": EXPORTED} | package(build="tsc", main="index.js"), "app src/app.ts"),
    "exports": (
        {"x/a.js": EXPORTED, "x/b.js": EXPORTED} | package(exports={".": {"import": "./x/b.js"}}),
        "app x/b.js",
    ),
    "Lambda": ({"index.js": LAMBDA}, "lambda index.handler"),
    "Lambda with no status": ({"index.mjs": "export const handler = async (event) => 'hi'"}, "lambda index.handler"),
    "Lambda with no event": ({"index.js": LAMBDA.replace("event", "")}, "lambda index.handler"),
    "Lambda with a callback": ({"a.js": "exports.go = function (e, context, callback) {}"}, "lambda a.go"),
    "Lambda in an object": ({"a.js": "module.exports = { async handler(event, context) {} }"}, "lambda a.handler"),
    "Lambda that reads httpMethod": ({"index.js": LAMBDA + "event.httpMethod"}, "lambda-v1 index.handler"),
    "Lambda in TypeScript": (
        {"src/handler.ts": "export const handler: H = async (event: APIGatewayProxyEvent): Promise<R> => {}"},
        "lambda-v1 src/handler.handler",
    ),
    "Lambda in a bundle": (
        {"a.js": "module.exports = __toCommonJS(b); var handler = (event) => {}; 0 && (module.exports = { handler })"},
        "lambda a.handler",
    ),
    "an app that reads serverless-http's event": (
        {"app.js": EXPORTED + "req.apiGateway", "lambda.js": "exports.handler = require('serverless-http')(app)"},
        "lambda lambda.handler",
    ),
    "serverless-http": (
        {"index.js": EXPRESS + "const wrap = require('serverless-http')\nmodule.exports.handler = wrap(app)"}
        | package("serverless offline"),
        "lambda index.handler",
    ),
    "a script beside a project": ({"deploy.py": "", "src/index.ts": EXPORTED} | package(), "app src/index.ts"),
    "UTF-16": ({"app.js": EXPORTED.encode("utf-16")}, "app app.js"),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=list(LAYOUTS))
def test_a_layout_tells_what_to_serve(tmp_path, files, expected):
    assert chosen(folder(tmp_path, files)) == expected
    first = examine(tmp_path)
    assert first.environment == "node"
    assert examine(tmp_path, earlier=first.choices) == first
    if first.entrypoint:
        assert chosen(tmp_path, entrypoint=first.entrypoint) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.js", HANDLER, "handler"),
        ("a.js", EXPORTED, "app"),
        ("a.js", LISTENS, "app"),
        ("a.ts", HONO + "export default app", "app"),
        ("a.b.js", LAMBDA, "lambda a.b.handler"),
        ("a.test.js", "module.exports = b(c)", "handler"),
    ],
)
def test_a_lone_file(tmp_path, name, text, expected):
    assert chosen(folder(tmp_path, {name: text} | package("next start")) / name) == expected


@pytest.mark.parametrize(
    ("files", "declared", "expected"),
    [
        ({"a.js": EXPORTED} | package("next start"), {"entrypoint": "a"}, "app a"),
        ({"a.js": "exports.handler = async () => ok()"}, {"entrypoint": "a.handler"}, "handler a.handler"),
        ({"a.js": "exports.handler = async () => ok()"}, {"style": "lambda"}, "lambda a.handler"),
        ({"a.js": EXPORTED + LAMBDA} | package("next start"), {"style": "lambda"}, "lambda a.handler"),
        ({"a.js": EXPORTED}, {"style": "handler"}, "handler a.js"),
        ({"a.js": "module.exports = b(c)"} | package("next start"), {"style": "handler"}, "handler"),
    ],
)
def test_the_rest_follows_what_is_declared(tmp_path, files, declared, expected):
    assert chosen(folder(tmp_path, files), **declared) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.js": EXPORTED, "b.js": EXPORTED}, "several apps or handlers: a.js, b.js. Choose one with --entry"),
        ({"index.js": LAMBDA.replace("handler", "a") + LAMBDA.replace("handler", "b")}, "index.a, index.b"),
        ({"index.js": "console.log('hi')"}, "no app, handler or server.*--entry.*--command"),
        ({"index.js": "exports.add = (a, b) => a + b\nexports.less = (a, b) => a - b"}, "It has index.add, index.less"),
        ({"index.html": "", "script.js": "document.title = 'a'"}, "static site.*--command"),
        (
            {"index.html": "", "vite.config.js": "export default defineConfig({})"} | package(build="vite"),
            "static site",
        ),
    ],
)
def test_what_cannot_be_called_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        examine(folder(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "entrypoint", "expected"),
    [
        ({"index.js": EXPORTED, "b.js": EXPORTED}, "b.js", "app b.js"),
        ({"index.js": EXPORTED, "b.js": ""}, "b.js", "app index.js"),
        ({"a.js": EXPORTED, "b.js": EXPORTED} | package(main="a.js"), "b.js", "app a.js"),
        ({"src/b.ts": EXPORTED}, "dist/b.js", "app src/b.ts"),
    ],
)
def test_an_earlier_guess_stays_while_it_is_true(tmp_path, files, entrypoint, expected):
    assert chosen(folder(tmp_path, files), earlier=Choices("node", entrypoint)) == expected


LISTED = package(dependencies={"a": "1"})
INSTALLED = LISTED | {"node_modules/a/index.js": ""}


@pytest.mark.parametrize(
    ("files", "is_built", "has_note"),
    [
        (package(), False, False),
        (LISTED, True, False),
        (package(devDependencies={"a": "1"}), True, False),
        (package(build="tsc"), True, False),
        (LISTED | {"vendor/a.js": ""}, True, False),
        (INSTALLED, False, True),
        (INSTALLED | {".gitignore": "node_modules"}, True, False),
        (INSTALLED | {"package-lock.json": "{}"}, True, False),
        (INSTALLED | {"yarn.lock": ""}, True, False),
        (INSTALLED | {"yarn.lock": "", ".gitignore": "node_modules", ".fissileignore": "!node_modules"}, False, True),
    ],
)
def test_a_laptops_modules_do_not_replace_the_locked_ones(tmp_path, files, is_built, has_note):
    project = examine(folder(tmp_path, {"index.js": HANDLER} | files))
    assert (project.needs_build, any("node_modules" in note for note in project.notes)) == (is_built, has_note)
