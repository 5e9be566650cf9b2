"""A crashed pod's log, on a cluster that has no log database."""

import pytest

from fissile.model import names
from fissile.model.kinds import FUNCTION, POD

DIES = """
import os
from flask import request
def main():
    print("said", request.args["word"], flush=True)
    os._exit(1)
"""
BREAKS = """
import os, time
from flask import request
def main():
    {"exit": os._exit, "grow": lambda size: b"x" * (size << 20), "hang": time.sleep}[request.args["how"]](250)
"""


@pytest.mark.long
def test_a_worker_that_dies_in_its_first_call_or_its_load_leaves_its_log(dev):
    with dev.site(dev.tenant) as site:
        env = site.environment()

        def pods(name):
            found = site.api.list(POD, site.namespace, {names.FUNCTION_NAME: name})
            return [pod["metadata"] for pod in found if "deletionTimestamp" not in pod["metadata"]]

        def log(name):
            return dev.fissile("fn", "log", "--name", name, "--namespace", site.namespace).stdout

        name = site.deploy(env, DIES, concurrency=1)
        for word in ("first", "second"):
            assert site.get(name, word=word).status_code == 502
            site.until(lambda: not site.workers(name) and len(pods(name)) == 1, "only the latest crashed pod")
            site.until(lambda word=word: f"said {word}" in log(name), "its line")
        site.api.delete(FUNCTION, site.namespace, name)
        site.until(lambda: not pods(name), "it to go with its function")

        name = site.deploy(env, DIES, onceOnly=True)
        assert site.get(name, word="once").status_code == 502
        site.until(lambda: not site.workers(name) and pods(name), "its crashed pod")
        site.until(lambda: "said once" in log(name), "its line")

        name = site.deploy(env, "import os\nprint('said loading', flush=True)\nos._exit(1)\n", wait=False)
        site.reports(name, "Loaded", "False", "LoadFailed")
        site.until(lambda: not site.workers(name) and pods(name), "its crashed pod")
        site.until(lambda: "said loading" in log(name), "its line")


@pytest.mark.long
def test_the_log_says_what_broke_each_call(dev):
    with dev.site(dev.tenant) as site:
        name = site.deploy(site.environment(), BREAKS, functionTimeout=5, resources={"limits": {"memory": "200Mi"}})

        def log():
            return dev.fissile("fn", "log", "--name", name, "--namespace", site.namespace).stdout

        for how, text in [("exit", "crashed: container"), ("grow", "was killed: container"), ("hang", "timed out")]:
            line = f"fissile: request {site.get(name, how=how).headers['X-Fission-Request-Id']} {text}"
            site.until(lambda: not site.workers(name), "its worker to go")
            site.until(lambda line=line: line in log(), line)
