"""The rotations of docs/operate/keys.md, step by step, while calls go on."""

import base64
import threading
from contextlib import contextmanager

import pytest

from fissile.auth.keys import Keyring
from fissile.model import kinds, names
from tests.support.waiting import wait_for

CODE = "def main():\n    return 'here'\n"
AGENT_KEYS = """
import os, pathlib
print(*(path.read_bytes().hex() for path in pathlib.Path(os.environ["FISSILE_KEY_DIR"]).glob("*ey")))
"""


def secret(installed, name):
    data = installed.api.get(kinds.SECRET.path(installed.namespace, name))["data"]
    return {key: base64.b64decode(value) for key, value in data.items()}


@contextmanager
def calling(installed, path):
    outcomes, stop = [], threading.Event()

    def call():
        while not stop.wait(0.2):
            try:
                outcomes.append(installed.call(path).text)
            except AssertionError as error:
                outcomes.append(str(error))

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        thread.join()


def await_workers_keys(installed, masters):
    """The pause between two steps: the kubelet brings each worker its namespace's keys."""
    wanted = {Keyring(master).of("agent").scoped("default").current.hex() for master in masters}

    def held(pod):
        command = ("exec", pod["metadata"]["name"], "--container=fetcher", "--", "python", "-Sc", AGENT_KEYS)
        return set(installed.cluster.kubectl(*command, check=False).split())

    wait_for(lambda: (pods := installed.workers()) and all(held(pod) == wanted for pod in pods), "the keys", 180)


def webhook_refuses(installed):
    """A rule that the schema does not have."""
    runtime = {"image": "some/server", "podspec": {"containers": [{"name": "misnamed", "image": "some/server"}]}}
    manifest = kinds.ENVIRONMENT.manifest("default", "odd", spec={"version": 3, "runtime": runtime})
    reply = installed.api.request("POST", kinds.ENVIRONMENT.path("default"), manifest, dryRun="All")
    assert "admission webhook" in reply.text
    return True


@pytest.mark.long
def test_the_master_secret_and_the_certificate_rotate_with_no_failed_call(dev):
    dev.deploy("steady", CODE)
    assert dev.answer("/steady") == "here"
    wait_for(lambda: webhook_refuses(dev), "the webhook")
    first, certificate = secret(dev, names.MASTER_SECRET)["secret"], secret(dev, names.WEBHOOK_SECRET)
    routers = {dev.pods("router")[0]["metadata"]["uid"]}

    def step(config, number):
        dev.up(config)
        wait_for(lambda: len(dev.pods("router")) == 1, "the old pod to stop")
        routers.add(dev.pods("router")[0]["metadata"]["uid"])
        keys = secret(dev, names.MASTER_SECRET)
        # A cold start at once, while workers may still hold the keys of the step before.
        dev.deploy(f"cold-{number}", CODE)
        assert dev.answer(f"/cold-{number}") == "here"
        await_workers_keys(dev, keys.values())
        return keys

    with calling(dev, "/steady") as outcomes:
        announced = step({"internalAuth": {"alsoAccept": 2}}, 1)
        second = announced["oldSecret"]
        assert announced["secret"] == first != second
        assert step({"internalAuth": {"generation": 2, "alsoAccept": 1}}, 2) == {"secret": second, "oldSecret": first}
        assert step({"internalAuth": {"alsoAccept": None}, "webhook": {"generation": 2}}, 3) == {"secret": second}

    assert set(outcomes) == {"here"}
    assert len(routers) == 4
    assert secret(dev, names.WEBHOOK_SECRET)["tls.key"] != certificate["tls.key"]
    wait_for(lambda: webhook_refuses(dev), "the webhook, with its new certificate")
