"""One piece of Python code behind each style of handler, deployed in each way.

The code is a module's text. A call names one of its functions, and gets what that returns as text.
"""

import contextlib
import functools
import sysconfig
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect as connect_websocket

from fissile.environments.conformance.server import Client, Server, connect
from tests.support.environments import start, write
from tests.support.waiting import wait_for

# The environment has no fdk, psutil or uvloop.
TEST_LIBRARIES = {"PYTHONPATH": sysconfig.get_path("purelib")}

_HELPERS = """
def run(name):
    return str(globals()[name]())

async def run_async(name):
    import inspect
    result = globals()[name]()
    return str(await result if inspect.iscoroutine(result) else result)
"""

STYLES = {
    "def": """
        def main():
            from flask import request
            return run(request.headers["X-Run"])
    """,
    "generator": """
        def main():
            from flask import request
            return map(run, [request.headers["X-Run"]])
    """,
    "wsgi": """
        def main(environ, start_response):
            body = run(environ["HTTP_X_RUN"]).encode()
            start_response("200 OK", [])
            return [body]
    """,
    "flask app": """
        import flask
        main = flask.Flask(__name__)
        main.get("/")(lambda: run(flask.request.headers["X-Run"]))
    """,
    "fastapi": """
        def main(request):
            from fastapi import Response
            return Response(run(request.headers["X-Run"]))
    """,
    "fdk": """
        def main(context, data=None):
            return run(context.Headers()["x-run"])
    """,
    "websocket": """
        def main(ws, clients):
            ws.send(run(ws.receive()))
    """,
    "async def": """
        async def main():
            from flask import request
            return await run_async(request.headers["X-Run"])
    """,
    "decorated async def": """
        def main():
            from flask import request
            return run_async(request.headers["X-Run"])
    """,
    "async fastapi": """
        async def main(request):
            from fastapi import Response
            return Response(await run_async(request.headers["X-Run"]))
    """,
    "async fdk": """
        async def main(context, data=None):
            return await run_async(context.Headers()["x-run"])
    """,
    "asgi": """
        async def main(scope, receive, send):
            if scope["type"] == "http":
                body = await run_async(dict(scope["headers"])[b"x-run"].decode())
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body", "body": body.encode()})
    """,
    "fastapi app": """
        import fastapi
        main = fastapi.FastAPI()
        @main.get("/")
        def route(request: fastapi.Request):
            return fastapi.Response(run(request.headers["X-Run"]))
    """,
}
ASYNC = {"async def", "decorated async def", "async fastapi", "async fdk", "asgi"}
WAYS = ["file", "package", "preloaded", "shared file", "shared package"]


def module(code, style="def"):
    return textwrap.dedent(code) + _HELPERS + textwrap.dedent(STYLES[style])


@dataclass
class Deployed:
    server: Server
    style: str

    def run(self, name, client=None):
        """The result, or None if the call failed."""
        headers = {"X-Run": name, "X-Fission-Function-Uid": "tested"}
        if self.style == "websocket":
            result = self._converse(name, headers | {"Fissile-Agent": "talk"})
            wait_for(lambda: not self.server.control_request("GET", "/running").json()["calls"], "the handler to end")
            return result
        with contextlib.nullcontext(client) if client else contextlib.closing(Client(self.server.calls)) as used:
            answer = used.ask("GET", "/", None, headers)
        return answer.text if answer.status == 200 else None

    def _converse(self, name, headers):
        sock = connect(self.server.calls)
        with connect_websocket("ws://function/", sock=sock, additional_headers=headers, open_timeout=60) as ws:
            ws.send(name)
            with contextlib.suppress(ConnectionClosedError):
                return ws.recv(60)
        return None


@contextlib.contextmanager
def deployed(code, style="def", way="file", slots=1):
    text = module(code, style)
    with start("python") as server:
        path = server.folder / "deployarchive"
        if way.startswith("shared"):
            server.load(write(server.folder / "first", {"main.py": "async def main(): return ''"}), uid="first")
        write(path, text if way.endswith("file") else {"main.py": text})
        variables = TEST_LIBRARIES | ({"FN_FORMAT": "http-stream"} if style.endswith("fdk") else {})
        load = functools.partial(server.load, path, uid="tested", slots=slots, variables=variables)
        if way == "preloaded":
            write(path, {"main.py": f"import library\n{text}", "library.py": "", "l.dist-info/RECORD": "library.py,,"})
            _with_a_pause(server, path, load)
        else:
            load()
        yield Deployed(server, style)


def _with_a_pause(server, path, load):
    assert server.control_request("POST", "/pause", {"filepath": str(path), "functionName": ""}).status == 200
    with ThreadPoolExecutor(1) as agent:
        loading = agent.submit(load)
        assert not server.control_request("POST", "/paused").json()["unfit"]
        assert not server.control_request("POST", "/resume").json()["unfit"]
        loading.result()
