"""Which updates get a Function's dropped fields back."""

import pytest

from fissile.services.webhook import review

FISSIONS = {"conditions": [{"type": "Ready"}], "observedGeneration": 1}
OURS = FISSIONS | {"latestRevision": "a-1"}
VARIABLES = [{"name": "A", "value": "1"}]


@pytest.mark.parametrize(
    ("sent", "live", "spec", "kept"),
    [
        pytest.param(FISSIONS, OURS, {}, {"/spec/env": VARIABLES, "/spec/protocol": "fn"}, id="Fission's CLI"),
        pytest.param(FISSIONS, OURS, {"env": []}, {"/spec/protocol": "fn"}, id="a later one that knows a field"),
        pytest.param(OURS, OURS, {}, {}, id="kubectl edit, or a patch"),
        pytest.param(None, OURS, {}, {}, id="a manifest"),
        pytest.param({}, OURS, {}, {}, id="a generated manifest"),
        pytest.param(FISSIONS, FISSIONS, {}, {}, id="nothing tells"),
    ],
)
def test_an_update(sent, live, spec, kept):
    old = {"spec": {"env": VARIABLES, "protocol": "fn"}, "status": live}
    patch = review.keep_own_fields({"spec": spec, "status": sent}, old)
    assert {one["path"]: one["value"] for one in patch} == kept


def test_a_mount_path_goes_back_to_the_object_that_had_it():
    db, other = {"namespace": "team", "name": "db"}, {"namespace": "team", "name": "other"}
    old = {"spec": {"secrets": [db | {"mountPath": "app"}], "configmaps": [db]}, "status": OURS}
    new = {"spec": {"secrets": [other, db, 5], "configmaps": [db]}, "status": FISSIONS}
    assert review.keep_own_fields(new, old) == [{"op": "add", "path": "/spec/secrets/1/mountPath", "value": "app"}]
