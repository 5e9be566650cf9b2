"""Commands beside the services that write the same objects: a canary's weights, and a status."""

import itertools
import json
from pathlib import Path

import pytest

from fissile.client.api import Api
from fissile.model.kinds import CANARY, FUNCTION, HTTP_TRIGGER
from tests.support.waiting import wait_for

ROUTE = """\
kind: HTTPTrigger
metadata: {name: shop}
spec:
  relativeurl: /shop
  methods: [GET]
  functionref: {type: function-weights, functionweights: {old: 100, new: 0}}
"""
RELEASE = """\
kind: CanaryConfig
metadata: {name: release}
spec: {trigger: shop, oldfunction: old, newfunction: new, weightincrement: 50, duration: 1s, failurethreshold: 10}
"""
FILE, CANARY_FILE = Path("specs/route.yaml"), Path("specs/canary.yaml")


@pytest.fixture
def specs(fissile):
    fissile("spec init")
    for name in ("old", "new"):
        fissile(f"fn create --spec --name {name} --env python --code hi.py")
    FILE.write_text(ROUTE)


def weights(space):
    return space.spec(HTTP_TRIGGER, "shop")["functionref"]["functionweights"]


def set_weights(space, new, **metadata):
    change = {"functionref": {"functionweights": {"old": 100 - new, "new": new}}}
    space.api.patch(HTTP_TRIGGER, space.name, "shop", {"metadata": metadata, "spec": change})


def before_each_put(monkeypatch, interfere):
    request = Api.request

    def interfered(api, method, path, *rest, **options):
        if method == "PUT":
            interfere(path)
        return request(api, method, path, *rest, **options)

    monkeypatch.setattr(Api, "request", interfered)


@pytest.mark.parametrize(("status", "share"), [("pending", 50), ("succeeded", 100), ("failed", 0)])
def test_apply_leaves_a_canarys_weights_until_the_files_are_edited(fissile, space, specs, status, share):
    FILE.write_text(route := ROUTE.replace("old: 100, new: 0", "old: 90, new: 10"))
    CANARY_FILE.write_text(RELEASE)
    fissile("spec apply")
    set_weights(space, share)
    space.api.patch(CANARY, space.name, "release", {"status": {"status": status}}, status=True)
    again = fissile("spec apply").err
    assert weights(space) == {"old": 100 - share, "new": share}
    assert "keeps its canary's weights" in again
    assert "up to date" in again
    FILE.write_text(route.replace("[GET]", "[PUT]"))
    fissile("spec apply")
    assert (weights(space)["new"], space.spec(HTTP_TRIGGER, "shop")["methods"]) == (share, ["PUT"])
    FILE.write_text(ROUTE.replace("old: 100, new: 0", "old: 70, new: 30"))
    fissile("spec apply")
    assert weights(space) == {"old": 70, "new": 30}


def test_a_step_during_an_apply_stays_also_on_a_route_with_no_record(fissile, space, specs, monkeypatch):
    CANARY_FILE.write_text(RELEASE)
    fissile("spec apply")
    set_weights(space, 50, annotations={"fissile.dev/applied-weights": None})
    before_each_put(monkeypatch, lambda path: set_weights(space, 100))
    fissile("spec apply")
    assert weights(space)["new"] == 100


def test_with_no_canary_apply_restores_weights_unless_one_left_them(fissile, space, specs):
    fissile("spec apply")
    set_weights(space, 100, annotations={"fissile.dev/canary-weights": json.dumps({"old": 0, "new": 100})})
    fissile("spec apply")
    assert weights(space)["new"] == 100
    set_weights(space, 40)
    fissile("spec apply")
    assert weights(space)["new"] == 0


def test_no_update_fails_on_a_status_that_is_written_before_its_every_try(fissile, space, specs, monkeypatch):
    monkeypatch.setenv("FISSION_ROUTER_URL", "http://127.0.0.1:1")
    fissile("spec apply")
    fissile("deploy hi.py --wait=false --env-var GONE=1")
    counter = itertools.count()

    def write_status(path):
        condition = {"type": "Ready", "status": "True", "reason": "Ready", "message": str(next(counter))}
        status = {"conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
        space.api.request("PATCH", f"{path}/status", {"status": status})

    before_each_put(monkeypatch, write_status)
    fissile("fn update --name hi --ft 7 --unset-env-var GONE --wait=false")
    assert (space.spec(FUNCTION, "hi")["functionTimeout"], "env" in space.spec(FUNCTION, "hi")) == (7, False)
    Path("hi.py").write_text("def other(): ...")
    fissile("deploy hi.py --url /other --wait=false")
    assert space.spec(FUNCTION, "hi")["package"]["functionName"] == "main.other"
    FILE.write_text(ROUTE.replace("[GET]", "[PUT]"))
    fissile("spec apply")
    assert space.spec(HTTP_TRIGGER, "shop")["methods"] == ["PUT"]


def test_another_users_edit_between_the_read_and_the_write_is_kept(fissile, space, monkeypatch):
    fissile("fn create --name hi --env python --code hi.py --wait=false")
    theirs = iter([{"spec": {"env": [{"name": "THEIRS", "value": "1"}]}}])
    before_each_put(monkeypatch, lambda path: space.api.request("PATCH", path, next(theirs, {})))
    fissile("fn update --name hi --env-var OURS=1 --wait=false")
    assert [one["name"] for one in space.spec(FUNCTION, "hi")["env"]] == ["THEIRS", "OURS"]


@pytest.mark.long
def test_a_release_that_succeeded_stays_even_after_its_canary_is_deleted(fissile, live, specs):
    def live_weights():
        return live.read(HTTP_TRIGGER, "shop").spec.function_ref.weights

    def has_succeeded():
        assert {live.call("/shop").status for _ in range(10)} == {200}
        return live.read(CANARY, "release").status.status == "succeeded"

    CANARY_FILE.write_text(RELEASE)
    fissile("spec apply --wait")
    wait_for(has_succeeded, "the release", 120)
    fissile("spec apply")
    assert live_weights() == {"old": 0, "new": 100}
    CANARY_FILE.unlink()
    for _ in range(2):
        fissile("spec apply --delete")
        assert live_weights() == {"old": 0, "new": 100}
