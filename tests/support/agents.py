"""Agents for tests, reached in process or through a sidecar's port."""

import contextlib
import math

from fissile.agent.core import Agent
from fissile.agent.layout import Layout
from fissile.agent.sidecar import Sidecar
from fissile.auth.authenticator import RequestAuthenticator, mounted_keys
from fissile.auth.keys import Keyring
from fissile.protocol.worker_client import AuthHeaderCache, RemoteWorker

KEYS = Keyring(b"master").of("agent").scoped("team")


def make_layout(folder, **settings):
    code = folder / "userfunc"
    return Layout(
        code_dir=code, runtime_code_dir=code, secrets_dir=folder / "secrets", configs_dir=folder / "configs", **settings
    )


@contextlib.contextmanager
def running_agent(folder, name="worker-1", **settings):
    folder.mkdir(exist_ok=True)
    agent = Agent(name, make_layout(folder, **settings))
    try:
        yield agent
    finally:
        agent.runtime_ended("the test is over")


@contextlib.asynccontextmanager
async def behind_sidecar(agent, key_dir):
    """Yields the sidecar and a link to it."""
    key_dir.mkdir(exist_ok=True)
    (key_dir / "key").write_bytes(KEYS.current)
    sidecar = Sidecar(agent, RequestAuthenticator(agent.name, mounted_keys(key_dir)), ready_when_loaded=False)
    port = await sidecar.server.listen("127.0.0.1", 0)
    try:
        yield sidecar, RemoteWorker(agent.name, f"127.0.0.1:{port}", KEYS)
    finally:
        sidecar.server.close()


async def multiplex(link, worker="worker-1"):
    """Opens a link's multiplexed connection now. It then takes each call that it can, however slow the machine is."""
    await link.pool.open_tunnel(AuthHeaderCache(worker, KEYS).header("any"))
    link.pool.quiet_seconds = math.inf
    assert link.pool.tunnel.is_open


async def load_of(agent, index=0):
    return (await agent.state())["loads"][index]


async def phase_is(agent, phase):
    return (await load_of(agent))["phase"] == phase
