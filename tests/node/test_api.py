"""What the embedded node's API does beyond the Store contract, seen by a client that is not ours."""

import asyncio
import json

import httpx
import pytest
from aiohttp import web

from fissile.http.web import listening
from fissile.kube.rest import MERGE_PATCH
from fissile.model.kinds import CONFIG_MAP, EMBEDDED_KINDS, FUNCTION
from fissile.services.api import resources
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from tests.store.test_verdicts import wrong_verdicts
from tests.support.objects import ADMISSION, build
from tests.support.stores import TOKEN, config_map, served, version

MAPS, SETTINGS = CONFIG_MAP.path("team"), CONFIG_MAP.path("team", "settings")
PATCH = {"Content-Type": MERGE_PATCH}


def client(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)


@pytest.fixture
async def store(tmp_path):
    async with SqliteStore(tmp_path / "store.db") as store:
        await store.create(CONFIG_MAP, config_map("team"))
        yield store


@pytest.fixture
async def http(store):
    async with served(store) as url, client(url) as http:
        yield http


async def test_every_route_needs_the_token_unless_it_is_marked_public(store):
    async def added(_):
        return web.Response()

    async def marked(_):
        return web.Response()

    app = resources.api_app(store, TOKEN)
    app.add_routes([web.get("/added", added), web.get("/marked", resources.public(marked))])
    async with listening(app, "127.0.0.1", 0) as port, client(f"http://127.0.0.1:{port}", None) as http:
        for path in ("/added", "/unknown", *(kind.path() for kind in EMBEDDED_KINDS)):
            assert (await http.get(path)).json()["code"] == 401
        for header in (b"Bearer", b"Bearer \xff", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", TOKEN):
            assert (await http.delete(SETTINGS, headers={"Authorization": header})).status_code == 401
        assert (await http.get("/marked")).status_code == 200
        assert (await http.get(SETTINGS, headers={"Authorization": f"bearer {TOKEN}"})).status_code == 200


async def test_it_gives_the_admission_verdicts(http):
    async with RestStore(str(http.base_url), TOKEN) as store:
        assert await wrong_verdicts(store, ADMISSION, "team") == []


async def test_a_patch_is_judged_by_its_result(http):
    await http.post(FUNCTION.path("team"), json=build(FUNCTION, "team"))
    change = {"spec": {"environment": {"namespace": "elsewhere"}}}
    reply = await http.patch(FUNCTION.path("team", "subject"), json=change, headers=PATCH)
    assert (reply.status_code, reply.json()["reason"]) == (422, "Invalid")
    assert reply.json()["message"] == (
        'Function "subject" is invalid: spec.environment.namespace: '
        "'elsewhere' is not this object's namespace: set it to 'team'"
    )


async def test_an_unknown_field_is_kept_with_a_warning(http):
    raw = build(FUNCTION, "team", {"spec.Concurrency": 2, "spec.a\r\nX-Injected: é": 1})
    reply = await http.post(FUNCTION.path("team"), json=raw)
    assert (reply.status_code, reply.json()["spec"]) == (201, raw["spec"])
    assert "write it as concurrency" in reply.headers.get_list("Warning")[0]
    assert "X-Injected" not in reply.headers


async def test_a_dry_run_answers_like_the_write_and_changes_nothing(http, store):
    before, dry = await store.list(CONFIG_MAP), {"dryRun": "All"}
    changed = config_map("team", data={"key": "new"})
    assert (await http.post(MAPS, params=dry, json=config_map("team", "other"))).status_code == 201
    assert (await http.post(MAPS, params=dry, json=changed)).json()["reason"] == "AlreadyExists"
    assert (await http.put(SETTINGS, params=dry, json=changed)).json()["data"] == {"key": "new"}
    assert (await http.patch(SETTINGS, params=dry, json=changed, headers=PATCH)).json()["data"] == {"key": "new"}
    assert (await http.delete(SETTINGS, params=dry)).status_code == 200
    assert (await http.request("DELETE", SETTINGS, json={"dryRun": ["All"]})).status_code == 200
    assert await store.list(CONFIG_MAP) == before


async def test_the_path_supplies_the_namespace_and_a_byte_order_mark_does_no_harm(http):
    reply = await http.post(MAPS, content='\ufeff{"metadata": {"name": "other"}}\r\n')
    assert (reply.json()["kind"], reply.json()["metadata"]["namespace"]) == ("ConfigMap", "team")


async def _endless():
    for _ in range(4):
        yield b" " * 2**20


@pytest.mark.parametrize(
    ("method", "path", "options", "code", "message"),
    [
        ("POST", MAPS, {"content": "kind: ConfigMap"}, 400, "JSON object"),
        ("POST", MAPS, {"content": "[]"}, 400, "JSON object"),
        ("POST", MAPS, {"content": b'{"a": "\xff"}'}, 400, "UTF-8"),
        ("POST", MAPS, {"content": '{"a":' * 100_000}, 400, "JSON object"),
        ("POST", MAPS, {"content": '{"a":' * 100 + "1" + "}" * 100}, 422, "nested"),
        ("POST", MAPS, {"content": b" " * (resources.MAX_BODY_BYTES + 1)}, 413, str(resources.MAX_BODY_BYTES)),
        ("POST", MAPS, {"content": _endless()}, 413, str(resources.MAX_BODY_BYTES)),
        ("POST", MAPS, {"json": {"metadata": "x"}}, 400, "metadata"),
        ("POST", MAPS, {"json": {"metadata": {"name": 1}}}, 422, "metadata.name"),
        ("POST", MAPS, {"json": {}}, 422, "metadata.name"),
        ("POST", MAPS, {"json": config_map("elsewhere")}, 400, "metadata.namespace"),
        ("POST", CONFIG_MAP.path("No_Such"), {"json": config_map("No_Such")}, 422, "valid namespace"),
        ("POST", f"{MAPS}?dryRun=true", {"json": config_map("team", "other")}, 400, "dryRun"),
        ("PUT", SETTINGS, {"json": config_map("team", "other")}, 400, "metadata.name"),
        ("PUT", f"{SETTINGS}/status", {"json": config_map("team")}, 404, "no status"),
        ("PATCH", SETTINGS, {"json": {}}, 415, MERGE_PATCH),
        ("PATCH", SETTINGS, {"json": {"metadata": None}, "headers": PATCH}, 422, "metadata"),
        ("PATCH", SETTINGS, {"json": {"metadata": {"finalizers": 1}}, "headers": PATCH}, 422, "must be a list"),
        ("DELETE", SETTINGS, {"json": {"preconditions": {"resourceVersion": "1"}}}, 409, "modified"),
        ("DELETE", SETTINGS, {"json": {"preconditions": "x"}}, 400, "preconditions"),
        ("DELETE", SETTINGS, {"json": {"propagationPolicy": "Orphan"}}, 400, "orphan"),
        ("DELETE", MAPS, {}, 405, "does not serve"),
        ("GET", "/api/v1/pods", {}, 404, "does not serve"),
        ("GET", f"{MAPS}?labelSelector=a!=b", {}, 422, "key=value"),
        ("GET", f"{MAPS}?fieldSelector=metadata.name!=b", {}, 400, "fieldSelector"),
        ("GET", f"{MAPS}?watch=1&timeoutSeconds=soon", {}, 400, "timeoutSeconds"),
    ],
)
async def test_a_bad_request_gets_a_status_and_changes_nothing(http, store, method, path, options, code, message):
    before = await store.list(CONFIG_MAP)
    reply = await http.request(method, path, **options)
    assert (reply.status_code, reply.json()["kind"], reply.json()["code"]) == (code, "Status", code)
    assert message in reply.json()["message"]
    assert await store.list(CONFIG_MAP) == before


async def test_a_body_that_stalls_is_given_up(http, monkeypatch):
    monkeypatch.setattr(resources, "BODY_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)
    writer.write(
        f"POST {MAPS} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{".encode()
    )
    assert b" 408 " in await reader.readline()
    writer.close()


async def test_a_watch_on_one_name_starts_with_that_object(http, store):
    await store.create(CONFIG_MAP, config_map("team", "other"))
    async with http.stream("GET", MAPS, params={"watch": "true", "fieldSelector": "metadata.name=settings"}) as watch:
        event = json.loads(await anext(watch.aiter_lines()))
    assert event == {"type": "ADDED", "object": await store.get(CONFIG_MAP, "team", "settings")}


async def test_a_watch_ends_when_it_was_asked_to(http):
    reply = await http.get(FUNCTION.path(), params={"watch": "true", "timeoutSeconds": "1"})
    assert (reply.status_code, reply.text) == (200, "")


async def test_stopping_ends_open_watches_cleanly(store):
    since = version(await store.get(CONFIG_MAP, "team", "settings"))
    async with client("") as http:
        async with served(store) as url:
            request = http.build_request("GET", url + MAPS, params={"watch": "1", "resourceVersion": since})
            watch = await http.send(request, stream=True)
        assert await watch.aread() == b""
