"""What an edit does to a rolled-back Revision, and what counts as new code."""

import msgspec
import pytest

from fissile.client import manifests
from fissile.client.packaging.archives import literal_of
from fissile.model import builds, names, rollback
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from fissile.model.resources.revision import digest, revision_of

BASE = manifests.function("a", "python", "p")
CONTAINER = {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 1}}}


def function(spec=None, status=None, request=""):
    metadata = {"uid": "u", "resourceVersion": "7", "annotations": {names.PINNED_REVISION: request}}
    return FUNCTION.parse(FUNCTION.manifest("a", "f", metadata, spec=BASE | (spec or {}), status=status or {}))


def environment(image="one", **spec):
    return ENVIRONMENT.parse(
        ENVIRONMENT.manifest("a", "python", spec={"version": 3, "runtime": {"image": image}} | spec)
    )


def variables(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def box(image, **more):
    return CONTAINER | {"podspec": {"containers": [{"name": "f", "image": image, **more}]}}


def limits(**amounts):
    return {"resources": {"limits": amounts}}


FROM_SECRET = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}


@pytest.mark.parametrize(
    ("served", "before", "after", "wanted"),
    [
        ({"functionTimeout": 1}, {"functionTimeout": 2}, {"functionTimeout": 2}, {"functionTimeout": 1}),
        ({"functionTimeout": 1}, {"functionTimeout": 2}, {}, {}),
        ({}, {"onceOnly": True}, {"onceOnly": True, "concurrency": 2}, {"concurrency": 2}),
        ({}, variables(BAD="1"), variables(BAD="1", A="2"), variables(A="2")),
        (variables(A="1", B="1"), variables(A="2", B="2"), variables(A="2"), variables(A="1")),
        (variables(A="1", B="1"), variables(B="1"), {}, variables(A="1")),
        (variables(A="1"), variables(A="2"), FROM_SECRET, FROM_SECRET),
        ({}, limits(memory="1Mi"), limits(memory="1Mi", cpu="1"), limits(cpu="1")),
        (box("good"), box("bad"), box("bad", args=["-v"]), box("good", args=["-v"])),
    ],
)
def test_only_what_was_edited_changes(served, before, after, wanted):
    served, before, after, wanted = (revision_of(function(one), None, None) for one in (served, before, after, wanted))
    assert rollback.with_edits(served, before, after).name == wanted.name


def test_an_edit_of_the_environment_leaves_the_rest_of_it_rolled_back():
    served, before, after, wanted = (
        revision_of(function(), environment(image, terminationGracePeriod=seconds), None)
        for image, seconds in (("good", 1), ("bad", 1), ("bad", 2), ("good", 2))
    )
    assert rollback.with_edits(served, before, after) == wanted
    moved = revision_of(function({"environment": manifests.reference("a", "other")}), environment("third"), None)
    assert rollback.with_edits(served, before, moved) == moved


def package(source=b"", deployment=b"", built="succeeded"):
    archives = {side: literal_of(code) for side, code in (("source", source), ("deployment", deployment)) if code}
    raw = PACKAGE.manifest("a", "p", spec={"environment": manifests.reference("a", "python"), **archives})
    spec = PACKAGE.parse(raw).spec
    record = {"source": builds.source_digest(spec), "deployment": digest(spec.deployment)}
    return PACKAGE.parse(raw | {"status": {"buildstatus": built, "build": record}})


@pytest.mark.parametrize(
    ("before", "after", "lasts"),
    [
        (package(deployment=b"1"), package(deployment=b"1"), True),
        (package(deployment=b"1"), package(deployment=b"2"), False),
        (package(deployment=b"1"), package(b"1", built="pending"), False),
        (package(deployment=b"1"), None, True),
        (package(b"s", b"1"), package(b"s", b"2"), True),
        (package(b"s", b"1"), package(b"s", built="failed"), True),
        (package(b"s", b"1"), package(b"t", b"1", "pending"), False),
        (package(b"s", b"1"), package(b"s", b"own", "none"), False),
    ],
)
def test_only_new_code_ends_it(before, after, lasts):
    asked = function(request=rollback.request(function(), before, "older"))
    assert rollback.state(asked, None, after).to == ("older" if lasts else "")


def test_a_container_has_new_code_when_it_has_a_new_image():
    asked = rollback.request(function(box("bad")), None, "older")
    assert rollback.state(function(box("bad", args=["-v"]), request=asked), None, None).to == "older"
    assert rollback.state(function(box("mended"), request=asked), None, None).to == ""


def test_a_request_is_acted_on_once():
    bad, mended = package(deployment=b"1"), package(deployment=b"2")
    asked = rollback.request(function(), bad, "older")
    ended = msgspec.to_builtins(rollback.state(function(request=asked), None, mended))
    assert rollback.state(function(status={"rollback": ended}, request=asked), None, bad).to == ""


@pytest.mark.parametrize(("latest", "to"), [("bad", "older"), ("edited", "")])
def test_a_bare_pin_counts_only_while_nothing_has_changed(latest, to):
    pinned = function(status={"latestRevision": latest}, request=names.pin("older", "bad"))
    assert rollback.state(pinned, None, package(deployment=b"1")).to == to
