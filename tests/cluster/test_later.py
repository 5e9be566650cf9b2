"""What later Fission releases added, on pods. CI runs the scenarios on the embedded node."""

import json
import os
from pathlib import Path

import pytest

from fissile.model.kinds import SECRET
from tests.cluster.test_serving import foreign_image  # noqa: F401
from tests.harness import engine
from tests.harness.shell import HarnessError
from tests.serving.later import Streams, WholeSources
from tests.support.site import encoded
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

PROJECT = Path(__file__).parent / "projects" / "inputs"


def later_crd(kind, scope):
    plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": {"type": "object"}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.fission.io"},
        "spec": {
            "group": "fission.io",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


@pytest.fixture
def site(dev):
    with dev.site() as site:
        yield site


@pytest.fixture
def env(site):
    return site.environment()


class TestOnPods(WholeSources, Streams):
    pass


def test_a_container_has_its_variables_and_files_from_its_start(site, foreign_image):  # noqa: F811
    script = 'export AT_START="$(cat /secrets/app/db/COLOUR)"; exec python3 /server.py'
    secret = site.secret("of-container", COLOUR="red")
    site.secret("whole", SHADE="dark", PYTHONPATH="/elsewhere")
    name = site.deploy(
        None,
        name="mounted",
        wait=False,
        strategy={"ExecutorType": "container", "MinScale": 1, "MaxScale": 1},
        podspec={
            "containers": [
                {
                    "name": "web",
                    "image": foreign_image,
                    "ports": [{"containerPort": 8888}],
                    "command": ["sh", "-c", script],
                }
            ]
        },
        secrets=[secret | {"mountPath": "app/db"}],
        envFrom=[{"secretRef": {"name": "whole"}}],
    )
    seen = site.call(name)["variables"]
    assert (seen["AT_START"], seen["SHADE"], seen.get("PYTHONPATH")) == ("red", "dark", None)
    with site.steady_calls(name) as answers:
        site.patch(SECRET, "of-container", data={"COLOUR": encoded("blue")})
        site.until(lambda: all(answer["variables"]["AT_START"] == "blue" for answer in answers[-4:]))


def test_pulumis_arguments_serve_and_leave_an_empty_preview(dev, pulumi_stack, tmp_path):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    stack = pulumi_stack("team", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig)})
    stack.up()
    reply = dev.call("/inputs", headers={"X-Fission-Request-ID": "mine"})
    assert reply.json() == {"variable": "postgres://db", "file": "postgres://db"}
    assert (reply.headers["X-Fission-Request-Id"], reply.headers["X-Accel-Buffering"]) == ("mine", "no")
    assert engine.changes(stack) == []
    stack.destroy()


@pytest.mark.parametrize(
    ("kind", "scope", "cause"),
    [("Workflow", "Namespaced", "no workflows"), ("FissionTenant", "Cluster", "no FissionTenant")],
)
def test_a_kind_whose_crd_fission_left_is_refused(dev, kubectl, kind, scope, cause):
    raw = {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": "one"}}

    def refusal():
        with pytest.raises(HarnessError) as refused:
            kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(raw))
        return cause in str(refused.value)

    dev.api.apply(later_crd(kind, scope))
    try:
        wait_for(refusal, "the webhook's refusal")
    finally:
        kubectl("delete", "crd", f"{kind.lower()}s.fission.io")
