"""The limits of /mcp that take many tools or many clients. tests/tools has the rest, on a real node."""

import asyncio

from fissile.auth import apikeys
from fissile.model.kinds import API_KEY, FUNCTION
from fissile.services.router.mcp import server
from tests.support.tools import connect
from tests.support.waiting import eventually


async def add_tool(site, name, namespace="default"):
    await site.function(name, namespace, serving="", tool={})
    status = {"tool": {"name": name, "definition": '{"inputSchema": {"type": "object"}}'}}
    await site.seen(FUNCTION, await site.store.patch(FUNCTION, namespace, name, {"status": status}, status=True))


async def add_key(site, namespace="default"):
    spec = {"hash": apikeys.hash_of(key := apikeys.new_key()), "tools": True}
    await site.seen(API_KEY, await site.store.create(API_KEY, API_KEY.manifest(namespace, "agent", spec=spec)))
    return key


async def test_a_long_list_comes_in_pages_from_any_router(site, monkeypatch):
    monkeypatch.setattr(server, "PAGE_SIZE", 2)
    routers, key = [await site.start_router(), await site.start_router()], await add_key(site)
    for name in "dbac":
        await add_tool(site, name)
    pages, cursor = [], None
    for router in routers:
        async with connect(str(router.url("")).rstrip("/"), key) as client:
            page = await client.list_tools(cursor=cursor)
        pages, cursor = [*pages, [tool.name for tool in page.tools]], page.next_cursor
    assert (pages, cursor) == ([["a", "b"], ["c", "d"]], None)


async def test_subscriptions_are_limited_and_hear_only_of_their_namespace(site, monkeypatch):
    monkeypatch.setattr(server, "MAX_SUBSCRIPTIONS", 1)
    url = str((await site.start_router()).url("")).rstrip("/")
    await add_tool(site, "first")

    async def may_listen(client):
        try:
            async with client.listen(tools_list_changed=True):
                return True
        except Exception as error:
            assert "too many subscriptions" in str(error)

    async with connect(url, await add_key(site)) as ours, connect(url, await add_key(site, "other")) as theirs:
        async with ours.listen(tools_list_changed=True) as quiet, theirs.listen(tools_list_changed=True) as changes:
            assert not await may_listen(ours)
            heard = asyncio.ensure_future(anext(quiet))
            await add_tool(site, "second", "other")
            await anext(changes)
            await ours.list_tools()
            assert not heard.done()
            await add_tool(site, "third")
            await heard
        await eventually(lambda: may_listen(ours))
