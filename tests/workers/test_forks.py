"""Forked workers, which must be what workers that start their own server are."""

import asyncio
import base64
import os
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fissile.workers.local import forks
from fissile.workers.local.launch_spec import launch_spec_for
from fissile.workers.local.logfiles import function_logs
from fissile.workers.local.sandbox import bubblewrap
from fissile.workers.local.sandbox.mounts import Mounts
from tests.harness import install
from tests.support.waiting import eventually
from tests.support.workers import PYTHON, local_site
from tests.workers.node import DAEMON, is_alive, start_bare_node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

MODES = ["plain", pytest.param("sandbox", marks=pytest.mark.full)]
LIMITED = replace(
    PYTHON, resources={"limits": {"cpu": "1", "memory": "200Mi"}}, container={"env": [{"name": "A", "value": "b"}]}
)
VALUE = {"key": base64.b64encode(b"value").decode()}
STATUS = "dict(line.split(':', 1) for line in Path('/proc/self/status').read_text().splitlines())"
ALIKE = [
    "sorted(os.environ), os.environ['A'], sys.argv, sys.path[:-1], sys.flags",
    "os.getcwd() == os.environ['HOME'] == os.environ['PWD'], len(os.sched_getaffinity(0))",
    "os.getpgrp() == os.getpid(), os.getuid(), os.getgroups(), os.umask(0o22)",
    f"[v for k, v in {STATUS}.items() if k[:4] in ('CapP', 'CapE', 'CapI', 'CapA', 'SigI', 'SigC', 'NoNe', 'Secc')]",
    "sorted(os.path.realpath(f'/proc/self/fd/{n}').split('/')[-1].split(':')[0] for n in os.listdir('/proc/self/fd'))",
    "subprocess.run(['sh', '-c', 'exit 3']).returncode, len(os.openpty())",
    "Path(os.environ['FISSILE_SECRETS_DIR'], 'default/s/key').read_text()",
]
ALIKE_IN_A_SANDBOX = [
    "dict(os.environ) | {'FISSILE_WORKER_DIR': ''}, __file__, os.getpid(), os.getppid()",
    "[sorted(os.listdir(at)) for at in ('/', '/tmp', '/userfunc', '/run', '/dev', '/dev/pts')]",
    "len(os.listdir('/run/fissile'))",
    "sorted(name for name in os.listdir('/proc') if name.isdigit()), sorted(os.listdir('/proc/1/root/userfunc'))",
    "[line for line in open('/proc/1/status') if line.startswith(('CapPrm', 'CapEff'))]",
    "[os.statvfs(at).f_flag for at in ('/', '/tmp', '/userfunc', '/secrets', '/configs', '/dev/shm', '/proc/sys')]",
    "os.statvfs('/dev/shm').f_blocks, os.access('/proc/sys/kernel/hostname', os.W_OK)",
]
RANDOM = "[(m := __import__)('random').random(), str(m('uuid').uuid4()), m('ssl').RAND_bytes(16).hex()]"


@pytest.fixture(params=MODES)
def mode(request):
    if request.param == "sandbox":
        install.require("bwrap")
    return request.param


def local(site, worker):
    return site.workers._workers[worker.key]


async def forked(site, group, **changes):
    worker = await site.serving(group, **changes)
    assert local(site, worker).is_forked
    return worker


async def test_a_fork_is_like_any_other_worker_and_shares_nothing_with_its_siblings(mode):
    with tempfile.TemporaryDirectory(dir="/tmp") as home, tempfile.NamedTemporaryFile(dir="/tmp") as mounted:
        async with local_site(Path(home), sandbox=mode == "sandbox", mounts=Mounts((Path(mounted.name),))) as site:
            group = site.group(template=LIMITED, forked=True)
            ordinary, sibling = await asyncio.gather(
                site.serving(site.group(template=LIMITED), secrets={"s": VALUE}),
                forked(site, group, secrets={"t": VALUE}),
            )
            places = "['.', os.path.dirname(__file__)]" + (" + ['/dev/shm']" if mode == "sandbox" else "")
            assert await site.evaluate(sibling, f"min(Path(at, 'theirs').write_text('x') for at in {places})") == 1
            fork = await forked(site, group, secrets={"s": VALUE})

            for expression in ALIKE + (ALIKE_IN_A_SANDBOX if mode == "sandbox" else []):
                expected = await site.evaluate(ordinary, expression)
                assert not str(expected).endswith("Error"), expression
                assert await site.evaluate(fork, expression) == expected, expression
            assert not await site.evaluate(fork, f"any(Path(at, 'theirs').exists() for at in {places})")
            assert await site.evaluate(fork, "os.listdir(os.environ['FISSILE_SECRETS_DIR'] + '/default')") == ["s"]
            assert len({value for each in (sibling, fork) for value in await site.evaluate(each, RANDOM)}) == 6
            if mode == "sandbox":
                namespaces = "[os.readlink(f'/proc/self/ns/{kind}') for kind in ('mnt', 'pid', 'ipc')]"
                assert len({name for each in (sibling, fork) for name in await site.evaluate(each, namespaces)}) == 6

            await site.evaluate(fork, "print('from the fork')")
            logs = [local(site, each).log for each in (fork, sibling)]
            await eventually(lambda: "from the fork" in logs[0].tail(5), "the line")
            assert "from the fork" not in logs[1].tail(5)
            assert logs[0].path in function_logs(Path(home), "default", "hello")


async def test_a_fork_ends_alone_with_its_cause_and_the_last_takes_the_fork_server(tmp_path, mode, monkeypatch):
    monkeypatch.setattr(forks, "LINGER_SECONDS", 0.05)
    async with local_site(tmp_path, sandbox=mode == "sandbox") as site:
        group = site.group(template=LIMITED, forked=True)
        survivor = await forked(site, group)
        for expression, cause in {
            "os._exit(7)": "exited with code 7",
            "os.killpg(0, 9)": "was ended by SIGKILL",
            "(b'x' * (300 << 20), time.sleep(100))": "ran out of memory",
        }.items():
            worker = await forked(site, group)
            await site.evaluate(worker, DAEMON)
            tree = psutil.Process(local(site, worker).process.pid).children(recursive=True)
            assert (await site.call(worker, expression))[0] == 502
            assert cause in await site.until(lambda worker=worker: site.latest(worker).error)
            await site.until(lambda tree=tree: not any(is_alive(each.pid) for each in tree), "its processes to go")

        await site.evaluate(survivor, "bool(__import__('atexit').register(print, 'in good order'))")
        log, (parent,) = local(site, survivor).log, site.workers.parent_pids().values()
        await site.workers.remove(group.namespace, group.name)
        await site.workers.stop(survivor)
        await site.until(lambda: not site.workers.parent_pids(), "the fork server to go")
        assert "in good order" in log.tail(5)
        assert not is_alive(parent)
        assert [*(tmp_path / "workers").iterdir(), *(tmp_path / "sockets").iterdir()] == []


async def test_a_fork_server_that_is_killed_is_replaced(tmp_path, mode):
    async with local_site(tmp_path, sandbox=mode == "sandbox") as site:
        group = site.group(forked=True)
        await forked(site, group)
        await site.workers.remove(group.namespace, group.name)
        (parent,) = site.workers.parent_pids().values()
        os.killpg(parent, signal.SIGKILL)
        await site.until(lambda: site.workers.forking(group) == "cold", "the node to notice")
        assert await site.evaluate(await forked(site, group), "1 + 1") == 2


@pytest.mark.full
async def test_where_forking_fails_workers_start_their_own_servers(tmp_path, monkeypatch, caplog):
    install.require("bwrap")
    monkeypatch.setattr("fissile.workers.local.host.FOR_FORK_SERVER", bubblewrap.FOR_FORK_SERVER[:1])  # no capability
    async with local_site(tmp_path) as site:
        group = site.group(forked=True)
        worker = await site.serving(group)
        assert not local(site, worker).is_forked
        assert await site.evaluate(worker, "__file__") == "/userfunc/deployarchive"
        assert site.workers.forking(group) == "never"
        assert [record.error for record in caplog.records] == ["clone3: Operation not permitted"]


def test_no_fork_outlives_a_node_that_is_killed(tmp_path, mode):
    with start_bare_node(tmp_path, f"forked {mode}") as (node, daemon):
        processes = [each.pid for each in psutil.Process(node.pid).children(recursive=True)]
        node.kill()
        # Without a sandbox, one that has left the group is ended by the node's next start.
        escaped = [daemon] if mode == "plain" else []
        try:
            assert len(processes) >= 5
            asyncio.run(eventually(lambda: list(filter(is_alive, processes)) == escaped, "the processes to go"))
        finally:
            for pid in escaped:
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"image": "builtin:python-3.12"}, True),
        ({"variables": ({"name": "DATABASE_URL", "value": "x"},)}, True),
        ({"image": "builtin:node"}, False),
        ({"image": "example.com/own/python"}, False),
        ({"variables": ({"name": "PYTHONHASHSEED", "value": "0"},)}, False),
        ({"container": {"env": [{"name": "LD_PRELOAD", "value": "x"}]}}, False),
        ({"container": {"envFrom": [{"configMapRef": {"name": "c"}}]}}, False),
    ],
)
def test_only_pythons_that_start_alike_are_forked(changes, expected):
    assert forks.is_forkable(launch_spec_for(replace(PYTHON, **changes), can_pin_cores=True)) is expected
