"""Guards in real routers: who gets in, what the function sees, and the ways round that are closed."""

import asyncio
import json
import time

import pytest

from fissile.auth import apikeys
from fissile.kube.errors import Invalid
from fissile.model import names
from fissile.model.fn import ids
from fissile.model.kinds import API_KEY, CONFIG_MAP, FUNCTION, HTTP_TRIGGER
from fissile.services.router.listeners import guards
from fissile.settings.router import Login
from fissile.state.base import StateUnavailable
from fissile.state.upkeep import ListGroups
from tests.support.waiting import eventually

KEYED = {"type": "apikey"}


@pytest.fixture
async def worker(site):
    return await site.deploy(slots=10)


@pytest.fixture
async def router(site, worker):
    return await site.start_router()


async def key_for(site, *routes, name="ci", namespace="default", **spec):
    key = apikeys.new_key()
    raw = API_KEY.manifest(namespace, name, spec={"hash": apikeys.hash_of(key), "routes": list(routes), **spec})
    await site.seen(API_KEY, await site.store.create(API_KEY, raw))
    return {"X-API-Key": key}


async def statuses(router, path, count, **options):
    return [(await router.ask(path, **options)).status for _ in range(count)]


async def test_a_key_opens_only_the_routes_that_it_names_in_its_own_namespace(site, router):
    await site.route("/a", name="a", auth=KEYED)
    await site.route("/b", name="b", auth=KEYED)
    own = await key_for(site, "a")
    others = [
        await key_for(site, "b", name="for-b"),
        await key_for(site, "a", namespace="other"),
        await key_for(site, name="for-tools", tools=True),
        *({"X-API-Key": text} for text in ("", "x", own["X-API-Key"][:-1], apikeys.hash_of(own["X-API-Key"]))),
    ]
    assert (await router.ask("/a", headers=own)).seen("X-Fissile-Caller") == ["apikey:ci"]
    for headers in others:
        reply = await router.ask("/a", headers=headers)
        assert (reply.status, reply.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
    await site.seen(API_KEY, await site.store.patch(API_KEY, "default", "ci", {"spec": {"routes": ["b"]}}))
    assert [(await router.ask(path, headers=own)).status for path in ("/a", "/b")] == [401, 200]


async def test_the_lists_have_limits(site):
    await key_for(site, *map(str, range(1000)))
    with pytest.raises(Invalid, match="1000"):
        await key_for(site, *map(str, range(1001)), name="more")
    with pytest.raises(Invalid, match="32"):
        await site.route("/a", auth={"type": "jwt", "issuer": "any", "audiences": list(map(str, range(33)))})


async def test_a_key_says_whether_its_routes_exist(site, router):
    async def reason():
        ready = API_KEY.parse(await site.store.get(API_KEY, "default", "ci")).status.condition("Ready")
        return ready and ready.reason

    async def is_(wanted):
        return await reason() == wanted

    await key_for(site, "a")
    await eventually(lambda: is_("RouteNotFound"))
    await site.condition(await site.route("/a", name="a", auth=KEYED), "Guarded", "True", "ApiKey")
    await eventually(lambda: is_("Active"))


async def test_no_function_sees_a_key_or_a_callers_own_claim_of_who_it_is(site, worker):
    router = await site.start_router(trusted_proxies=["127.0.0.1"], internal_auth=False, unsigned_function_urls=True)
    direct = await site.start_router()
    await site.deploy("app", style="app")
    await site.deploy("plain")
    for name in ("hello", "app"):
        await site.route(f"/{name}", name, name=name, auth=KEYED)
        await site.route(f"/open-{name}", name)
    key = (await key_for(site, "hello", "app"))["X-API-Key"]
    forged = {"X-Fissile-Caller": "x", "x_fissile_caller": "x", "X.Fissile.Claims": "x"}

    def of_guards(reply):
        return [value for name, value in reply.json["headers"] if "fissile" in name.lower() and value[:1] in "xa"]

    for one in (router, direct):
        for path in ("/hello", "/app", "/open-hello", "/open-app"):
            for sent in ({"x-api-key": key, "Authorization": "Basic own"}, {"Authorization": f"bearer  {key}"}):
                reply = await one.ask(path, headers=sent | forged | {"Connection": "X-Fissile-Caller"})
                assert of_guards(reply) == ["apikey:ci"] * ("open" not in path)
                assert key.encode() not in reply.body
                assert reply.seen("Authorization") == ["Basic own"] * ("x-api-key" in sent)
    for internal in (True, False):
        assert of_guards(await router.ask("/fission-function/plain", internal=internal, headers=forged)) == []


async def test_a_refusal_starts_no_worker_and_is_not_the_functions_error(site, caplog):
    router = await site.start_router(access_log=True)
    await site.function("cold")
    await site.route("/cold", "cold", auth=KEYED, methods=["*"])
    wrong = {"X-API-Key": apikeys.new_key()}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    preflight = {"Origin": "http://a.test", "Access-Control-Request-Method": "GET"}
    with caplog.at_level("INFO"):
        for method, more in [("GET", upgrade), ("POST", {"Prefer": "respond-async"}), ("OPTIONS", preflight)]:
            assert (await router.ask("/cold", method, headers=wrong | more)).status == 401
    assert router.metric("fissile_route_refusals_total", namespace="default", path="/cold", code="401") == 3
    assert not router.metric("fission_function_calls_total")
    assert site.capacity.demands == []
    assert caplog.records and not any(wrong["X-API-Key"] in str(vars(record)) for record in caplog.records)


@pytest.mark.parametrize("use_encoded_path", [False, True])
async def test_a_wider_open_route_does_not_lead_round_a_guard(site, worker, use_encoded_path):
    router = await site.start_router(use_encoded_path=use_encoded_path)
    await site.route("/app", prefix=True, keepPrefix=True, methods=["*"])
    await site.route("/app/admin", auth=KEYED, methods=["GET"])
    await site.route("/app/Vault/{id}", prefix=True, auth=KEYED, host="a.test")
    spellings = "admin admin/ ADMIN admin;a=b %61dmin admin%2f x/..;/admin x/%2e%2e/admin x%5c..%5cadmin /admin"
    for path in [*spellings.split(), "Vault/1", "vault/1/x", "Vault%2F1"]:
        for method in ("GET", "HEAD", "POST", "OPTIONS", "PURGE"):
            assert (await router.ask(f"/app/{path}", method)).status in (301, 401, 404, 405), (method, path)
    reader, writer = await router.connect(b"GET /app/admin#x HTTP/1.1\r\nHost: x\r\n\r\n")
    assert await reader.readline() == b"HTTP/1.1 404 Not Found\r\n"
    writer.close()
    assert worker.calls == 0
    assert (await router.ask("/app/admin", "POST")).headers["Allow"] == "GET"
    assert [(await router.ask(path)).status for path in ("/app", "/app/administer", "/app/admin/x")] == [200] * 3


async def test_routes_that_were_meant_to_be_open_stay_so(site, router):
    await site.deploy("site")
    await site.deploy(namespace="other")
    await site.route("/items", prefix=True, methods=["POST"], auth=KEYED)
    await site.route("/items", prefix=True, methods=["GET"])
    await site.route("/items/feedback", methods=["POST"])
    await site.route("/", "site", prefix=True, host="site.test")
    await site.route("/", namespace="other", prefix=True, host="other.test")
    for method, path, host in [
        ("GET", "/items/1", "a.test"),
        ("POST", "/items/feedback", "a.test"),
        ("POST", "/items/1", "site.test"),
        ("POST", "/items/1", "other.test"),
    ]:
        assert (await router.ask(path, method, headers={"Host": host})).status == 200, (method, path, host)
    assert (await router.ask("/items/1", "POST")).status == 401


@pytest.mark.parametrize(
    "fault",
    [
        {"relativeurl": "/app/admin/{id"},
        {"corsConfig": {"allowOrigins": ["no origin"]}},
        {"auth": {"scopes": ["admin"]}},
        {"auth": {"type": "jwt", "issuer": "no URL", "audiences": ["a"]}},
        {"functionref": {"name": "gone"}},
        {"methods": []},
    ],
    ids=str,
)
async def test_a_broken_guarded_route_keeps_its_urls_closed(site, router, worker, fault):
    await site.route("/app", prefix=True)
    guarded = await site.route("/app/admin/{id}", name="admin", auth=KEYED)
    key = await key_for(site, "admin")
    assert (await router.ask("/app/admin/1", headers=key)).status == 200
    await site.edit_route(guarded, **fault)
    assert {(await router.ask("/app/admin/1", headers=one)).status for one in ({}, key)} <= {401, 404}
    assert worker.calls == 1
    await site.store.delete(HTTP_TRIGGER, *guarded)
    await router.wait_for_status("/app/admin/1")


async def test_so_does_one_that_is_not_admitted_or_that_an_older_open_one_hides(site, router, worker):
    await site.route("/app", prefix=True, host="localhost")
    await site.route("/app/admin/users", namespace="other", host="b.test")
    await site.route("/same")
    await site.condition(await site.route("/same", auth=KEYED), "Ready", "False", "RouteConflict")
    refused = await site.route("/app/admin", prefix=True, auth=KEYED, host="b.test")
    await site.condition(refused, "Ready", "False", "RouteConflict")
    await site.route("/app", prefix=True)
    assert [(await router.ask(path)).status for path in ("/same", "/app/admin/x")] == [404, 404]
    assert worker.calls == 0


async def test_an_unsigned_call_by_name_does_not_reach_a_guarded_function(site, worker):
    router = await site.start_router(unsigned_function_urls=True)
    assert (await router.ask("/fission-function/hello")).status == 200
    await site.route("/hello", rateLimit="1/h")
    for name in ("hello", "default/hello/x", "hello:prod", "default/hello:hello-v1?a"):
        assert (await router.ask(f"/fission-function/{name}")).status == 403
    assert worker.calls == 1


async def test_nor_does_fns_invoke_and_an_fdk_learns_its_caller(site, router):
    worker = await site.deploy("fn", protocol="fn")
    change = {"metadata": {"labels": {ids.LABEL: (id_ := ids.new_id("default"))}}}
    await site.seen(FUNCTION, await site.store.patch(FUNCTION, "default", "fn", change))
    assert (await router.ask(f"/invoke/{id_}", "POST")).status == 200
    await site.route("/t/app/fn", "fn", name="fn", auth=KEYED)
    for more in ({}, {"Fn-Invoke-Type": "detached"}):
        assert (await router.ask(f"/invoke/{id_}", "POST", headers=more)).status == 403
    reply = await router.ask("/t/app/fn", headers=await key_for(site, "fn") | {"Fn-Http-H-X-Fissile-Caller": "x"})
    assert (reply.seen("Fn-Http-H-X-Fissile-Caller"), worker.calls) == (["apikey:ci"], 2)


async def test_a_referer_leads_only_to_the_guard(site, router):
    app = await site.deploy("app", style="app")
    await site.route("/app", "app", prefix=True, auth=KEYED)
    reply = await router.ask("/secret", headers={"Referer": str(router.url("/app/"))})
    assert (reply.status, (await router.ask(reply.headers["Location"])).status, app.calls) == (307, 401, 0)


async def test_a_routes_own_auth_takes_the_logins_place_and_a_limit_does_not(site, worker, tmp_path):
    for name in ("username", "password", "jwtSigningKey"):
        (tmp_path / name).write_text("x" * 32)
    router = await site.start_router(login=Login(secret_dir=str(tmp_path)))
    await site.route("/", prefix=True, name="a", auth=KEYED, host="a.test")
    await site.route("/", prefix=True, rateLimit="9/s", host="b.test")
    given = await router.ask("/auth/login", "POST", json={"username": "x" * 32, "password": "x" * 32})
    token, key = {"Authorization": f"Bearer {given.json['accesstoken']}"}, await key_for(site, "a")
    asked = [
        (await router.ask("/", headers=one | {"Host": f"{host}.test"})).status for host in "ab" for one in (key, token)
    ]
    assert asked == [200, 401, 401, 200]
    assert (await router.ask("/auth/login", headers=key | {"Host": "a.test"})).json["target"] == "/auth/login"
    assert (await router.ask("/auth/login", headers=token | {"Host": "b.test"})).status == 405


async def test_a_limit_counts_each_address_as_a_trusted_proxy_gives_it(site, router):
    await site.route("/a", rateLimit="2/h")
    await site.route("/b", rateLimit="2/h")
    forged = [(await router.ask("/a", headers={"X-Forwarded-For": f"192.0.2.{n}"})).status for n in range(3)]
    assert forged == [200, 200, 429]
    assert (await router.ask("/a")).headers["Access-Control-Expose-Headers"] == "Retry-After"
    behind = await site.start_router(trusted_proxies=["127.0.0.1"])
    for clients, expected in [
        (["192.0.2.1", "9.9.9.9, 192.0.2.1", "192.0.2.1:4711", "192.0.2.2"], [200, 200, 429, 200]),
        (["2001:db8::1", "2001:db8::2", "[2001:db8::3]:80", "2001:db8:0:1::1"], [200, 200, 429, 200]),
    ]:
        assert [(await behind.ask("/b", headers={"X-Forwarded-For": one})).status for one in clients] == expected


async def test_routers_share_a_limit_and_keep_it_alone_while_the_database_is_down(site, router, monkeypatch):
    second = await site.start_router()
    await site.route("/a", rateLimit="6/h")

    async def once_shared(one):
        status = (await one.ask("/a")).status
        await eventually(lambda: not one.service._limiter._unshared)
        await site.state.run(ListGroups())  # which waits for the write before it
        return status

    shared = [await once_shared(one) for one in (router, second) * 8]
    assert shared == [200] * 7 + [429] * 9  # the other router hears of the sixth call only with its own next one

    async def down(operation):
        raise StateUnavailable("down")

    monkeypatch.setattr(site.state, "run", down)
    await site.route("/b", rateLimit="3/h")
    assert [await statuses(one, "/b", 4) for one in (router, second)] == [[200, 200, 200, 429]] * 2
    await eventually(lambda: router.metric("fissile_rate_limits_unshared") == 1)


async def test_a_token_names_its_subject_and_each_subject_has_a_limit(site, router, scripted_issuer):
    await site.route("/a", auth=scripted_issuer.auth, rateLimit="2/h")
    subject = "auth0|é\r\nX-Admin: 1"
    reply = await router.ask("/a", headers=scripted_issuer.bearer(sub=subject, note="\n☃"))
    assert reply.seen("X-Fissile-Caller") == ["jwt:auth0|%C3%A9%0D%0AX-Admin:%201"]
    assert json.loads(reply.seen("X-Fissile-Claims")[0]).items() >= {"sub": subject, "note": "\n☃"}.items()
    assert reply.seen("Authorization") == reply.seen("X-Admin") == []
    fresh = [(await router.ask("/a", headers=scripted_issuer.bearer(jti=n))).status for n in "abc"]
    assert fresh == [200, 200, 429]


async def test_a_remembered_token_expires_and_is_good_for_no_other_audience(site, router, scripted_issuer):
    await site.route("/a", auth=scripted_issuer.auth)
    await site.route("/b", auth=scripted_issuer.auth | {"audiences": ["other"]})
    assert (await router.ask("/a", headers=(token := scripted_issuer.bearer()))).status == 200
    assert (await router.ask("/b", headers=token)).status == 401
    brief = scripted_issuer.bearer(exp=time.time() + 1.5)
    assert (await router.ask("/a", headers=brief)).status == 200
    await router.wait_for_status("/a", 401, headers=brief)


async def test_a_route_refuses_until_its_issuer_has_keys(site, router, worker, scripted_issuer):
    keys = scripted_issuer.pages.pop("/keys")
    route = await site.route("/a", auth=scripted_issuer.auth)
    assert "answered 404" in (await site.condition(route, "Ready", "False", "IssuerUnavailable")).message
    reply = await router.ask("/a", headers=scripted_issuer.bearer())
    assert (reply.status, reply.headers["Retry-After"], worker.calls) == (503, "1", 0)
    assert router.metric("fissile_issuer_up", issuer=scripted_issuer.url) == 0
    scripted_issuer.pages["/keys"] = keys
    await site.condition(route, "Guarded", "True", "Jwt")
    assert (await router.ask("/a", headers=scripted_issuer.bearer())).status == 200
    await site.edit_route(route, auth={"type": "none", "issuer": None, "audiences": None})
    assert router.service._guards._tokens.followed == {}


async def test_unknown_keys_cost_few_fetches_and_few_requests_wait(site, router, scripted_issuer, monkeypatch):
    monkeypatch.setattr(guards, "WAITING_PER_ROUTE", 20)
    await site.condition(await site.route("/a", auth=scripted_issuer.auth), "Guarded", "True", "Jwt")
    published, release = scripted_issuer.pages["/keys"], asyncio.Event()

    async def held(request):
        await release.wait()
        scripted_issuer.pages["/keys"] = published
        return await scripted_issuer.handle(request)

    scripted_issuer.pages["/keys"], scripted_issuer.asked = held, []
    calls = [router.begin("/a", headers=scripted_issuer.bearer(kid=str(n))) for n in range(30)]
    await eventually(lambda: sum(call.done() for call in calls) == 10)
    assert (await router.ask("/a", headers=scripted_issuer.bearer())).status == 200
    release.set()
    assert sorted([(await call).status for call in calls]) == [401] * 20 + [503] * 10
    assert scripted_issuer.asked.count("/.well-known/openid-configuration") <= 2


async def test_on_a_cluster_a_private_issuer_must_be_one_that_the_install_trusts(site, worker, scripted_issuer):
    await site.store.create(CONFIG_MAP, CONFIG_MAP.manifest("fission", "own", {"labels": {names.TENANT: "default"}}))
    strict = await site.start_router(site.context("router", embedded=False, namespace="fission"))
    route = await site.route("/a", auth=scripted_issuer.auth)
    assert "trustedIssuers" in (await site.condition(route, "Guarded", "False", "IssuerUnavailable")).message
    assert ((await strict.ask("/a", headers=scripted_issuer.bearer())).status, scripted_issuer.asked) == (503, [])
    context = site.context("router", embedded=False, namespace="fission")
    trusting = await site.start_router(context, trusted_issuers=[scripted_issuer.url])
    assert (await trusting.ask("/a", headers=scripted_issuer.bearer())).status == 200


async def test_a_route_for_a_host_has_the_routers_own_paths_there(site, router):
    await site.route("/", host="a.test")
    await site.route("/readyz", host="a.test")
    await site.route("/{name}", host="b.test")
    for host, path in [("a.test", "/"), ("a.test", "/readyz"), ("b.test", "/_version"), ("b.test", "/router-healthz")]:
        assert (await router.ask(path, headers={"Host": host})).seen("X-Fission-Full-Url") == [path]
    assert "Build" in (await router.ask("/_version", headers={"Host": "a.test"})).json
    assert (await router.ask("/readyz")).body == b""
