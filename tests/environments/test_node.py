import contextlib
import json

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import build, load_error, serving, start, websocket, write

pytestmark = pytest.mark.full

OK = "() => ({ status: 200, body: 'ok' })"


@pytest.mark.parametrize(
    ("code", "entry_point"),
    [
        (f"require('express'); module.exports = {OK}", ""),
        (f"import 'express'; await 0; export default {OK}", ""),
        (f"\ufeffexport const hi = {OK};\r\n".encode(), "any.hi"),
        ("module.exports = (context, callback) => setTimeout(callback, 0, 200, 'ok')", ""),
        ("module.exports = async ({ response }) => { response.send('ok') }", ""),
        ("module.exports = () => ({ status: 200, body: require('stream').Readable.from(['o', 'k']) })", ""),
        ({"only.cjs": f"module.exports = {OK}"}, ""),
        ({"a.js": "", "index.mjs": f"export default {OK}"}, ""),
        ({"a.js": "", "b.js": f"export default {OK}", "package.json": '{"type": "module", "main": "b.js"}'}, ""),
        ({"a.js": "", "b.js": f"module.exports = {OK}"}, "b"),
        ({"lib/b.js": f"Object.assign(exports, {{ hi: {OK} }})"}, "lib/b.hi"),
    ],
)
def test_handlers_and_entry_points(code, entry_point):
    with serving("node", code, entry_point) as server:
        assert server.call().text == "ok"


def test_express_parses_bodies_up_to_the_limit():
    code = "module.exports = ({ request: r }) => ({ status: 201, body: [r.body, r.query], headers: { 'X-A': 'b' } })"
    with serving("node", code, variables={"BODY_PARSER_LIMIT": "1kb"}) as server:

        def post(kind, body):
            return server.call("POST", "/?q=1", body, {"Content-Type": kind})

        answer = post("application/json", b'{"a": 1}')
        assert (answer.status, answer.headers["X-A"], answer.json()) == (201, "b", [{"a": 1}, {"q": "1"}])
        assert post("application/x-www-form-urlencoded", b"a=b").json()[0] == {"a": "b"}
        assert post("text/csv", b"a,b").json()[0] == "a,b"
        assert post("application/json", b"{").status == 400
        too_large = post("text/plain", b"x" * 2000)
        assert (too_large.status, "BODY_PARSER_LIMIT" in too_large.text) == (413, True)


def test_whatever_a_handler_gives_back_is_sent_or_fails_at_once_with_the_cause(tmp_path):
    sent = [
        "() => ({ status: 200, body: (async function* () { yield 'o'; yield 'k' })() })",
        "() => ({ status: 200, body: new Blob(['ok']) })",
        "() => ({ status: 200, body: Promise.resolve('ok') })",
        "() => ({ status: 200, body: new TextEncoder().encode('ok').buffer })",
        "() => new Response('ok', { headers: { 'X-A': 'b' } })",
        "async (context, callback) => ({ status: 200, body: 'ok' })",
        "({ response }) => { setImmediate(() => response.send('ok')) }",
        "({ response }) => require('stream').Readable.from(['ok']).pipe(response)",
        "(context) => setTimeout(() => context.request.res.send('ok'))",
        "(context, callback) => { setImmediate(() => context.response.send('ok')); callback() }",
        "async () => { Promise.reject(1); await new Promise(setImmediate); return { status: 200, body: 'ok' } }",
    ]
    refused = {
        "(context) => ({ hello: 'private' })": "it returned { hello }, but the handler must return { status,",
        "({ response }) => ({ statusCode: 404, body: '' })": "it returned { statusCode, body }",
        "({ response }) => [1]": "it returned an instance of Array",
        "({ response }) => new (class User {})()": "it returned an instance of User",
        "(context) => require('stream').Readable.from([])": "it returned an instance of Readable",
        "async (context) => 'text'": "it returned a string",
        "async (context) => {}": "it returned undefined",
        "(context) => null": "it returned null",
        "(context) => ({ status: 'ok' })": "the status must be a number from 200 to 999, not a string",
        "(context) => ({ status: 100 })": "from 200 to 999, not 100",
        "() => ({ status: 200, body: () => 1 })": "the body cannot be a function",
        "() => ({ status: 200, body: require('stream').Readable.from([{}]) })": "ERR_INVALID_ARG_TYPE",
        "() => ({ status: 200, body: require('fs').createReadStream('/absent') })": "ENOENT",
        "async (context, callback) => ({ a: 1 })": "or call its callback, but it returned { a }",
        "(context, callback) => callback(null, 'text')": "the callback got the status null",
        "(context, callback) => callback(new Error('passed'))": "Error: passed",
        "(context, callback) => setTimeout(() => { throw new Error('late') })": "Error: late",
        "() => new Promise(() => setTimeout(() => { throw new Error('never settles') }))": "Error: never settles",
    }
    with start("node") as server:
        for number, code in enumerate([*sent, *refused]):
            server.load(write(tmp_path / str(number), f"module.exports = {code}"), uid=str(number))
            answer = server.call(headers={"X-Fission-Function-Uid": str(number)})
            assert (answer.status, answer.text) == (
                (200, "ok") if code in sent else (500, "Internal Server Error\n")
            ), code
            assert refused.get(code, "") in server.log
        assert "private" not in server.log


def test_websockets_broadcast():
    code = "module.exports = (ws, clients) => ws.on('message', (m) => clients.forEach((c) => c.send(`${m}!`)))"
    with serving("node", code) as server, websocket(server) as first, websocket(server) as second:
        first.send("hi")
        assert first.recv(60) == second.recv(60) == "hi!"


def test_exit_ends_a_function_that_never_yields():
    code = "module.exports = () => { console.log('spinning'); for (;;); }"
    with serving("node", code) as server, contextlib.closing(Client(server.calls)) as client:
        client.request("GET", "/")
        server.wait_for_log("spinning")
        server.control_request("POST", "/exit")
        assert server.process.wait(60) < 0


def test_a_shared_worker_dispatches_by_uid(tmp_path):
    with start("node") as server:
        for name in "ab":
            server.load(write(tmp_path / name, f"module.exports = {OK.replace('ok', name)}"), uid=name)
        assert [server.call(headers={"X-Fission-Function-Uid": name}).text for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize(
    ("code", "kind", "message", "place"),
    [
        ("1;\nlet = = 2", "SyntaxError", "Unexpected token", ("deployarchive", 2)),
        ("import 'fs';\nlet = = 2", "SyntaxError", "Unexpected", ("deployarchive", 2)),
        ("import 'fs';\n\nnull.x", "TypeError", "Cannot read", ("deployarchive", 3)),
        ({"a.js": "require('./l/b')", "l/b.js": "1;\nrequire('absent')"}, "Error", "'absent'", ("l/b.js", 2)),
        ("exports.hi = () => {}", "LoadError", "no default function (it exports hi)", (None, None)),
    ],
)
def test_a_load_error_points_at_the_users_code(code, kind, message, place):
    error = load_error("node", code)
    assert (error["type"], (error.get("file"), error.get("line"))) == (kind, place)
    assert message in error["message"]
    assert "node:internal" not in error["traceback"]


@pytest.mark.long
def test_a_cached_build_still_runs_the_packages_own_scripts(tmp_path):
    manifest = {"dependencies": {"word": "file:word"}, "scripts": {"postinstall": "cp index.in index.js"}}
    for word, logged in [("one", "installing"), ("two", "nothing to install")]:
        files = {
            "package.json": json.dumps(manifest).encode("utf-8-sig"),
            "index.in": f"module.exports = () => ({{ status: 200, body: require('word') + '{word}' }})",
            "word/package.json": '{"name": "word", "version": "1.0.0"}',
            "word/index.js": f"module.exports = '{word}'",
        }
        deploy = tmp_path / f"{word}.out"
        assert logged in build("node", write(tmp_path / word, files), deploy, tmp_path / "cache")
        with serving("node", deploy) as server:
            assert server.call().text == word * 2
