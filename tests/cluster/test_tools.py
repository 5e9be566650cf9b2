"""Functions as MCP tools on a cluster, through the official client."""

import os
from pathlib import Path

import pytest

from fissile.model import kinds
from tests.cluster.routers import spare_router
from tests.harness import engine
from tests.support.tools import FORECAST, MODES, InTurn, connect, listed, text_of
from tests.support.waiting import eventually

PROJECT = Path(__file__).parent / "projects" / "tools"


async def test_one_flag_makes_a_tool_behind_two_routers(dev, tmp_path):
    namespace, name = ("-n", dev.tenant), f"{dev.tenant}-weather"
    (tmp_path / "weather.py").write_text(FORECAST)
    with spare_router(dev, "router-for-tools") as spare:
        assert (
            dev.fissile("deploy", tmp_path / "weather.py", "--expose-as-mcp", *namespace).stdout == f"{dev.url}/mcp\n"
        )
        key = dev.fissile("apikey", "create", "--name", "my-agent", "--tools", *namespace).stdout.strip()
        try:
            service = dev.api.get(f"/api/v1/namespaces/{dev.namespace}/services/mcp")["spec"]["clusterIP"]
            routers = InTurn((service, 8890), (spare["status"]["podIP"], 8888))
            for host, port in routers.addresses:
                base, headers = f"http://{host}:{port}", {"X-API-Key": key}
                await eventually(lambda: dev.call("/mcp", base=base, headers=headers).status_code == 405)  # noqa: B023
            for mode in MODES:
                async with connect(dev.url, key, transport=routers, mode=mode) as client:
                    for _ in routers.addresses:
                        result = await client.call_tool(name, {"city": "Oslo"})
                        assert result.structured_content == {
                            "city": "Oslo",
                            "degrees": [20],
                            "asked_by": "apikey:my-agent",
                        }
                    assert (await listed(client))[name].input_schema["required"] == ["city"]
            assert dev.call("/mcp", "POST").status_code == 401
            assert [
                one["restartCount"] for pod in dev.pods("router") for one in pod["status"]["containerStatuses"]
            ] == [0]
        finally:
            dev.api.delete(kinds.API_KEY.path(dev.tenant, "my-agent"))
            dev.fissile("undeploy", "--name", "weather", *namespace)


@pytest.mark.long
async def test_a_refreshed_preview_of_tools_is_empty(dev, pulumi_stack, tmp_path):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    stack = pulumi_stack("agents", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig)})
    stack.up()
    async with connect(dev.url, engine.outputs(stack)["key"]) as client:
        tools = await listed(client)
        assert {name: tool.description for name, tool in tools.items()} == {
            f"{dev.tenant}-add": "Adds two numbers.",
            "add_small": "Adds little.",
        }
        assert (await client.call_tool(f"{dev.tenant}-add", {"a": 3, "b": 4})).structured_content == {"result": 7}
        assert "greater than the maximum of 2.5" in text_of(await client.call_tool("add_small", {"a": 3, "b": 4}))
    assert engine.changes(stack) == []
    stack.destroy()
