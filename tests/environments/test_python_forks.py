"""A child that the code forks is no second server, however it ends."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import serving
from tests.support.marks import long_but
from tests.support.python_styles import STYLES, deployed

FORKING = """
    import atexit, os, signal, socket, stat, sys, tempfile, time

    kept = tempfile.TemporaryDirectory()
    atexit.register(lambda: os.rmdir(kept.name))

    def status(child):
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    if at_import := os.fork():
        at_import = status(at_import)

    def imported():
        return at_import

    def exits():
        if (child := os.fork()) == 0:
            atexit.register(print, "the child's own hook")
            sys.exit(3)
        return status(child)

    def returns():
        return status(child) if (child := os.fork()) else "from the child"

    def raises():
        if (child := os.fork()) == 0:
            raise ValueError("in the child")
        return status(child)

    def terminated():
        if (child := os.fork()) == 0:
            time.sleep(600)
        os.kill(child, signal.SIGTERM)
        return status(child)

    def holds():
        if (child := os.fork()) == 0:
            import psutil
            os._exit(sum(one.laddr.endswith(".sock") for one in psutil.Process().net_connections("unix")))
        return status(child)

    def keeps():
        return os.path.isdir(kept.name)
"""
ENDINGS = {"imported": 0, "exits": 3, "returns": 0, "raises": 1, "terminated": -15, "holds": 0, "keeps": True}


@pytest.mark.parametrize("slots", long_but([1, 5], 1))
@pytest.mark.parametrize("style", long_but(STYLES, "def", "asgi"))
def test_a_child_ends_as_a_script_would_and_each_caller_gets_its_own_reply(style, slots):
    with deployed(FORKING, style, slots=slots) as function, contextlib.closing(Client(function.server.calls)) as client:
        wanted = ENDINGS | {"returns": int(style == "websocket")}  # There it goes on to `ws.send`, which raises.
        assert {name: function.run(name, client) for name in wanted} == {k: str(v) for k, v in wanted.items()}
        assert "ValueError: in the child" in function.server.log
        assert "the child's own hook" in function.server.log


def test_callers_of_a_function_that_forks_get_their_own_bodies(node):
    code = (
        "import os, sys\n"
        "from flask import request\n"
        "def main():\n"
        "    if (child := os.fork()) == 0:\n"
        "        sys.exit(0)\n"
        "    os.waitpid(child, 0)\n"
        "    return request.args['who']\n"
    )
    node.function("python-forks", code)
    assert [node.call(f"/python-forks?who={who}").text for who in "abc"] == ["a", "b", "c"]


@pytest.mark.parametrize("fork", long_but(["os.fork", "ctypes.PyDLL(None).fork"], "os.fork"))
def test_a_child_that_lives_on_does_not_hold_a_reply_open(fork):
    code = f"""
        import ctypes, os, time
        def main():
            yield "begun"
            if {fork}() == 0:
                time.sleep(600)
            raise ValueError
    """
    with serving("python", code, slots=1) as server, pytest.raises(http.client.IncompleteRead):
        server.call()


@pytest.mark.long
def test_a_child_runs_none_of_the_other_calls_on_the_loop():
    code = """
        import asyncio, os
        meeting = asyncio.Barrier(5)
        async def main():
            await meeting.wait()
            print("resumed")
            if (child := os.fork()) == 0:
                await asyncio.sleep(0)
            return str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    with serving("python", code, slots=5) as server, ThreadPoolExecutor(5) as callers:
        assert list(callers.map(lambda _: server.call().text, range(5))) == ["1"] * 5
        assert server.log.count("resumed") == 5
        assert "a forked process cannot await" in server.log


@pytest.mark.long
def test_a_child_cannot_take_the_callers_body():
    code = """
        import os
        from flask import request
        def main():
            if (child := os.fork()) == 0:
                request.get_data()
            os.waitpid(child, 0)
            print("waited")
            return request.get_data()
    """

    def body():
        server.wait_for_log("waited")
        yield b"whole"

    with serving("python", code, slots=1) as server:
        assert server.call("POST", body=body()).text == "whole"
        assert "a forked process cannot read from the caller" in server.log
