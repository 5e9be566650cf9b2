"""Builds a pod's agent from its variables, which docs/internals/worker-protocol.md lists, and serves until SIGTERM."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path

import uvloop

from fissile.agent.core import Agent
from fissile.agent.layout import Layout
from fissile.agent.sidecar import Sidecar
from fissile.auth.authenticator import RequestAuthenticator, mounted_keys
from fissile.http.server.listener import Server
from fissile.protocol.agent import SHUTDOWN_SECONDS
from fissile.protocol.state import POD_PORT

REQUIRED = ("FISSILE_WORKER", "FISSILE_KEY_DIR", "FISSILE_STATE_DIR")


def layout_from(variables: Mapping[str, str]) -> Layout:
    root = Path(variables.get("FISSILE_FILES_ROOT", "/"))
    socket_dir, port = variables.get("FISSILE_SOCKET_DIR"), int(variables.get("FISSILE_UPSTREAM_PORT", "8888"))
    api_dir = socket_dir or variables.get("FISSILE_FDK_DIR")
    keys = mounted_keys(Path(variables.get("FISSILE_KEY_DIR", "")))
    return Layout(
        api_dir=Path(api_dir) if api_dir else None,
        state_port=POD_PORT,
        keys=lambda _namespace: keys(),
        code_dir=root / "userfunc",
        runtime_code_dir=root / "userfunc",
        secrets_dir=root / "secrets",
        configs_dir=root / "configs",
        socket_dir=Path(socket_dir) if socket_dir else None,
        fdk_dir=Path(variables["FISSILE_FDK_DIR"]) if "FISSILE_FDK_DIR" in variables else None,
        upstream_port=port or None,
        state_dir=Path(variables["FISSILE_STATE_DIR"]),
        is_other_user="FISSILE_OTHER_USER" in variables,
    )


def authenticator_from(variables: Mapping[str, str]) -> RequestAuthenticator:
    return RequestAuthenticator(variables["FISSILE_WORKER"], mounted_keys(Path(variables["FISSILE_KEY_DIR"])))


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def serve(variables: Mapping[str, str]) -> None:
    stop = stop_on_signal()
    agent = Agent(variables["FISSILE_WORKER"], layout_from(variables), lambda line: print(line, end="", flush=True))
    await agent.resume()
    sidecar = Sidecar(
        agent, authenticator_from(variables), ready_when_loaded=variables.get("FISSILE_READY_WHEN") == "loaded"
    )
    await listen(sidecar.server, variables)
    await sidecar.run(stop, float(variables.get("FISSILE_GRACE_SECONDS", "inf")) - SHUTDOWN_SECONDS)


async def listen(server: Server, variables: Mapping[str, str]) -> None:
    port = int(variables.get("FISSILE_AGENT_PORT", "8000"))
    # Plain addresses need no resolver, and so no thread.
    everywhere = ["0.0.0.0", "::"] if socket.has_dualstack_ipv6() else ["0.0.0.0"]
    for host in [variables["FISSILE_AGENT_HOST"]] if "FISSILE_AGENT_HOST" in variables else everywhere:
        await server.listen(host, port)


def start(serving: Callable[[Mapping[str, str]], Coroutine[None, None, None]]) -> None:
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        sys.exit(f"the agent needs these variables: {', '.join(missing)}")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        uvloop.run(serving(os.environ))
    except (OSError, ValueError) as error:
        sys.exit(f"the agent cannot start: {error}")
