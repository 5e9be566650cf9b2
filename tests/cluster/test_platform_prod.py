"""The `prod` stack, whole, with requests that fit one small node."""

import pytest
from pulumi.automation.errors import CommandError

from fissile.model import kinds, names
from tests.cluster.leftovers import denials, destroy_and_check
from tests.harness import engine
from tests.support.waiting import wait_for

WHO = "import socket\ndef main():\n    return socket.gethostname()\n"


def two(prod, role):
    return wait_for(lambda: len(pods := prod.pods(role)) >= 2 and pods[:2], f"two pods of the {role}", timeout=180)


def test_a_function_answers_with_each_service_under_its_own_account(prod):
    prod.deploy("hello", WHO)
    assert prod.api.find(kinds.POD.path(prod.home, prod.answer("/hello")))
    for role in ("router", "executor", "webhook", "storagesvc"):
        assert {pod["spec"]["serviceAccountName"] for pod in two(prod, role)} == {f"fission-{role}"}
        assert denials(prod, role) == []


@pytest.mark.long
def test_a_second_preview_shows_nothing_after_the_autoscaler_has_acted(prod):
    two(prod, "router")
    events = prod.api.items("/api/v1/namespaces/fission/events", fieldSelector="reason=SuccessfulRescale")
    assert "router" in [event["involvedObject"]["name"] for event in events]
    assert engine.changes(prod.stack) == []


@pytest.mark.long
def test_one_changed_setting_shows_just_its_own_diff(prod):
    with prod.editing({"router": {"options": {"accessLog": True}}}):
        changes = engine.changes(prod.stack, refresh=False)
    assert changes == [("update", "kubernetes:apps/v1:Deployment", "fissile-router/router")]


def test_destroy_is_refused(prod):
    prod.deploy("live-team", WHO, prod.tenant)
    prod.answer("/live-team")

    def declared():
        return sorted(entry["urn"] for entry in prod.stack.export_stack().deployment["resources"] if entry["custom"])

    before = declared()
    with pytest.raises(CommandError, match="to-delete-set-protect-to-false-and-run-up"):
        prod.stack.destroy()
    assert declared() == before
    assert prod.call("/live-team").status_code == 200


@pytest.mark.long
def test_once_it_is_allowed_destroy_needs_no_executor(prod, takes_down):
    for namespace in (prod.home, prod.tenant):
        prod.deploy(f"live-{namespace}", WHO, namespace)
        prod.answer(f"/live-{namespace}")
        path = kinds.FUNCTION.path(namespace, f"live-{namespace}")
        wait_for(
            lambda path=path: names.FINALIZER in prod.api.get(path)["metadata"].get("finalizers", ()), "a finalizer"
        )
    s3, bucket = prod.aws.client("s3"), engine.outputs(prod.stack)["bucket"]
    s3.put_object(Bucket=bucket, Key="archives/code", Body=b"code")
    prod.up({"protect": False, "deleteUserData": True})
    prod.scale("executor", 0)
    destroy_and_check(prod)
    assert s3.get_object(Bucket=bucket, Key="archives/code")["Body"].read() == b"code"
