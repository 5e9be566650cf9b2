"""Local workers as plain processes, which is all that macOS has."""

import asyncio
import base64
import os
import signal
import stat
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fissile.environments.catalog import BUILTINS, Builtin, MissingInterpreter
from fissile.model.kinds import CONFIG_MAP, SECRET
from fissile.protocol.request_ids import LOG_ID_HEADER
from fissile.workers.base import Unrunnable
from fissile.workers.local.forks import ForkedProcess
from fissile.workers.local.logfiles import LogFile, function_logs
from fissile.workers.local.process import ProcessGroup
from fissile.workers.local.process_tree import WORKER_DIR_VARIABLE
from tests.support.waiting import eventually
from tests.support.workers import PYTHON, local_site
from tests.workers.contract import WorkersContract
from tests.workers.node import DAEMON, is_alive, start_bare_node


@pytest.fixture
async def site(tmp_path):
    async with local_site(tmp_path, sandbox=False) as site:
        yield site


class TestContract(WorkersContract):
    pass


async def test_a_worker_gets_its_own_variables_and_folders_and_none_of_the_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_ONLY", "secret")
    home = tmp_path / ("long-é-" * 20)
    async with local_site(home, sandbox=False) as site:
        await site.store.create(CONFIG_MAP, CONFIG_MAP.manifest("default", "c", data={"HOST": "db"}))
        password = base64.b64encode(b"two\nlines").decode()
        await site.store.create(SECRET, SECRET.manifest("default", "s", data={"password": password}))
        template = replace(
            PYTHON,
            variables_from=({"configMapRef": {"name": "c"}, "prefix": "DB_"},),
            variables=(
                {"name": "URL", "value": "$(DB_HOST)/$$(DB_HOST)/$(UNSET)"},
                {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "s", "key": "password"}}},
                {"name": "MAYBE", "valueFrom": {"secretKeyRef": {"name": "no", "key": "no", "optional": True}}},
            ),
        )
        worker = await site.serving(site.group(template=template), secrets={"s": {"password": password}})
        seen = await site.evaluate(worker, "dict(os.environ)")
        assert (seen["URL"], seen["PASSWORD"]) == ("db/$(DB_HOST)/$(UNSET)", "two\nlines")
        assert not {"NODE_ONLY", "MAYBE"} & seen.keys()
        assert Path(seen["FISSILE_SECRETS_DIR"], "default/s/password").read_text() == "two\nlines"
        sockets = Path(seen["FISSILE_SOCKET_DIR"])
        assert len(os.fsencode(sockets / "control.sock")) < 104
        assert stat.S_IMODE(sockets.stat().st_mode) == 0o700
        assert "FISSILE_SECRETS_DIR" in site.workers.notices()[0]
    assert not sockets.parent.exists()
    assert not (home / "workers").exists()


async def test_a_crash_takes_the_handlers_children_and_leaves_its_log(site, tmp_path):
    worker = await site.serving(site.group(), labels={"functionName": "greeter"})
    assert site.workers.labels_of(worker) == {"functionName": "greeter"}
    children = await site.evaluate(worker, f"print('hello') or [subprocess.Popen(['sleep', '600']).pid, {DAEMON}]")
    await site.call(worker, "os.kill(os.getpid(), 9)")
    await eventually(lambda: not any(map(is_alive, children)))
    await site.workers.stop(worker)
    await eventually(lambda: not site.latest(worker))
    (log,) = function_logs(tmp_path, "default", "hello")
    assert log.read_text().splitlines()[-2:] == ["hello", "fissile: the runtime was ended by SIGKILL"]


@pytest.mark.parametrize("forked", [False, True])
async def test_a_crash_is_noted_after_the_last_output_however_late_that_is_copied(site, tmp_path, monkeypatch, forked):
    worker = await site.serving(site.group(forked=forked))
    agent, closing, answered = site.link(worker), threading.Event(), asyncio.Event()
    send, write = agent.send, LogFile.write

    def send_with_an_id(call):
        call.fields = LOG_ID_HEADER + b": id-1\r\n"
        return send(call)

    def write_late(log, data):
        if threading.current_thread() is not threading.main_thread():
            closing.wait(60)
        write(log, data)

    for kind in (ProcessGroup, ForkedProcess):

        async def close_once_answered(process, close=kind.close):
            await answered.wait()
            closing.set()
            await close(process)

        monkeypatch.setattr(kind, "close", close_once_answered)
    monkeypatch.setattr(agent, "send", send_with_an_id)
    monkeypatch.setattr(LogFile, "write", write_late)
    try:
        assert (await site.call(worker, "os.write(1, b'last words\\n') and os._exit(3)"))[0] == 502
    finally:
        answered.set()
    await eventually(lambda: site.latest(worker).error)
    await site.workers.stop(worker)
    await eventually(lambda: not site.latest(worker))
    (log,) = function_logs(tmp_path, "default", "hello")
    assert log.read_text().splitlines()[-3:] == [
        "last words",
        "fissile: request id-1 crashed: the runtime exited with code 3 fissile_request=id-1",
        "fissile: the runtime exited with code 3",
    ]


async def test_memory_counts_a_child_in_a_session_of_its_own(site):
    worker = await site.serving(site.group(template=replace(PYTHON, resources={"limits": {"memory": "100Mi"}})))
    hog = "import time; held = b'x' * (150 << 20); time.sleep(600)"
    await site.call(worker, f"subprocess.Popen([sys.executable, '-c', {hog!r}], start_new_session=True).pid")
    await eventually(lambda: "out of memory" in site.latest(worker).error)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_no_process_outlives_the_node_and_no_stranger_is_touched(tmp_path, ending):
    stranger = subprocess.Popen(
        ["sleep", "600"], env={**os.environ, WORKER_DIR_VARIABLE: f"{tmp_path}/workers-of-another/w"}
    )
    try:
        with start_bare_node(tmp_path, "plain") as (node, daemon):
            family = [child.pid for child in psutil.Process(node.pid).children(recursive=True) if child.pid != daemon]
            assert len(family) >= 2
            node.send_signal(ending)
            await eventually(lambda: node.poll() is not None and not any(map(is_alive, family)))
            if ending == signal.SIGKILL:
                async with local_site(tmp_path, sandbox=False):
                    assert not list((tmp_path / "workers").iterdir())
            await eventually(lambda: not is_alive(daemon))
        assert stranger.poll() is None
    finally:
        stranger.kill()
        stranger.wait()


async def test_a_runtime_that_will_not_start_backs_off_says_why_and_recovers(site, tmp_path, monkeypatch):
    real, mended, starts = BUILTINS["python"].server_command(), tmp_path / "mended", []
    script = f'[ -e "{mended}" ] && exec "$@"; echo no such library >&2; exit 3'
    monkeypatch.setattr(Builtin, "server_command", lambda *_: ["sh", "-c", script, "sh", *real])
    site.workers.subscribe(lambda old, _new: old or starts.append(asyncio.get_running_loop().time()))
    group = site.group()
    await site.workers.ensure(group)
    await eventually(lambda: len(starts) >= 3)
    assert starts[2] - starts[1] >= 0.39
    assert site.state(group).error == "the runtime exited with code 3 before it listened: no such library"
    mended.touch()
    await site.filled(group)
    await eventually(lambda: not site.state(group).error)


async def test_what_this_machine_lacks_is_named(site, monkeypatch):
    def missing(*_):
        raise MissingInterpreter("install Python")

    monkeypatch.setattr(Builtin, "server_command", missing)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unrunnable, match="install Python"):
        await site.workers.ensure(site.group())
    with pytest.raises(Unrunnable, match="podman or docker"):
        await site.workers.ensure(site.group(template=replace(PYTHON, image="example.org/perl-env")))


async def test_a_cpu_limit_holds_a_worker_to_whole_cores_or_is_reported(site):
    group = site.group(template=replace(PYTHON, resources={"limits": {"cpu": "500m"}}))
    (notice,) = await site.workers.ensure(group)
    if sys.platform == "linux":
        assert "rounded up" in notice
        assert await site.evaluate(await site.serving(group), "len(os.sched_getaffinity(0))") == 1
    else:
        assert "ignored" in notice
