"""The decisions of the checks. The cluster tests run them through the engine."""

import json
import socket
import subprocess
import sys

import pytest

from fissile.base.errors import UserError
from fissile.client.target import remote_node
from fissile.model.kinds import ENVIRONMENT
from fissile_pulumi import PlatformArgs
from fissile_pulumi.providers import OWNER, connect
from fissile_pulumi.settings.parse import SettingsError, parse
from fissile_pulumi.steps.image_check import pulled
from fissile_pulumi.steps.preflight import owner_error, same_cluster, version_error
from fissile_pulumi.steps.takeover import would_stop


@pytest.mark.parametrize(
    ("minor", "refused"), [("31", True), ("9", True), ("31+", True), ("32", False), ("34+", False)]
)
def test_the_kubernetes_version(minor, refused):
    error = version_error({"major": "1", "minor": minor, "gitVersion": "v1.x"})
    assert error == ("The cluster runs Kubernetes v1.x. Upgrade it to 1.32 or later." if refused else None)


@pytest.mark.parametrize(
    ("annotations", "ours", "said"),
    [
        ({OWNER: "fissile/dev"}, {"fissile/dev"}, None),
        ({OWNER: "fissile/dev"}, {"fissile/prod"}, "another install of Fissile, the stack fissile/dev"),
        ({OWNER: "fissile/dev"}, set(), "another install of Fissile"),
        ({}, {"fissile/dev"}, "Fission is or was installed here"),
    ],
)
def test_whose_a_crd_is(annotations, ours, said):
    error = owner_error({"metadata": {"name": "functions.fission.io", "annotations": annotations}}, ours)
    assert said in error if said else error is None


SHARING = {"containers": [], "shareProcessNamespace": True}


@pytest.mark.parametrize(
    ("runtime", "served", "said"),
    [
        ({}, ["shop"], None),
        ({}, ["*"], None),
        ({}, ["default"], "Namespace shop holds Fission's resources"),
        ({"podspec": SHARING}, ["*"], "would not act on Environment shop/py: spec.runtime.podspec.shareProcess"),
    ],
)
def test_what_would_stop_after_a_move(runtime, served, said):
    raw = ENVIRONMENT.manifest("shop", "py", spec={"version": 3, "runtime": {"image": "x", **runtime}})
    error = would_stop(ENVIRONMENT, raw, served)
    assert said in error if said else error is None


def test_a_move_must_leave_fissions_namespace_alone():
    with pytest.raises(SettingsError, match="createNamespace must be false with fromFission"):
        parse(PlatformArgs, {"fromFission": True})


def pod(**status):
    return {"spec": {"containers": [{"image": "r/f:t"}]}, "status": status}


@pytest.mark.parametrize(
    ("state", "outcome"),
    [({"waiting": {"reason": "ContainerCreating"}}, False), ({"running": {}}, True), ({"terminated": {}}, True)],
)
def test_an_image_is_there_once_its_container_starts(state, outcome):
    assert pulled(pod(containerStatuses=[{"state": state}]), "") is outcome


@pytest.mark.parametrize("reason", ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"])
def test_a_failed_pull_ends_the_wait(reason):
    with pytest.raises(UserError, match=r"cannot pull r/f:t\. Push it\. The node said: denied"):
        pulled(pod(containerStatuses=[{"state": {"waiting": {"reason": reason, "message": "denied"}}}]), "Push it.")


def test_a_pod_with_no_node_is_waited_for_and_a_refused_one_is_not():
    assert not pulled(pod(phase="Pending"), "")
    with pytest.raises(UserError, match="no memory"):
        pulled(pod(phase="Failed", message="no memory"), "")


@pytest.mark.parametrize(
    ("context", "cause"), [("", "There is no kubeconfig"), ("b", "There is no kube context 'b'"), ("a", "Cannot reach")]
)
def test_a_missing_cluster_gets_advice_that_fits_pulumi(context, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        clusters = [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}}]
        if context:
            contexts = [{"name": "a", "context": {"cluster": "a"}}]
            (tmp_path / "config").write_text(json.dumps({"clusters": clusters, "contexts": contexts}))
        with pytest.raises(UserError) as raised, connect({"context": context}) as api:
            api.request("GET", "/version")
    assert str(raised.value).startswith(cause)
    assert str(raised.value).endswith("kubernetes:context name it.")
    assert "fissile start" not in str(raised.value)


@pytest.mark.parametrize(("error", "shown"), [("KeyboardInterrupt", False), ("KeyError", True)])
def test_an_interrupted_program_shows_no_traceback(error, shown):
    code = f"from fissile_pulumi.providers import quiet_when_interrupted as quiet; quiet(); raise {error}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (bool(done.returncode), "Traceback" in done.stderr) == (True, shown)


def context(name, port):
    return remote_node(f"https://127.0.0.1:{port}", "token")._replace(context=name)


def test_a_stack_stays_with_its_first_cluster():
    first = same_cluster(None, context("kind", 1))
    assert same_cluster(first, context("a-colleagues-name", 1)) == first
    assert same_cluster(first, context("kind", 2)) == {"context": "kind", "server": "127.0.0.1:2"}
    with pytest.raises(UserError, match=r"is on kube context kind .* the current one is prod"):
        same_cluster(first, context("prod", 2))
