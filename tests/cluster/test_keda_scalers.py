"""KEDA's real operator judges what we make of each broker's parameters.

It runs as a plain process, with the rights that our manifests give it, and the brokers listen on loopback.
"""

import asyncio
import os
import subprocess
from contextlib import ExitStack

import pytest

from fissile.model import kinds
from fissile.services.queues.brokers import adapter_for
from fissile.services.queues.subscription import subscription_of
from fissile_pulumi.keda import KedaArgs, crds, rbac
from tests.harness import install
from tests.harness.api import condition
from tests.queues import plans, secure_brokers
from tests.support import cloud_queues
from tests.support.aws import Aws
from tests.support.brokers import LOOPBACK, free_ports
from tests.support.certificates import write_pair
from tests.support.waiting import wait_for

NO_CLOUD = Aws(f"http://{LOOPBACK}:1", ("", "")).variables


class CountingSqs(cloud_queues.Sqs):
    start, stop = cloud_queues.Moto.start, cloud_queues.Moto.stop


class Operator:
    def __init__(self, api, namespace, log):
        self.api, self.namespace, self.log = api, namespace, log

    def trigger(self, name, type_, metadata, secret=None):
        """The consumer's subscription, and what `mqtrigger` would make. No node takes the consumer's pod."""
        spec = {"messageQueueType": type_, "topic": name, "metadata": metadata, "pollingInterval": 1}
        one = plans.trigger(namespace=self.namespace, name=name, podspec={"nodeSelector": {"no": "node"}}, **spec)
        made = plans.objects(one, secret)
        for raw in made.values():
            del raw["metadata"]["ownerReferences"]
        made[kinds.DEPLOYMENT]["spec"]["replicas"] = 0
        return subscription_of(one, secret or {}, {}), made.values()

    def wait(self, name, **wanted):
        def holds():
            found = self.api.get(kinds.SCALED_OBJECT.path(self.namespace, name))
            assert {kind: condition(found, kind) for kind in wanted} == wanted, found.get("status")
            return True

        wait_for(holds, f"{name} to be {wanted}", 120)

    def replicas(self, name):
        return self.api.get(kinds.DEPLOYMENT.path(self.namespace, name))["spec"]["replicas"]


@pytest.fixture(scope="module")
def operator(cluster, tmp_path_factory):
    install.require("keda-operator")
    api, folder = cluster.api, tmp_path_factory.mktemp("keda")
    with cluster.with_crds(crds.crds()), cluster.namespace() as namespace, ExitStack() as cleanup:
        _grant(api, KedaArgs(namespace=namespace), cleanup)
        # It has no rights on Jobs, and this must not keep it from starting.
        job = {"jobTargetRef": {"template": {}}, "triggers": [{"type": "cron", "metadata": {}}]}
        metadata = {"namespace": namespace, "name": "job"}
        api.create({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledJob", "metadata": metadata, "spec": job})

        (folder / "ca.crt").write_text(write_pair(folder))
        variables = dict.fromkeys(("WATCH_NAMESPACE", "POD_NAMESPACE", "KEDA_CLUSTER_OBJECT_NAMESPACE"), namespace)
        variables["KUBECONFIG"] = str(cluster.kubeconfig_for(namespace, "keda-operator", folder / "config"))
        command = ["keda-operator", f"--cert-dir={folder}", "--metrics-bind-address=0", "--health-probe-bind-address=0"]
        command.append(f"--metrics-service-bind-address={LOOPBACK}:{free_ports(1)[0]}")
        log = cleanup.enter_context((folder / "log").open("wb"))
        variables |= NO_CLOUD | {"PATH": os.environ["PATH"]}
        process = cleanup.enter_context(subprocess.Popen(command, env=variables, stdout=log, stderr=log))
        cleanup.callback(process.kill)
        yield Operator(api, namespace, folder / "log")

        # While it runs to take its finalizers off.
        for path in (kind.path(namespace) for kind in (kinds.SCALED_OBJECT, kinds.TRIGGER_AUTHENTICATION)):
            api.delete(path)
            wait_for(lambda path=path: not api.items(path), "KEDA to let go", 60)


def _grant(api, args, cleanup):
    """Cluster-wide names get the namespace's, as other runs may share the cluster."""
    for raw in [*rbac.accounts_and_roles(args), *rbac.bindings(args), rbac.watch_binding(args, args.namespace)]:
        if raw["metadata"]["name"].startswith("keda-operator"):
            if raw.get("roleRef", {}).get("kind") == "ClusterRole":
                raw["roleRef"]["name"] += f"-{args.namespace}"
            if raw["kind"].startswith("Cluster"):
                raw["metadata"]["name"] += f"-{args.namespace}"
            cleanup.callback(api.delete, api.path_of(api.create(raw)))


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    for name, value in NO_CLOUD.items():
        monkeypatch.setenv(name, value)


async def connect_once(subscription):
    """As a consumer's first pod does, which makes its queue, its durable consumer or its offsets."""
    broker = adapter_for(subscription.type)(subscription)
    try:
        await broker.open()
    finally:
        await broker.close()


@pytest.mark.parametrize(
    ("kind", "tuning"),
    [
        (secure_brokers.Redis, {"listLength": "2"}),
        pytest.param(secure_brokers.MutualRedis, {"listLength": "2"}, marks=pytest.mark.long),
        (secure_brokers.Nats, {"lagThreshold": "2"}),
        (CountingSqs, {"queueLength": "2"}),
        pytest.param(secure_brokers.RabbitMq, {"queueLength": "2"}, marks=pytest.mark.long),
        pytest.param(secure_brokers.Kafka, {"lagThreshold": "2"}, marks=pytest.mark.long),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_a_message_starts_a_consumer(operator, kind, tuning, tmp_path):
    name = kind.__name__.lower()
    with kind(tmp_path) as server:
        parameters = asyncio.run(server.create(name, f"{name}-idle"))
        saved = {key.upper(): f"\ufeff{value}\r\n" for key, value in parameters.items()}
        subscription, made = operator.trigger(name, kind.type, tuning, saved)
        asyncio.run(connect_once(subscription))
        for raw in made:
            operator.api.create(raw)
        operator.wait(name, Ready="True", Active="False")
        assert target_of(operator, name) == "2"
        assert operator.replicas(name) == 0

        asyncio.run(server.send(name, parameters, [b"one"]))
        operator.wait(name, Ready="True", Active="True")
        wait_for(lambda: operator.replicas(name) == 1, "a consumer")


def target_of(operator, name):
    path = kinds.AUTOSCALER.path(operator.namespace, f"keda-hpa-{name}")
    autoscaler = wait_for(lambda: operator.api.find(path), "KEDA to accept the scaler", 120)
    return autoscaler["spec"]["metrics"][0]["external"]["target"]["averageValue"]


def test_a_stream_has_a_consumer_for_as_long_as_it_has_shards(operator, tmp_path):
    with cloud_queues.Kinesis(tmp_path) as server:
        parameters = asyncio.run(server.create("shards")) | {"consumerGroup": "ours", "shardCount": "1"}
        for raw in operator.trigger("shards", server.type, parameters)[1]:
            operator.api.create(raw)
        operator.wait("shards", Ready="True", Active="True")
        assert target_of(operator, "shards") == "1"


def test_a_subscription_is_accepted_with_its_size_and_its_key(operator):
    """The scaler asks Google's own monitoring service. A key that is no JSON stops it just before that."""
    metadata = {"projectID": "shop", "subscriptionSize": "7"}
    for raw in operator.trigger("google", "gcp-pubsub", metadata, {"credentials": "? no key"})[1]:
        operator.api.create(raw)
    assert target_of(operator, "google") == "7"
    wait_for(lambda: "invalid character '?'" in operator.log.read_text(), "the scaler to read the key")


def test_a_scaled_job_gets_no_further_than_its_finalizer(operator):
    wait_for(lambda: "Failed to update ScaledJob with a finalizer" in operator.log.read_text(), "a refusal")
    job = operator.api.get(f"/apis/keda.sh/v1alpha1/namespaces/{operator.namespace}/scaledjobs/job")
    assert "finalizers" not in job["metadata"]
    refused = [line for line in operator.log.read_text().splitlines() if "forbidden" in line]
    assert [line for line in refused if "scaledjobs" not in line] == []
