"""What a weighted route declares beside a canary. tests/cluster/test_routing.py puts it to a real API server."""

import json

import pytest

from fissile.client import manifests
from fissile.model.kinds import HTTP_TRIGGER
from fissile_pulumi.apps.route import beside_canaries

FIRST, MOVED = {"v1": 100, "v2": 0}, {"v1": 40, "v2": 60}


def route(shares, **metadata):
    return HTTP_TRIGGER.manifest("team", "shop", metadata, spec=manifests.route(shares, "/shop"))


@pytest.mark.parametrize(
    ("program", "writer", "marked", "declared"),
    [
        (FIRST, "fissile", MOVED, None),
        (FIRST, "kubectl", FIRST, FIRST),
        (FIRST, "pulumi-kubernetes-1a2b", MOVED, FIRST),
        ({"v2": 100, "v3": 0}, "fissile", MOVED, {"v1": 0, "v2": 100, "v3": 0}),
    ],
)
def test_only_a_canarys_weights_are_left_and_only_until_the_program_changes(program, writer, marked, declared):
    owned = {"f:spec": {"f:functionref": {"f:functionweights": {"f:v1": {}, "f:v2": {}}}}}
    annotations = {"fissile.dev/applied-weights": json.dumps(FIRST), "fissile.dev/canary-weights": json.dumps(marked)}
    live = route(MOVED, annotations=annotations, managedFields=[{"manager": writer, "fieldsV1": owned}])
    assert beside_canaries(route(program), live, [])["spec"]["functionref"].get("functionweights") == declared
