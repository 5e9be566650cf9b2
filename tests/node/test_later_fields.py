"""Fields that Fission added after v1.25, on a real node."""

import socket

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.kube.errors import Invalid, NotFound
from fissile.model import kinds
from tests.support.waiting import wait_for

NOBODY = {"type": "name", "name": "nobody"}
TAGGED = {"functionref": NOBODY | {"tag": "prod", "alias": ""}}
PYTHON = manifests.reference("default", "absent")
OCI = {"type": "oci", "oci": {"image": "example.com/code:1"}}
DB = {"namespace": "default", "name": "db"}
TOPIC = {"topic": {"messageQueueType": "statestore", "topic": "done"}}

CASES = [
    (kinds.ENVIRONMENT, {"version": 3, "runtime": {"image": "builtin:python"}}, {"tier": "gold"}, "spec.tier"),
    (
        kinds.PACKAGE,
        {"environment": PYTHON, "deployment": {}},
        {"deployment": {"mirror": "a"}},
        "spec.deployment.mirror",
    ),
    (
        kinds.FUNCTION,
        manifests.function("default", "absent", "absent") | {"secrets": [], "onlyEverZero": False},
        {"tier": "gold", "secrets": [DB | {"mode": "0400"}]},
        "spec.secrets[0].mode, spec.tier",
    ),
    (
        kinds.HTTP_TRIGGER,
        {"functionref": NOBODY, "relativeurl": "/later"},
        TAGGED,
        "spec.functionref.tag",
    ),
    (kinds.TIME_TRIGGER, {"functionref": NOBODY, "cron": "@yearly"}, TAGGED, "spec.functionref.tag"),
    (
        kinds.QUEUE_TRIGGER,
        {"functionref": NOBODY, "topic": "in", "mqtkind": "keda", "messageQueueType": "stan"},
        TAGGED,
        "spec.functionref.tag",
    ),
    (
        kinds.WATCH_TRIGGER,
        {"functionref": NOBODY, "namespace": "default", "type": "pod"},
        TAGGED,
        "spec.functionref.tag",
    ),
    (kinds.CANARY, {"trigger": "t", "oldfunction": "a", "newfunction": "b"}, {"pace": "slow"}, "spec.pace"),
]


@pytest.mark.parametrize(("kind", "spec", "later", "named"), CASES, ids=[case[0].name for case in CASES])
def test_they_are_kept_and_named_until_they_go(node, kind, spec, later, named):
    def told():
        return node.read(kind, "later").status.condition("FieldsKnown")

    node.apply(kind.manifest("default", "later", spec=spec | later))
    condition = wait_for(told, "the condition")
    assert (condition.status, condition.message) == ("False", f"These are kept, and have no effect: {named}")
    assert node.api.get(kind, "default", "later")["spec"].items() >= later.items()
    node.apply(kind.manifest("default", "later", spec=spec))
    wait_for(lambda: told() is None, "the condition to go")


def ready(node, kind, name):
    live = node.read(kind, name)
    found = live.status.condition("Ready")
    return found if found and found.observed_generation == live.metadata.generation else None


def test_a_function_does_not_serve_while_it_has_one_that_changes_behaviour(node):
    node.function("moved", "def main():\n    return 'served'\n", streaming={"protocol": "sse"})
    assert node.call("/moved").text == "served"

    node.api.patch(kinds.FUNCTION, "default", "moved", {"spec": {"invocation": {"onSuccess": TOPIC}}})
    told = wait_for(lambda: ready(node, kinds.FUNCTION, "moved"), "the verdict")
    assert (told.status, told.reason) == ("False", "UnsupportedField")
    assert "spec.invocation.onSuccess.topic is not supported: name a function" in told.message
    with pytest.raises(UserError, match="topic is not supported"):
        waiter.wait_for_function(node.api, "default", "moved", timeout=0)
    wait_for(lambda: node.call("/moved").status == 503, "calls to be refused")

    node.api.patch(kinds.FUNCTION, "default", "moved", {"spec": {"invocation": None}})
    wait_for(lambda: node.call("/moved").text == "served", "it to serve again")


def test_a_package_whose_code_is_an_image_says_so(node):
    node.apply(kinds.PACKAGE.manifest("default", "image", spec={"environment": PYTHON, "deployment": OCI}))
    told = wait_for(lambda: ready(node, kinds.PACKAGE, "image"), "the verdict")
    assert (told.status, told.reason) == ("False", "UnsupportedField")
    assert told.message == "spec.deployment.oci is not supported: upload the code with `fissile pkg update`."
    node.function("imaged", "def main(): ...", wait=False, route=False, package={"packageref": {"name": "image"}})
    told = wait_for(lambda: ready(node, kinds.FUNCTION, "imaged"), "the function's verdict")
    assert (told.status, told.reason, "spec.deployment.oci" in told.message) == ("False", "UnsupportedField", True)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("namespaces/default/workflows", "has no workflows"),
        ("namespaces/default/workflowruns", "has no workflows"),
        ("fissiontenants", "has no FissionTenant"),
    ],
)
def test_the_api_says_why_it_lacks_a_kind(node, path, cause):
    with pytest.raises(NotFound, match=cause):
        node.api.request("POST", f"/apis/fission.io/v1/{path}", {"metadata": {"name": "one"}, "spec": {}})


def test_signed_commands_go_to_the_internal_url_that_fissions_variable_names(node, fissile, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FISSION_ROUTER_INTERNAL_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "unset FISSION_ROUTER_INTERNAL_URL" in fissile.refuses("fn dlq list")
    monkeypatch.setenv("FISSION_ROUTER_INTERNAL_URL", f"{node.url}/")
    fissile("fn dlq list")


def test_topics_are_refused_wherever_they_are_named(node):
    spec = {"functionref": NOBODY, "topic": "done", "mqtkind": "fission", "messageQueueType": "statestore"}
    with pytest.raises(Invalid, match="has no built-in topics"):
        node.apply(kinds.QUEUE_TRIGGER.manifest("default", "reader", spec=spec))
    reply = node.call("/v1/eventing/topic/publish?namespace=default&topic=done", body="{}")
    assert (reply.status, "has no built-in topics" in reply.json()["error"]) == (501, True)
    listing = node.cli("fn", "dlq", "list", "--queue", "mq-egress-kafka", check=False)
    assert (listing.returncode, "has no built-in topics" in listing.stderr) == (1, True)
