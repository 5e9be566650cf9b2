"""What clients and functions see of a route, and what its conditions say."""

from collections import Counter

import pytest

from fissile import __version__
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from tests.support.routing import trigger_spec
from tests.support.waiting import eventually

ORIGIN = {"Origin": "https://app.example"}
CORS = {
    "allowOrigins": ["https://app.example"],
    "allowHeaders": ["X-A", "X-B"],
    "exposeHeaders": ["X-C"],
    "allowCredentials": True,
    "maxAge": "10m",
}


@pytest.fixture(autouse=True)
async def worker(site):
    return await site.deploy(slots=50)


def cors_headers(reply):
    prefix = "Access-Control-"
    return {name.removeprefix(prefix): value for name, value in reply.headers.items() if name.startswith(prefix)}


def preflight(method, origin=ORIGIN):
    return {"method": "OPTIONS", "headers": origin | {"Access-Control-Request-Method": method}}


async def test_the_path_that_a_function_sees(site, router):
    await site.route("/exact")
    await site.route("/cut", prefix=True)
    await site.route("/kept", prefix=True, keepPrefix=True)
    await site.route("/of/{user}", prefix=True)
    for sent, seen in {
        "/exact?a=1&b=%20": "/?a=1&b=%20",
        "/cut": "/",
        "/cut/a%20b/c?d": "/a%20b/c?d",
        "/c%75t/a%3Fb": "/a%3Fb",
        "/kept/a%20b?c": "/kept/a%20b?c",
        "/of/j%C3%B6/files": "/files",
    }.items():
        reply = await router.ask(sent)
        assert (reply.json["target"], reply.seen("X-Fission-Full-Url")) == (seen, [sent])


async def test_the_headers_that_a_function_sees(site, router):
    await site.route("/u/{userId}/{file-name:.+}")
    function = (await site.store.get(FUNCTION, "default", "hello"))["metadata"]
    headers = {"Host": "front.example:80", "Authorization": "Basic abc"}
    reply = await router.ask("/u/a%0D%0Ab:%20c/x/y%20z", "POST", headers=headers, data=b"body")
    assert (reply.json["method"], reply.json["body"]) == ("POST", "body")
    assert dict(reply.json["headers"]).items() >= {
        ("Authorization", "Basic abc"),
        ("X-Fission-Function-Name", "hello"),
        ("X-Fission-Function-Namespace", "default"),
        ("X-Fission-Function-Uid", function["uid"]),
        ("X-Fission-Function-Resourceversion", function["resourceVersion"]),
        ("X-Fission-Params-Userid", "a%0D%0Ab: c"),
        ("X-Fission-Params-File-Name", "x/y z"),
        ("Forwarded", "host=front.example:80;"),
        ("X-Forwarded-Host", "front.example:80"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Fission-Request-Id", reply.headers["X-Fission-Request-Id"]),
    }
    assert (reply.headers["X-Content-Type-Options"], reply.headers["Vary"]) == ("nosniff", "Origin")


async def test_clients_cannot_supply_the_routers_headers(site, router):
    await site.route("/hello")
    names = ["X-Fission-Params-Id", "x_fission_params_id", "X-FISSION_Function-Uid", "X-Fission-Full-Url"]
    names += ["X_Fission_Request_Id", "X-Fissile-Log-Id", "X_Forwarded_For", "X-Forwarded_Host"]
    for name in names:
        assert b"forged" not in (await router.ask("/hello", headers={name: "forged"})).body, name


async def test_a_functions_error_is_relayed_once_and_cannot_pose_as_the_platforms(site, router, worker):
    await site.route("/hello")
    reply = await router.ask("/hello?status=503&header=X-Fissile-Error:executor&header=X-Content-Type-Options:own")
    assert (reply.status, worker.calls, "X-Fissile-Error" in reply.headers) == (503, 1, False)
    assert reply.headers.getall("X-Content-Type-Options") == ["own"]


async def test_misses(site, router):
    await site.route("/hello", host="api.example")
    host = {"Host": "API.example.:8080"}
    assert (await router.ask("/hello", headers=host)).status == 200
    missed = await router.ask("/hello")
    assert (missed.status, missed.json["reason"]) == (404, "route_not_found")
    refused = await router.ask("/hello", "HEAD", headers=host)
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, POST")
    assert (await router.ask("/" + "a" * 8192)).status == 414
    for path, location in {"/a/../hello?q=1": "/hello?q=1", "//x.example": "/x.example", "/./%5Cx": "/%5Cx"}.items():
        moved = await router.ask(path)
        assert (moved.status, moved.headers["Location"]) == (301, location)


async def test_with_encoded_paths_an_escaped_slash_stays_in_its_segment(site, router):
    encoded = await site.start_router(use_encoded_path=True)
    await site.route("/f/{name}")
    assert (await router.ask("/f/a%2Fb")).status == 404
    assert (await encoded.ask("/f/a%2Fb")).seen("X-Fission-Params-Name") == ["a%2Fb"]


async def test_no_route_takes_the_routers_own_paths(site, router, worker):
    assert (await router.ask("/")).status == 200
    await site.route("/{anything:.+}")
    assert [(await router.ask(path)).status for path in ("/readyz", "/router-healthz")] == [200, 200]
    assert (await router.ask("/_version")).json["Build"]["Version"] == __version__
    assert (await router.ask("/fission-function/hello")).status == 404
    assert (await router.ask("/_version", **preflight("GET"))).status == 403
    assert worker.calls == 0


async def test_routes_change_in_place(site, router):
    route = await site.route("/one")
    await router.ask("/one")
    await site.edit_route(route, relativeurl="/two")
    assert [(await router.ask(path)).status for path in ("/one", "/two")] == [404, 200]
    await site.store.delete(HTTP_TRIGGER, *route)
    await router.wait_for_status("/two", 404)


async def test_weights(site, router):
    for name in ("old", "never"):
        await site.deploy(name)
    route = await site.route("/w", {"never": 0, "old": 3, "hello": 1})

    async def served(count):
        return Counter([(await router.ask("/w")).seen("X-Fission-Function-Name")[0] for _ in range(count)])

    before = await served(200)
    assert before["old"] > before["hello"] > before["never"] == 0
    await site.edit_route(route, functionref={"functionweights": {"old": 0, "hello": 100}})
    assert await served(10) == {"hello": 10}
    # A canary reads these across its own changes of weight.
    assert router.metric("fission_function_calls_total", function_name="old", path="/w") == before["old"]
    assert router.metric("fission_function_calls_total", function_name="hello", path="/w") == before["hello"] + 10


async def test_cors(site, router, worker):
    await site.route("/c", methods=["GET"])
    await site.route("/c", methods=["PUT", "POST"], corsConfig=CORS)
    allowed = {"Allow-Origin": "https://app.example", "Allow-Credentials": "true"}
    reply = await router.ask("/c", **preflight("PUT"))
    assert reply.status == 204
    assert cors_headers(reply) == allowed | {
        "Allow-Methods": "POST, PUT",
        "Allow-Headers": "X-A, X-B",
        "Max-Age": "600",
    }
    assert (await router.ask("/c", **preflight("PUT", {"Origin": "https://other.example"}))).status == 403
    assert worker.calls == 0
    wide_open = "/c?header=Access-Control-Allow-Origin:*"
    assert cors_headers(await router.ask(wide_open, "PUT", headers=ORIGIN)) == allowed | {"Expose-Headers": "X-C"}
    stranger = await router.ask(wide_open, "PUT", headers={"Origin": "https://other.example"})
    assert (stranger.status, cors_headers(stranger)) == (200, {})
    own = await router.ask(wide_open, headers=ORIGIN)
    assert (cors_headers(own), "Vary" in own.headers) == ({"Allow-Origin": "*"}, False)
    failed = await router.ask("/c?do=die", "POST", headers=ORIGIN)
    assert (failed.status, cors_headers(failed)["Allow-Origin"]) == (502, "https://app.example")


async def test_without_a_cors_config_preflights_are_the_functions(site, router):
    await site.route("/own", methods=["OPTIONS"])
    await site.route("/closed", corsConfig={})
    assert (await router.ask("/own", **preflight("GET"))).json["method"] == "OPTIONS"
    assert (await router.ask("/closed", **preflight("GET"))).status == 403


async def test_a_missing_function_shows_until_it_exists(site, router):
    route = await site.route("/late", "late")
    assert "late" in (await site.condition(route, "Ready", "False", "FunctionNotFound")).message
    assert (await router.ask("/late")).status == 404
    await site.deploy("late")
    await site.condition(route, "Ready", "True", "RouteAdmitted")
    assert (await router.ask("/late")).status == 200


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"relativeurl": "/bad/{x:(}"}, "MuxBuildFailed"),
        ({"corsConfig": {"maxAge": "soon"}}, "InvalidCorsConfig"),
        ({"createingress": True, "ingressconfig": {"path": "/("}}, "InvalidIngressConfig"),
    ],
)
async def test_a_bad_route_is_reported_and_harms_no_other(site, router, changes, reason):
    await site.route("/good")
    await site.edit_route(bad := await site.route("/bad"), **changes)
    for type_ in ("RouteAdmitted", "Ready"):
        await site.condition(bad, type_, "False", reason)
    assert [(await router.ask(path)).status for path in ("/bad", "/good")] == [404, 200]


async def test_the_embedded_node_says_that_it_makes_no_ingress(site, router):
    route = await site.route("/hello", createingress=True)
    await site.condition(route, "IngressReady", "False", "NotOnKubernetes")
    await site.condition(route, "Ready", "True", "RouteAdmitted")


async def test_a_duplicate_is_reported_until_the_older_route_is_deleted(site, router):
    older, newer = await site.route("/same", name="z"), await site.route("/same", name="a")
    assert "route z" in (await site.condition(newer, "Ready", "False", "RouteConflict")).message
    await site.store.delete(HTTP_TRIGGER, *older)
    await site.condition(newer, "Ready", "True", "RouteAdmitted")


async def test_another_namespace_cannot_take_a_url_by_creating_or_by_editing(site, router, worker):
    await site.deploy(namespace="aaa")
    oldest = await site.route("/elsewhere", namespace="aaa")
    await site.condition(oldest, "Ready", "True", "RouteAdmitted")
    ours = await site.route("/api", prefix=True)
    await site.condition(ours, "Ready", "True", "RouteAdmitted")
    newer = await site.route("/api/users", namespace="aaa")
    await site.edit_route(oldest, relativeurl="/api/users")
    await site.edit_route(ours, methods=["GET", "PUT"])
    assert (await router.ask("/api/users")).json["worker"] == worker.name
    for route in (oldest, newer):
        await site.condition(route, "RouteAdmitted", "False", "RouteConflict")
    restarted = await site.start_router()
    assert (await restarted.ask("/api/users")).json["worker"] == worker.name
    await site.store.delete(FUNCTION, "default", "hello")
    await router.wait_for_status("/api/users", 404)
    await site.store.delete(HTTP_TRIGGER, *ours)
    await site.condition(newer, "Ready", "True", "RouteAdmitted")
    assert (await router.ask("/api/users")).seen("X-Fission-Function-Namespace") == ["aaa"]


async def test_a_route_that_gave_up_its_url_comes_back_as_the_newest(site, router):
    await site.deploy(namespace="other")
    first = await site.route("/url")
    await site.condition(first, "Ready", "True", "RouteAdmitted")
    await site.edit_route(first, relativeurl="/{broken")
    await site.condition(first, "Ready", "False", "MuxBuildFailed")
    await site.condition(await site.route("/url", namespace="other"), "Ready", "True", "RouteAdmitted")
    await site.edit_route(first, relativeurl="/url")
    await site.condition(first, "Ready", "False", "RouteConflict")
    assert (await router.ask("/url")).seen("X-Fission-Function-Namespace") == ["other"]


async def test_a_reconciled_route_is_not_written_again(site, router):
    route = await site.route("/hello")
    await site.condition(route, "Ready", "True", "RouteAdmitted")
    reconciled = await site.store.get(HTTP_TRIGGER, *route)
    await router.kill()
    await site.start_router()
    await site.store.create(HTTP_TRIGGER, HTTP_TRIGGER.manifest("default", "zz", spec=trigger_spec("/later")))
    await site.condition(("default", "zz"), "Ready", "True", "RouteAdmitted")
    assert await site.store.get(HTTP_TRIGGER, *route) == reconciled


async def test_metrics_have_fissions_names_and_go_with_their_route(site, router):
    route = await site.route("/m/{id}")
    for target in ("/m/1", "/m/2", "/m/3?status=404", "/nowhere"):
        await router.ask(target)
    call = {"function_namespace": "default", "function_name": "hello", "path": "/m/{id}", "method": "GET"}
    assert router.metric("fission_function_calls_total", **call, code="200") == 2
    assert router.metric("fission_function_errors_total", **call) == 1
    assert router.metric("fission_function_overhead_seconds_bucket", **call, le="+Inf") == 3
    assert router.metric("http_requests_duration_seconds_count", path="/m/{id}") == 3
    assert router.metric("http_requests_in_flight", path="/m/{id}") == 0
    assert router.metric("http_requests_total", code="404") == 2
    await site.store.delete(HTTP_TRIGGER, *route)
    await eventually(lambda: "/m/" not in "".join(router.context.metrics[0]()), "the series to go")
