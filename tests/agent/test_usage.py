"""What an agent reports of its worker's demand for the processors."""

import asyncio
import os
import random
import signal
import subprocess
import sys

import pytest

from fissile.agent import usage
from fissile.agent.usage import Meter, PodMeter, Sample, quotas
from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.server import Server
from fissile.protocol.agent_client import RemoteAgent
from tests.harness.install import require
from tests.support.agents import KEYS, behind_sidecar, running_agent
from tests.support.proxy import make_request
from tests.support.waiting import eventually

HOST = "127.0.0.1"
SPIN = "import time\nwhile time.process_time() < 0.1: pass"


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([(1, {"1": (1, 2)})], 3),
        ([(1, {"1": (1, 2)}), (1, {})], 3),  # a thread ended
        ([(1, {"1": (1, 0)}), (5, {"1": (1, 0)})], 5),  # a child came and went unseen
        ([(3, {"1": (1, 0), "2": (2, 1)}), (4, {"1": (1, 0)})], 5),  # one that was seen counts once
        ([(3, {"2": (3, 0)}), (4, {"2": (1, 0)})], 4),  # an id was used again
        ([(5, {}), (2, {})], 5),  # a stranger reaped it
    ],
)
def test_samples_add_up(samples, expected):
    meter = Meter()
    assert [meter.add(Sample(*sample)) for sample in samples][-1] == expected


def test_a_pods_agent_counts_only_beside_its_runtimes_work():
    meter = PodMeter()
    assert [meter.add(*totals) for totals in [(0, 9), (2, 11), (2, 15), (4, 99)]] == [0, 4, 4, 9]


def test_the_figure_never_falls():
    rng, meter = random.Random(1), Meter()
    threads = ({str(rng.randrange(5)): (rng.random(), rng.random()) for _ in range(3)} for _ in range(500))
    figures = [meter.add(Sample(rng.random() * 100, each)) for each in threads]
    assert figures == sorted(figures)


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "50000 100000"}, [0.5]),
        ("2:cpu,cpuacct:/docker/x\n1:memory:/", {"cpu/cpu.cfs_quota_us": "2000", "cpu/cpu.cfs_period_us": "1000"}, [2]),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, []),
    ],
)
def test_quotas_are_found_in_both_versions_of_cgroups(tmp_path, memberships, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert quotas(memberships, tmp_path) == expected


@pytest.mark.parametrize("has_proc", [True, False])
@pytest.mark.parametrize(
    "script", ['"$0" -Sc "$1"; read x', '"$0" -Sc "$1\ninput()"; read x'], ids=["reaped child", "living child"]
)
async def test_a_workers_children_count_and_strangers_do_not(tmp_path, monkeypatch, script, has_proc):
    if not has_proc:
        monkeypatch.setattr(usage, "_process_table", lambda: None)
    command = ["sh", "-c", script, sys.executable, SPIN]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as busy,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle,
    ):

        async def find_pid():
            return busy.pid

        async def has_run():
            return (await agent.usage())["runnable_seconds"] >= 0.08

        with running_agent(tmp_path, find_pid=find_pid) as agent:
            try:
                await eventually(has_run)
            finally:
                os.killpg(busy.pid, signal.SIGKILL)
        assert usage.sample_tree(idle.pid).cpu < 0.08


async def test_an_agent_that_cannot_see_its_runtime_reports_the_machine_and_an_old_one_nothing(tmp_path):
    with running_agent(tmp_path) as agent:
        async with behind_sidecar(agent, tmp_path / "keys") as (sidecar, _):
            remote = RemoteAgent(agent.name, f"{HOST}:{await sidecar.server.listen(HOST, 0)}", KEYS)
            reported = await remote.usage()
            assert (reported["cores"], set(reported)) == (os.cpu_count(), {"cores", "machine_runnable"})
            object.__setattr__(sidecar._control, "paths", ())
            assert await remote.usage() is None


@pytest.mark.full
@pytest.mark.parametrize("command", ["", "while :; do :; done"], ids=["a held interpreter", "a command"])
async def test_a_pods_agent_measures_a_container_that_cannot_answer(tmp_path, command):
    require("bwrap")
    container = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    with (
        Server([*container, *BUILTINS["python"].server_command()]) as server,
        running_agent(tmp_path, socket_dir=server.folder) as agent,
    ):
        await agent.ready()
        idle = (await agent.usage())["runnable_seconds"]
        request = make_request("import re; re.match('(a+)+b', 'a' * 99)", command=command)
        loading = asyncio.create_task(agent.specialize(request))

        async def has_run():
            return (await agent.usage())["runnable_seconds"] > idle + 0.3

        await eventually(has_run)
        assert not loading.done()
        assert len(usage.sample_container(agent._gauge._proc).threads) < 10
        loading.cancel()
