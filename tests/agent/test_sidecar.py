"""`python -m fissile.agent` as a process, beside the real Python environment, and the tokens that it asks for."""

import asyncio
import hashlib
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from fissile.auth.authenticator import RequestAuthenticator, mounted_keys
from fissile.auth.keys import Keyring
from fissile.auth.tokens import LIFETIME_SECONDS, call_subject, control_subject, sign
from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.server import Server
from fissile.http.client import NoReply, fetch
from fissile.http.server import listener
from fissile.protocol.agent import AgentUnreachable, LoadFailed, RequestRejected
from fissile.protocol.agent_client import RETIRE, STATE, RemoteAgent
from fissile.protocol.control import ControlHandler
from fissile.protocol.worker_client import RemoteWorker
from tests.support.agents import KEYS, behind_sidecar, load_of, phase_is, running_agent
from tests.support.proxy import REVISION, Proxy, ScriptedFunction, make_request
from tests.support.waiting import eventually

HELLO = "def main(): return 'hello'"
READINESS = b"/readiness-healthz"


class Pod:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = free.getsockname()
        (folder / "key").write_bytes(KEYS.current)
        self.variables = os.environ | {
            "FISSILE_WORKER": "pod-1",
            "FISSILE_AGENT_HOST": "127.0.0.1",
            "FISSILE_AGENT_PORT": str(self.address[1]),
            "FISSILE_UPSTREAM_PORT": "0",
            **dict.fromkeys(("FISSILE_KEY_DIR", "FISSILE_STATE_DIR", "FISSILE_FILES_ROOT"), str(folder)),
        }
        self.agent = RemoteAgent("pod-1", "{}:{}".format(*self.address), KEYS)
        self.process = None

    def link(self):
        return RemoteWorker("pod-1", self.agent.address, KEYS)

    async def start(self, module="fissile.agent", **variables):
        self.kill()
        self.variables |= {f"FISSILE_{name.upper()}": str(value) for name, value in variables.items()}
        self.process = subprocess.Popen([sys.executable, "-m", module], env=self.variables)
        await self.wait_for_status(b"/healthz", 200)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    async def status(self, path):
        try:
            return (await fetch(self.address, b"GET", path))[0]
        except NoReply:
            return None

    async def wait_for_status(self, path, status):
        async def probe():
            return await self.status(path) == status

        await eventually(probe, f"{status} from {path}")


@pytest.fixture
def pod(tmp_path):
    pod = Pod(tmp_path)
    yield pod
    pod.kill()


async def test_a_load_outlives_the_agent_but_not_the_runtime(pod, python):
    await pod.start(socket_dir=python.folder, ready_when="loaded")
    assert await pod.status(READINESS) == 503
    await pod.agent.specialize(make_request(HELLO))
    assert await pod.status(READINESS) == 200

    await pod.start()
    with pytest.raises(RequestRejected, match="occupied"):
        await pod.agent.specialize(make_request(HELLO, revision="rev-2"))
    await pod.agent.specialize(make_request(HELLO))
    async with Proxy(pod.link()) as proxy:
        assert (await proxy.call()).body == b"hello"

    pod.kill()
    python.kill()
    python.start()
    await pod.start()
    async with Proxy(pod.link()) as proxy:
        assert (await proxy.call()).status == 410
    assert (await load_of(pod.agent))["reason"] == "the runtime exited"
    assert [await pod.status(path) for path in (READINESS, b"/healthz")] == [503, 200]


async def test_an_empty_worker_is_ready_again_after_its_runtime_restarts(pod, python):
    await pod.start(socket_dir=python.folder)
    await pod.wait_for_status(READINESS, 200)
    python.kill()
    await pod.wait_for_status(READINESS, 503)
    python.start()
    await pod.wait_for_status(READINESS, 200)
    with pytest.raises(LoadFailed) as failed:
        await pod.agent.specialize(make_request("1 / 0"))
    assert "ZeroDivisionError" in failed.value.error["traceback"]


async def test_a_server_on_a_port_gets_no_call_once_it_has_restarted(pod):
    with Server(BUILTINS["python"].server_command(), on_port=True) as image:
        await pod.start(upstream_port=image.calls)
        await pod.agent.specialize(make_request(HELLO))
        async with Proxy(pod.link()) as proxy:
            assert (await proxy.call()).body == b"hello"
            image.kill()
            if sys.platform == "linux":  # Elsewhere the agent has to see the port closed.
                image.start()
            await eventually(lambda: phase_is(pod.agent, "ended"))
            assert (await proxy.call()).status == 410


async def test_sigterm_lets_open_calls_finish(pod):
    async with ScriptedFunction() as function, Proxy(pod.link()) as proxy:
        await pod.start(upstream_port=function.port)
        await pod.agent.specialize(make_request(interface_version=0, slots=0))
        assert [await pod.status(path) for path in (b"/wsevent/start", b"/wsevent/end", b"/drain")] == [200] * 3
        client = await proxy.begin()
        peer, _ = await function.next_request()  # so an unsigned /drain has drained nothing

        hook = asyncio.create_task(pod.status(b"/drain"))
        pod.process.send_signal(signal.SIGTERM)
        await pod.wait_for_status(READINESS, 503)
        assert ((await proxy.call()).status, hook.done()) == (410, False)
        peer.respond(b"finished")

        assert ((await client.message()).body, await hook) == (b"finished", 200)
        assert await asyncio.to_thread(pod.process.wait) == 0


async def test_only_a_holder_of_the_key_who_names_this_worker_is_served(tmp_path):
    async with ScriptedFunction() as function:
        with running_agent(tmp_path, upstream_port=function.port) as agent:
            await agent.specialize(make_request(interface_version=0))
            async with behind_sidecar(agent, tmp_path) as (sidecar, _):
                port = await sidecar.server.listen("127.0.0.1", 0)
                for name, keys in [("worker-2", KEYS), ("worker-1", Keyring(b"master").of("agent").scoped("other"))]:
                    with pytest.raises(AgentUnreachable, match="401"):
                        await RemoteAgent(name, f"127.0.0.1:{port}", keys).retire(REVISION)
                    async with Proxy(RemoteWorker(name, f"127.0.0.1:{port}", keys)) as proxy:
                        assert (await proxy.call()).status == 410

                digest = hashlib.sha256(b"{}").hexdigest().encode()
                retire = b'{"revision": "rev-1", "if_idle_for": 0}'
                statuses = []
                for signed, path, body in [(STATE, STATE, b"{}"), (STATE, RETIRE, b"{}"), (RETIRE, RETIRE, retire)]:
                    token = sign(KEYS, agent.name, control_subject(signed, digest), time.time())
                    header = b"Fissile-Agent: order %b %b\r\n" % (digest, token)
                    statuses.append((await fetch(("127.0.0.1", port), b"POST", path, body, header))[0])
                statuses += [(await fetch(("127.0.0.1", port), b"POST", path, retire))[0] for path in (RETIRE, b"/")]
            assert statuses == [200, 401, 401, 401, 401]
            assert (agent.loaded, function.requests) == (True, [])


def test_signed_tokens_expire_and_follow_the_mounted_keys(tmp_path, monkeypatch):
    authenticator, now = RequestAuthenticator("pod-1", mounted_keys(tmp_path)), time.time()

    def passes(key, made):
        call = b"call rev " + sign(Keyring(key), "pod-1", call_subject("rev"), made)
        control = b"order sum " + sign(Keyring(key), "pod-1", control_subject(STATE, b"sum"), made)
        signed = authenticator.verify_call(call)
        verdicts = signed and signed.revision, authenticator.verify_control(STATE, control)
        assert verdicts in [("rev", b"sum"), (None, None)]
        return verdicts[0] is not None

    assert not passes(b"", now)
    (tmp_path / "key").write_bytes(b"old")
    assert (passes(b"old", now), passes(b"new", now)) == (True, False)
    (tmp_path / "key").rename(tmp_path / "oldKey")
    (tmp_path / "key").write_bytes(b"new")
    assert (passes(b"old", now - 1), passes(b"new", now)) == (True, True)
    (tmp_path / "oldKey").unlink()
    assert not passes(b"old", now - 2)
    monkeypatch.setattr(time, "time", lambda: now + LIFETIME_SECONDS)
    assert not passes(b"new", now)


def test_missing_variables_are_named():
    result = subprocess.run([sys.executable, "-m", "fissile.agent"], env={}, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "FISSILE_WORKER" in result.stderr


def test_the_agent_imports_little():
    listing = "import sys; old = set(sys.modules); import fissile.agent.main; print(*set(sys.modules) - old)"
    modules = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    packages = {name.partition(".")[0] for name in modules if "cython" not in name and not name.startswith("_")}
    packages -= sys.stdlib_module_names
    assert packages == {"fissile", "httptools", "mypy_extensions", "nacl", "uvloop"}
    assert {name.split(".")[1] for name in modules if name.startswith("fissile.")} - {"native__mypyc"} == {
        "agent",
        "auth",
        "base",
        "http",
        "protocol",
    }
    assert not modules & {"zipfile", "tempfile", "urllib.request", "http.client", "email"}


async def test_a_control_request_that_fails_unexpectedly_gets_500_without_the_errors_text():
    async def execute(path, content):
        raise RuntimeError("a secret")

    handler = ControlHandler(RequestAuthenticator("pod-1", lambda: KEYS), [STATE], execute)
    server = listener.Server(handler.accept)
    try:
        with pytest.raises(AgentUnreachable, match=r"500 the request failed \(RuntimeError\)") as raised:
            await RemoteAgent("pod-1", f"127.0.0.1:{await server.listen('127.0.0.1', 0)}", KEYS).state()
    finally:
        server.close()
    assert "a secret" not in str(raised.value)
