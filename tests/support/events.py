"""Timers and canaries as users see them, for a Site on either target."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fissile.client import manifests
from fissile.model.kinds import CANARY, HTTP_TRIGGER, TIME_TRIGGER

# Its route, which takes GET alone, tells of every other call.
RECORDER = """
from flask import request

calls = []

def main():
    if request.method == "GET":
        return {"calls": calls}
    body = request.get_json() if request.data else None
    calls.append({"method": request.method, "path": request.full_path, "headers": dict(request.headers), "body": body})
    return ""
"""


def answering(status):
    return f"def main():\n    return 'answer', {status}\n"


def recorder(site, environment):
    """One worker, so that one list holds every call."""
    return site.deploy(environment, RECORDER, concurrency=1, requestsPerPod=20, idletimeout=3600)


def timer(site, name, function, cron="* * * * * *", **spec):
    site.create(TIME_TRIGGER, name, spec={"cron": cron, "functionref": manifests.function_ref(function), **spec})


def ticks(site, function):
    return [call["headers"]["X-Fission-Timer-Tick"] for call in site.call(function)["calls"]]


def canary(site, name, old, new, metadata=None, **spec):
    """With the route `/<name>`."""
    site.create(HTTP_TRIGGER, name, spec=manifests.route({old: 100, new: 0}, f"/{name}"))
    site.until(lambda: site.read(HTTP_TRIGGER, name).status.conditions, "the router to see the route")
    usual = {"weightincrement": 50, "duration": "1s", "failurethreshold": 10}
    site.create(CANARY, name, metadata, spec={"trigger": name, "oldfunction": old, "newfunction": new} | usual | spec)


def weights(site, name):
    return site.read(HTTP_TRIGGER, name).spec.function_ref.weights


def ending(site, name):
    def has_ended():
        status = site.read(CANARY, name).status
        assert status.status not in ("", "pending"), status
        return status

    return site.until(has_ended, f"canary {name} to end")


@contextmanager
def traffic(site, *names, routers=None):
    """Calls those routes through each router in turn, whatever they answer."""
    done = threading.Event()

    def keep_calling():
        for router, name in itertools.cycle(itertools.product(routers or range(len(site.routers)), names)):
            if done.wait(0.02):
                return
            site.get(name, router)

    with ThreadPoolExecutor(1) as thread:
        calling = thread.submit(keep_calling)
        try:
            yield
        finally:
            done.set()
            calling.result()
