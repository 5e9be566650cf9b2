"""`/v2` on a real store, behind a cluster's tokens. No executor runs, so no image is pulled."""

import asyncio
import re

import aiohttp
import pytest

from fissile import __version__
from fissile.auth import bearer
from fissile.auth.keys import Keyring
from fissile.base.tasks import running
from fissile.http.web import listening
from fissile.model import names
from fissile.model.fn import ids, objects
from fissile.model.fn.objects import HTTP_ENDPOINT, INVOKE_ENDPOINT
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER
from fissile.services.api.fn import api as api_module
from fissile.services.api.fn import service
from fissile.settings.fn import FnSettings
from fissile.workers.local.containers.engine import free_port
from tests.support.routing import MASTER, function_spec
from tests.support.waiting import eventually

BASE = "https://calls.example"
IMAGE = "localhost/hello:0.0.1"
NEVER = "0001-01-01T00:00:00.000Z"


def token_for(master, namespace):
    return bearer.token_of(namespace, master.of("fn-api").scoped(namespace).current)


class Client:
    def __init__(self, session, token):
        self.session, self.token = session, token

    async def ask(self, method, path, body=None, status=200, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        async with self.session.request(method, f"/v2/{path}", json=body, headers=headers, **options) as reply:
            found = await reply.json() if reply.status != 204 else None
            assert reply.status == status, found
        assert status < 400 or list(found) == ["message"]
        return found

    async def names(self, path):
        return [item["name"] for item in (await self.ask("GET", path))["items"]]

    async def app(self, name="shop", **more):
        return await self.ask("POST", "apps", {"name": name, **more})

    async def fn(self, app, name="cart", status=200, **more):
        return await self.ask("POST", "fns", {"name": name, "app_id": app["id"], "image": IMAGE, **more}, status)

    async def trigger(self, fn, name="web", source="/cart", status=200, **more):
        body = {"name": name, "app_id": fn["app_id"], "fn_id": fn["id"], "type": "http", "source": source, **more}
        return await self.ask("POST", "triggers", body, status)


@pytest.fixture
async def session(site):
    context = site.context("fnapi", embedded=False)
    async with (
        running({"shared": context.run()}),
        listening(service.cluster_app(context, FnSettings(public_url=f"{BASE}/")), "127.0.0.1", 0) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        yield session


@pytest.fixture
def v2(session):
    return Client(session, token_for(MASTER, "default"))


async def variables(site, name="shop-cart"):
    return {one.name: one.value for one in FUNCTION.parse(await site.store.get(FUNCTION, "default", name)).spec.env}


async def test_objects_get_ids_times_defaults_and_endpoints_and_become_our_resources(site, v2):
    app = await v2.app(config={"A": "app", "B": "app"}, created_at=NEVER, shape="GENERIC_ARM", unknown=1)
    assert set(app) == {"id", "name", "config", "shape", "created_at", "updated_at"}
    assert re.fullmatch("[0-9A-Z]{26}", app["id"]) and re.fullmatch(r"2[-\d]{9}T[:\d]{8}\.\d{3}Z", app["created_at"])
    fn = await v2.fn(app, config={"B": "$(fn)", "FN_LISTENER": "mine", "FN_MEMORY": "1"}, memory=0, annotations=None)
    assert (fn["memory"], fn["timeout"], fn["idle_timeout"], fn["shape"]) == (128, 30, 30, "GENERIC_ARM")
    assert fn["annotations"] == {INVOKE_ENDPOINT: f"{BASE}/invoke/{fn['id']}"}
    trigger = await v2.trigger(fn, created_at=NEVER, updated_at=NEVER)
    assert trigger["annotations"] == {HTTP_ENDPOINT: f"{BASE}/t/shop/cart"}
    for path, made in (("apps", app), ("fns", fn), ("triggers", trigger)):
        assert await v2.ask("GET", f"{path}/{made['id']}") == made
        assert await v2.ask("GET", f"{path}?app_id={app['id']}&name={made['name']}") == {"items": [made]}
        assert await v2.ask("GET", f"{path}?app_id={app['id']}&name=other") == {"items": []}
    assert (await v2.fn(app, "bare"))["config"] == {}

    spec = FUNCTION.parse(await site.store.get(FUNCTION, "default", "shop-cart")).spec
    assert (spec.is_fdk, spec.slots, spec.call_seconds, spec.resources["limits"]) == (True, 1, 30, {"memory": "128Mi"})
    assert spec.podspec["containers"][0]["image"] == IMAGE
    assert spec.podspec["nodeSelector"] == {"kubernetes.io/arch": "arm64"}
    ours = {"FN_APP_ID": app["id"], "FN_FN_ID": fn["id"], "FN_APP_NAME": "shop", "FN_FN_NAME": "cart"}
    assert await variables(site) == {"A": "app", "B": "$(fn)", "FN_MEMORY": "128", "FN_TYPE": "sync", **ours}


@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        (
            "apps",
            [
                ({"name": ""}, "no name"),
                ({"name": "a b"}, "not a valid app name"),
                ({"name": "é" * 128}, "over 255 bytes"),
                ({"name": 1}, "$.name"),
                ({"id": "X"}, "cannot have an id"),
                ({"shape": "SQUARE"}, "not a shape"),
                ({"syslog_url": "http://logs"}, "syslog_url"),
                ({"config": {"a": 1}}, "$.config"),
                ({"config": {"a=b": "c"}}, "variable's name"),
                ({"config": {"a": "\0"}}, "NUL"),
                ({"config": {"a": "x" * objects.MAX_CONFIG_BYTES}}, "Remove some"),
                ({"config": {f"k{n}": "v" for n in range(objects.MAX_CONFIG_KEYS + 1)}}, "Remove some"),
                ({"annotations": {"a b": 1}}, "visible ASCII"),
                ({"annotations": {"a" * 129: 1}}, "visible ASCII"),
                ({"annotations": {"a": ""}}, "is empty"),
                ({"annotations": {"a": None}}, "is empty"),
                ({"annotations": {"a": "x" * 511}}, "over 512 bytes"),
                ({"annotations": {str(n): n for n in range(101)}}, "The most is 100"),
            ],
        ),
        (
            "fns",
            [
                ({"name": "é"}, "not a valid function name"),
                ({"name": "a/b"}, "not a valid function name"),
                ({"app_id": ""}, "no app_id"),
                ({"image": ""}, "no image"),
                ({"image": "--privileged"}, "not an image"),
                ({"image": "a" * (objects.MAX_IMAGE_LENGTH + 1)}, "not an image"),
                ({"memory": 8193}, "1 to 8192"),
                ({"memory": -1}, "1 to 8192"),
                ({"memory": "128"}, "$.memory"),
                ({"timeout": 301}, "1 to 300"),
                ({"idle_timeout": 3601}, "1 to 3600"),
            ],
        ),
        (
            "triggers",
            [
                ({"type": "timer"}, "only one is http"),
                ({"fn_id": ""}, "no fn_id"),
                ({"source": "cart"}, "must start with /"),
                ({"source": "/a/../b"}, "No request reaches"),
                ({"source": "/a\r\nb"}, "printable"),
                ({"source": "/" + "a" * objects.MAX_SOURCE_BYTES}, "at most"),
                ({"source": "/" + "{" * 40}, "braces"),
                ({"created_at": "2020-01-01T00:00:00.000Z"}, "created_at"),
            ],
        ),
    ],
)
async def test_bad_fields_are_refused_by_name_and_nothing_is_stored(v2, kind, cases):
    app = await v2.app()
    fn = await v2.fn(app)
    good = {"name": "new", "app_id": app["id"], "fn_id": fn["id"], "image": IMAGE, "type": "http", "source": "/new"}
    for fields, message in cases:
        assert message in (await v2.ask("POST", kind, good | fields, 400))["message"]
    assert await v2.names(f"{kind}?app_id={app['id']}&name=new") == []
    await v2.ask("POST", kind, good)


async def test_the_largest_objects_fit_the_store(v2):
    config = {f"K{n:03}": '"' * 75 for n in range(objects.MAX_CONFIG_KEYS)}
    annotations = {f"{n:03}".ljust(128, "\\"): "x" * 510 for n in range(100)}
    app = await v2.app("é" * 127, config={key.lower(): value for key, value in config.items()}, annotations=annotations)
    await v2.trigger(await v2.fn(app, "@" * 255, config=config, annotations=annotations), "é" * 127, "/" + "é" * 511)


async def test_bad_requests(v2):
    app, absent = await v2.app(), ids.new_id("default")
    for body in (b"", b"{", b"[]", b"\xff", b'{"name": "\\ud800"}', b'{"annotations": {"a": %b}}' % (b"[" * 10**5)):
        await v2.ask("POST", "apps", status=400, data=body)
    await v2.ask("POST", "apps", status=413, data=b" " * (api_module.MAX_BODY_BYTES + 1))
    assert (await v2.ask("POST", "apps", data=b'\xef\xbb\xbf{"Name": "marked"}'))["name"] == "marked"
    for path in ("fns", "triggers?fn_id=1", "apps?cursor=%25"):
        await v2.ask("GET", path, status=400)
    for path in ("", "things", f"apps/{absent}", "fns/a,b=c", f"fns/{app['id']}", f"apps/{app['id']}/more"):
        await v2.ask("GET", path, status=404)
    assert await v2.names("fns?app_id=a,b") == []
    await v2.ask("PUT", f"apps/{absent}", {}, 404)
    await v2.ask("DELETE", f"triggers/{absent}", status=404)
    await v2.fn({"id": absent}, status=404)
    await v2.ask("PUT", f"apps/{app['id']}", {"id": absent}, 400)
    await v2.ask("DELETE", "apps", status=405)
    await v2.ask("PATCH", f"apps/{app['id']}", {}, 405)
    for tail in ("", "/1", "/1/log"):
        await v2.ask("GET", f"fns/{absent}/calls{tail}", status=410)


async def test_put_merges_and_an_apps_config_reaches_its_functions(site, v2):
    app = await v2.app(config={"A": "1", "B": "2"}, annotations={"x": 1, "y": [2]}, syslog_url="tcp://logs:514")
    fn, at = await v2.fn(app, config={"B": "own"}, memory=256), f"apps/{app['id']}"
    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "one"}}}
    raw = await site.store.get(FUNCTION, "default", "shop-cart")
    await site.store.patch(FUNCTION, "default", "shop-cart", {"spec": {"env": [*raw["spec"]["env"], secret]}})

    # Fn's CLI sends back the whole object.
    assert await v2.ask("PUT", at, app | {"shape": "GENERIC_ARM", "created_at": NEVER}) == app
    assert await v2.ask("PUT", f"fns/{fn['id']}", fn | {"name": "ignored", "app_id": "ignored", "memory": 0}) == fn
    changed = await v2.ask("PUT", at, {"config": {"A": "", "C": "3"}, "annotations": {"x": True, "y": ""}})
    assert (changed["config"], changed["syslog_url"]) == ({"B": "2", "C": "3"}, "tcp://logs:514")
    assert changed["annotations"]["x"] is True and len(changed["annotations"]) == 1
    assert changed["created_at"] == app["created_at"] < changed["updated_at"]
    seen = await variables(site)
    assert ("A" in seen, seen["B"], seen["C"], "KEY" in seen) == (False, "own", "3", True)
    assert "syslog_url" not in await v2.ask("PUT", at, {"syslog_url": ""})
    await v2.ask("PUT", at, {"name": "other"}, 409)

    await v2.ask("PUT", f"fns/{fn['id']}", {"timeout": 301, "config": {"B": "lost"}}, 400)
    changed = await v2.ask("PUT", f"fns/{fn['id']}", {"image": "localhost/b:2", "timeout": 5, "config": {"B": None}})
    assert (changed["image"], changed["timeout"], changed["memory"], changed["config"]) == ("localhost/b:2", 5, 256, {})
    assert (await v2.ask("GET", f"fns/{fn['id']}"), (await variables(site))["B"]) == (changed, "2")
    await site.store.patch(FUNCTION, "default", "shop-cart", {"spec": {"functionTimeout": 9}})
    assert (await v2.ask("GET", f"fns/{fn['id']}"))["timeout"] == 9


async def test_names_and_sources_are_unique_where_fn_says_so(site, v2):
    await site.store.create(FUNCTION, FUNCTION.manifest("default", "shop-cart", spec=function_spec("default", "x")))
    app, other = await v2.app(), await v2.app("Shop")
    await v2.ask("POST", "apps", {"name": "shop"}, 409)
    raced = await asyncio.gather(*(v2.fn(app) for _ in range(5)), return_exceptions=True)
    (fn,) = [each for each in raced if isinstance(each, dict)]
    sibling, stranger = await v2.fn(app, "Cart"), await v2.fn(other)
    assert "protocol" not in (await site.store.get(FUNCTION, "default", "shop-cart"))["spec"]

    trigger = await v2.trigger(fn)
    await v2.trigger(fn, source="/other", status=409)
    await v2.trigger(sibling, "other", status=409)
    await v2.trigger(stranger | {"app_id": app["id"]}, "other", "/other", status=400)
    await v2.trigger(stranger)
    second = await v2.trigger(sibling, source="/second")
    assert await v2.ask("GET", f"triggers?app_id={app['id']}&fn_id={fn['id']}") == {"items": [trigger]}
    for change, status in (({"source": "/cart"}, 409), ({"fn_id": fn["id"]}, 409), ({"fn_id": stranger["id"]}, 400)):
        await v2.ask("PUT", f"triggers/{second['id']}", change, status)
    moved = await v2.ask("PUT", f"triggers/{second['id']}", {"name": "b", "fn_id": fn["id"], "source": "/b"})
    assert moved["annotations"] == {HTTP_ENDPOINT: f"{BASE}/t/shop/b"}


async def test_sources_are_literal_paths(site, v2, router):
    app = await v2.app("café")
    fn = await v2.fn(app)
    for number, source in enumerate(("/", "/{id}", "/a b?", "/dir/")):
        url = (await v2.trigger(fn, f"t{number}", source))["annotations"][HTTP_ENDPOINT]
        # The body is over the limit, which only a route that exists would say.
        await too_large(router, url.removeprefix(BASE), b"413")
    await too_large(router, "/t/caf%C3%A9", b"413")
    for path in ("/t/caf%C3%A9/7", "/t/caf%C3%A9/dir", "/t/caf%C3%A9s"):
        await too_large(router, path, b"404")


async def too_large(router, path, status):
    async def probe():
        head = b"PUT %b HTTP/1.1\r\nHost: h\r\nContent-Length: 99999999\r\n\r\n" % path.encode()
        reader, writer = await router.connect(head)
        line = await reader.readline()
        writer.close()
        return status in line

    await eventually(probe, f"{status} from {path}")


async def test_lists_are_paged_by_name(v2):
    app = await v2.app("a000")
    for number in range(101, 0, -1):
        await v2.app(f"a{number:03}")
    for query, size in (("", 30), ("per_page=0", 30), ("per_page=x", 30), ("per_page=1000", 100), ("per_page=2", 2)):
        assert await v2.names(f"apps?{query}") == [f"a{number:03}" for number in range(size)]
    assert (await v2.ask("GET", "apps?per_page=2"))["next_cursor"] == "YTAwMQ"
    last = await v2.ask("GET", "apps?cursor=YTEwMA")
    assert ([item["name"] for item in last["items"]], "next_cursor" in last) == (["a101"], False)

    alike = [(await v2.trigger(await v2.fn(app, f"f{number}"), source=f"/{number}"))["id"] for number in range(5)]
    seen, cursor = [], ""
    while cursor is not None:
        page = await v2.ask("GET", f"triggers?app_id={app['id']}&per_page=2&cursor={cursor}")
        seen, cursor = seen + [item["id"] for item in page["items"]], page.get("next_cursor")
    assert seen == sorted(alike)


async def test_a_delete_takes_what_is_below_it_at_once(site, v2):
    app, other = await v2.app(), await v2.app("other")
    fn, sibling = await v2.fn(app), await v2.fn(app, "sibling")
    gone, kept = await v2.trigger(fn), await v2.trigger(sibling, "kept", "/kept")
    await v2.ask("DELETE", f"fns/{fn['id']}", status=204)
    await v2.ask("GET", f"triggers/{gone['id']}", status=404)
    await v2.ask("GET", f"triggers/{kept['id']}")
    await v2.trigger(await v2.fn(app))
    await v2.ask("DELETE", f"apps/{app['id']}", status=204)
    assert await v2.ask("GET", "apps") == {"items": [other]}
    assert [len((await site.store.list(kind)).items) for kind in (CONFIG_MAP, FUNCTION, HTTP_TRIGGER)] == [1, 0, 0]


async def test_a_token_is_good_for_one_namespace(session, v2):
    team = Client(session, token_for(Keyring(MASTER.old), "team"))
    app = await v2.app()
    await v2.trigger(await v2.fn(app))
    assert await team.names("apps") == await team.names(f"fns?app_id={app['id']}") == []
    await team.ask("DELETE", f"apps/{app['id']}", status=404)
    assert "Another route" in (await team.trigger(await team.fn(await team.app()), status=409))["message"]
    for token in ("", "default", "default.", "é", team.token.replace("team", "default"), v2.token[:-1]):
        await Client(session, token).ask("GET", "apps", status=401)
    await Client(session, token_for(MASTER, "fission")).ask("GET", "apps", status=403)


async def test_a_trigger_under_another_namespaces_prefix_is_refused(site, v2):
    app = await v2.app()
    await site.route(f"/t/{app['name']}", namespace="team", prefix=True)
    assert "Another route" in (await v2.trigger(await v2.fn(app), status=409))["message"]


async def test_the_role_names_the_installs_router_in_endpoints(site, monkeypatch):
    monkeypatch.setattr(service, "PORT", port := free_port())
    context = site.context("fnapi", embedded=False)
    async with (
        running({"shared": context.run(), "fnapi": service.run(context, FnSettings())}),
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        await context.all_ready.wait()
        v2 = Client(session, token_for(MASTER, "default"))
        fn = await v2.fn(await v2.app())
        assert fn["annotations"][INVOKE_ENDPOINT] == f"http://router.fission/invoke/{fn['id']}"
        await site.store.create(CONFIG_MAP, CONFIG_MAP.manifest(*names.INSTALL_CONFIG_MAP, data={"routerUrl": BASE}))
        assert (await v2.ask("GET", f"fns/{fn['id']}"))["annotations"][INVOKE_ENDPOINT].startswith(f"{BASE}/invoke/")
        assert await (await session.get("/version")).json() == {"version": __version__}
