"""Which values of a later Fission's fields keep an object from serving."""

import pytest

from fissile.client import manifests
from fissile.model import kinds, validation

FUNCTION = manifests.function("team", "python", "code")
PACKAGE = {"environment": manifests.reference("team", "python")}
TIMER = {"cron": "@daily"}
IMAGE = {"type": "oci", "oci": {"image": "example.com/code:1"}}
UPLOADED = {"type": "url", "url": "https://example.com/code.zip"}
DB = {"namespace": "team", "name": "db"}


@pytest.mark.parametrize(
    ("kind", "spec", "paths"),
    [
        (kinds.FUNCTION, FUNCTION | {"envFrom": [{"secretRef": {"name": "db"}}]}, ["spec.envFrom"]),
        (kinds.FUNCTION, FUNCTION | {"envFrom": [], "invocation": {}, "state": None}, []),
        (kinds.FUNCTION, FUNCTION | {"state": {}, "invocation": {"maxAge": "1h"}}, []),
        (
            kinds.FUNCTION,
            FUNCTION | {"invocation": {"onFailure": {"topic": {"messageQueueType": "kafka", "topic": "t"}}}},
            ["spec.invocation.onFailure.topic"],
        ),
        (kinds.FUNCTION, FUNCTION | {"streaming": {"protocol": "auto", "idleTimeoutSeconds": 60}}, []),
        (kinds.FUNCTION, FUNCTION | {"streaming": {"idleTimeoutSeconds": 600}}, ["spec.streaming"]),
        (kinds.FUNCTION, FUNCTION | {"streaming": {"maxDurationSeconds": 90}}, ["spec.streaming"]),
        (kinds.FUNCTION, FUNCTION | {"streaming": True, "tool": {"description": "a"}, "versioning": {}}, []),
        (kinds.FUNCTION, FUNCTION | {"secrets": [DB | {"mountPath": "team/db"}]}, []),
        (kinds.FUNCTION, FUNCTION | {"configmaps": [DB | {"mountPath": "db"}]}, ["spec.configmaps[0].mountPath"]),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE}, ["spec.deployment.oci"]),
        (kinds.PACKAGE, PACKAGE | {"deployment": UPLOADED | IMAGE}, ["spec.deployment.oci"]),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE | UPLOADED}, []),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE, "source": UPLOADED}, []),
        (kinds.PACKAGE, PACKAGE | {"source": IMAGE}, ["spec.source.oci"]),
        (
            kinds.TIME_TRIGGER,
            TIMER | {"functionref": {"type": "name", "name": "a", "alias": "", "version": "a-v1"}},
            ["spec.functionref.version"],
        ),
        (kinds.FUNCTION, {"envFrom": [{"secretRef": {"name": "db"}}]}, []),
    ],
)
def test_only_values_that_change_behaviour_are_unsupported(kind, spec, paths):
    raw = kind.manifest("team", "one", spec=spec)
    assert [path for path, _ in validation.unsupported_fields(kind, raw)] == paths
    warned = validation.unknown_fields(kind, raw)
    assert [path for path, message in warned if message.startswith("is not supported: ")] == paths
