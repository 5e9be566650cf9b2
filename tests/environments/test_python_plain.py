"""Processes, signals, threads and asyncio give a handler what they give a script. Plain Python is the reference."""

import ast
import functools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.environments import serving, write
from tests.support.marks import long_but
from tests.support.python_styles import ASYNC, STYLES, TEST_LIBRARIES, WAYS, deployed, module

CODE = """
    import asyncio, contextvars, decimal, multiprocessing, os, signal, sqlite3, subprocess
    import sys, tempfile, threading, time
    from concurrent.futures import ProcessPoolExecutor

    database = sqlite3.connect(":memory:")
    local, variable = threading.local(), contextvars.ContextVar("variable")
    local.value = "local"
    variable.set("variable")
    decimal.getcontext().prec = 5
    heard = []
    signal.signal(signal.SIGUSR1, lambda *_: heard.append("usr1"))

    def square(n):
        return n * n

    def inherited():
        stops = [signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT) is signal.default_int_handler]
        return stops, signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.set_wakeup_fd(-1)

    def pool(method="fork"):
        with tempfile.TemporaryDirectory() as folder:
            with multiprocessing.get_context(method).Pool(1) as workers:
                squares = workers.map(square, range(3))
            return squares, os.path.isdir(folder)

    def spawn():
        return pool("spawn")

    def forkserver():
        return pool("forkserver")

    def executor():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as workers:
            stops, mask, wakeup = workers.submit(inherited).result()
        process = multiprocessing.get_context("fork").Process(target=square, args=[1])
        process.start()
        process.join()
        return stops[0], mask, wakeup, process.exitcode

    def program():
        return subprocess.run(["sh", "-c", "kill -TERM $$; echo survived"], capture_output=True).returncode

    def alarm():
        def expire(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, expire)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            time.sleep(30)
        except TimeoutError:
            return "interrupted"

    def signals():
        signal.raise_signal(signal.SIGUSR1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR2)
        waited = signal.sigwait([signal.SIGUSR2])
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR2])
        return heard.pop(), waited

    def thread():
        made = database.execute("select 1").fetchone(), local.value, variable.get(), decimal.Decimal(1) / 3
        return made, threading.Thread().daemon

    def loops():
        first = asyncio.get_event_loop() if sys.version_info < (3, 14) else asyncio.new_event_loop()
        results = [first.run_until_complete(children())]
        first.close()
        return [*results, asyncio.run(tasks())]

    async def children():
        process = await asyncio.create_subprocess_exec(
            "sh", "-c", "echo out > /dev/stdout", stdout=subprocess.PIPE, process_group=0
        )
        return await process.communicate(), process.returncode

    async def tasks():
        other = asyncio.create_task(asyncio.sleep(0, "other"))
        others = await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        rung = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, rung.set)
        os.kill(os.getpid(), signal.SIGHUP)
        return others, await rung.wait()
"""
COMMON = ["pool", "executor", "program", "alarm", "signals", "thread"]
SPAWNING = ["spawn", "forkserver"]


@functools.cache
def in_a_script(*names):
    script = (
        "import asyncio, inspect, main\n"
        "def run(name):\n"
        "    is_async = inspect.iscoroutinefunction(getattr(main, name))\n"
        "    return asyncio.run(main.run_async(name)) if is_async else main.run(name)\n"
        f"print({{name: run(name) for name in {names}}})"
    )
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {"main.py": module(CODE)})
        done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return ast.literal_eval(done.stdout)


def check(style, way, slots, names):
    with deployed(CODE, style, way, slots) as function:
        for _ in range(2 if "loops" in names else 1):
            assert {name: function.run(name) for name in names} == in_a_script(*names), function.server.log


# An application's framework decides which thread runs a route, as it does under any server.
OURS = [style for style in STYLES if style != "fastapi app"]
CASES = [(style, way, slots) for style in OURS for way, slots in [("file", 1), ("package", 5), ("shared package", 1)]]
CASES += [("def", way, slots) for way in WAYS for slots in (1, 5) if ("def", way, slots) not in CASES]


@pytest.mark.parametrize("case", long_but(CASES, ("def", "package", 5), ("asgi", "file", 1)), ids=str)
def test_a_handler_gets_what_a_script_gets(case):
    style, way, slots = case
    if style == "decorated async def" and slots > 1:  # Its loop goes on with other calls, on a helper thread.
        check(style, way, slots, ["pool", "executor", "program", "children"])
    else:
        check(style, way, slots, COMMON + (["children", "tasks"] if style in ASYNC else ["loops"]))


@pytest.mark.parametrize("way", long_but(WAYS))
def test_a_spawned_process_finds_the_handlers_functions(way):
    check("def", way, 1, SPAWNING)


def test_a_pool_leaves_the_temporary_folder_around_it(node):
    node.function("python-pool", module(CODE))
    for name in ("pool", "spawn"):
        assert node.call("/python-pool", headers={"X-Run": name}).text == "([0, 1, 4], True)"


TIED = {
    "sqlite3": """
        import sqlite3, time
        database = sqlite3.connect(":memory:")
        def work():
            time.sleep(0.02)
            return database.execute("select 'done'").fetchone()[0]
    """,
    "alarm": """
        import signal, time
        def expire(*_):
            raise TimeoutError
        def work():
            signal.signal(signal.SIGALRM, expire)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                time.sleep(30)
            except TimeoutError:
                return "done"
    """,
}


@pytest.mark.parametrize("way", long_but(["file", "shared package"], "file"))
@pytest.mark.parametrize("style", long_but(["def", "flask app", "fastapi", "fdk"], "def"))
@pytest.mark.parametrize("tie", long_but(TIED, "sqlite3"))
def test_calls_take_turns_where_python_ties_their_code_to_one_thread(tie, style, way):
    with deployed(TIED[tie], style, way, slots=5) as function, ThreadPoolExecutor(5) as callers:
        assert list(callers.map(function.run, ["work"] * 10)) == ["done"] * 10, function.server.log


@pytest.mark.parametrize("style", long_but(["def", "fastapi", "fdk", "decorated async def"]))
def test_calls_overlap_otherwise_with_the_imports_context_and_a_loop_each(style):
    code = """
        import asyncio, decimal, signal, sqlite3, sys, threading
        connection = sqlite3.connect(":memory:")
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        decimal.getcontext().prec = 3
        meeting, async_meeting = threading.Barrier(5), asyncio.Barrier(5)
        def work():
            connection = asyncio.get_event_loop() if sys.version_info < (3, 14) else asyncio.new_event_loop()
            connection.run_until_complete(asyncio.to_thread(meeting.wait, 60))
            return decimal.Decimal(1) / 3, signal.pthread_sigmask(signal.SIG_BLOCK, [])
        async def async_work():
            await async_meeting.wait()
            return decimal.Decimal(1) / 3, signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    with deployed(code, style, slots=5) as function, ThreadPoolExecutor(5) as callers:
        results = callers.map(function.run, ["async_work" if style in ASYNC else "work"] * 5)
        assert list(results) == ["(Decimal('0.333'), set())"] * 5, function.server.log


@pytest.mark.long
def test_a_shared_workers_functions_each_keep_their_thread_while_another_blocks(tmp_path):
    code = f"""
        import os, sqlite3, time
        os.chdir({str(tmp_path)!r})
        from flask import request
        database = sqlite3.connect(":memory:")
        def main():
            open(request.args["me"] + ".here", "w").close()
            while not all(os.path.exists(f"{{name}}.here") for name in "abc"):
                time.sleep(0.01)
            return database.execute("select ?", [request.args["me"]]).fetchone()[0]
    """
    with serving("python", code, uid="a", slots=1) as server, ThreadPoolExecutor(3) as callers:
        server.load(write(tmp_path / "b", code), uid="b", slots=1)
        server.load(write(tmp_path / "c", code.replace("def main", "async def main")), uid="c", slots=1)
        answers = callers.map(
            lambda me: server.call(target=f"/?me={me}", headers={"X-Fission-Function-Uid": me}), "abc"
        )
        assert [answer.text for answer in answers] == list("abc")


@pytest.mark.long
@pytest.mark.parametrize("policy", ["", "import uvloop; asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())"])
def test_an_async_handler_runs_on_the_loop_that_its_import_used(policy):
    code = f"""
        import asyncio
        {policy}
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        ticket = loop.create_task(asyncio.sleep(0.01, "tied"))
        async def main():
            return await ticket if asyncio.get_running_loop() is loop else "another loop"
    """
    with serving("python", code, variables=TEST_LIBRARIES) as server:
        assert server.call().text == "tied"


@pytest.mark.long
def test_a_blocking_fastapi_handler_reads_its_body_on_a_loop_of_its_own():
    code = "import asyncio\ndef main(request):\n    return len(asyncio.run(request.body()))"
    with serving("python", code, slots=1) as server:
        assert [server.call("POST", body=bytes(size)).json() for size in (0, 65536, 3 << 20)] == [0, 65536, 3 << 20]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_codes_own_sigterm_handler_ends_the_worker(kind):
    code = f"""
        import atexit, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        atexit.register(print, "goodbye")
        {kind} main(): return ""
    """
    with serving("python", code) as server:
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "goodbye" in server.log


@pytest.mark.long
@pytest.mark.parametrize("slots", [1, 50])
def test_the_blocking_streams_of_an_async_handler_keep_their_threads(slots):
    code = f"""
        import sqlite3, threading
        meeting, imported = threading.Barrier({slots}), sqlite3.connect(":memory:")
        def rows():
            database = imported if {slots} == 1 else sqlite3.connect(":memory:")
            meeting.wait(60)
            yield from (row[0] for row in database.execute("select 'a' union select 'b'"))
        async def main():
            return rows()
    """
    with serving("python", code, slots=slots) as server, ThreadPoolExecutor(slots) as callers:
        assert list(callers.map(lambda _: server.call().text, range(slots))) == ["ab"] * slots
