"""Who may tell a function that a call is a trigger's, or where it came from."""

import time

import pytest

from fissile.auth import signatures
from fissile.base.errors import UserError
from tests.support.routing import MASTER

OF_TRIGGERS = """
    X-Fission-Timer-Name X-Fission-Timer-Tick X-Kubernetes-Event-Type X-Kubernetes-Object-Type X-Fission-MQTrigger-Topic
    X-Fission-MQTrigger-RespTopic X-Fission-MQTrigger-ErrorTopic KEDA-Topic KEDA-Response-Topic KEDA-Error-Topic
    KEDA-Source-Name Topic RespTopic ErrorTopic Source-Name Fn-Intent Fn-Http-Method Fn-Http-Request-Url
    Fn-Http-H-KEDA-Topic Fn-Call-Id Fn-Deadline
""".split()  # noqa: SIM905
OF_PROXIES = ["Forwarded", "X-Real-IP", *(f"X-Forwarded-{end}" for end in ("For", "Host", "Proto", "Port", "Ssl"))]
BY_NAME = "/fission-function/hello"


def forged(names):
    spellings = (
        spelled for name in names for spelled in (name, name.replace("-", "_").upper(), name.replace("-", "."))
    )
    return dict.fromkeys(spellings, "forged")


def got(reply):
    return {name for name, value in reply.json["headers"] if "forged" in value}


def forwarding(reply):
    return sorted(
        f"{name}: {value}" for name, value in reply.json["headers"] if name.title() in map(str.title, OF_PROXIES)
    )


@pytest.fixture(autouse=True)
async def hello(site):
    await site.deploy()
    await site.route("/hello")


async def test_a_client_passes_for_no_trigger_and_no_proxy(site):
    router = await site.start_router(unsigned_function_urls=True)
    sent = forged(OF_TRIGGERS + OF_PROXIES) | {"X-Own": "forged", "Topical": "forged", "Host": "a.test"}
    for target in ("/hello", BY_NAME):
        reply = await router.ask(target, headers=sent)
        assert got(reply) == {"X-Own", "Topical"}
        assert forwarding(reply) == [
            "Forwarded: host=a.test;",
            "X-Forwarded-For: 127.0.0.1",
            "X-Forwarded-Host: a.test",
        ]
    assert forwarding(await router.ask("/hello", headers={"Host": "a;for=b"})) == ["X-Forwarded-For: 127.0.0.1"]


async def test_a_signed_call_may_be_a_triggers_and_is_no_proxys(site):
    router = await site.start_router(trusted_proxies=["127.0.0.1"])
    signature = signatures.sign(MASTER.of("invoke").install, "GET", BY_NAME, signatures.body_hash(b""), time.time())
    for internal in (True, False):
        sent = dict.fromkeys(OF_TRIGGERS, "forged") | forged(OF_PROXIES) | signature
        assert got(await router.ask(BY_NAME, internal=internal, headers=sent)) == set(OF_TRIGGERS)


async def test_a_trusted_proxy_tells_of_its_client_and_passes_for_no_trigger(site):
    router = await site.start_router(trusted_proxies=["127.0.0.0/8", "10.0.0.0/24"])
    passed_on = forged([*OF_TRIGGERS, "Forwarded", "X-Real-IP", "X-Forwarded-Ssl"]) | {"X_Forwarded_Host": "forged"}
    its_own = {
        "X-Forwarded-For": "forged, 192.0.2.1, 10.0.0.7",
        "X-Forwarded-Host": "outer",
        "X-Forwarded-Proto": "https",
    }
    reply = await router.ask("/hello", headers=passed_on | its_own)
    assert got(reply) == set()
    assert forwarding(reply) == [
        "Forwarded: host=outer;",
        "X-Forwarded-For: 192.0.2.1, 10.0.0.7, 127.0.0.1",
        "X-Forwarded-Host: outer",
        "X-Forwarded-Proto: https",
        "X-Real-Ip: 192.0.2.1",
    ]
    chain = await router.ask("/hello", headers={"X-Forwarded-For": ", ".join(f"10.0.0.{n}" for n in range(30, 0, -1))})
    assert chain.seen("X-Real-Ip") == ["10.0.0.16"]
    standard = await router.ask("/hello", headers={"Forwarded": "for=192.0.2.1"})
    assert forwarding(standard) == ["Forwarded: for=192.0.2.1", "X-Forwarded-For: 127.0.0.1"]


@pytest.mark.parametrize(("proxy", "says"), [("proxy.test", "takes addresses"), ("a/b", "this node has none")])
async def test_a_proxy_that_cannot_be_found_stops_the_start(site, proxy, says):
    with pytest.raises(UserError, match=says):
        await site.start_router(trusted_proxies=[proxy])
