"""What one call does to the process or to its reply costs no later caller anything."""

import contextlib
import http.client

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import serving, websocket
from tests.support.marks import long_but
from tests.support.python_styles import ASYNC, STYLES, deployed, module
from tests.support.waiting import wait_for

FAULTY = """
    import asyncio, io, itertools, os, resource, signal, subprocess, sys, tempfile

    counter, leaked = itertools.count(), []

    def innocent():
        word = f"word{next(counter)}"
        print(word, "printed")
        print(word, "warned", file=sys.stderr)
        subprocess.run(["sh", "-c", f"cat && echo {word} echoed"], check=True)
        assert sys.stdin.read() == "" and os.getcwd() and signal.alarm(0) == 0
        return word

    def close_streams():
        for stream in (sys.stdin, sys.stdout, sys.stderr, sys.__stdout__, sys.stdout.buffer):
            stream.close()

    def replace_streams():
        with open(os.devnull, "w") as sys.stdout:
            sys.stderr, sys.stdin = io.StringIO(), None

    def rewrap():
        sys.stdout = io.TextIOWrapper(sys.stdout.detach())

    def close_descriptors():
        os.closerange(0, 3)

    def redirect_descriptors():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def delete_folder():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)

    def leave_alarm():
        signal.alarm(600)

    def give_up():
        exit(1)

    def interrupt():
        raise KeyboardInterrupt

    async def stop_loop():
        asyncio.get_running_loop().stop()

    async def cancel_everything():
        for task in asyncio.all_tasks():
            task.cancel()
        await asyncio.sleep(0)

    async def exit_in_a_task():
        async def leave():
            sys.exit(1)
        await asyncio.create_task(leave())

    async def shut_executor_down():
        await asyncio.to_thread(int)
        await asyncio.get_running_loop().shutdown_default_executor()

    async def use_executor():
        return await asyncio.to_thread(str, "used")

    def use_up_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        while True:
            leaked.append(open(os.devnull))

    def close_every_descriptor():
        os.closerange(3, 1024)
"""
REPAIRED = ["close_streams", "replace_streams", "rewrap", "close_descriptors", "redirect_descriptors", "delete_folder"]
REPAIRED += ["leave_alarm", "give_up", "interrupt"]
ON_A_LOOP = ["stop_loop", "cancel_everything", "exit_in_a_task", "shut_executor_down"]


@pytest.mark.parametrize("slots", long_but([1, 5], 1))
@pytest.mark.parametrize("style", long_but(STYLES, "def", "async def"))
def test_the_next_call_finds_the_process_as_it_was(style, slots):
    with deployed(FAULTY, style, slots=slots) as function, contextlib.closing(Client(function.server.calls)) as client:
        for number, fault in enumerate(REPAIRED + (ON_A_LOOP if style in ASYNC else [])):
            function.run(fault, client)
            assert function.run("innocent", client) == f"word{number}", (fault, function.server.log)
            for done in ("printed", "warned", "echoed"):
                assert f"word{number} {done}" in function.server.log, fault
        if style in ASYNC:
            assert function.run("use_executor", client) == "used"


def test_later_callers_are_served_whatever_a_call_did_to_the_descriptors(node):
    node.function("python-faulty", module(FAULTY))

    def run(name):
        return node.call("/python-faulty", headers={"X-Run": name})

    for fault, status in [("close_streams", 200), ("use_up_descriptors", 500), ("close_every_descriptor", 502)]:
        assert run(fault).status == status
        assert [run("innocent").status for _ in range(2)] == [200, 200], fault


def word(answer):
    return answer.headers.get_all("Fissile-Agent")


def running(server):
    return server.control_request("GET", "/running").json()["calls"]


@pytest.mark.parametrize("style", long_but(["def", "asgi"]))
def test_a_worker_without_descriptors_retires_and_turns_calls_away_unseen(style):
    with deployed(FAULTY, style) as function:
        call = function.server.call
        assert word(call(headers={"X-Run": "use_up_descriptors", "Fissile-Agent": "a"})) == ["a retire"]
        turned_away = call(headers={"X-Run": "innocent", "Fissile-Agent": "b"})
        assert (turned_away.status, word(turned_away)) == (503, ["b refused"])
        wait_for(lambda: running(function.server) == [], "the first call to end")
        assert "word0" not in function.server.log


STREAMS = {
    "def": """
        import os, time
        from flask import Response, request
        def wait():
            while not os.path.exists("release"):
                time.sleep(0.01)
        def parts(words):
            for word in words:
                yield (wait() or "") if word == "wait" else word
        def main():
            assert "Fissile-Agent" not in request.headers
            response = Response(parts(request.args.getlist("part")), headers={"Fissile-Agent": "forged"})
            response.headers.setlist("Content-Length", request.args.getlist("length"))
            if "after" in request.args:
                response.call_on_close(wait)
            return response
    """,
    "async def": """
        import asyncio
        from flask import Response, request
        async def parts(words):
            for word in words:
                yield await asyncio.Event().wait() if word == "wait" else word
        async def main():
            response = Response(parts(request.args.getlist("part")))
            response.headers.setlist("Content-Length", request.args.getlist("length"))
            return response
    """,
    "asgi": """
        import asyncio, urllib.parse
        async def main(scope, receive, send):
            query = urllib.parse.parse_qs(scope["query_string"].decode())
            headers = [(b"content-length", length.encode()) for length in query.get("length", [])]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            for word in query["part"]:
                if word == "wait":
                    await asyncio.Event().wait()
                await send({"type": "http.response.body", "body": word.encode(), "more_body": True})
            await send({"type": "http.response.body"})
            if "after" in query:
                await asyncio.Event().wait()
    """,
}


@pytest.fixture(scope="module")
def streams():
    with contextlib.ExitStack() as stack:
        servers = {}

        def server_of(style):
            if style not in servers:
                servers[style] = stack.enter_context(serving("python", STREAMS[style], slots=1))
            return servers[style]

        yield server_of


@pytest.mark.parametrize("style", long_but(STREAMS, "def", "async def"))
def test_a_body_of_the_wrong_length_fails_its_own_call(streams, style):
    server = streams(style)
    with contextlib.closing(Client(server.calls)) as client:
        for parts, status in [("abc", 500), ("ab&part=c", 500), ("ab", 200), ("a&part=b", 200)]:
            answer = client.ask("GET", f"/?length=2&part={parts}", None, {"Fissile-Agent": "t1"})
            assert (answer.status, answer.text == "ab", word(answer)) == (status, status == 200, ["t1"])
    for parts in ("a", "a&part=bc", "a&part=b&part=c"):
        with pytest.raises(http.client.IncompleteRead):
            server.call(target=f"/?length=2&part={parts}")
    assert "Content-Length is 2, but its body has only 1 bytes" in server.log


@contextlib.contextmanager
def begun(server, token, method="GET"):
    with contextlib.closing(Client(server.calls)) as client:
        client.request(method, "/?part=first&part=wait", headers={"Fissile-Agent": token})
        with client.getresponse() as response:
            assert response.read(5) == (b"" if method == "HEAD" else b"first")
            yield response


def test_a_blocked_generator_is_listed_until_it_ends(streams):
    server = streams("def")
    with begun(server, "left"):
        pass
    assert running(server) == ["left"]
    (server.folder / "release").touch()
    wait_for(lambda: running(server) == [], "the generator to end")

    (server.folder / "release").unlink()
    answer = server.call(target="/?part=whole&after=1", headers={"Fissile-Agent": "closing"})
    assert (answer.text, word(answer), running(server)) == ("whole", ["closing more"], ["closing"])
    (server.folder / "release").touch()
    wait_for(lambda: running(server) == [], "the callback to end")


def test_an_async_generator_is_cancelled_when_its_caller_leaves():
    code = """
        import asyncio
        async def main():
            try:
                yield "first"
                await asyncio.Event().wait()
            finally:
                print("cleaned up")
    """
    with serving("python", code, slots=1) as server:
        with begun(server, "left"):
            pass
        wait_for(lambda: "cleaned up" in server.log, "the generator to end")
        wait_for(lambda: running(server) == [], "the call to end")


@pytest.mark.long
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_an_application_that_never_notices_the_hang_up_is_cancelled(method):
    with serving("python", STREAMS["asgi"], slots=1) as server:
        with begun(server, "left", method) as response:
            assert word(response) == ["left more" if method == "HEAD" else "left"]
        wait_for(lambda: running(server) == [], "the call to end")


@pytest.mark.long
def test_a_background_task_does_not_hold_up_its_connection():
    with serving("python", STREAMS["asgi"], slots=1) as server, contextlib.closing(Client(server.calls)) as client:
        assert [client.ask("GET", f"/?part={part}&after=1", None, {}).text for part in "ab"] == ["a", "b"]


@pytest.mark.long
def test_a_websocket_repeats_its_token_and_is_listed_while_its_handler_runs():
    with serving("python", "def main(ws, clients): ws.receive()") as server:
        with websocket(server, additional_headers={"Fissile-Agent": "w"}) as ws:
            assert (ws.response.headers["Fissile-Agent"], running(server)) == ("w", ["w"])
        wait_for(lambda: running(server) == [], "the handler to end")
