"""Which values of a later Fission's fields keep an object from serving."""

import pytest

from fissile.client import manifests
from fissile.model import kinds, validation

FUNCTION = manifests.function("team", "python", "code")
PACKAGE = {"environment": manifests.reference("team", "python")}
IMAGE = {"type": "oci", "oci": {"image": "example.com/code:1"}}
UPLOADED = {"type": "url", "url": "https://example.com/code.zip"}
DB = {"namespace": "team", "name": "db"}


@pytest.mark.parametrize(
    ("kind", "spec", "paths"),
    [
        (kinds.FUNCTION, FUNCTION | {"envFrom": [{"secretRef": {"name": "db"}}]}, []),
        (kinds.FUNCTION, FUNCTION | {"envFrom": [], "invocation": {}, "state": None}, []),
        (kinds.FUNCTION, FUNCTION | {"state": {}, "invocation": {"maxAge": "1h"}}, []),
        (
            kinds.FUNCTION,
            FUNCTION | {"invocation": {"onFailure": {"topic": {"messageQueueType": "kafka", "topic": "t"}}}},
            ["spec.invocation.onFailure.topic"],
        ),
        (kinds.FUNCTION, FUNCTION | {"streaming": True, "tool": {"description": "a"}, "versioning": {}}, []),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE}, ["spec.deployment.oci"]),
        (kinds.PACKAGE, PACKAGE | {"deployment": UPLOADED | IMAGE}, ["spec.deployment.oci"]),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE | UPLOADED}, []),
        (kinds.PACKAGE, PACKAGE | {"deployment": IMAGE, "source": UPLOADED}, []),
        (kinds.PACKAGE, PACKAGE | {"source": IMAGE}, ["spec.source.oci"]),
        (kinds.FUNCTION, {"envFrom": [{"secretRef": {"name": "db"}}]}, []),
    ],
)
def test_only_values_that_change_behaviour_are_unsupported(kind, spec, paths):
    raw = kind.manifest("team", "one", spec=spec)
    assert [path for path, _ in validation.unsupported_fields(kind, raw)] == paths
    warned = validation.unknown_fields(kind, raw)
    assert [path for path, message in warned if message.startswith("is not supported: ")] == paths


@pytest.mark.parametrize(
    ("stored", "path"),
    [
        ({"streaming": True}, "spec.streaming"),
        ({"streaming": {"protocol": "grpc"}}, "spec.streaming"),
        ({"streaming": {"idleTimeoutSeconds": -1}}, "spec.streaming"),
        ({"envFrom": {"secretRef": "db"}}, "spec.envFrom"),
        ({"envFrom": [{"secretRef": {}}]}, "spec.envFrom"),
        ({"secrets": [DB | {"name": "other"}, DB | {"mountPath": 5}]}, "spec.secrets[1].mountPath"),
        ({"configmaps": [DB | {"mountPath": []}]}, "spec.configmaps[0].mountPath"),
    ],
)
def test_what_was_stored_before_its_field_was_known_still_opens(stored, path):
    raw = kinds.FUNCTION.manifest("team", "one", spec=FUNCTION | {"secrets": [DB], "functionTimeout": 7} | stored)
    function = kinds.FUNCTION.parse(raw)
    assert (function.unknown_fields, function.spec.call_seconds) == ((path,), 7)
    assert function.spec.secrets[-1].folder == "team/db"
    assert validation.schema_violations(kinds.FUNCTION, raw), "a new write of it is refused"
