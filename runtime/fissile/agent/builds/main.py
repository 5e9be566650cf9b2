"""Serves a builder pod's agent until SIGTERM. Its variables are those of a worker's agent."""

import asyncio
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fissile.agent.builds import shell
from fissile.agent.builds.core import BuilderAgent
from fissile.agent.builds.workspace import BuildWorkspace
from fissile.agent.main import listen
from fissile.agent.sidecar import obey
from fissile.auth.authenticator import RequestAuthenticator
from fissile.http.limits import Limits
from fissile.http.server.listener import Server
from fissile.http.server.request import Request
from fissile.protocol.builds import BUILD, DISCARD, PROGRESS, UPLOAD


async def serve(variables: Mapping[str, str]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    folder = Path(variables.get("FISSILE_FILES_ROOT", "/"), shell.PACKAGES.lstrip("/"))
    private = Path(variables["FISSILE_STATE_DIR"])
    address = "127.0.0.1", shell.FISSION_PORT
    agent = BuilderAgent(
        BuildWorkspace(folder=folder, seen_as=folder, private=private, staging=folder, address=address)
    )
    door = RequestAuthenticator(variables["FISSILE_WORKER"], Path(variables["FISSILE_KEY_DIR"]))
    tasks: set[asyncio.Task[None]] = set()

    async def carry_out(path: bytes, content: Any) -> object:
        if path == BUILD:
            return await agent.build(content)
        if path == UPLOAD:
            return await agent.upload(content["id"], content["url"])
        if path == DISCARD:
            await agent.discard(content["id"])
        return await agent.progress(content["id"])

    def handle(request: Request) -> None:
        if request.note is None and request.target in (b"/healthz", b"/readiness-healthz"):
            request.respond(200)
        elif digest := request.note and door.digest_ordered(request.target, request.note):
            answering = obey(request, door, digest, (BUILD, PROGRESS, UPLOAD, DISCARD), carry_out)
            tasks.add(task := asyncio.create_task(answering))
            task.add_done_callback(tasks.discard)
        else:
            request.respond(401, b"this needs a proof\n")

    server = Server(handle, Limits())
    await listen(server, variables)
    await stop.wait()
    server.close()
    await agent.close()
