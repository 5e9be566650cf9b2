"""One api node, two load balancers and three runners, each in a network namespace of its own, under load.

The namespaces hang on one bridge and have no route out. The tests run in order, each on what the last one left.
"""

import itertools
import json
import os
import re
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import pytest

from fissile.base.errors import UserError
from fissile.model.fn.objects import INVOKE_ENDPOINT
from tests.harness import install, network
from tests.harness.shell import run
from tests.support import nodes
from tests.support.libraries import vendor_fdk
from tests.support.node import Node
from tests.support.nodes import MIB, Member
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

HUB, LEDGER_PORT, GATE_PORT = "10.245.0.1", 7000, 7001
ADDRESSES = {
    "api": "10.245.0.2",
    **{f"lb{n}": f"10.245.0.1{n}" for n in (1, 2)},
    **{f"runner{n}": f"10.245.0.2{n}" for n in (1, 2, 3)},
}
WORKERS_EACH = 2
CALLERS_EACH = 2  # for each function at each load balancer: more in all than there are workers

# Each call tells the test that it runs, and so where. One named `hold...` lasts until the test lets it go.
WORK = f"""
import socket, time
def work(name):
    with socket.socket(type=socket.SOCK_DGRAM) as ledger:
        ledger.sendto(name, ({HUB!r}, {LEDGER_PORT}))
    if name.startswith(b"hold"):
        socket.create_connection(({HUB!r}, {GATE_PORT})).recv(1)
    time.sleep(0.1)
    return name.decode()
"""
FISSION_STYLE = WORK + "from flask import request\ndef main():\n    return work(request.get_data())\n"
FDK_STYLE = WORK + "def handler(ctx, data=None):\n    return work(data.getvalue())\n"
FUNC_YAML = """schema_version: 20180708
name: fdk
runtime: python
entrypoint: /python/bin/fdk /function/func.py handler
timeout: 120
triggers: [{name: fdk, type: http, source: /fdk}]
"""


def namespace(name):
    return f"fissile-nodes-{os.getpid()}-{name}"


def ip(where, words):
    run("ip", "-netns", namespace(where), *words.split())


def inside(name):
    return network.entered(namespace(name))


@contextmanager
def machines():
    with ExitStack() as stack:
        for name in ("hub", *ADDRESSES):
            run("ip", "netns", "add", namespace(name))
            stack.callback(run, "ip", "netns", "delete", namespace(name))
            ip(name, "link set lo up")
        ip("hub", "link add switch up type bridge")
        ip("hub", f"address add {HUB}/24 dev switch")
        for name, address in ADDRESSES.items():
            ip("hub", f"link add name {name} up master switch type veth peer name eth0 netns {namespace(name)}")
            ip(name, f"address add {address}/24 dev eth0")
            ip(name, "link set eth0 up")
        yield


def start_members(folder, stack):
    common = {"FISSILE_NODE_SECRET": nodes.SECRET, "FISSILE_HOST": "0.0.0.0"}
    runner = {"FN_NODE_TYPE": "pure-runner", "FN_MAX_TOTAL_MEMORY_BYTES": str(WORKERS_EACH * 128 * MIB)}
    balancer = {"FN_NODE_TYPE": "lb", "FN_RUNNER_API_URL": f"http://{ADDRESSES['api']}:8080"}
    balancer |= {"FISSILE_METRICS_PORT": "8081", "RESOLV_MULTI": "on"}
    runners = [address for name, address in ADDRESSES.items() if name.startswith("runner")]
    # One balancer is given a list, and the other one name for all.
    (hosts := folder / "hosts").write_text("".join(f"{address} runners\n" for address in runners))
    with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(hosts)]
    lists = {"lb1": ",".join(f"{address}:9190" for address in runners), "lb2": "runners"}
    members = {}
    for name, address in list(ADDRESSES.items())[1:]:
        own = balancer | {"FN_RUNNER_ADDRESSES": lists[name]} if name in lists else runner
        urls = f"http://{address}:8080", f"http://{address}:{8081 if name in lists else 8080}"
        members[name] = Member(folder / name, common | own, *urls, partial(inside, name), with_hosts * (name == "lb2"))
    stack.callback(nodes.stop_all, [member.launch() for member in members.values()])
    own = {"FN_NODE_TYPE": "api", "FN_PUBLIC_LB_URL": members["lb1"].url}
    api = Node(folder / "api", common | own, ["--api-port", "8080", "--host", ADDRESSES["api"]])
    with inside("api"):
        stack.enter_context(api)
    return api, {name: member.ready() for name, member in members.items()}


class Traffic:
    """Steady calls to every function at every balancer, and where each one ran."""

    def __init__(self, balancers, paths):
        self.ran, self.failed = [], {}
        self._targets = list(itertools.product(balancers, paths))
        self._answered, self._numbers, self._ending = Counter(), itertools.count(), threading.Event()

    @contextmanager
    def flowing(self):
        with socket.socket(type=socket.SOCK_DGRAM) as ledger, ThreadPoolExecutor(32) as threads:
            ledger.bind((HUB, LEDGER_PORT))
            ledger.settimeout(0.2)
            loops = [threads.submit(self._listen, ledger)]
            loops += [threads.submit(self._call, *target) for target in self._targets * CALLERS_EACH]
            try:
                yield self
            finally:
                self._ending.set()
            for loop in loops:
                loop.result()

    def goes_on(self, runners):
        """Waits until every caller's target has answered several times more, and these runners have all worked."""
        answered, ran = self._answered.copy(), len(self.ran)

        def has_gone_on():
            assert {ADDRESSES[name] for name in runners} <= {where for _, where in self.ran[ran:]}
            return all(self._answered[target] >= answered[target] + 3 * CALLERS_EACH for target in self._targets)

        wait_for(has_gone_on, "calls to be answered", 120)

    def check(self, lost=None):
        """None ran twice, and only calls on their way to the runner that was lost have failed."""
        assert max(Counter(name for name, _ in self.ran if name not in ("", "new")).values()) == 1
        failed = dict(self.failed)
        assert set(failed.values()) <= {502}
        assert {where for name, where in self.ran if name in failed} <= {ADDRESSES.get(lost)}
        # Each balancer may have had one call under way to each of its workers.
        assert len(failed) <= (2 * WORKERS_EACH if lost else 0)
        for name in failed:
            del self.failed[name]

    def _listen(self, ledger):
        while not self._ending.is_set():
            with suppress(TimeoutError):
                name, (where, _) = ledger.recvfrom(100)
                self.ran.append((name.decode(), where))

    def _call(self, balancer, path):
        while not self._ending.is_set() and (number := next(self._numbers)) < 50_000:
            try:
                reply = balancer.call(path, "POST", f"call-{number}".encode())
                verdict = (reply.status, reply.text) == (200, f"call-{number}") or reply.status
            except UserError as error:
                verdict = str(error)
            if verdict is True:
                self._answered[balancer, path] += 1
            else:
                self.failed[f"call-{number}"] = verdict


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    install.require("ip", "bwrap")
    folder = tmp_path_factory.mktemp("machines")
    project = vendor_fdk(folder / "fdk")
    (project / "func.py").write_text(FDK_STYLE)
    (project / "func.yaml").write_text(FUNC_YAML)
    with ExitStack() as stack:
        stack.enter_context(machines())
        stack.enter_context(inside("hub"))
        api, members = start_members(folder, stack)
        balancers = [members.pop("lb1"), members.pop("lb2")]
        wait_for(lambda: all(each.figure("fissile_runner_up") == 3 for each in balancers), "three runners", 60)
        api.cli("deploy", project, "--build=false")
        paths = [api.function("plain", FISSION_STYLE, functionTimeout=120), "/t/default/fdk"]
        for balancer, path in itertools.product(balancers, paths):
            wait_for(lambda at=balancer, path=path: at.call(path, "POST", b"first").text == "first", path, 60)
        traffic = stack.enter_context(Traffic(balancers, paths).flowing())
        yield SimpleNamespace(api=api, balancers=balancers, runners=members, traffic=traffic)


def test_all_runners_serve_both_styles_through_both_balancers(site):
    site.traffic.goes_on(site.runners)
    token = {"Authorization": f"Bearer {site.api.home.token.read_text()}"}
    v2 = partial(nodes.get, f"http://{ADDRESSES['api']}:8080/v2", headers=token)
    (app,) = v2("/apps").json()["items"]
    invoke = v2(f"/fns?app_id={app['id']}").json()["items"][0]["annotations"][INVOKE_ENDPOINT]
    assert invoke.startswith(f"{site.balancers[0].url}/invoke/")
    assert nodes.get(invoke, "", "POST", b"by-id").text == "by-id"
    site.traffic.check()


def test_an_update_finds_room_on_full_runners_and_reaches_both_balancers(site):
    site.api.function(
        "plain", FISSION_STYLE.replace("request.get_data()", "request.get_data() or b'new'"), functionTimeout=120
    )
    for balancer in site.balancers:
        wait_for(lambda at=balancer: at.call("/plain", "POST").text == "new", "the new revision", 60)
    site.traffic.goes_on(site.runners)
    site.traffic.check()


def test_killing_a_runner_fails_only_the_calls_that_it_held(site):
    with socket.create_server((HUB, GATE_PORT)) as gate, ThreadPoolExecutor(1) as thread:
        gate.settimeout(120)
        held = thread.submit(site.balancers[0].call, "/plain", "POST", b"hold")
        connection, (where, _) = gate.accept()
        (victim,) = [name for name in site.runners if ADDRESSES[name] == where]
        with connection:
            site.runners[victim].stop(signal.SIGKILL)
            assert held.result().status == 502
    site.traffic.goes_on(site.runners.keys() - {victim})
    site.traffic.check(lost=victim)

    site.runners[victim].launch().ready()
    site.traffic.goes_on(site.runners)
    site.traffic.check()


def test_killing_the_api_node_fails_no_call(site):
    site.api.stop(signal.SIGKILL)
    wait_for(lambda: any("no longer leading" in each.output() for each in site.balancers), "the lease to lapse", 60)
    site.traffic.goes_on(site.runners)
    site.traffic.check()


def test_a_partitioned_runner_is_dropped_within_five_seconds_and_comes_back(site):
    def dropped(balancer):
        entries = map(json.loads, re.findall(r"^\{.*\}$", balancer.output(), re.MULTILINE))
        ours = [each for each in entries if each.get("runner") == f"{ADDRESSES['runner2']}:9190"]
        times = [datetime.fromisoformat(each["time"]).timestamp() for each in ours if "is down" in each["message"]]
        return next((when for when in times if when > began), None)

    began = time.time()
    ip("hub", "link set runner2 nomaster")
    cut = time.time()
    for balancer in site.balancers:
        assert wait_for(partial(dropped, balancer), "the runner to be dropped") - cut < 5
        assert balancer.figure(f'fissile_runner_up{{runner="{ADDRESSES["runner2"]}') == 0
    wait_for(lambda: site.traffic.failed, "the calls that it held to be given up")
    site.traffic.goes_on(["runner1", "runner3"])

    ip("hub", "link set runner2 master switch")
    wait_for(lambda: all(each.figure("fissile_runner_up") == 3 for each in site.balancers), "it to come back")
    site.traffic.goes_on(site.runners)
    site.traffic.check(lost="runner2")
