"""Images that speak Fission's protocol on a port, and container functions."""

import asyncio
import json
import socket

import pytest

from fissile.agent.guard import names_specialize
from fissile.protocol.agent import LoadFailed, RequestRejected
from tests.support.agents import load_of, phase_is, running_agent
from tests.support.proxy import Proxy, ScriptedFunction, make_request
from tests.support.waiting import eventually


@pytest.fixture
async def image():
    async with ScriptedFunction() as image:
        yield image


@pytest.fixture
async def agent(tmp_path, image):
    with running_agent(tmp_path, socket_dir=tmp_path, upstream_port=image.port) as agent:
        yield agent


async def specialize(agent, image, specializing, reply=b"", status=202):
    _, request = await asyncio.gather(agent.specialize(specializing), image.answer(reply, status))
    return request


async def test_version_1_gets_an_empty_post(agent, image, tmp_path):
    request = await specialize(agent, image, make_request("code", interface_version=1))
    assert (request.head.method, request.head.target, request.body) == (b"POST", b"/specialize", b"")
    assert (tmp_path / "userfunc/user").read_text() == "code"


@pytest.mark.parametrize(("version", "shared", "name"), [(2, False, "deployarchive"), (3, True, "uid-1")])
async def test_later_versions_get_fissions_json(agent, image, tmp_path, version, shared, name):
    specializing = make_request("code", interface_version=version, shared=shared, entry_point="a.b")
    request = await specialize(agent, image, specializing)
    assert request.head.target == b"/v2/specialize"
    assert json.loads(request.body) == {
        "filepath": str(tmp_path / "userfunc" / name),
        "functionName": "a.b",
        "url": "",
        "FunctionMetadata": specializing["function"],
        "envVersion": version,
    }
    assert (tmp_path / "userfunc" / name).read_text() == "code"


async def test_variables_are_refused_and_leave_the_worker_empty(agent):
    with pytest.raises(RequestRejected, match="variables"):
        await agent.specialize(make_request("code", variables={"A": "1"}))
    assert ((await agent.state())["loads"], agent.accepting) == ([], True)


@pytest.mark.parametrize("reply", [b"no such export", b'["no such export"]', b'{"type": 1, "x": "no such export"}'])
async def test_the_images_own_error_is_reported(agent, image, reply):
    with pytest.raises(LoadFailed, match=r"answered 500.*no such export"):
        await specialize(agent, image, make_request("code"), reply, 500)


async def test_a_sender_that_gives_up_does_not_stop_the_load(agent, image):
    sending = asyncio.create_task(agent.specialize(make_request("code")))
    peer, _ = await image.next_request()
    sending.cancel()
    async with Proxy(agent) as proxy:
        assert (await proxy.call()).status == 429
    peer.respond()
    await eventually(lambda: agent.loaded)


async def test_callers_cannot_specialize(agent, image):
    await specialize(agent, image, make_request("code"))
    async with Proxy(agent) as proxy:
        assert (await proxy.call("/v2/%73pecialize", "POST", body=b"{}")).status == 403
        reply, request = await asyncio.gather(proxy.call("/specialized"), image.answer())
    assert (reply.status, request.head.target, len(image.requests)) == (200, b"/specialized", 2)


SPELLINGS = """
/specialize /v2/specialize /specialize/ /specialize?a /specialize#a /SPECIALIZE /V2/Specialize //specialize
/v2//specialize /./specialize /a/../specialize /../specialize /v2/a//../../specialize /%73pecialize /v2%2Fspecialize
/%2573pecialize /%25252525252573pecialize /specialize;a /v2;a/specialize /a/..;/specialize /v2\\specialize
/specialize.json //host/v2/specialize /specialize%00 /specialize%20 /a/%2e%2e/specialize /specialize/../a
"""


@pytest.mark.parametrize("target", SPELLINGS.split())
def test_every_spelling_of_a_specialize_path_is_known(target):
    assert names_specialize(target.encode())


@pytest.mark.parametrize("target", ["/", "/a%20b", "/specialized", "/api/specialize", "/?/specialize", "/v2", "/100%"])
def test_other_paths_pass(target):
    assert not names_specialize(target.encode())


async def test_the_load_ends_when_the_image_stops_listening(agent, image):
    await specialize(agent, image, make_request("code"))
    image.stop_listening()
    await eventually(lambda: phase_is(agent, "ended"))
    assert (await load_of(agent))["reason"] == "the runtime exited"


async def test_a_container_function_is_waited_for_and_not_specialized(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with running_agent(tmp_path, upstream_port=port) as agent:
        loading = asyncio.create_task(agent.specialize(make_request(interface_version=0, variables={"A": "1"})))
        assert not (await asyncio.wait([loading], timeout=0.05))[0]
        async with ScriptedFunction(port) as container, Proxy(agent) as proxy:
            await loading
            reply, _ = await asyncio.gather(proxy.call("/specialize"), container.answer(b"its own path"))
    assert (reply.body, len(container.requests)) == (b"its own path", 1)
