"""Async calls through crashes and outages, with real nodes and a real PostgreSQL."""

import signal
from contextlib import suppress

import psutil
import pytest

from fissile.client.invocations import Refused
from fissile.testing.node import Node
from tests.invocations.jobs import ASYNC, Jobs, held, job, with_settings
from tests.invocations.numbered import ECHO, Numbered
from tests.support import nodes
from tests.support.site import Site
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def jobs_on(api, *routers):
    site = Site(api, routers)
    return Jobs(site, site.environment())


def kill_workers(node_pid):
    for process in psutil.Process(node_pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.long
def test_every_call_gets_its_result_through_kills_of_the_node_and_its_workers(start_node):
    node = start_node()
    calls = Numbered(lambda: node.url, jobs_on(node.api, node.url).deploy(ECHO, requestsPerPod=10))
    with calls.sending():
        for count, how in ((1500, signal.SIGKILL), (4500, signal.SIGTERM), (7500, signal.SIGKILL)):
            calls.reach(count)
            node.stop(how)
            node.start()
            calls.reach(count + 1500)
            kill_workers(node.process.pid)
    calls.check()


def test_every_call_gets_its_result_through_kills_of_a_dispatcher_and_of_postgres(postgres, tmp_path):
    variables = with_settings(postgresUrlFile=str(postgres.url_file()), leaseSeconds=3)
    with nodes.on_loopback(tmp_path, variables, runners=1) as platform:
        lb, (runner,) = platform.lb, platform.runners
        calls = Numbered(lambda: lb.url, jobs_on(platform.api.api, lb.url).deploy(ECHO, requestsPerPod=10))
        with calls.sending():
            for count, victim in ((1500, lb), (3000, runner), (7500, lb)):
                calls.reach(count)
                victim.stop(signal.SIGKILL)
                victim.launch().ready()
            for count, how in ((8000, signal.SIGQUIT), (9000, signal.SIGINT)):
                calls.reach(count)
                postgres.stop(how)
                postgres.start()
        calls.check()


def test_a_call_that_lasts_three_leases_runs_once_beside_another_dispatcher(postgres, start_node):
    """The second node has no such function, so a call that it took would fail."""
    variables = with_settings(postgresUrlFile=str(postgres.url_file()), leaseSeconds=2)
    node, _other = start_node(variables=variables), start_node(variables=variables)
    jobs = jobs_on(node.api, node.url)
    call = jobs.accept(jobs.deploy(), job("time.sleep(7)\nreturn sdk.state.increment('runs')"))
    assert (call.value(), call.status()["attempts"]) == (1, 1)


def test_with_the_database_down_async_calls_get_503_and_the_rest_go_on(postgres, start_node):
    node = start_node(variables=with_settings(postgresUrlFile=str(postgres.url_file()), leaseSeconds=2))
    jobs = jobs_on(node.api, node.url)
    name = jobs.deploy()
    with jobs.site.gate() as gate:
        call = jobs.accept(name, held(gate))
        gate.wait_for(1)
        postgres.stop(signal.SIGQUIT)
        try:
            refused = jobs.post(name, headers=ASYNC)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert jobs.run(name, "return 'served'") == "served"
            assert jobs.post(name, job("raise KeyError('meanwhile')")).status_code == 500
            with pytest.raises(Refused, match="PostgreSQL"):
                jobs.history(name)
            assert "PostgreSQL" in node.cli("check", check=False).stdout
            gate.release()
        finally:
            postgres.start()
    assert (call.value(), call.status()["attempts"]) == ("let go", 1)
    wait_for(lambda: [one.error for one in jobs.failures(name)] == ["KeyError: 'meanwhile'"])


@pytest.mark.parametrize("engines", ["sqlite sqlite", "sqlite postgres", "postgres postgres"])
def test_a_backup_restores_waiting_calls_results_state_and_statistics(start_node, postgres, tmp_path, engines):
    before, after = (
        with_settings(postgresUrlFile=str(postgres.url_file()) if engine == "postgres" else "", leaseSeconds=2)
        for engine in engines.split()
    )
    node = start_node(variables=before)
    jobs = jobs_on(node.api, node.url)
    name = jobs.deploy()
    done = jobs.accept(name, job("sdk.state.set('kept', 1)\nreturn 'x' * 100_000"))
    done.value()
    with jobs.site.gate() as gate:
        # Its first attempt waits at the gate, and the restored node's finds it closed.
        code = (
            f"if attempt == 1:\n    socket.create_connection({gate.address}).sendall(bytes(32))\n    time.sleep(60)\n"
        )
        waiting = jobs.accept(name, job(code + "return [len(padding), sdk.state.get('kept')]", padding="y" * 100_000))
        wait_for(lambda: waiting.status()["state"] == "running" and jobs.api.statistics(0, name))
        node.cli("backup", tmp_path / "saved.tar")
        node.stop(signal.SIGKILL)
    Node(tmp_path / "other", after).cli("restore", tmp_path / "saved.tar")
    again = Node(tmp_path / "third", after).cli("restore", tmp_path / "saved.tar", check=False)
    assert ("has data already" in again.stderr) == engines.endswith("postgres")
    with Node(tmp_path / "other", after) as other:
        results = [other.cli("invocation", "result", one.id).stdout for one in (done, waiting)]
        assert results == ["x" * 100_000, "[100000,1]\n"]
        assert "Last week: 2 calls" in other.cli("fn", "describe", "--name", name).stdout
