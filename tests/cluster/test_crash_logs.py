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
