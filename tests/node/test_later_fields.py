"""Fields that Fission added after v1.25, on a real node."""

import pytest

from fissile.client import manifests
from fissile.model import kinds
from tests.support.waiting import wait_for

NOBODY = {"type": "name", "name": "nobody"}
ALIASED = {"functionref": NOBODY | {"alias": "prod"}}
PYTHON = manifests.reference("default", "absent")
OCI = {"type": "oci", "oci": {"image": "example.com/code:1"}}

CASES = [
    (kinds.ENVIRONMENT, {"version": 3, "runtime": {"image": "builtin:python"}}, {"tier": "gold"}, "spec.tier"),
    (kinds.PACKAGE, {"environment": PYTHON, "deployment": {}}, {"deployment": OCI}, "spec.deployment.oci"),
    (
        kinds.FUNCTION,
        manifests.function("default", "absent", "absent") | {"secrets": [], "onlyEverZero": False},
        {"streaming": {"protocol": "sse"}, "secrets": [{"namespace": "default", "name": "db", "mountPath": "/db"}]},
        "spec.secrets[0].mountPath, spec.streaming",
    ),
    (
        kinds.HTTP_TRIGGER,
        {"functionref": NOBODY, "relativeurl": "/later"},
        {"routeConfig": {"provider": "gateway"}},
        "spec.routeConfig",
    ),
    (kinds.TIME_TRIGGER, {"functionref": NOBODY, "cron": "@yearly"}, ALIASED, "spec.functionref.alias"),
    (
        kinds.QUEUE_TRIGGER,
        {"functionref": NOBODY, "topic": "in", "mqtkind": "keda", "messageQueueType": "stan"},
        ALIASED,
        "spec.functionref.alias",
    ),
    (
        kinds.WATCH_TRIGGER,
        {"functionref": NOBODY, "namespace": "default", "type": "pod"},
        ALIASED,
        "spec.functionref.alias",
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
