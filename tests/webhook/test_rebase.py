"""Which stale updates are let through."""

import pytest

from fissile.model.names import FINALIZER
from fissile.services.webhook import review

READ = {"uid": "u", "generation": 3, "resourceVersion": "10", "labels": {"a": "1"}}
VERSION = {"op": "add", "path": "/metadata/resourceVersion", "value": "12"}


@pytest.mark.parametrize(
    ("sent", "live", "patch"),
    [
        pytest.param({"annotations": {}}, {}, [VERSION], id="only the status has moved"),
        pytest.param(
            {},
            {"finalizers": [FINALIZER]},
            [VERSION, {"op": "add", "path": "/metadata/finalizers", "value": [FINALIZER]}],
            id="the executor has added its finalizer",
        ),
        pytest.param({"resourceVersion": "12"}, {}, [], id="not stale"),
        pytest.param({"resourceVersion": ""}, {}, [], id="never read"),
        pytest.param({"generation": None}, {}, [], id="no generation"),
        pytest.param({}, {"generation": 4}, [], id="another has edited the spec"),
        pytest.param({}, {"labels": {"a": "2"}}, [], id="or a label"),
        pytest.param({}, {"annotations": {"b": "1"}}, [], id="or an annotation"),
        pytest.param({}, {"finalizers": ["a.io/one"]}, [], id="or a finalizer"),
        pytest.param({}, {"ownerReferences": [{"uid": "o"}]}, [], id="or an owner"),
        pytest.param({}, {"uid": "v"}, [], id="a namesake"),
        pytest.param({}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, [], id="being deleted"),
    ],
)
def test_an_update(sent, live, patch):
    new = {"metadata": READ | sent, "spec": {"concurrency": 2}, "status": {"observedGeneration": 2}}
    old = {"metadata": READ | {"resourceVersion": "12"} | live, "spec": {}, "status": {"observedGeneration": 3}}
    assert review.rebase(new, old) == patch


def test_a_patch_keeps_its_precondition():
    old = {"metadata": READ | {"resourceVersion": "12"}, "spec": {}, "status": {"observedGeneration": 3}}
    assert review.rebase(old | {"metadata": READ, "spec": {"concurrency": 2}}, old) == []
