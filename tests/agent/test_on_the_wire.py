"""What the network sees of control requests: real agents' processes, behind a relay that records."""

import base64
import hashlib
import json
import secrets
import time

import pytest
from aiohttp import web

from fissile.auth.tokens import control_subject, sign
from fissile.http.client import fetch
from fissile.http.web import listening
from fissile.protocol.agent import AgentUnreachable, LoadFailed
from fissile.protocol.agent_client import SPECIALIZE, RemoteAgent
from fissile.protocol.builds import RemoteBuilder
from tests.agent.test_sidecar import pod  # noqa: F401
from tests.support.agents import KEYS
from tests.support.proxy import REVISION, make_request
from tests.support.secrecy import readable
from tests.support.tcp_relay import TcpRelay

CARELESS = "import os; raise ValueError(os.environ['WORD'])"
IN_FILE, IN_VARIABLE, DIGEST = (secrets.token_hex(12).encode() for _ in range(3))
REQUEST = make_request(
    CARELESS,
    secrets={"db": {"password": base64.b64encode(IN_FILE).decode()}},
    variables={"WORD": IN_VARIABLE.decode()},
    inputs_digest=DIGEST.decode(),
)


def seen(streams):
    return [value for value in (IN_FILE, IN_VARIABLE, DIGEST) if readable(value, streams)]


async def test_no_secret_is_in_a_request_or_in_a_reply_that_repeats_one(pod, python, tmp_path):  # noqa: F811
    await pod.start(socket_dir=python.folder)
    async with TcpRelay(pod.address[1]) as wire:
        agent = RemoteAgent("pod-1", f"127.0.0.1:{wire.port}", KEYS)
        with pytest.raises(LoadFailed, match=IN_VARIABLE.decode()):
            await agent.specialize(REQUEST)
        for state in (await agent.state(), await agent.retire(REVISION)):
            assert seen([json.dumps(state).encode()]) == [IN_VARIABLE, DIGEST]
    assert (tmp_path / "secrets/team/db/password").read_bytes() == IN_FILE
    assert (len(wire.streams), seen(wire.streams)) == (6, [])


async def test_the_executor_of_a_rollback_is_obeyed_and_the_relay_reads_what_it_sends(pod, python):  # noqa: F811
    await pod.start(socket_dir=python.folder)
    body = json.dumps(REQUEST).encode()
    digest = hashlib.sha256(body).hexdigest().encode()
    token = sign(KEYS, "pod-1", control_subject(SPECIALIZE, digest), time.time())
    async with TcpRelay(pod.address[1]) as wire:
        header = b"Fissile-Agent: order %b %b\r\n" % (digest, token)
        status, reply = await fetch(("127.0.0.1", wire.port), b"POST", SPECIALIZE, body, header)
        state = await RemoteAgent("pod-1", f"127.0.0.1:{wire.port}", KEYS, encrypts=False).state()
    assert (status, json.loads(reply)["error"]["type"], len(state["loads"])) == (200, "ValueError", 1)
    assert seen(wire.streams) == [IN_FILE, IN_VARIABLE, DIGEST]


async def test_none_is_in_a_builds_requests(pod):  # noqa: F811
    await pod.start(module="fissile.agent.builds")
    request = {
        "id": "build-1",
        "package": "shop",
        "source": {"literal": ""},
        "command": [],
        "authority": "",
        "variables": {"PIP_INDEX_URL": IN_VARIABLE.decode()},
        "keep_archive": False,
        "timeout": 5,
    }
    async with TcpRelay(pod.address[1]) as wire:
        builder = RemoteBuilder("pod-1", f"127.0.0.1:{wire.port}", KEYS)
        assert (await builder.build(request))["id"] == "build-1"
        assert await builder.upload("another", f"http://127.0.0.1:1/?grant={IN_FILE.decode()}") is None
        await builder.discard("build-1")
    assert (len(wire.streams), seen(wire.streams)) == (6, [])


@pytest.mark.parametrize("encrypts", [True, False])
@pytest.mark.parametrize("status", [200, 400, 401, 404])
async def test_no_reply_makes_the_executor_send_a_request_in_the_clear_or_believe_a_plain_reply(status, encrypts):
    bodies = []

    async def answer(request):
        bodies.append(await request.read())
        return web.json_response({"protocol": 1}, status=status)

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with listening(app, "127.0.0.1", 0) as port:
        with pytest.raises(AgentUnreachable):
            await RemoteAgent("pod-1", f"127.0.0.1:{port}", KEYS, encrypts=encrypts).specialize(REQUEST)
    assert (len(bodies), seen(bodies)) == (1, [])
