"""A second node joins, and is drained or lost."""

import time
from contextlib import contextmanager

import pytest

from fissile.model import names
from fissile.model.kinds import DEPLOYMENT, POD
from tests.faults.functions import deploy_steady
from tests.faults.pods import evict, leader, name_of
from tests.faults.traffic import Traffic
from tests.harness.api import condition
from tests.harness.node import FIRST
from tests.support.waiting import wait_for

# Kubernetes calls a node lost 50 s after it last heard from it, and looks every 5 s.
NOTICED_SECONDS = 55
RECOVERY_SECONDS = NOTICED_SECONDS + 35
CALLERS_PATIENCE = 5


class Nodes:
    @pytest.fixture
    def second(self, prod):
        """A second node, once each pod of a service that has several has been placed again."""
        with prod.cluster.second_node() as node:
            deployments = replicated(prod)
            before = [await_pods(prod, deployment) for deployment in deployments]
            for turn in range(max(map(len, before))):
                for pods in before:
                    for pod in pods[turn : turn + 1]:
                        evict(prod, pod)
                for deployment in deployments:
                    await_pods(prod, deployment)
            yield node
        for deployment in prod.api.items(DEPLOYMENT.path(prod.namespace)):
            await_pods(prod, deployment)

    def test_replicas_are_spread_and_the_drain_of_a_node_fails_no_call(self, prod, steady, second):
        places = {name_of(one): sorted({*map(node_of, await_pods(prod, one))}) for one in replicated(prod)}
        assert {"router", "executor", "storagesvc", "webhook", "timer"} <= set(places)
        assert places == {name: [FIRST.name, second.name] for name in places}, places

        with functions_on(prod, second) as far, Traffic(prod.url, steady.names + far.names) as traffic:
            began = time.monotonic()
            options = "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=300s"
            prod.cluster.kubectl("drain", second.name, *options)
            print(f"the drain took {time.monotonic() - began:.0f} s")
            traffic.flows()
            assert {*map(node_of, prod.all_workers(prod.tenant))} == {FIRST.name}
        print(traffic.summary())
        assert traffic.failures == [], traffic.failures

    def test_a_lost_node_fails_only_calls_that_need_it_and_not_for_long(self, prod, steady, second):
        """The worst case: it has a router, the executor that leads, and every worker and spare of two functions."""
        (router,) = (pod for pod in prod.pods("router") if node_of(pod) == FIRST.name)
        survivor = f"http://{router['status']['podIP']}:8888"
        with (
            functions_on(prod, second) as far,
            Traffic(survivor, steady.names, timeout=CALLERS_PATIENCE) as spared,
            Traffic(survivor, far.names, timeout=CALLERS_PATIENCE) as stranded,
            Traffic(prod.url, steady.names, timeout=CALLERS_PATIENCE) as balanced,
        ):
            lost_at = time.time()
            second.lose()
            path = f"/api/v1/nodes/{second.name}"
            wait_for(lambda: condition(prod.api.get(path), "Ready") != "True", "Kubernetes to notice", 120)
            print(f"Kubernetes noticed after {time.time() - lost_at:.0f} s")
            for traffic in (stranded, balanced):
                wait_for(lambda traffic=traffic: is_well(traffic), "calls to succeed again", RECOVERY_SECONDS)

        back = {name: stranded.answered(name, lost_at + 1)[0] for name in far.names}
        back = {name: round(call.began + call.seconds - lost_at) for name, call in back.items()}
        last = max(call.began for call in balanced.failures) - lost_at
        print(f"workers elsewhere, through the other router: {spared.summary()}")
        print(f"the same, through the Service: {balanced.summary()}; the last to fail began after {last:.0f} s")
        print(f"workers on the node: {stranded.summary()}; answers again after {[*back.values()]} s")
        assert spared.failures == [], spared.failures
        assert last < NOTICED_SECONDS + 10
        assert max(back.values()) < RECOVERY_SECONDS


def node_of(pod):
    return pod["spec"]["nodeName"]


def replicated(prod):
    """The install's Deployments that have several pods, KEDA's among them."""
    found = [one for namespace in (prod.namespace, "keda") for one in prod.api.items(DEPLOYMENT.path(namespace))]
    return [one for one in found if one["spec"]["replicas"] > 1]


def await_pods(prod, deployment):
    """Its pods, once all are ready."""
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))

    def ready():
        pods = prod.api.items(POD.path(deployment["metadata"]["namespace"]), labelSelector=selector)
        pods = [pod for pod in pods if condition(pod, "Ready") == "True" and "deletionTimestamp" not in pod["metadata"]]
        return len(pods) >= deployment["spec"]["replicas"] and pods

    return wait_for(ready, f"the pods of {name_of(deployment)}", 300)


@contextmanager
def functions_on(prod, node):
    """Steady functions whose workers and spare are all on the node, as is the executor that leads."""
    for pod in prod.pods("executor"):
        if node_of(pod) != node.name and leader(prod, "executor").startswith(name_of(pod)):
            evict(prod, pod)
    await_pods(prod, prod.api.get(DEPLOYMENT.path(prod.namespace, "executor")))
    there = tuple(name_of(pod) for pod in prod.pods("executor") if node_of(pod) == node.name)
    wait_for(lambda: leader(prod, "executor").startswith(there), "the executor there to lead", 60)

    with prod.site(prod.tenant) as site:
        prod.cluster.kubectl("cordon", FIRST.name)
        far = deploy_steady(site)
        for name in far.names:
            site.call(name)

        def have_settled():
            pods = prod.all_workers(prod.tenant, **{names.ENVIRONMENT_NAME: far.env})
            return len(pods) == 3 and all(condition(pod, "Ready") == "True" for pod in pods)

        site.until(have_settled, "a worker for each function, and a spare")
        prod.cluster.kubectl("uncordon", FIRST.name)
        yield far


def is_well(traffic):
    """Whether, for as long as a caller waits, calls have been answered and none has failed."""
    since = max((call.began + call.seconds for call in traffic.failures), default=0)
    return any(call.began > since + CALLERS_PATIENCE for call in traffic.calls)
