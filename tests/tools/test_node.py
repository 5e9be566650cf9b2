"""Functions as MCP tools on a node with no settings, through the official client."""

import asyncio
import base64
import json
import textwrap

import httpx
import psutil
import pytest
from mcp import MCPError

from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.model.kinds import API_KEY, FUNCTION, HTTP_TRIGGER, SECRET
from tests.support import nodes
from tests.support.metrics import sample_sum
from tests.support.tools import FORECAST, MODES, connect, listed, new_key, text_of
from tests.support.waiting import eventually, wait_for

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
ACCEPT = {"Accept": "application/json, text/event-stream"}

ANSWERS = f"""
import time

import flask


def main(kind: str, size: int = 0):
    if kind == "refuse":
        flask.abort(404, "there is no such city")
    if kind == "crash":
        raise RuntimeError("the password is swordfish")
    if kind == "sleep":
        time.sleep(60)
    if kind == "large":
        return "x" * size
    return {{
        "text": "<b>caf\\xe9</b>",
        "object": {{"a": None}},
        "list": [1, 2],
        "none": None,
        "image": {PNG!r},
        "audio": flask.Response(b"RIFF\\xff", mimetype="audio/wav"),
        "pdf": flask.Response(b"%PDF\\xff", mimetype="application/pdf"),
        "latin": flask.Response(b"caf\\xe9", content_type="text/plain; charset=latin-1"),
        "status": ("x" * 600, 409),
        "deep": flask.Response('{{"a":' * size + "1" + "}}" * size, mimetype="application/json"),
        "headers": dict(flask.request.headers),
    }}[kind]
"""

STEPS = """
import time
from collections.abc import Generator

from fissile_sdk import Progress, state


def main(gate: str, opens: bool = False) -> Generator[Progress, None, int]:
    if opens:
        state.set(gate, True)
    try:
        yield Progress(1, 2, "waiting")
        while not state.get(gate):
            time.sleep(0.02)
            yield Progress(time.time())
        return 7
    finally:
        print("ended for", gate, flush=True)
"""


def tool(node, name, code, namespace="default", entry="", tool=None, **spec):
    node.function(name, code, namespace=namespace, entry=entry, route=False, tool=tool or {}, **spec)


def exposed(node, name, namespace="default"):
    found = node.read(FUNCTION, name, namespace).status.condition("ToolExposed")
    return found and (found.status, found.reason)


def post(node, headers, path="/mcp"):
    return node.call(path, json_body=LIST, headers=ACCEPT | headers)


def has_loaded_mcp(node):
    """By the libraries that only the mcp package and jsonschema bring into a node."""
    paths = [one.path for one in psutil.Process(node.process.pid).memory_maps()]
    return {name for name in ("pydantic_core", "rpds") if any(f"/{name}/" in path for path in paths)}


@pytest.fixture(scope="module")
def key(node):
    return new_key(node.api, name="agent")


@pytest.fixture(scope="module")
def answers(node):
    tool(node, "answers", ANSWERS, functionTimeout=2)


async def test_one_flag_makes_a_tool_and_nothing_is_loaded_before(start_node, tmp_path):
    node = start_node()
    node.function("plain", "def main(): return 'hi'")
    early = new_key(node.api)
    assert [post(node, headers).status for headers in ({}, {"Authorization": f"Bearer {early}"})] == [404, 404]
    assert has_loaded_mcp(node) == set()

    (tmp_path / "weather.py").write_text(FORECAST)
    deployed = node.cli("deploy", tmp_path / "weather.py", "--expose-as-mcp")
    assert deployed.stdout == f"{node.url}/mcp\n"
    assert (node.call("/weather?city=Oslo").status, post(node, {}).status) == (404, 401)
    assert "pydantic_core" not in has_loaded_mcp(node)
    (advice,) = (line.split() for line in deployed.stderr.splitlines() if line.startswith("  fissile "))
    key = node.cli(*advice[1:]).stdout.strip()

    for mode in MODES:
        async with connect(node.url, key, mode=mode) as client:
            (found,) = (await listed(client)).values()
            result = await client.call_tool("default-weather", {"city": "Oslo", "days": 2})
        assert (found.name, found.description) == ("default-weather", "Gives the temperatures of the next days.")
        assert found.input_schema == {
            "type": "object",
            "properties": {
                "city": {"type": "string"},
                "days": {"type": "integer", "default": 1},
                "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
            },
            "required": ["city"],
            "additionalProperties": False,
        }
        assert found.output_schema["required"] == ["city", "degrees", "asked_by"]
        expected = {"city": "Oslo", "degrees": [20, 20], "asked_by": "apikey:my-agent"}
        assert result.structured_content == json.loads(text_of(result)) == expected
    assert has_loaded_mcp(node) == {"pydantic_core", "rpds"}
    assert node.cli("fn", "tools").stdout.split() == [
        *("TOOL", "FUNCTION", "NAMESPACE", "DESCRIPTION", "EXPOSED"),
        *("default-weather", "weather", "default", *found.description.split(), "True"),
    ]

    async with connect(node.url, key) as client, client.listen(tools_list_changed=True) as changes:
        stopping = asyncio.create_task(asyncio.to_thread(node.stop))
        assert [change async for change in changes] == []  # it is ended in order, and holds up no stop
    assert await stopping == 0
    assert "Traceback" not in node.output()


@pytest.mark.parametrize("mode", MODES)
async def test_results(node, key, answers, mode):
    async with connect(node.url, key, mode=mode) as client:

        async def call(kind, **arguments):
            return await client.call_tool("default-answers", {"kind": kind, **arguments})

        assert text_of(await call("text")) == "<b>caf\xe9</b>"
        assert text_of(await call("latin")) == "caf\xe9"
        assert (await call("object")).structured_content == {"a": None}
        assert text_of(await call("list")) == "[1, 2]"
        assert (await call("none")).content == []
        (image,) = (await call("image")).content
        assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", PNG)
        assert (await call("audio")).content[0].type == "audio"
        assert (await call("pdf")).content[0].resource.mime_type == "application/pdf"
        for kind, text in {
            "refuse": "function returned 404: there is no such city",
            "status": "function returned 409: " + "x" * 512,
        }.items():
            assert (text_of(result := await call(kind)), result.is_error) == (text, True)
        crashed = await call("crash")
        assert (crashed.is_error, text_of(crashed)[:36]) == (True, "function invocation failed (request ")
        assert "swordfish" not in text_of(crashed)


async def test_arguments_are_checked_before_the_function_is_called(node, key, answers):
    async with connect(node.url, key) as client:
        for arguments, says in [
            ({}, "'kind' is a required property"),
            ({"kind": "crash", "size": "1"}, "size: '1' is not of type 'integer'"),
            ({"kind": "crash", "colour": 1}, "'colour' is not one of ['kind', 'size']"),
        ]:
            result = await client.call_tool("default-answers", arguments)
            assert (result.is_error, text_of(result)) == (True, f"the arguments are not valid: {says}")
    with node.api.open("GET", "/metrics", None, {}) as reply:
        labels = {"function_name": "answers", "path": "/mcp", "code": "422"}
        assert sample_sum(reply.read().decode(), "fission_function_calls_total", **labels) == 3


async def test_the_function_learns_the_caller_and_never_its_key(node, key, answers):
    forged = {"X-Fissile-Caller": "apikey:admin", "Cookie": "a=b"}
    async with connect(node.url, key, headers=forged) as client:
        seen = (await client.call_tool("default-answers", {"kind": "headers"})).structured_content
    assert (seen["X-Fissile-Caller"], seen["X-Fissile-Tool"]) == ("apikey:agent", "default-answers")
    assert not {"Authorization", "Cookie"} & seen.keys()


async def test_sizes_and_the_functions_timeout(node, key, answers):
    async with connect(node.url, key) as client:
        fits = await client.call_tool("default-answers", {"kind": "large", "size": 2**23 - 100})
        assert len(text_of(fits)) == 2**23 - 100
        result = await client.call_tool("default-answers", {"kind": "large", "size": 2**23})
        assert "its response exceeds 8388608 bytes" in text_of(result)
        for size in (100, 101):
            result = await client.call_tool("default-answers", {"kind": "deep", "size": size})
            assert ("nested more than 100 deep" in text_of(result)) == (size > 100)
        result = await client.call_tool("default-answers", {"kind": "sleep"})
        assert (result.is_error, "did not answer within its timeout" in text_of(result)) == (True, True)
    headers = ACCEPT | {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    for size, status in ((2**20, 200), (2**20 + 1, 413)):
        assert node.call("/mcp", body=json.dumps(LIST).ljust(size), headers=headers).status == status


@pytest.mark.parametrize("mode", MODES)
async def test_progress_comes_while_it_runs_and_a_client_that_leaves_ends_the_call(node, key, mode):
    tool(node, "steps", STEPS, requestsPerPod=2)
    seen = []

    async def start(gate):
        async def on_progress(*progress):
            seen.append((gate, *progress))

        call = asyncio.create_task(client.call_tool("default-steps", {"gate": gate}, progress_callback=on_progress))
        await eventually(lambda: (gate, 1, 2, "waiting") in seen)
        return call

    async with connect(node.url, key, mode=mode) as client:
        call = await start(mode)
        await client.call_tool("default-steps", {"gate": mode, "opens": True})
        assert (await call).structured_content == {"result": 7}
        (await start(f"left-{mode}")).cancel()
    await eventually(lambda: f"ended for left-{mode}" in node.logs("steps"), timeout=10)


async def test_progress_does_not_outlast_the_timeout(node, key):
    tool(node, "endless", STEPS, functionTimeout=1)
    async with connect(node.url, key) as client:
        assert "within its timeout" in text_of(await client.call_tool("default-endless", {"gate": "shut"}))


def test_only_a_key_for_tools_is_let_in(node, key, answers):
    node.function("guarded", "def main(): return 'hi'")
    for_route, revoked = new_key(node.api, tools=False, routes=["guarded"]), new_key(node.api, name="revoked")
    assert post(node, {"X-API-Key": revoked}).status == 200
    node.api.delete(API_KEY, "default", "revoked")
    wait_for(lambda: post(node, {"X-API-Key": revoked}).status == 401, timeout=5)
    for credential in ("", for_route, key[:-1], "a.b.c", "caf\xe9"):
        reply = httpx.post(
            f"{node.url}/mcp", json=LIST, headers={"Authorization": f"Bearer {credential}".strip().encode()}
        )
        assert (reply.status_code, reply.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
    assert node.call("/.well-known/oauth-protected-resource/mcp").status == 404
    preflight = node.call(
        "/mcp", "OPTIONS", headers={"Origin": "https://a.test", "Access-Control-Request-Method": "POST"}
    )
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (204, "*")


@pytest.mark.parametrize("body", ["", "{", "[]", "[" * 100_000, '{"jsonrpc":"2.0","id":1,"method":7}', "\ud800"])
@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
def test_a_bad_message_is_refused(node, key, answers, body, version):
    headers = ACCEPT | {"X-API-Key": key, "Content-Type": "application/json", "MCP-Protocol-Version": version}
    assert node.call("/mcp", body=body.encode(errors="surrogatepass"), headers=headers).status == 400
    assert "Traceback" not in node.output()


async def test_a_key_sees_only_its_namespace_and_names_are_not_taken(node):
    def add(namespace, name):
        tool(node, name, f"def main(): return '{namespace}/{name}'", namespace, tool={"toolName": "search"})

    add("zoo", "m")
    async with connect(node.url, new_key(node.api, "zoo")) as zoo, zoo.listen(tools_list_changed=True) as changes:
        add("ant", "m")
        add("zoo", "a")
        assert exposed(node, "a", "zoo") == ("False", "ToolNameConflict")
        assert exposed(node, "m", "ant") == exposed(node, "m", "zoo") == ("True", "ToolExposed")
        assert (list(await listed(zoo)), text_of(await zoo.call_tool("search"))) == (["search"], "zoo/m")
        for name in ("ant.search", "default-answers", "nothing"):
            with pytest.raises(MCPError, match=r"^tool not found$"):
                await zoo.call_tool(name)
        async with connect(node.url, new_key(node.api, "ant")) as ant:
            assert text_of(await ant.call_tool("search")) == "ant/m"

        node.api.delete(FUNCTION, "zoo", "m")
        await anext(changes)
        await eventually(lambda: exposed(node, "a", "zoo") == ("True", "ToolExposed"))
        assert text_of(await zoo.call_tool("search")) == "zoo/a"


async def test_a_route_at_mcp_keeps_working_and_gets_no_tool_calls(node, key, answers):
    node.function("own", "def main(): return 'my own server'", route=False)
    route = manifests.route("own", "/mcp", methods=["GET", "POST"])
    node.apply(HTTP_TRIGGER.manifest("default", "own", spec=route))
    waiter.wait_until_ready(node.api, HTTP_TRIGGER, "default", "own")
    try:
        for _ in range(2):
            assert [post(node, one).text for one in ({}, {"Authorization": "Bearer mine"})] == ["my own server"] * 2
            async with connect(node.url, key) as client:
                assert "default-answers" in await listed(client)
    finally:
        node.api.delete(HTTP_TRIGGER, "default", "own")
    wait_for(lambda: post(node, {}).status == 401)


async def test_a_tool_as_fission_declares_it(node, key, tmp_path):
    (tmp_path / "echo.py").write_text("import flask\n\ndef main():\n    return flask.request.get_json()\n")
    schema = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^[A-Z]+$"}}}
    (tmp_path / "schema.json").write_text(json.dumps(schema), encoding="utf-16")
    flags = "--expose-as-mcp", "--tool-description", "Echoes.", "--tool-name", "Echo_1", "--tool-input-schema"
    node.cli(
        "fn", "create", "--name", "echo", "--env", "python", "--code", "echo.py", *flags, "schema.json", cwd=tmp_path
    )
    async with connect(node.url, key) as client:
        found = (await listed(client))["Echo_1"]
        assert (found.description, found.input_schema, found.output_schema) == ("Echoes.", schema, None)
        assert json.loads(text_of(await client.call_tool("Echo_1", {"code": "A", "b": 1}))) == {"code": "A", "b": 1}
        assert text_of(await client.call_tool("Echo_1")) == "{}\n"
        assert (await client.call_tool("Echo_1", {"code": "a"})).is_error

        def edit(**fields):
            node.api.patch(FUNCTION, "default", "echo", {"spec": {"tool": fields or None}})
            return node.loaded("echo")

        revision = edit(outputSchema={"type": "object", "required": ["code"]})
        await eventually(lambda: node.read(FUNCTION, "echo").status.tool.definition.count("required"))
        assert "its result does not fit its schema: 'code' is" in text_of(await client.call_tool("Echo_1"))
        assert edit(inputSchema={"type": "array"}) == revision
        await eventually(lambda: exposed(node, "echo") == ("False", "InvalidSchema"))
        assert "Echo_1" not in await listed(client)
        edit()
        assert (exposed(node, "echo"), node.read(FUNCTION, "echo").status.tool) == (None, None)


async def test_it_is_described_as_the_code_that_runs(node, key):
    def deploy(parameter, **fields):
        code = f'def main({parameter}: int) -> int:\n    "Takes {parameter}."\n    return {parameter}'
        node.function("moving", code, route=False, tool=fields)

    async def serves(parameter):
        assert (await listed(client))["default-moving"].description == f"Takes {parameter}."
        return (await client.call_tool("default-moving", {parameter: 3})).structured_content == {"result": 3}

    async with connect(node.url, key) as client:
        deploy("first", alias="prod")
        assert (exposed(node, "moving"), await serves("first")) == (("True", "ToolAliasFallback"), True)
        node.cli("fn", "publish", "--name", "moving")
        node.cli("alias", "create", "--name", "prod", "--function", "moving", "--version", "moving-v1", "--wait")
        deploy("second", alias="prod")
        assert (exposed(node, "moving"), await serves("first")) == (("True", "ToolExposed"), True)
        deploy("second")
        await eventually(lambda: serves("second"))
        node.function("moving", "def main(third: int): oops(", route=False, tool={}, wait=False)
        await eventually(lambda: node.read(FUNCTION, "moving").status.load_error.type)
        assert await serves("second")
        deploy("second")
        node.cli("fn", "rollback", "--name", "moving")
        assert await serves("first")


async def test_while_a_canary_runs_it_is_described_as_the_released_code(node, key):
    def deploy(docstring):
        tool(node, "gradual", f'def main(a: int): "{docstring}"', versioning={"canary": {"interval": "1h"}})

    deploy("Old.")
    await eventually(lambda: node.read(FUNCTION, "gradual").status.serving_alias)
    deploy("New.")
    async with connect(node.url, key) as client:
        assert (await listed(client))["default-gradual"].description == "Old."
        assert not (await client.call_tool("default-gradual", {"a": 1})).is_error


async def test_a_default_that_is_a_secret_is_not_listed(node, key):
    data = {"token": base64.b64encode(b"hunter2-hunter2").decode()}
    node.apply(SECRET.manifest("default", "service", data=data))
    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "service", "key": "token"}}}
    code = "import os\ndef main(token: str = os.environ['TOKEN'], page: int = 1): return str(len(token))"
    node.function("private", textwrap.dedent(code), route=False, tool={}, wait=False)
    node.api.patch(FUNCTION, "default", "private", {"spec": {"env": [variable]}})
    node.loaded("private")
    async with connect(node.url, key) as client:
        properties = (await listed(client))["default-private"].input_schema["properties"]
        assert properties == {"token": {"type": "string"}, "page": {"type": "integer", "default": 1}}
        assert text_of(await client.call_tool("default-private")) == "15"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-11-25"])
def test_one_unusual_schema_spoils_no_clients_list(node, key, version):
    schema = {"type": "object", "properties": {"any": True, "none": False}, "$schema": "urn:unknown"}
    tool(node, "unusual", "def main(): return {}", tool={"inputSchema": schema, "outputSchema": schema})
    reply = post(node, {"X-API-Key": key, "MCP-Protocol-Version": version})
    tools = json.loads(reply.text.partition("data: ")[2])["result"]["tools"]
    (found,) = (one for one in tools if one["name"] == "default-unusual")
    assert found["inputSchema"]["properties"] == schema["properties"]


@pytest.mark.long
async def test_hints_come_from_a_runner_and_from_a_deployment(tmp_path):
    strategy = {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MaxScale": 1}}
    with nodes.on_loopback(tmp_path, {}, 1) as site:
        tool(site.api, "pooled", FORECAST, entry="main.forecast")
        tool(site.api, "scaled", FORECAST, entry="main.forecast", InvokeStrategy=strategy)
        key = new_key(site.api.api)
        await eventually(lambda: site.lb.call("/mcp", headers={"X-API-Key": key}).status == 405)
        async with connect(site.lb.url, key) as client:
            await eventually(lambda: exposed(site.api, "scaled") == ("True", "ToolExposed"))
            assert [one.input_schema["required"] for one in (await listed(client)).values()] == [["city"]] * 2
            assert (await client.call_tool("default-pooled", {"city": "Oslo"})).structured_content["degrees"] == [20]
