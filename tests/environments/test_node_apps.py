import contextlib
import json
import socket

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import build, outcome, serving, start, websocket, write
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

FORWARDED = {
    "Host": "shop.test:8443",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-For": "203.0.113.7, 10.0.0.1",
    "X-Forwarded-Prefix": "/shop",
}
EXPRESS = """
    const express = require('express'), app = express();
    app.post('/seen', express.json({ limit: '5mb' }), (req, res) =>
        res.json([req.protocol, req.get('host'), req.ip, req.originalUrl, req.body.a.length]));
"""
SEEN = ["https", "shop.test:8443", "203.0.113.7", "/shop/seen", 2 << 20]


def seen(server):
    body = json.dumps({"a": "x" * (2 << 20)}).encode()
    answer = server.call("POST", "/seen", body, FORWARDED | {"Content-Type": "application/json"})
    assert answer.status == 200, server.log
    return answer.json()


def background(server):
    return sorted(server.control_request("GET", "/running").json()["background"])


def stop(server):
    server.process.terminate()
    assert server.process.wait(60) == 0
    return server.log


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()[1]


def test_an_exported_app_sees_the_true_request_and_opens_no_port(taken):
    code = f"""{EXPRESS}
        let earlier;
        app.get('/earlier', (req, res) => res.json([earlier?.ip, earlier?.secure, (earlier = req).ip, req.baseUrl]));
        app.get('/fail', () => {{ throw new Error('private') }});
        const server = app.listen({taken}, '127.0.0.1', () => console.log('on', server.address().port));
        server.on('close', () => console.log('closed'));
        const {{ WebSocketServer }} = require('ws');
        new WebSocketServer({{ server }}).on('connection', (ws, req) => ws.send(req.socket.remoteAddress));
        module.exports = app;
    """
    with serving("node", code, style="app") as server:
        assert seen(server) == SEEN
        with contextlib.closing(Client(server.calls)) as client:
            assert client.ask("GET", "/earlier", None, FORWARDED).json()[2:] == ["203.0.113.7", "/shop"]
            other = client.ask("GET", "/earlier", None, {"X-Forwarded-For": "::1"})
            assert other.json() == ["203.0.113.7", True, "::1", ""]
            status, text = outcome(client, "/fail")
            assert (status, "private" in text) == (500, False)
        with websocket(server, additional_headers={"Fissile-Agent": "t2", "X-Forwarded-For": "::2"}) as ws:
            assert (ws.response.headers["Fissile-Agent"], ws.recv(60)) == ("t2", "::2")
        assert f"on {taken}\n" in server.log
        assert stop(server).endswith("closed\n")


def test_each_shape_of_app_is_served_or_refused_with_advice(tmp_path, taken):
    listener = "(req, res) => res.end('ok')"
    create = f"require('http').createServer({listener})"
    app = "require('express')().use((req, res) => res.send('ok'))"
    served = [
        *((f"module.exports = {one}", style) for one in (listener, create, app) for style in ("app", "")),
        ("export default { fetch: async (request) => new Response(await request.text()) }", ""),
        (f"module.exports = {app}; module.exports.listen({taken}, '127.0.0.1')", ""),
        (f"exports.app = {app}", "app"),
        (f"module.exports = Promise.resolve({app})", "app"),
        (f"setTimeout(() => {create}.listen({taken}), 30)", "app"),
        (f"module.exports = (req, res) => ({listener})(req, res)", ""),
        (f"module.exports = (a, b) => a + b; {create}.listen({taken})", "app"),
        ("module.exports = (req, res) => res(200, 'ok')", ""),
        ("module.exports = (req, res) => setImmediate(res, 200, req.request.method && 'ok')", ""),
        ("const ok = { status: 200, body: 'ok' }; module.exports = async (event, context) => ok", ""),
        ("module.exports = (req, res) => res.status(200).send(req.rawBody)", "app"),
        ("module.exports = (req, res) => req.on('data', (part) => res.end(req.body = part))", "app"),
    ]
    refused = [
        (f"exports.one = {app}; exports.n = 1", "app", "(it exports one), and starts no server; export one, name"),
        (f"module.exports = () => {app}", "app", "--style handler"),
        ("module.exports = async function (fastify, opts) {}", "app", "a Fastify plugin"),
        ("module.exports = async (event, context) => ({ statusCode: 200 })", "", "--style lambda"),
        (f"exports.handler = {app}", "lambda", "--style app"),
        ("module.exports = require('express').Router()", "", "an Express router"),
        ("module.exports = class {}", "", "no default function"),
        ("(async () => { await new Promise(setImmediate); throw new Error('no database') })()", "app", "no database"),
    ]
    with start("node") as server:
        for number, (code, style) in enumerate(served):
            server.load(write(tmp_path / str(number), code), uid=str(number), style=style)
            headers = {"X-Fission-Function-Uid": str(number), "Content-Type": "text/plain"}
            assert server.call("POST", "/", b"ok", headers).text == "ok", code
        upgrade = {"Connection": "Upgrade", "Upgrade": "other", "X-Fission-Function-Uid": "0"}
        assert server.call(headers=upgrade).text == "ok"
        for number, (code, style, advice) in enumerate(refused):
            answer = server.specialize(write(tmp_path / f"refused{number}", code), style=style)
            assert (answer.status, advice in answer.json().get("message", "")) == (500, True), (code, answer.text)


def test_a_handler_keeps_a_server_of_its_own():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = f"""
        require('http').createServer((req, res) => res.end('own')).listen({port}, '127.0.0.1');
        module.exports = () => fetch('http://127.0.0.1:{port}')
    """
    with serving("node", code) as server:
        assert server.call().text == "own"


def test_raw_body_has_the_bytes_of_any_type_and_leaves_the_stream_whole():
    handler = """
        module.exports = async ({ request }) => {
          const raw = require('./lib/check')(request);
          const streamed = request.readableEnded ? null : Buffer.concat(await request.toArray()).length;
          return { status: 200, body: [raw, streamed] };
        }
    """
    code = {"index.js": handler, "lib/check.js": "module.exports = (request) => request.rawBody?.toString()"}
    with serving("node", code, variables={"BODY_PARSER_LIMIT": "300kb"}) as server:

        def post(kind, body):
            return server.call("POST", "/", body, {"Content-Type": kind})

        assert post("application/json", b'{ "a":  1 }').json() == ['{ "a":  1 }', None]
        assert post("application/xml", b"x" * 290_000).json() == ["x" * 290_000, 290_000]
        assert post("multipart/form-data", iter([b"x" * 100_000] * 2)).json() == ["x" * 200_000, 200_000]
        assert server.call().json()[0] == ""
        assert post("image/png", iter([b"x" * 400_000])).json() == [None, 400_000]
        assert post("image/png", b"x" * 400_000).json() == [None, 400_000]
        assert "too large for request.rawBody; the limit is 300kb" in server.log


def test_each_function_of_a_shared_worker_has_its_own_working_folder(tmp_path):
    code = """
        const { readFile } = require('fs/promises'), read = () => readFile('name', 'utf8');
        module.exports = async () => {
          if (globalThis.release) globalThis.release();
          else await new Promise((resolve) => { globalThis.release = resolve; console.log('waiting') });
          return { status: 200, body: (await Promise.all(Array.from(Array(99), read))).join('') };
        }
    """
    with start("node") as server, contextlib.closing(Client(server.calls)) as first:
        for name in "ab":
            server.load(write(tmp_path / name, {"index.js": code, "name": name}), uid=name)
        first.request("GET", "/", headers={"X-Fission-Function-Uid": "a"})
        server.wait_for_log("waiting")
        assert server.call(headers={"X-Fission-Function-Uid": "b"}).text == "b" * 99
        assert first.getresponse().read() == b"a" * 99


def test_a_lone_file_runs_in_its_working_folder_and_shares_it_with_no_other(tmp_path):
    code = "module.exports = () => ({ status: 200, body: [process.cwd(), __filename] })"
    with start("node") as server:
        server.load(write(tmp_path / "deployarchive", code), uid="alone", filename="a.js")
        assert server.call().json() == [str(tmp_path), str(tmp_path / "a.js")]
        for uid in "bc":
            server.load(write(tmp_path / uid, code), uid=uid, filename="a.js")
        seen = dict(server.call(headers={"X-Fission-Function-Uid": uid}).json() for uid in ("alone", "b", "c"))
        assert [file.removeprefix(folder) for folder, file in seen.items()] == ["/a.js"] * 3


def test_work_that_outlives_a_call_is_listed_and_its_cut_is_logged():
    code = """
        const net = require('net'), held = [];
        setInterval(() => {}, 1e6).unref();
        const own = setInterval(() => {}, 1e6);
        const peer = net.createServer((socket) => held.push(socket.resume())).listen(0, '127.0.0.1').unref();
        let timer, child, settle, socket, leave = new AbortController();
        const actions = {
          start(context) {
            timer = setTimeout(() => {}, 1e6);
            child = require('child_process').spawn('cat');
            context.waitUntil(new Promise((resolve) => (settle = resolve)));
            fetch(`http://127.0.0.1:${peer.address().port}`, { signal: leave.signal }).catch(() => {});
            (socket = net.connect(peer.address().port, '127.0.0.1').resume()).write('query');
          },
          end() { clearTimeout(timer); child.kill(); settle(); leave.abort(); held.map((one) => one.write('ok')) },
          linger() { setTimeout(() => {}, 1e6) },
          plain() {},
        };
        process.on('SIGTERM', async () => {
          await new Promise((resolve) => setTimeout(resolve, 20));
          console.log('handled');
          clearInterval(own);
          [socket, ...held].forEach((one) => one.destroy());
        });
        process.on('exit', () => console.log('exit hook'));
        exports.fetch = (request, env, context) =>
          Response.json(actions[request.url.split('/').pop()](context) ?? held.length);
    """
    with serving("node", code, style="app") as server:
        server.call(target="/plain")
        assert background(server) == []
        server.call(target="/start")
        wait_for(lambda: server.call(target="/plain").json() == 2)
        assert background(server) == [
            "a child process",
            "a fetch",
            "a promise given to waitUntil",
            "a timer",
            "a wait for a socket's reply",
        ]
        server.call(target="/end")
        wait_for(lambda: background(server) == [])
        server.call(target="/linger", headers={"X-Fission-Request-Id": "r1"})
        cut = "the worker is stopping, and cuts a timer that request r1 left running"
        assert stop(server).splitlines() == [cut, "handled", "exit hook"]


TYPED = """import express, { type Request } from "express";
enum Word { Ok = "ok" }
interface Unused { a: number }
const app = express();
app.get("/", (request: Request, response) => response.send(Word.Ok));
app.get("/fail", () => { throw new Error("on line six") });
export default app;
"""
PROJECT = {
    "src/index.ts": "export { default } from './app.js'",
    "src/app.ts": "import { word } from '@/word'\nexport default { fetch: () => new Response(word as string) }",
    "src/word.ts": "export const word: string = 'ok'",
    "tsconfig.json": '{"compilerOptions": {"baseUrl": ".", "paths": {"@/*": ["src/*"]}}} // A comment',
}


@pytest.mark.parametrize("extra", ["", pytest.param("await 0;", marks=pytest.mark.long)])
def test_one_typescript_file_runs_and_its_traces_name_it(extra):
    code = (TYPED + extra).replace("\n", "\r\n").encode("utf-8-sig")
    with serving("node", code, style="app", filename="shop.ts") as server:
        assert server.call().text == "ok"
        assert server.call(target="/fail").status == 500
        server.wait_for_log("/shop.ts:6:")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["module", "commonjs"])
def test_a_typescript_project_runs_with_no_build(kind):
    files = PROJECT | {"package.json": json.dumps({"type": kind})}
    with serving("node", files, "src/index.ts", style="app") as server:
        assert server.call().text == "ok"


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "filename", "place"),
    [
        ("enum A { B }\nlet a: = 1", "a.ts", ("a.ts", 2)),
        ("enum A { B }\ntype C = 1\n;(null as any).x", "a.ts", ("a.ts", 3)),
        ("1;\nlet = = 2", "a.js", ("a.js", 2)),
        ("import 'fs';\nnull.x", "a.js", ("a.js", 2)),
        ({"index.mts": "import './l/b.mts'", "l/b.mts": "enum A { B }\n\nthrow new Error()"}, "", ("l/b.mts", 3)),
        # The server's own express does not stand in for one that the project forgot.
        ({"index.js": "\n1;\nrequire('express')", "package.json": "{}"}, "", ("index.js", 2)),
    ],
)
def test_a_load_error_names_the_users_file(code, filename, place):
    with start("node") as server:
        error = server.specialize(write(server.folder / "deployarchive", code), filename=filename, style="app").json()
    assert (error.get("file"), error.get("line")) == place, error
    assert place[0] in error["traceback"]
    assert "node_modules" not in error["traceback"]


@pytest.mark.parametrize("script", ["index.js", pytest.param("index.ts", marks=pytest.mark.long)])
def test_npm_start_listens_on_loopback_sees_the_true_peer_and_stops_in_order(node, tmp_path, script):
    code = """
        const server = require('http').createServer((req, res) => res.end(JSON.stringify(
          [server.address().address, req.socket.remoteAddress, process.argv[2], process.env.npm_package_version]
        ))).listen(process.env.PORT);
        process.on('SIGTERM', () => setTimeout(() => { console.log('stopped in order'); process.exit() }, 50));
    """
    scripts = {"prestart": "echo before", "start": 'yarn serve "it\'s"', "serve": f"node {script}"}
    project = write(
        tmp_path / "s", {script: code, "package.json": json.dumps({"version": "1.2.3", "scripts": scripts})}
    )
    name = f"starts-{script[-2:]}"
    node.cli("deploy", "--name", name, cwd=project)
    assert node.call(f"/{name}").json() == ["127.0.0.1", "127.0.0.1", "it's", "1.2.3"]
    write(project, {"other.txt": ""})
    node.cli("deploy", "--name", name, cwd=project)
    wait_for(lambda: "stopped in order" in node.logs(name))
    assert "before" in node.logs(name)


FRAMEWORKS = {
    "express": EXPRESS + "app.listen(TAKEN).on('close', () => console.log('closed')); module.exports = app",
    "fastify": """
        const app = require('fastify')({ bodyLimit: 5 << 20 });
        app.register(async (inner) => {
          await new Promise(setImmediate);
          inner.post('/seen', (r) => [r.protocol, r.headers.host, r.ip, r.originalUrl, r.body.a.length]);
        });
        app.addHook('onClose', async () => { await new Promise(setImmediate); console.log('closed') });
        app.listen({ port: TAKEN });
        module.exports = app;
    """,
    "koa": """
        const app = new (require('koa'))();
        app.use(async (c) => {
          const { a } = await require('stream/consumers').json(c.req);
          c.cookies.set('a', 'b', { secure: true });
          c.body = [c.protocol, c.host, c.ip, c.req.originalUrl, a.length];
        });
        app.listen(TAKEN).on('close', () => console.log('closed'));
        module.exports = app;
    """,
    "hono": """
        const { getConnInfo } = require('@hono/node-server/conninfo');
        const app = new (require('hono').Hono)().post('/seen', async (c) => {
          const { protocol, host } = new URL(c.req.url), { a } = await c.req.json();
          const { address } = getConnInfo(c).remote;
          return c.json([protocol.slice(0, -1), host, address, c.env.incoming.originalUrl, a.length]);
        });
        require('@hono/node-server').serve({ fetch: app.fetch, port: TAKEN }).on('close', () => console.log('closed'));
        module.exports = app;
    """,
}


@pytest.mark.long
@pytest.mark.timeout(600)
def test_real_frameworks_exported_or_only_listening(tmp_path, taken):
    pins = {"express": "4.21.2", "ws": "5.2.4", "fastify": "4.29.1", "koa": "3.3.1", "hono": "4.9.8"}
    files = {"package.json": json.dumps({"dependencies": pins | {"@hono/node-server": "1.19.4"}})}
    for name, code in FRAMEWORKS.items():
        files[f"{name}.js"] = code.replace("TAKEN", str(taken))
        files[f"{name}-listens.js"] = files[f"{name}.js"].replace("module.exports = app", "")
    build("node", write(tmp_path / "source", files), tmp_path / "built")
    for entry in files.keys() - {"package.json"}:
        with serving("node", tmp_path / "built", entry, style="app") as server:
            assert seen(server) == SEEN, entry
            # Only an exported Fastify can be asked to run its hooks.
            assert ("closed" in stop(server)) == (entry != "fastify-listens.js"), entry
