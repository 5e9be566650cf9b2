"""The webhook, called by the real API server. Its configuration selects the test's namespace alone."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import pytest

from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.kube.errors import Invalid
from fissile.model.crds import crds
from fissile.model.kinds import CUSTOM_KINDS, FUNCTION
from fissile.settings.webhook import validate_path
from fissile.store.rest import RestStore
from fissile_pulumi.steps import takeover
from tests.cluster.test_later import later_crd
from tests.harness.shell import HarnessError
from tests.store.test_verdicts import wrong_verdicts
from tests.support.certificates import write_pair
from tests.support.objects import ADMISSION, build
from tests.support.stores import is_gone
from tests.support.waiting import eventually
from tests.support.webhooks import webhook

UNSAFE = {"spec.environment.namespace": "elsewhere"}


@pytest.fixture(scope="module", autouse=True)
def served_kinds(cluster):
    with cluster.with_crds(crds()):
        yield


@pytest.fixture
async def store(kubeconfig):
    async with RestStore.from_kubeconfig(path=kubeconfig) as store:
        yield store


def configuration(namespace, url, certificate):
    hooks = [
        {
            "name": f"{kind.plural}.fissile.dev",
            "clientConfig": {
                "url": url + validate_path(kind),
                "caBundle": base64.b64encode(certificate.encode()).decode(),
            },
            "rules": [
                {
                    "apiGroups": [kind.group],
                    "apiVersions": ["v1"],
                    "resources": [kind.plural],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        for kind in CUSTOM_KINDS
    ]
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": hooks,
    }


@pytest.fixture
def admitting(cluster, api, store, namespace, tmp_path):
    """Serves the webhook for a block, each time with a new certificate. Its configuration outlasts the block."""

    async def refuses():
        try:
            await store.request(
                "POST",
                FUNCTION.path(namespace),
                query={"dryRun": "All"},
                body=build(FUNCTION, namespace, UNSAFE, "probe"),
            )
        except Invalid:
            return True
        return False

    @asynccontextmanager
    async def serving():
        certificate = write_pair(tmp_path, cluster.host_address)
        async with webhook(tmp_path, cluster.host_address) as url:
            api.apply(configuration(namespace, url, certificate))
            await eventually(refuses, "the API server to call the webhook", timeout=120)
            yield

    yield serving
    api.delete(f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{namespace}")


async def test_the_api_server_passes_on_its_verdicts_and_warnings(admitting, store, api, namespace):
    async with admitting():
        assert await wrong_verdicts(store, ADMISSION, namespace) == []
        raw = build(FUNCTION, namespace, {"spec.Concurrency": 2})
        reply = await asyncio.to_thread(api.request, "POST", FUNCTION.path(namespace), raw)
        assert "write it as concurrency" in reply.headers["Warning"]


async def test_kubectl_shows_the_field_and_the_fix(admitting, kubectl, namespace):
    async with admitting():
        with pytest.raises(HarnessError, match=r"spec\.environment\.namespace: .* set it to"):
            await asyncio.to_thread(kubectl, "create", "-f", "-", input=json.dumps(build(FUNCTION, namespace, UNSAFE)))


def test_a_move_from_fission_names_its_workflows(cluster, api, namespace):
    with Api(cluster_target(str(cluster.kubeconfig), None)) as client:
        assert list(takeover.idle_workflows(client)) == []
        try:
            with cluster.with_crds([later_crd("Workflow", "Namespaced")]):
                metadata = {"name": "flow", "namespace": namespace}
                api.apply({"apiVersion": "fission.io/v1", "kind": "Workflow", "metadata": metadata})
                (message,) = takeover.idle_workflows(client)
        finally:
            cluster.kubectl("delete", "crd", "workflows.fission.io")
    assert message.startswith(f"Workflow {namespace}/flow would not run.")


async def test_its_outage_blocks_nobody_and_what_got_in_meanwhile_can_be_removed(admitting, store, namespace):
    async with admitting():
        pass
    await store.create(FUNCTION, build(FUNCTION, namespace, name="valid"))
    await store.create(FUNCTION, build(FUNCTION, namespace, UNSAFE | {"metadata.finalizers": ["a.io/one", "a.io/two"]}))
    async with admitting():
        with pytest.raises(Invalid, match=r"spec\.environment\.namespace: .* set it to"):
            await store.patch(FUNCTION, namespace, "subject", {"spec": {"concurrency": 2}})
        await store.patch(FUNCTION, namespace, "subject", {"metadata": {"finalizers": ["a.io/one"]}})
        await store.delete(FUNCTION, namespace, "subject")
        await store.patch(FUNCTION, namespace, "subject", {"spec": {"concurrency": 2}})
        await store.patch(FUNCTION, namespace, "subject", {"metadata": {"finalizers": None}})
        assert await is_gone(store, FUNCTION, namespace, "subject")
