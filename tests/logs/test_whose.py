"""A function's log holds all that its own workers printed, and nothing of a namesake's."""

import os
import signal
import subprocess
from types import SimpleNamespace

import pytest

from fissile.client.inspect import logs
from fissile.model import names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, POD
from fissile.testing.node import PROGRAM
from fissile.workers.local.workers import LocalWorkers
from tests.router.test_with_executor import deploy, site  # noqa: F401
from tests.support import nodes
from tests.support.waiting import eventually, wait_for

DIES = """
import os
from flask import request
def main():
    print("said", request.args["word"], flush=True)
    os._exit(1)
"""
SAYS = "def main():\n    print({!r}, flush=True)\n    return 'said'"


def printed(node, function):
    path = f"/fissile/v1/namespaces/default/functions/{function}/logs"
    return "".join(text for _, text in node.api.request("GET", path)["workers"])


def check_first_calls(node, call):
    """The first goes to the worker of the trial, and each of the others to one that has just been given the code."""
    path = node.function("dies", DIES)
    for word in range(4):
        assert wait_for(lambda word=word: (status := call(f"{path}?word={word}").status) != 404 and status) == 502
    wait_for(lambda: printed(node, "dies").count("said") == 4, "the lines of all four", 10)


def check_namesakes(node, call, name, **options):
    for word in ("earlier", "later"):
        path = node.function(name, SAYS.format(word), **options)
        wait_for(lambda path=path: call(path).status == 200, "its route")
        log = wait_for(lambda word=word: word in (log := printed(node, name)) and log, "its line")
        node.api.delete(FUNCTION, "default", name)
        wait_for(lambda: not node.read(FUNCTION, name), "it to go")
    assert "earlier" not in log


def test_a_worker_that_dies_in_its_first_call_leaves_its_log(node):
    check_first_calls(node, node.call)


def test_a_recreated_function_shows_nothing_of_its_namesake(node):
    check_namesakes(node, node.call, "again")


def test_no_other_user_reads_the_logs(node):
    assert not node.home.logs.stat().st_mode & 0o077


@pytest.mark.long
def test_a_shared_worker_shows_nothing_of_a_namesake_either(node):
    node.cli("env", "create", "--name", "many", "--image", "builtin:python", "--poolsize", "1")
    node.api.patch(ENVIRONMENT, "default", "many", {"spec": {"allowedFunctionsPerContainer": "infinite"}})
    node.function("stays", SAYS.format(""), env="many")
    check_namesakes(node, node.call, "sharing", env="many")


@pytest.mark.long
def test_following_misses_no_worker_however_briefly_it_lives(node, tmp_path):
    path = node.function("brief", "print('loaded', flush=True)" + DIES)
    command = [*PROGRAM, "fn", "log", "--name", "brief", "-f"]
    with (out := tmp_path / "out").open("w") as file, subprocess.Popen(command, stdout=file, env=node.variables) as cli:
        try:
            wait_for(out.read_text, "it to follow")
            for word in range(4):
                node.call(f"{path}?word={word}")
            wait_for(lambda: out.read_text().count("said") == 4, "each line once", 10)
        finally:
            cli.kill()


@pytest.mark.long
def test_on_a_runner(tmp_path):
    with nodes.on_loopback(tmp_path, {"FISSILE_NODE_SECRET": nodes.SECRET}, runners=1) as platform:
        check_namesakes(platform.api, platform.lb.call, "again")
        check_first_calls(platform.api, platform.lb.call)


async def test_a_worker_that_ends_at_once_gets_the_labels_by_which_a_collector_finds_it(site, monkeypatch):  # noqa: F811
    stopped_with, agent, stop = [], LocalWorkers.agent, LocalWorkers.stop

    def dying(workers, worker):
        control = agent(workers, worker)

        async def specialize(order):
            await control.specialize(order)
            control.runtime_ended("it died")

        return SimpleNamespace(specialize=specialize, state=control.state, retire=control.retire)

    async def noting(workers, worker):
        stopped_with.append(workers.labels_of(worker).get(names.FUNCTION_NAME))
        await stop(workers, worker)

    monkeypatch.setattr("fissile.services.executor.instances.CLAIM_AFTER_SECONDS", 600)
    monkeypatch.setattr(LocalWorkers, "agent", dying)
    monkeypatch.setattr(LocalWorkers, "stop", noting)
    await deploy(site)
    assert (await eventually(lambda: stopped_with, "it to be stopped"))[0] == "hello"


def test_of_a_clusters_pods_only_the_functions_own_are_read_and_a_crashed_container_too():
    def pod(name, uid, restarts):
        raw = POD.manifest("default", name, {"labels": {names.FUNCTION_UID: uid}}, spec={"containers": [{"name": "c"}]})
        return raw | {"status": {"containerStatuses": [{"restartCount": restarts}]}}

    class Reply(SimpleNamespace):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    def open_log(_, path):
        text = b"before\n" if "previous=true" in path else b"since\n" if "sinceTime=2020" in path else b"now\n"
        return Reply(status=200, read=lambda: text)

    api = SimpleNamespace(
        target=SimpleNamespace(is_cluster=True),
        list=lambda *_: [pod("namesake", "old", 0), pod("crashed", "new", 1), pod("shared", names.SHARED, 0)],
        find=lambda *_: {"metadata": {"uid": "new", "creationTimestamp": "2020-01-01T00:00:00Z"}},
        open=open_log,
    )
    found = logs.recent(api, "default", "hello", 10)
    assert found == {"crashed": "before\nnow\n", "shared": "since\n"}


@pytest.mark.long
@pytest.mark.parametrize("kind", ["api", "pure-runner"])
def test_a_node_prunes_its_logs_as_it_starts(tmp_path, kind):
    (folder := tmp_path / "home/logs/workers/default").mkdir(parents=True)
    for age in range(2001):
        (folder / f"{age}.log").touch()
        os.utime(folder / f"{age}.log", (age, age))
    ports = {"FN_PORT": "0", "FN_GRPC_PORT": "0", "FN_PUBLIC_LB_URL": "http://127.0.0.1:1"}
    started = nodes.Member(tmp_path / "home", ports | {"FN_NODE_TYPE": kind, "FISSILE_NODE_SECRET": nodes.SECRET})
    try:
        started.launch().ready()
        wait_for(lambda: not (folder / "0.log").exists(), "the oldest to go", 10)
    finally:
        started.stop(signal.SIGTERM)
    assert (folder / "1.log").exists()
