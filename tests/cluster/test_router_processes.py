"""A router of several processes in a pod, with the real executor."""

from concurrent.futures import ThreadPoolExecutor

from fissile.model.resources.canary import Tally
from fissile.services.canary.counters import tally_in
from tests.cluster.routers import spare_router

ALONE = """
import socket, threading, time
inside = threading.Lock()
def main():
    assert inside.acquire(blocking=False)
    time.sleep(0.05)
    inside.release()
    return socket.gethostname()
"""


def test_a_router_of_two_processes_gets_workers_keeps_to_their_slots_and_counts_every_call(dev):
    dev.deploy("shared", ALONE, requestsPerPod=1, concurrency=2)
    dev.answer("/shared")
    with spare_router(dev, "two-processes", processes=2) as pod, ThreadPoolExecutor(20) as callers:
        address = f"http://{pod['status']['podIP']}"
        replies = list(callers.map(lambda _: dev.call("/shared", base=f"{address}:8888"), range(60)))
        metrics = dev.call("/metrics", base=f"{address}:8080").text
        listeners = dev.cluster.kubectl("exec", "two-processes", "--namespace=fission", "--", "cat", "/proc/net/tcp")
    assert listeners.count(f":{8888:04X} 00000000:0000 0A") == 2
    assert [reply.status_code for reply in replies] == [200] * 60
    assert len({reply.text for reply in replies}) <= 2
    assert tally_in(metrics, "default", "shared", "/shared", "5xx") == Tally(calls=60, failures=0)
