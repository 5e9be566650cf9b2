import contextlib
import http.client
import random
from concurrent.futures import ThreadPoolExecutor

import flask
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from fissile.environments.conformance.server import Client
from tests.support.environments import serving, websocket
from tests.support.waiting import wait_for

MEGABYTE = 1 << 20

# Each is a view's body. Flask itself says what the answer should be.
VIEWS = [
    "return 'grüß'",
    r"return b'\xff'",
    "return {'b': 1, 'a': [None]}",
    "return [1, 2]",
    "return 'made', 201",
    "return 'odd', '299 Odd', {'X-A': 'b'}",
    "return 'x', [('Set-Cookie', 'a=1'), ('Set-Cookie', 'b=2')]",
    "return '', 204",
    "return jsonify(request.args.to_dict(flat=False))",
    "return redirect('/there')",
    "abort(418)",
    "return request.args['absent']",
    "return request.get_json()",
    "return [request.form['f'], request.cookies['c'], request.path, request.method, request.view_args]",
    "g.x = 'set'; return [g.x, has_request_context(), has_app_context()]",
    "return str(g.get('x'))",
    "after_this_request(lambda r: (r.headers.add('X-A', 'after'), r)[1]); return 'plain'",
    "return (part for part in ['a', '', b'b'])",
    "return Response(stream_with_context(request.method for _ in 'ab'), mimetype='text/csv')",
    "return copy_current_request_context(lambda: request.path)()",
    "return render_template_string('{{ request.args.q }}')",
    "import io; return send_file(io.BytesIO(b'file'), 'text/plain')",
    "current_app.logger.debug('noted'); return str(dict(session))",
    "return url_for(request.endpoint, path='x/y', a=1) + request.url_rule.rule",
    "session['a'] = 1",
    "return {'unserializable': object()}",
    "return None",
    "return 'x', {'X-A': 'a\\r\\nX-Injected: 1'}",
]


@pytest.fixture(scope="module", params=["def", "async def"])
def views(request):
    table = ", ".join(f"view{index}" for index in range(len(VIEWS)))
    code = "from flask import *\n" + "".join(f"def view{i}():\n    {body}\n" for i, body in enumerate(VIEWS))
    # The choice is read from a file, so that a view that ignores Flask really leaves its context untouched.
    code += f"{request.param} main():\n    with open('choice') as file: return [{table}][int(file.read())]()\n"
    with serving("python", code, slots=1) as server, contextlib.closing(Client(server.calls)) as client:
        yield server, client


@pytest.mark.parametrize("body", VIEWS)
def test_a_view_answers_as_it_would_in_flask(views, body):
    server, client = views
    scope = {}
    exec(f"from flask import *\ndef view(path):\n    {body}", scope)
    app = flask.Flask("reference")
    app.add_url_rule("/<path:path>", view_func=scope["view"], methods=["PATCH"])
    target = "/a%20%C3%A9//b?q=%3C1%3E&q=2"
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": "c=d"}
    wanted = app.test_client(use_cookies=False).patch(target, data=b"f=g", headers=headers)

    (server.folder / "choice").write_text(str(VIEWS.index(body)))
    seen = client.ask("PATCH", target, b"f=g", headers)

    assert (seen.status, seen.body) == (wanted.status_code, wanted.data)
    framing = ("Content-Length", "Transfer-Encoding", "Date")
    assert [h for h in seen.headers.items() if h[0] not in framing] == [
        h for h in wanted.headers if h[0] not in framing
    ]


def test_code_written_for_one_thread_and_fissions_libraries_runs():
    code = """
        import asyncio, logging, signal, sqlite3, sys
        import dateutil.parser, httplib2, redis, requests
        from flask import current_app, request
        current_app.logger.debug("while importing")
        database = sqlite3.connect(":memory:")

        def main():
            if request.args:
                sys.exit(3)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            logging.info("through the root logger")
            current_app.logger.info("once only")
            return asyncio.run(asyncio.sleep(0, str(database.execute("select 42").fetchone())))
    """
    with serving("python", code, slots=1) as server:
        assert server.call(target="/?exit=1").status == 500
        assert server.call().text == "(42,)"
        assert "DEBUG - while importing" in server.log
        assert "through the root logger" in server.log
        assert server.log.count("once only") == 1
        assert "line 9, in main" in server.log
        assert "flask_style" not in server.log


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_hooks_on_the_application_run(kind):
    code = f"""
        from flask import current_app, g
        current_app.before_request(lambda: setattr(g, "who", "hook"))
        current_app.after_request(lambda response: (response.headers.add("X-Hook", "ran"), response)[1])
        {kind} main():
            return g.who
    """
    with serving("python", code) as server:
        answer = server.call()
    assert (answer.text, answer.headers["X-Hook"]) == ("hook", "ran")


CONCURRENT = {
    "def": """
        import threading
        from flask import request
        meeting = threading.Barrier(50)
        def main():
            meeting.wait(60)
            return request.args["n"]
    """,
    "async def": """
        import asyncio
        from flask import request
        meeting = asyncio.Barrier(50)
        async def main():
            await meeting.wait()
            return request.args["n"]
    """,
    "main(request)": """
        import threading
        meeting = threading.Barrier(50)
        def main(request):
            meeting.wait(60)
            return int(request.query_params["n"])
    """,
}


@pytest.mark.parametrize("style", CONCURRENT)
def test_every_slot_runs_at_once_with_its_own_request(style):
    with serving("python", CONCURRENT[style], slots=50) as server, ThreadPoolExecutor(50) as callers:
        answers = callers.map(lambda n: server.call(target=f"/?n={n}").text, range(50))
        assert list(answers) == [str(n) for n in range(50)]


def test_quick_slow_and_short_lived_connections_each_get_their_own_answers():
    code = """
        import time
        from flask import request
        def main():
            time.sleep(float(request.args["pause"]))
            return request.get_data()
    """

    def converse(seed):
        chance = random.Random(seed)
        for _ in range(5):
            with contextlib.closing(Client(server.calls)) as client:
                for _ in range(chance.randrange(15)):
                    body = chance.randbytes(chance.choice([1, 1, 200_000]))
                    assert client.ask("POST", f"/?pause={chance.choice([0] * 30 + [0.01])}", body, {}).body == body

    with serving("python", code) as server, ThreadPoolExecutor(20) as callers:
        list(callers.map(converse, range(20)))
        assert server.log == ""


STREAMS = {
    "def": """
        from flask import request
        def main():
            if request.method == "POST":
                return str(sum(map(len, iter(lambda: request.stream.read(65536), b""))))
            return parts()
        def parts():
            try:
                yield b"first"
                if request.args:
                    raise ValueError("midway")
                while True:
                    yield bytes(65536)
            finally:
                print("stopped")
    """,
    "asgi": """
        async def app(scope, receive, send):
            assert scope["type"] == "http"
            await send({"type": "http.response.start", "status": 200})
            if scope["method"] == "POST":
                size, event = 0, {"more_body": True}
                while event["more_body"]:
                    event = await receive()
                    size += len(event["body"])
                return await send({"type": "http.response.body", "body": b"%d" % size})
            try:
                await send({"type": "http.response.body", "body": b"first", "more_body": True})
                if scope["query_string"]:
                    raise ValueError("midway")
                while True:
                    await send({"type": "http.response.body", "body": bytes(65536), "more_body": True})
            finally:
                print("stopped")
    """,
}
STREAMS["async def"] = STREAMS["def"].replace("def ", "async def ")


@pytest.mark.parametrize("style", STREAMS)
def test_bodies_stream_in_flat_memory_and_stop_with_the_caller(style):
    with serving("python", STREAMS[style]) as server:
        memory = psutil.Process(server.process.pid).memory_info
        before = memory().rss

        def upload():
            yield from [bytes(MEGABYTE)] * 100
            assert memory().rss - before < 20 * MEGABYTE

        assert server.call("POST", body=upload()).text == str(100 * MEGABYTE)
        with contextlib.closing(Client(server.calls)) as client:
            client.request("GET", "/")
            endless = client.getresponse()
            assert endless.read(5) == b"first"
            for _ in range(100):
                endless.read(MEGABYTE)
            assert memory().rss - before < 20 * MEGABYTE
        server.wait_for_log("stopped")
        assert "Traceback" not in server.log

        with pytest.raises(http.client.IncompleteRead):
            server.call(target="/?fail=1")
        server.wait_for_log("ValueError: midway")


def test_a_wsgi_application_routes():
    code = """
        from flask import Flask, request
        app = Flask(__name__)
        app.post("/items/<int:n>")(lambda n: {"n": n, "sent": request.json})
    """
    with serving("python", code) as server, contextlib.closing(Client(server.calls)) as client:
        answer = client.ask("POST", "/items/7", [b"[1,", b"2]"], {"Content-Type": "application/json"})
        assert answer.json() == {"n": 7, "sent": [1, 2]}
        assert client.ask("GET", "/other", None, {}).status == 404


def test_an_asgi_application_has_its_lifespan_streams_and_websockets():
    code = """
        import asyncio, contextlib
        from fastapi import FastAPI, Request, WebSocket
        from fastapi.responses import StreamingResponse

        @contextlib.asynccontextmanager
        async def lifespan(app):
            yield {"pool": "open"}
            print("pool closed")

        api = FastAPI(lifespan=lifespan)

        @api.get("/state")
        def state(request: Request):
            return request.state.pool

        @api.get("/fail")
        async def fail():
            raise ValueError("private")

        @api.get("/events")
        async def events():
            async def one_then_silence():
                try:
                    yield "one"
                    await asyncio.Event().wait()
                finally:
                    print("listener left")
            return StreamingResponse(one_then_silence())

        @api.websocket("/ws")
        async def shout(ws: WebSocket):
            await ws.accept(subprotocol="chat")
            async for text in ws.iter_text():
                await ws.send_text(text.upper())
            print("talker left")
    """
    with serving("python", code, "main.api") as server:
        with contextlib.closing(Client(server.calls)) as client:
            assert client.ask("GET", "/fail", None, {}).status == 500
            assert client.ask("GET", "/state", None, {}).json() == "open"
            client.request("GET", "/events")
            assert client.getresponse().read(3) == b"one"
        server.wait_for_log("listener left")
        assert "ValueError: private" in server.log
        with websocket(server, "/ws", subprotocols=["chat"]) as ws:
            ws.send(["frag", "ments"])
            assert (ws.recv(60), ws.subprotocol) == ("FRAGMENTS", "chat")
            assert ws.ping().wait(60)
        server.wait_for_log("talker left")
        with pytest.raises(InvalidStatus, match="403"):
            websocket(server, "/other").__enter__()
        server.process.terminate()
        server.wait_for_log("pool closed")


def test_a_python_fastapi_handler_runs():
    code = """
        import logging
        from fastapi import HTTPException, Request, Response
        async def main(request: Request):
            logging.getLogger("mine").info("called")
            if request.method == "DELETE":
                raise HTTPException(409, "no")
            return await request.json() if request.method == "PATCH" else Response(request.url.path, 202)
    """
    with serving("python", code) as server:
        assert server.call("PATCH", body=b'{"a": 1}').json() == {"a": 1}
        assert server.call("DELETE").json() == {"detail": "no"}
        assert (server.call(target="/docs").status, server.call(target="/docs").text) == (202, "/docs")
        assert "INFO - called" in server.log


def test_a_websocket_handler_broadcasts_to_its_clients():
    code = """
        from flask import request
        def main(ws, clients):
            ws.send(f"{request.args['name']} is number {len(clients)}")
            while not ws.closed:
                message = ws.receive()
                assert message != "fail"
                for client in clients:
                    client.send(message)
            print("left")
    """
    with serving("python", code) as server, websocket(server, "/?name=a") as first:
        assert first.recv(60) == "a is number 1"
        with websocket(server, "/?name=b") as second:
            assert second.recv(60) == "b is number 2"
            second.send(b"\xff" * 200_000)
            assert first.recv(60) == second.recv(60) == b"\xff" * 200_000
        wait_for(lambda: "left" in server.log)
        first.send("fail")
        with pytest.raises(ConnectionClosed, match="1011"):
            first.recv(60)
        assert server.call().status == 426
