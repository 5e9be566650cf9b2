"""An api node, a load balancer and two runners on loopback, with TLS between them. The tests run in order."""

import os
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fissile.base.errors import UserError
from fissile.model import names
from fissile.model.kinds import FUNCTION, PACKAGE, POD, SECRET
from tests.support import nodes
from tests.support.certificates import write_pair
from tests.support.nodes import MIB
from tests.support.waiting import wait_for

WORKERS_EACH = 2
RESERVED = "fissile_runner_memory_reserved_bytes"
# With `?gate=PORT`, it answers once the test closes the connection that it makes there.
WHERE = """
import os, socket, uuid
from flask import request
ME = uuid.uuid4().hex
def main():
    if port := request.args.get("gate"):
        socket.create_connection(("127.0.0.1", int(port))).recv(1)
    return {"worker": ME, "word": os.environ.get("WORD"), "bytes": len(request.get_data()), "all": dict(os.environ)}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    write_pair(folder)
    variables = {
        "FISSILE_NODE_SECRET": nodes.SECRET,
        "FN_NODE_CERT": str(folder / "tls.crt"),
        "FN_NODE_CERT_KEY": str(folder / "tls.key"),
        "FN_NODE_CERT_AUTHORITY": str(folder / "tls.crt"),
        "FN_MAX_TOTAL_MEMORY_BYTES": str(WORKERS_EACH * 128 * MIB),
    }
    with nodes.on_loopback(folder, variables, runners=2) as site:
        yield site


@pytest.fixture
def gate():
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(8) as threads:
        server.settimeout(60)
        held = []

        def hold(lb, path):
            """Returns once the function has the call."""
            reply = threads.submit(lb.call, f"{path}?gate={server.getsockname()[1]}")
            held.append(server.accept()[0])
            return reply

        def release():
            for connection in held:
                connection.close()

        yield SimpleNamespace(hold=hold, release=release, threads=threads)
        release()


def starts(runner, function):
    return runner.figure(f'fission_function_cold_starts_total{{function_name="{function}"')


def test_a_function_stays_on_its_warm_runner_until_that_is_full_and_then_spills_over(site, gate):
    path = site.api.function("spill", WHERE)
    assert len({site.lb.call(path).json()["worker"] for _ in range(5)}) == 1
    replies = [gate.hold(site.lb, path) for _ in range(WORKERS_EACH)]
    assert sorted(starts(runner, "spill") for runner in site.runners) == [0, WORKERS_EACH]
    replies += [gate.hold(site.lb, path) for _ in range(WORKERS_EACH)]
    replies.append(gate.threads.submit(site.lb.call, path))
    wait_for(lambda: site.lb.figure("http_requests_in_flight") == 5 or replies[-1].done(), "the fifth call")
    assert [runner.figure(RESERVED) for runner in site.runners] == [WORKERS_EACH * 128 * MIB] * 2
    gate.release()
    assert len({reply.result().json()["worker"] for reply in replies}) == 2 * WORKERS_EACH


def test_idle_workers_are_evicted_to_make_room(site):
    path = site.api.function("large", WHERE, resources={"limits": {"memory": "200Mi"}})
    assert site.lb.call(path, "POST", bytes(3 * MIB)).json()["bytes"] == 3 * MIB
    assert sum(runner.figure("fissile_runner_evictions_total") for runner in site.runners) >= 1
    assert max(runner.figure(RESERVED) for runner in site.runners) <= WORKERS_EACH * 128 * MIB


@pytest.mark.parametrize("newcomer", ["function", "revision"])
def test_a_runner_with_one_busy_worker_of_each_function_gives_one_up(site, gate, newcomer):
    def evictions():
        return sum(runner.figure("fissile_runner_evictions_total") for runner in site.runners)

    busy = [f"{newcomer}-{number}" for number in range(WORKERS_EACH)]
    paths = [site.api.function(name, WHERE, concurrency=1) for name in busy]
    replies = [gate.hold(site.lb, path) for path in paths for _ in site.runners]
    before, name = evictions(), busy[0] if newcomer == "revision" else "newcomer"
    deployed = gate.threads.submit(site.api.function, name, "def main(): return 'new'")
    wait_for(lambda: evictions() > before, "a busy worker to be chosen")
    gate.release()
    assert [reply.result().status for reply in replies] == [200] * len(replies)
    path = deployed.result()
    wait_for(lambda: site.lb.call(path).text == "new", "the new code")


def test_a_function_that_fits_no_runner_is_told_so(site):
    with pytest.raises(UserError, match="needs 1024 MiB, and this runner has 256 MiB"):
        site.api.function("huge", WHERE, resources={"limits": {"memory": "1Gi"}})
    assert site.lb.call("/huge").status == 503


def test_broken_code_fails_its_trial_and_new_secret_values_reach_the_runner(site):
    api, word = site.api, [{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "word", "key": "it"}}}]
    api.apply(SECRET.manifest("default", "word", data={"it": "b25l"}))
    path = api.function("rolls", WHERE)
    api.api.update(FUNCTION, "default", "rolls", lambda live: live["spec"].update(env=word))
    wait_for(lambda: site.lb.call(path).json()["word"] == "one", "the Secret's value")
    api.apply(SECRET.manifest("default", "word", data={"it": "dHdv"}))
    wait_for(lambda: site.lb.call(path).json()["word"] == "two", "its new value")
    with pytest.raises(UserError, match="ZeroDivisionError"):
        api.function("rolls", "1 / 0")
    reply = site.lb.call(path)
    assert reply.json()["word"] == "two"
    assert nodes.SECRET not in reply.text


def test_the_cli_reads_workers_and_their_logs_through_the_balancer(site):
    path = site.api.function("talks", "def main(): print('a line of its own', flush=True); return 'said'")
    assert site.lb.call(path).text == "said"
    (pod,) = wait_for(lambda: site.api.api.list(POD, "default", {names.FUNCTION_NAME: "talks"}), "its worker")
    assert "a line of its own" in site.api.cli("fn", "log", "--name", "talks").stdout
    with site.api.api.open("GET", f"{POD.path('default', pod['metadata']['name'])}/log?follow=true&tailLines=0") as log:
        site.lb.call(path)
        assert log.readline().startswith(b"a line of its own")


def test_the_api_node_takes_no_call_and_a_runner_takes_none_from_a_stranger(site):
    trusting = ssl.create_default_context(cafile=site.folder / "tls.crt")
    trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
    token = site.api.home.token.read_text()

    def status(port, head):
        with trusting.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1") as peer:
            peer.sendall(f"{head}\r\nHost: node\r\n\r\n".encode())
            return int(peer.recv(4096).split()[1])

    assert status(site.api_port, "GET / HTTP/1.1") == 200
    assert status(site.api_port, f"GET /rolls HTTP/1.1\r\nAuthorization: Bearer {token}") == 404
    assert status(site.runner_port, "GET /rolls HTTP/1.1") == 401
    assert status(site.runner_port, "POST /v1/watch HTTP/1.1\r\nFissile-Agent: order 00 9999999999.00") == 401
    assert status(site.runner_port, "GET / HTTP/1.1\r\nFissile-Agent: call a b 9999999999.00") == 410
    assert status(site.api_port, "GET /version HTTP/1.1") == 200
    for url in (site.lb.url, site.runners[0].metrics_url):
        assert nodes.get(url, "/version").json().keys() == {"version"}


def test_stored_code_starts_without_the_api_node_and_a_backup_brings_that_back(site, gate, tmp_path):
    api, lb = site.api, site.lb
    (project := tmp_path / "stored").mkdir()
    (project / "main.py").write_text(WHERE)
    (project / "ballast").write_bytes(os.urandom(400_000))
    path = api.deploy(project)
    assert all(
        each.spec.deployment.url
        for each in map(PACKAGE.parse, api.api.list(PACKAGE, "default"))
        if "stored" in each.metadata.name
    )
    assert "1 archives" in api.cli("backup", tmp_path / "saved.tar").stderr
    api.function("later", WHERE)
    api.stop(signal.SIGKILL)

    replies = [gate.hold(lb, path) for _ in range(WORKERS_EACH)]
    gate.release()
    assert len({reply.result().json()["worker"] for reply in replies}) == WORKERS_EACH

    api.cli("restore", "--force", tmp_path / "saved.tar")
    api.start()
    wait_for(lambda: lb.call("/later").status == 404, "the load balancer to go back to the backup")
    assert lb.call(path).status == 200
    assert lb.call(api.function("afterwards", WHERE)).status == 200


def test_a_runner_that_is_stopped_finishes_its_calls_while_another_takes_over(site, gate):
    path = site.api.function("drains", WHERE)
    reply = gate.hold(site.lb, path)
    (leaving,) = [runner for runner in site.runners if starts(runner, "drains")]
    leaving.process.terminate()
    wait_for(lambda: site.lb.figure("fissile_runner_up") == 1, "the runner to be out")
    other = site.lb.call(path).json()["worker"]
    gate.release()
    assert reply.result().json()["worker"] != other
    assert leaving.process.wait(60) == 0
