"""Pods that are taken away, with notice and without."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.model import names
from tests.builder.helpers import COPY, BuildClient, at_gate, script
from tests.faults.pods import await_gone, evict, name_of, silenced
from tests.faults.traffic import Traffic, echo

OUT_OF_ROTATION_SECONDS = 5


class Evictions:
    @pytest.mark.long
    def test_a_drain_of_workers_builders_and_routers_fails_no_call_and_no_build(self, prod, images, site, steady):
        images.push("python-builder")
        builder = BuildClient(site, None)
        with site.gate() as building, site.gate() as calling:
            package = builder.package(builder.environment(), script(at_gate(building) + COPY, data="built"))
            site.until(building.holding, "the build", 300)
            with Traffic(prod.url, steady.names) as traffic:
                held = [reply for name in steady.names for reply in calling.send(name)]
                calling.wait_for(2)
                workers, routers = prod.all_workers(site.namespace), prod.pods("router")
                evicted = set(map(name_of, workers))
                for pod in (*workers, routers[0]):
                    evict(prod, pod)
                for name in steady.names:
                    traffic.shows(name, "pod", lambda pod: pod not in evicted)
                calling.release()
                assert [reply.result().json()["pod"] in evicted for reply in held] == [True, True]
                for pod in routers[1:]:
                    evict(prod, pod)
                await_gone(prod, [*workers, *routers])
                traffic.flows()
            site.until(building.holding, "the build's second attempt", 300)
        builder.ended(package)
        print(traffic.summary())
        assert (traffic.failures, builder.result(package)["data"]) == ([], b"built")

    def test_a_silent_worker_leaves_rotation_and_is_replaced(self, prod, site, steady):
        """It is the function's only worker and has room for every call, so nothing but its silence turns calls away."""
        name = site.deploy(steady.env, echo(), requestsPerPod=1000, concurrency=1)
        (pod,) = site.until(lambda: prod.workers(site.namespace, **{names.FUNCTION_NAME: name}))
        assert {site.call(name, router)["pod"] for router in range(len(site.routers))} == {name_of(pod)}
        sent = []

        def is_answered():
            """Five calls a second, none of which waits for another."""
            if not sent or time.monotonic() > sent[-1][0] + 0.2:
                sent.append((time.monotonic(), threads.submit(site.get, name, len(sent))))
            return any(reply.done() for _, reply in sent) and time.monotonic() > sent[0][0] + OUT_OF_ROTATION_SECONDS

        with ThreadPoolExecutor(500) as threads, silenced(prod, pod):
            site.until(is_answered, "an answer from another worker")
            replaced = time.monotonic() - sent[0][0]
            last = [reply.result().json()["pod"] for _, reply in sent[-2:]]
        # The calls that it was sent are answered now that it can be heard again.
        stuck = [began - sent[0][0] for began, reply in sent if reply.result().json()["pod"] == name_of(pod)]
        print(f"the last call went to it after {max(stuck):.1f} s; another worker answered after {replaced:.1f} s")
        assert name_of(pod) not in last
        assert max(stuck) < OUT_OF_ROTATION_SECONDS
