"""Which updates get their dropped fields back."""

import pytest

from fissile.model.crds import crds
from fissile.services.webhook import own_fields

FISSIONS = {"conditions": [{"type": "Ready"}], "observedGeneration": 1}
OURS = FISSIONS | {"latestRevision": "a-1"}
VARIABLES = [{"name": "A", "value": "1"}]


def restored(spec, was, kind="Function", sent=FISSIONS, live=OURS, **metadata):
    old = {"kind": kind, "metadata": metadata, "spec": was, "status": live}
    return {one["path"]: one["value"] for one in own_fields.restore({"spec": spec, "status": sent}, old)}


@pytest.mark.parametrize(
    ("sent", "live", "spec", "kept"),
    [
        pytest.param(FISSIONS, OURS, {}, {"/spec/env": VARIABLES, "/spec/protocol": "fn"}, id="Fission's CLI"),
        pytest.param(FISSIONS, OURS, {"env": []}, {"/spec/protocol": "fn"}, id="a later one that knows a field"),
        pytest.param(OURS, OURS, {}, {}, id="kubectl edit, or a patch"),
        pytest.param(None, OURS, {}, {}, id="a manifest"),
        pytest.param({}, OURS, {}, {}, id="a generated manifest"),
        pytest.param(FISSIONS, FISSIONS, {}, {}, id="nothing tells"),
        pytest.param("text", OURS, {}, {}, id="a status of another type"),
        pytest.param(FISSIONS, OURS, None, {}, id="no spec"),
    ],
)
def test_an_update(sent, live, spec, kept):
    assert restored(spec, {"env": VARIABLES, "protocol": "fn"}, sent=sent, live=live) == kept


def test_a_mount_path_goes_back_to_the_object_that_had_it():
    db, other = {"namespace": "team", "name": "db"}, {"namespace": "team", "name": "other"}
    was = {"secrets": [db | {"mountPath": "app"}], "configmaps": [db]}
    assert restored({"secrets": [other, db, 5], "configmaps": [db]}, was) == {"/spec/secrets/1/mountPath": "app"}


@pytest.mark.parametrize("kind", ["HTTPTrigger", "TimeTrigger", "MessageQueueTrigger"])
@pytest.mark.parametrize(("name", "kept"), [("shop", {"/spec/functionref/alias": "prod"}), ("other", {})])
def test_an_alias_stays_with_its_function(kind, name, kept):
    assert restored({"functionref": {"name": name}}, {"functionref": {"name": "shop", "alias": "prod"}}, kind) == kept


@pytest.mark.parametrize(("code", "kept"), [("eA==", {"/spec/source/filename": "a.py"}), ("eQ==", {})])
def test_a_file_name_stays_with_its_content(code, kept):
    was, rebuild = {"source": {"literal": "eA==", "filename": "a.py"}}, {"buildstatus": "pending"}
    assert restored({"source": {"literal": code}}, was, "Package", sent=rebuild) == kept


@pytest.mark.parametrize(
    ("spec", "kept"), [({}, {"/spec/tool": {"alias": "prod"}}), ({"tool": {}}, {"/spec/tool/alias": "prod"})]
)
def test_a_tool_is_kept_whole_or_completed(spec, kept):
    assert restored(spec, {"tool": {"alias": "prod"}}) == kept


@pytest.mark.parametrize(
    ("manager", "kept"), [("fission", ["/spec/state"]), ("fissile", ["/spec/state", "/spec/tool"])]
)
def test_a_release_that_has_set_a_field_may_remove_it(manager, kept):
    managed = [{"manager": manager, "fieldsV1": {"f:spec": {"f:tool": {}}}}]
    assert sorted(restored({}, {"tool": {}, "state": {}}, managedFields=managed)) == kept


def test_each_field_is_one_of_its_kind():
    schemas = {one["spec"]["names"]["kind"]: one["spec"]["versions"][0]["schema"]["openAPIV3Schema"] for one in crds()}
    for kind, fields in own_fields.FIELDS.items():
        for field in fields:
            schema = schemas[kind]
            for name in ("spec", *field.split(".")):
                assert (schema := schema.get("items", schema)["properties"].get(name)), (kind, field)
