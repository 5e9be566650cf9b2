"""Fields that Fission added after v1.25, on a real node."""

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.model import kinds
from tests.support.waiting import wait_for

NOBODY = {"type": "name", "name": "nobody"}
TAGGED = {"functionref": NOBODY | {"tag": "prod", "alias": ""}}
PYTHON = manifests.reference("default", "absent")
OCI = {"type": "oci", "oci": {"image": "example.com/code:1"}}
DEFAULT_MOUNT = {"namespace": "default", "name": "db", "mountPath": "default/db"}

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
        {"streaming": {"protocol": "sse"}, "secrets": [DEFAULT_MOUNT]},
        "spec.secrets[0].mountPath, spec.streaming",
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

    node.api.patch(kinds.FUNCTION, "default", "moved", {"spec": {"envFrom": [{"secretRef": {"name": "db"}}]}})
    told = wait_for(lambda: ready(node, kinds.FUNCTION, "moved"), "the verdict")
    assert (told.status, told.reason) == ("False", "UnsupportedField")
    assert "spec.envFrom is not supported: list each variable in spec.env" in told.message
    with pytest.raises(UserError, match=r"spec\.envFrom is not supported"):
        waiter.wait_for_function(node.api, "default", "moved", timeout=0)
    wait_for(lambda: node.call("/moved").status == 503, "calls to be refused")

    node.api.patch(kinds.FUNCTION, "default", "moved", {"spec": {"envFrom": None}})
    wait_for(lambda: node.call("/moved").text == "served", "it to serve again")


def test_a_package_whose_code_is_an_image_says_so(node):
    node.apply(kinds.PACKAGE.manifest("default", "image", spec={"environment": PYTHON, "deployment": OCI}))
    told = wait_for(lambda: ready(node, kinds.PACKAGE, "image"), "the verdict")
    assert (told.status, told.reason) == ("False", "UnsupportedField")
    assert told.message == "spec.deployment.oci is not supported: upload the code with `fissile pkg update`."
