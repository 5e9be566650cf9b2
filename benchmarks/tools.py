"""What MCP tools cost in memory, and how long a call takes through the official client."""

import asyncio
import time
from collections.abc import Iterator
from itertools import pairwise

from benchmarks import memory
from benchmarks.figures import Figure
from benchmarks.installs import Install
from benchmarks.parts import Options
from fissile.client.inspect.tools import wait_for_tool
from tests.support.tools import connect, listed, new_key

SOURCE = 'def main(a: int, b: int) -> int:\n    """Adds."""\n    return a + b\n'
CALLS = 200


def run(install: Install, options: Options) -> Iterator[Figure]:
    api, namespace = install.api, install.namespace
    assert api
    install.deploy("plain", memory.HELLO)
    key, without = new_key(api, namespace), memory.control_plane_mb(install)
    install.create(install.function("add", SOURCE, tool={}))
    wait_for_tool(api, namespace, "add", 120)
    yield Figure("Memory, once a function is a tool", [memory.control_plane_mb(install) - without], "MB")
    first, *rest = asyncio.run(_milliseconds(install.url, key))
    yield Figure("Memory, once a client has connected", [memory.control_plane_mb(install) - without], "MB")
    yield Figure("The first client's connection", [first], "ms")
    yield Figure("A call, with the client's own time", rest, "ms")


async def _milliseconds(url: str, key: str) -> list[float]:
    times = [time.perf_counter()]
    async with connect(url, key) as client:
        (name,) = await listed(client)
        for _ in range(CALLS):
            times.append(time.perf_counter())
            assert (await client.call_tool(name, {"a": 1, "b": 2})).structured_content == {"result": 3}
    return [(end - start) * 1000 for start, end in pairwise(times)]
