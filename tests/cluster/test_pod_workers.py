"""PodWorkers against a real kubelet. A ConfigMap stands in for the owner, so no CRD is needed."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from msgspec import structs

from fissile.auth.keys import Keyring
from fissile.base.tasks import running
from fissile.control.informer import FixedScope
from fissile.control.tenants import Tenants
from fissile.images import catalog
from fissile.model import names
from fissile.model.kinds import AUTOSCALER, CONFIG_MAP, DEPLOYMENT, POD, SECRET, SERVICE
from fissile.protocol.agent import AgentUnreachable
from fissile.protocol.agent_client import RemoteAgent
from fissile.protocol.worker_client import RemoteWorker
from fissile.settings.workers import WorkerSettings
from fissile.store.rest import RestStore
from fissile.workers.base import Autoscaling, Template, Unrunnable
from fissile.workers.pods import label_keys
from fissile.workers.pods.directory import PodDirectory
from fissile.workers.pods.workers import PodWorkers
from tests.support.workers import PYTHON, Site, order
from tests.workers.contract import WorkersContract

KEYS = Keyring(b"master")
SCALING = Autoscaling(minimum=1, maximum=3, metrics=())
GROUP_KINDS = (DEPLOYMENT, SERVICE, AUTOSCALER, SECRET)


def role(api_group, resources, verbs):
    return {"apiGroups": [api_group], "resources": resources.split(), "verbs": verbs.split()}


# All that docs/internals/workers.md asks for, and the ConfigMaps that name the tenants.
MANAGE = "get list watch create update patch delete"
RULES = [
    role("", "pods", "get list watch patch delete"),
    role("", "secrets services", MANAGE),
    role("apps", "deployments", MANAGE),
    role("autoscaling", "horizontalpodautoscalers", MANAGE),
    role("", "configmaps", "list watch"),
]


class CountingStore(RestStore):
    writes = 0

    def request(self, method, *arguments, **options):
        self.writes += method != "GET"
        return super().request(method, *arguments, **options)


@pytest.fixture(scope="module")
def settings(images):
    return WorkerSettings(agent_image=images.reference("platform"), images={"python": images.reference("python")})


@pytest.fixture
def open_site(cluster, api, kubectl, namespace, settings, tmp_path):
    """Each site is a new executor for the same namespace, which enforces the `restricted` level."""
    kubectl("label", "namespace", namespace, "--overwrite", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("-n", namespace, "create", "serviceaccount", "executor")
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": RULES}
    api.create(rbac | {"metadata": {"namespace": namespace, "name": "executor"}})
    kubectl("-n", namespace, "create", "rolebinding", "it", "--role=executor", f"--serviceaccount={namespace}:executor")
    cluster.kubeconfig_for(namespace, "executor", tmp_path / "kubeconfig")
    tenant = {"labels": {names.TENANT: namespace}}
    api.create(CONFIG_MAP.manifest(namespace, "tenant", tenant, data={"serviceAccounts": "cloud"}))
    owner = CONFIG_MAP.owner_reference(CONFIG_MAP.parse(api.create(CONFIG_MAP.manifest(namespace, "owner"))).metadata)

    @asynccontextmanager
    async def open_site(keys=KEYS, **changes):
        async with CountingStore.from_kubeconfig(path=tmp_path / "kubeconfig") as store:
            tenants = Tenants(store, namespace, all_namespaces=False)
            workers = PodWorkers(store, tenants, keys, structs.replace(settings, **changes))
            async with running({"tenants": tenants.run(), "workers": workers.run()}):
                await workers.synced()

                def link(worker):
                    return RemoteWorker(worker.name, worker.address, keys.of("agent").scoped(namespace))

                site = Site(workers, namespace, owner, link, patience=120)
                site.store, site.tenants = store, tenants
                yield site

    with cluster.with_workers():
        yield open_site


@pytest.fixture
async def site(open_site):
    async with open_site() as site:
        yield site


def remains(api, namespace):
    return [raw["metadata"]["name"] for kind in (*GROUP_KINDS, POD) for raw in api.items(kind.path(namespace))]


def allow_root(kubectl, namespace):
    kubectl("label", "namespace", namespace, "--overwrite", "pod-security.kubernetes.io/enforce=baseline")


def container_function(image, command, port=8000, **container):
    ports = [{"containerPort": port}]
    main = {"name": "web", "image": image, "command": ["sh", "-c", command], "ports": ports, **container}
    return Template(purpose="container", container_name="web", podspecs=({"containers": [main]},))


class TestContract(WorkersContract):
    pass


async def test_a_function_has_fissions_labels_and_paths_and_no_token_or_key(site, api, kubectl):
    kubectl("-n", site.namespace, "create", "serviceaccount", "cloud")
    group = site.group(template=replace(PYTHON, service_account="cloud"), labels={"executorType": "poolmgr"})
    worker = await site.serving(group, labels={"functionName": "hello"}, secrets={"s": {"k": "dg=="}})
    pod = api.get(POD.path(*worker.key))
    expected = {"executorType": "poolmgr", "functionName": "hello", "managed": "false"}
    assert pod["metadata"]["labels"].items() >= expected.items()
    assert [container["name"] for container in pod["spec"]["containers"]] == ["python", "fetcher"]
    assert pod["spec"]["serviceAccountName"] == "cloud"
    for expression, value in {
        "Path('/secrets/default/s/k').read_text()": "v",
        "Path('/etc/podinfo/name').read_text()": worker.name,
        "Path('/tmp/scratch').write_text('x')": 1,
        "Path('/var/tmp/scratch').write_text('x')": "OSError",
        "os.path.exists('/var/run/secrets') or os.path.exists('/etc/fissile')": False,
    }.items():
        assert await site.evaluate(worker, expression) == value, expression

    states = []
    site.workers.subscribe_groups(states.append)
    states.clear()
    api.patch(CONFIG_MAP.path(site.namespace, "tenant"), {"data": {"serviceAccounts": ""}})
    await site.until(lambda: states and not site.tenants.service_accounts(site.namespace))
    with pytest.raises(Unrunnable, match="'cloud' is not one of this namespace's service accounts"):
        await site.workers.ensure(group)


async def test_a_secret_that_holds_a_token_is_refused(site, api):
    annotations = {"annotations": {"kubernetes.io/service-account.name": "executor"}}
    api.create(SECRET.manifest(site.namespace, "plain", annotations, type="kubernetes.io/service-account-token"))
    podspec = {"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "plain"}}]}}]}
    with pytest.raises(Unrunnable, match="no Kubernetes token"):
        await site.workers.ensure(site.group(template=replace(PYTHON, podspecs=(podspec,))))


@pytest.mark.long
async def test_deleting_the_owner_leaves_nothing_with_no_executor_running(open_site, api, namespace):
    async with open_site() as site:
        await site.serving(site.group())
        await site.workers.ensure(site.group(autoscaling=SCALING))
    api.delete(CONFIG_MAP.path(namespace, "owner"))
    await site.until(lambda: not remains(api, namespace))


async def test_without_owner_references_the_last_worker_takes_the_key_with_it(open_site, api, namespace):
    async with open_site(owner_references=False) as site:
        group = site.group()
        worker = await site.serving(group)
        await site.workers.remove(namespace, group.name)
        await site.until(lambda: len(site.workers.all()) == 1)
        (key,) = api.items(SECRET.path(namespace))
        assert "ownerReferences" not in key["metadata"] | api.get(POD.path(*worker.key))["metadata"]
        await site.workers.stop(worker)
        await site.until(lambda: not remains(api, namespace))


async def test_a_settled_group_costs_no_write_and_drift_is_reported_and_repaired(open_site, api, kubectl, namespace):
    # The server rewrites both quantities. No node matches, so the pods cost nothing.
    resources = {"requests": {"cpu": "0.5", "memory": "1024Mi"}}
    template = replace(PYTHON, resources=resources, podspecs=({"nodeSelector": {"no": "node"}},))
    async with open_site() as site:
        group = site.group(template=template, autoscaling=SCALING, labels={"functionName": "hello"})
        await site.workers.ensure(group)
        await site.filled(group, having=lambda worker: "no node can take it" in worker.error)
    paths = {kind: kind.path(namespace, group.name) for kind in GROUP_KINDS}
    paths[SECRET] = SECRET.path(namespace, names.AGENT_KEY_PREFIX + site.owner["uid"])

    def snapshot(kind):
        raw = api.get(paths[kind])
        content = {field: value for field, value in raw.get("spec", {}).items() if not field.startswith("clusterIP")}
        return content, raw.get("data"), raw["metadata"]["labels"], raw["metadata"]["ownerReferences"]

    api.patch(paths[DEPLOYMENT], {"spec": {"replicas": 2}})  # as the autoscaler would
    kubectl("-n", namespace, "rollout", "restart", f"deployment/{group.name}")
    async with open_site() as site:
        await site.workers.ensure(group)
        await site.workers.ensure(replace(group, size=None))
        assert site.store.writes == 0

        states = []
        site.workers.subscribe_groups(states.append)
        for kind, change in [
            (DEPLOYMENT, {"spec": {"template": {"spec": {"hostname": "added"}}}}),
            (DEPLOYMENT, {"metadata": {"labels": {"fissile.dev/group": None}}}),
            (SERVICE, {"spec": {"selector": {"other": "pods"}}}),
            (AUTOSCALER, {"spec": {"maxReplicas": 30}}),
            (AUTOSCALER, {"metadata": {"ownerReferences": None}}),
            (SECRET, {"data": {"key": "eA=="}, "immutable": True}),
            *((kind, None) for kind in (SERVICE, AUTOSCALER, SECRET)),
        ]:
            before = snapshot(kind)
            states.clear()
            api.patch(paths[kind], change) if change else api.delete(paths[kind])
            await site.until(lambda: group.name in {state.name for state in states}, f"news of {change}")

            async def repaired(kind=kind, before=before):
                await site.workers.ensure(group)
                assert snapshot(kind) == before
                return True

            await site.until(repaired)
        api.delete(paths[DEPLOYMENT])
        await site.until(lambda: not site.workers.groups())
        await site.workers.ensure(group)
        assert api.get(paths[DEPLOYMENT])["spec"]["replicas"] == 1
        written = site.store.writes
        await site.workers.ensure(group)
        assert site.store.writes == written


async def test_a_new_agent_and_a_new_key_keep_claimed_workers(open_site, images, namespace):
    async with open_site() as site:
        group = site.group()
        claimed = await site.serving(group)
        (warm,) = await site.filled(group)
    upgraded = images.custom("upgraded", catalog.context("platform"), on_base=True)
    async with open_site(Keyring(b"rotated"), agent_image=upgraded) as site:

        async def takes_the_new_key():
            return await site.call(claimed, "1 + 1") == (200, b"2")

        await site.until(takes_the_new_key)
        await site.workers.ensure(group)
        await site.filled(group, having=lambda worker: worker.ready and worker.name != warm.name)
        assert site.latest(claimed) == replace(claimed, outdated=True)
        with pytest.raises(AgentUnreachable, match="401"):
            await RemoteAgent(claimed.name, claimed.address, KEYS.of("agent").scoped(namespace)).state()


async def test_spares_that_cannot_unseal_are_replaced_though_there_is_no_room_beside_them(
    open_site, kubectl, namespace, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.setattr(label_keys, "PROTOCOL", "fissile.dev/not-yet-known")
        async with open_site() as site:
            group = site.group()
            claimed = await site.serving(group)
            await site.filled(group)
    kubectl("-n", namespace, "create", "quota", "full", "--hard=pods=2")
    async with open_site() as site:
        assert [worker.encrypts for worker in site.workers.all()] == [False, False]
        await site.workers.ensure(group)
        await site.filled(group, having=lambda worker: worker.ready and worker.encrypts)
        assert await site.call(claimed, "1 + 1") == (200, b"2")
        assert len((await site.workers.agent(site.latest(claimed)).state())["loads"]) == 1


async def test_a_container_function_runs_as_root_on_the_agents_port_and_stops_though_it_ignores_sigterm(
    site, images, kubectl
):
    allow_root(kubectl, site.namespace)
    command = "trap '' TERM; mkdir /www; id -u > /www/index.html; httpd -f -p 8000 -h /www"
    template = container_function(images.busybox(), command, securityContext={"runAsUser": 0})
    group = site.group(template=replace(template, grace_seconds=3600), autoscaling=SCALING)
    assert "cannot scale on cpu" in (await site.workers.ensure(group))[0]
    (worker,) = await site.filled(group, having=lambda worker: worker.address)
    assert worker.address.endswith(":8001")
    await site.specialize(worker, order(interface_version=0, code=""))
    assert await site.call(worker) == (200, b"0\n")
    await site.workers.agent(worker).retire("hello-1")
    await site.workers.stop(worker)
    await site.until(lambda: not site.latest(worker))


async def test_what_keeps_pods_from_running_is_a_problem(site, images, kubectl):
    def told(text):
        return lambda: any(text in one.error for one in [*site.workers.groups(), *site.workers.all()])

    await site.workers.ensure(site.group(template=replace(PYTHON, image=images.busybox()), name="refused"))
    await site.until(told("violates PodSecurity"))
    await site.workers.remove(site.namespace, "refused")
    allow_root(kubectl, site.namespace)
    await site.workers.ensure(site.group(template=replace(PYTHON, image=f"{images.repository}:absent")))
    await site.workers.ensure(site.group(template=container_function(images.busybox(), "echo no config; exit 3")))
    await site.until(told(":absent cannot be pulled"))
    await site.until(told("exited with code 3 and keeps crashing: no config"))
    kubectl("-n", site.namespace, "create", "quota", "none", "--hard=pods=0")
    await site.workers.ensure(site.group())
    await site.until(told("quota"))


async def test_a_forged_pod_is_known_only_by_its_own_namespace(site, cluster, api, images):
    victim = await site.serving(site.group())
    real = api.get(POD.path(*victim.key))
    metadata = {field: real["metadata"][field] for field in ("labels", "annotations")}
    ports = [{"name": "http-fetcher", "containerPort": 8000}]
    spec = {"containers": [{"name": "fetcher", "image": images.busybox(), "ports": ports}]}
    with cluster.namespace() as other:
        api.create(POD.manifest(other, victim.name, metadata, spec=spec))
        api.create(POD.manifest(other, "unlabelled", spec=spec))
        async with RestStore.from_kubeconfig(path=cluster.kubeconfig) as store:
            directory = PodDirectory(store, FixedScope(other))
            async with running({"directory": directory.run()}):
                (forged,) = await site.until(directory.all)
        assert (forged.namespace, forged.revisions) == (other, victim.revisions)
        assert not api.items(SECRET.path(other))
        # What is signed for it is of no use against the worker that it imitates.
        with pytest.raises(AgentUnreachable, match="401"):
            await site.workers.agent(replace(forged, address=victim.address)).state()
