"""Scaling by the cores that workers use, on every target. A subclass supplies the fixtures `site` and `env`."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fissile.agent.usage import own_cores

CORES = math.ceil(own_cores())
COMPUTES = """
import time, uuid

WORKER = uuid.uuid4().hex

def main():
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        sum(range(1000))
    return {"worker": WORKER}
"""
APP = f"""{COMPUTES}
from flask import Flask

compute, main = main, Flask(__name__)
main.get("/")(compute)
"""


@contextmanager
def busy_callers(site, name, count):
    """Each calls again as soon as it has its response. Yields the workers that have answered; no call may fail."""
    workers, done = set(), threading.Event()

    def keep_calling():
        while not done.is_set():
            workers.add(site.call(name)["worker"])

    with ThreadPoolExecutor(count) as threads:
        callers = [threads.submit(keep_calling) for _ in range(count)]
        try:
            yield workers
        finally:
            done.set()
            for caller in callers:
                caller.result()


class ByNeed:
    def test_calls_that_compute_stop_at_the_cores(self, site, env):
        name, calls = site.deploy(env, COMPUTES), 12 * CORES
        with ThreadPoolExecutor(calls) as threads:
            workers = {answer["worker"] for answer in threads.map(site.call, [name] * calls)}
        # Calls that take seconds on a crowded machine allow one more for each core.
        assert len(workers) <= 2 * CORES

    def test_an_app_that_fills_its_core_gets_another_worker(self, site, env):
        name = site.deploy(env, APP, style="app")
        with busy_callers(site, name, 4) as workers:
            site.until(lambda: len(workers) >= 2, "a second worker to answer")
            assert len(site.workers(name)) <= CORES
