"""What the router tells a function that preserves its host, and what it does for one that ignores its mount path."""

import time
from urllib.parse import urlencode

import pytest

from fissile.auth import signatures
from fissile.kube.errors import Invalid
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP, FUNCTION
from fissile.settings.router import TlsListener
from tests.support.certificates import write_pair
from tests.support.routing import MASTER

BY_NAME = "/fission-function/shop"
BROWSER = {"Host": "a.test", "Accept": "text/html,*/*"}


def told(reply):
    """Scheme, host and prefix as a URL, and the addresses."""
    (scheme,), (host,), (addresses,) = (reply.seen(f"X-Forwarded-{name}") for name in ("Proto", "Host", "For"))
    assert not reply.seen("Forwarded") + reply.seen("X-Forwarded-Port")
    return f"{scheme}://{host}{''.join(reply.seen('X-Forwarded-Prefix'))}", addresses


def giving(*headers):
    return "?" + urlencode([("header", header) for header in headers])


def signed(path=BY_NAME):
    return signatures.sign(MASTER.of("invoke").install, "GET", path, signatures.body_hash(b""), time.time())


@pytest.fixture(autouse=True)
async def shop(site):
    await site.deploy("shop", style="app")
    await site.deploy()
    await site.route("/hello", prefix=True)
    return await site.route("/shop", "shop", prefix=True, methods=["*"])


async def test_an_app_is_told_its_origin_and_mount_and_never_a_clients_claim(site):
    router = await site.start_router(unsigned_function_urls=True)
    await site.route("/t1/{tenant}", "shop", prefix=True)
    await site.route("/kept", "shop", prefix=True, keepPrefix=True)
    await site.route("/one", "shop")
    claims = {f"X-Forwarded-{name}": "/forged" for name in ("Host", "Proto", "For", "Prefix")}
    for target, prefix, seen in [
        ("/shop/cart?a=/b", "/shop", "/cart?a=/b"),
        ("/shop", "/shop", "/"),
        ("/shop%2Fcart", "/shop", "/cart"),
        ("/t1/a;b%20c/x", "/t1/a%3Bb%20c", "/x"),
        ("/kept/x", "", "/kept/x"),
        ("/one", "/one", "/"),
        (f"{BY_NAME}/x", BY_NAME, "/x"),
    ]:
        reply = await router.ask(target, headers=claims | {"Host": "a.test:8443", "X-Fissile-Known-Host": "1"})
        assert (*told(reply), reply.json["target"]) == (f"http://a.test:8443{prefix}", "127.0.0.1", seen)
        assert not reply.seen("X-Fissile-Known-Host")
    assert told(await router.ask("/shop", headers={"Host": "a;for=b"}))[0] == "http://localhost/shop"
    assert (await router.ask("/shopping")).status == 404
    handler = await router.ask("/hello/x")
    assert not handler.seen("X-Forwarded-Prefix") + handler.seen("X-Forwarded-Proto")


async def test_a_trusted_proxy_gives_the_origin(site):
    router = await site.start_router(trusted_proxies=["127.0.0.1", "10.0.0.0/8"])
    for said, url, addresses in [
        ({}, "http://a.test:81/shop", ""),
        ({"For": "192.0.2.1:5", "Proto": "wss", "Prefix": "/out/"}, "https://a.test:81/out/shop", "192.0.2.1, "),
        (
            {"For": "6.6.6.6, 192.0.2.1", "Host": "forged, b.test", "Port": "8443"},
            "http://b.test:8443/shop",
            "192.0.2.1, ",
        ),
        (
            {"For": "::1, 10.0.0.1", "Proto": "https, http", "Host": "a.test"},
            "https://a.test:81/shop",
            "::1, 10.0.0.1, ",
        ),
        ({"For": "unknown", "Host": "b.test", "Port": "80", "Prefix": "//evil.test"}, "http://b.test/shop", ""),
        ({"Host": "a/b", "Proto": "ftp", "Prefix": "/a/../b"}, "http://a.test:81/shop", ""),
        ('for=6.6.6.6;host=forged, For="[::2]:9";proto=https;host="b.test:9"', "https://b.test:9/shop", "::2, "),
        ("for=192.0.2.1;proto=https, for=10.0.0.1;proto=http", "https://a.test:81/shop", "192.0.2.1, 10.0.0.1, "),
    ]:
        sent = {"Forwarded": said} if isinstance(said, str) else {f"X-Forwarded-{k}": v for k, v in said.items()}
        reply = await router.ask("/shop/", headers=sent | {"Host": "a.test:81", "X-Forwarded-User": "ann"})
        assert (*told(reply), reply.seen("X-Forwarded-User")) == (url, addresses + "127.0.0.1", ["ann"])

    behind = {"Host": "a.test", "X-Forwarded-Prefix": "/out", "X-Forwarded-Proto": "https"}
    assert (await router.ask("/shop", headers=behind | BROWSER)).headers["Location"] == "/out/shop/"
    assert (await router.ask("/shop/" + giving("Location:/a"), headers=behind)).headers["Location"] == "/out/shop/a"
    linked = await router.ask("/x.css", headers=behind | {"Referer": "https://a.test/out/shop/"})
    assert linked.headers["Location"] == "/out/shop/x.css"


async def test_a_host_is_known_if_the_platform_was_set_up_for_it(site, tmp_path):
    write_pair(tmp_path, "certified.test")
    install = CONFIG_MAP.manifest(*names.INSTALL_CONFIG_MAP, data={"routerUrl": "https://router.test:8443"})
    await site.store.create(CONFIG_MAP, install)
    await site.route("/in", "shop", createingress=True, ingressconfig={"host": "*.in.test", "path": "/in"})
    await site.route("/h", host="others.test")
    router = await site.start_router(tls=TlsListener(port=0, cert_dir=str(tmp_path)))
    known = ["localhost:1", "127.0.0.1", "[::1]:2", "Router.test.", "a.in.test", "certified.test", "router.fission.svc"]
    for host in [*known, "evil.test", "192.0.2.1", "others.test", "router.fission.svc.evil.test"]:
        reply = await router.ask("/shop/", headers={"Host": host})
        assert reply.seen("X-Fissile-Known-Host") == ["1"] * (host in known), host
    assert told(await router.ask(BY_NAME, internal=True, headers=signed()))[0] == "https://router.test:8443/in"


async def test_a_triggers_call_arrives_as_if_by_the_route(site, router):
    async def call():
        reply = await router.ask(BY_NAME, internal=True, headers=signed() | {"Host": "router-internal.fission:8889"})
        assert reply.seen("X-Fissile-Known-Host") == ["1"]
        return told(reply)[0]

    assert await call() == "http://localhost/shop"
    key = await site.route("/", "shop", prefix=True, host="shop.test")
    assert await call() == "http://shop.test"
    await site.edit_route(key, createingress=True, ingressconfig={"tls": "mine"})
    assert await call() == "https://shop.test"


async def test_a_route_may_take_every_method(router):
    preflight = {"Origin": "http://b.test", "Access-Control-Request-Method": "PUT"}
    for method in ("OPTIONS", "PROPFIND", "PURGE", "PUT"):
        assert (await router.ask("/shop/x", method, headers=preflight)).json["method"] == method


async def test_an_app_with_a_whole_host_has_the_routers_paths_there(site, router):
    await site.route("/", "shop", prefix=True, host="shop.test")
    await site.route("/", "shop", prefix=True, host="localhost")
    for path in ("/", "/a/b", "/readyz", "/router-healthz", "/_version", "/auth/login", BY_NAME):
        reply = await router.ask(path, headers=BROWSER | {"Host": "shop.test"})
        assert (told(reply)[0], reply.json["target"]) == ("http://shop.test", path)
    assert (await router.ask(BY_NAME, headers=signed() | {"Host": "shop.test"})).json["target"] == "/"
    for host in ("localhost", "a.test"):
        assert (await router.ask("/readyz", headers={"Host": host})).body == b""


async def test_the_root_needs_a_host_and_overlaps_every_path_of_it(site, router):
    for is_prefix in (True, False):
        with pytest.raises(Invalid, match="cannot be just / without a host"):
            await site.route("/", prefix=is_prefix)
    await site.condition(await site.route("/", "shop", prefix=True, host="shop.test"), "Ready", "True", "RouteAdmitted")
    for path, host in [("/api", "shop.test"), ("/", "localhost")]:
        key = await site.route(path, namespace="other", prefix=True, host=host)
        await site.condition(key, "RouteAdmitted", "False", "RouteConflict")
    second = await site.route("/shop", "shop", prefix=True, methods=["*"])
    assert "takes * on" in (await site.condition(second, "RouteAdmitted", "False", "RouteConflict")).message


async def test_an_apps_response_is_moved_under_its_mount_and_a_handlers_is_not(router):
    query = giving("Location:/login", "Set-Cookie:a=1; Path=/", "Referrer-Policy:no-referrer")
    shown = "Location", "Set-Cookie", "Referrer-Policy", "X-Content-Type-Options", "Vary"
    for path, expected in {
        "/shop/x": ["/shop/login", "a=1; Path=/shop", "same-origin", None, None],
        "/hello/x": ["/login", "a=1; Path=/", "no-referrer", "nosniff", "Origin"],
    }.items():
        assert list(map((await router.ask(path + query)).headers.get, shown)) == expected
    for to, moved in {"/cart": "/shop/cart", "/hello/x": "/hello/x"}.items():
        reply = await router.ask("/shop/" + giving(f"Location:http://a.test{to}"), headers=BROWSER)
        assert reply.headers["Location"] == f"http://a.test{moved}"


async def test_only_a_browser_is_sent_from_the_bare_prefix_to_its_folder(router):
    sent = await router.ask("/shop?a=b", headers=BROWSER)
    assert (sent.status, sent.headers["Location"], sent.headers["Cache-Control"]) == (307, "/shop/?a=b", "no-store")
    curl = await router.ask("/shop")
    assert (curl.status, curl.headers["Vary"]) == (200, "Accept")
    for target, method in [("/shop", "POST"), ("/shop/", "GET"), ("/hello", "GET")]:
        assert (await router.ask(target, method, headers=BROWSER)).status == 200


async def test_a_root_relative_link_is_led_back_to_its_app(site, router):
    await site.route("/some", "shop", prefix=True, methods=["GET"])
    await site.route("/kept", "shop", prefix=True, keepPrefix=True)
    for page, method, target, status, location in [
        ("http://a.test/shop/a?b", "GET", "/x.css?v=1", 307, "/shop/x.css?v=1"),
        ("http://A.test:80/shop", "POST", "/", 307, "/shop/"),
        ("http://a.test/shop/x.css", "GET", "/shopping", 307, "/shop/shopping"),
        ("http://a.test/shop/", "PUT", "/hello", 307, "/shop/hello"),
        ("http://a.test/shop/", "GET", "/hello", 200, None),
        ("http://a.test/some/", "PUT", "/some/x", 405, None),
        ("http://a.test/hello/", "GET", "/x", 404, None),
        ("http://a.test/kept/", "GET", "/x", 404, None),
        ("http://a.test/shopping", "GET", "/x", 404, None),
        ("http://a.test//shop/", "GET", "/x", 404, None),
        ("http://a.test:81/shop/", "GET", "/x", 404, None),
        ("http://b.test/shop/", "GET", "/x", 404, None),
        ("/shop/", "GET", "/x", 404, None),
    ]:
        reply = await router.ask(target, method, headers={"Host": "a.test", "Referer": page})
        assert (reply.status, reply.headers.get("Location")) == (status, location), page
        assert status not in (307, 404) or reply.headers["Cache-Control"] == "no-store"


async def test_the_style_is_that_of_the_revision_that_serves(site):
    await site.store.patch(FUNCTION, "default", "shop", {"spec": {"style": ""}})
    await site.route("/both", {"shop": 50, "hello": 50}, prefix=True)
    router, prefixes = await site.start_router(), {}
    while len(prefixes) < 2:
        reply = await router.ask("/both/")
        prefixes[reply.seen("X-Fission-Function-Name")[0]] = reply.seen("X-Forwarded-Prefix")
    assert prefixes == {"shop": ["/both"], "hello": []}
    await site.worker("shop", revision="rev-2")
    await site.serve("rev-2", "shop")
    assert not (await router.ask("/shop/")).seen("X-Forwarded-Prefix")
