"""Serves a builder pod's agent until SIGTERM. Its variables are those of a worker's agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fissile.agent.builds import shell
from fissile.agent.builds.core import BuilderAgent
from fissile.agent.builds.workspace import BuildWorkspace
from fissile.agent.main import authenticator_from, listen, stop_on_signal
from fissile.http.server.listener import Server
from fissile.http.server.request import Request
from fissile.protocol.builds import BUILD, DISCARD, PROGRESS, UPLOAD
from fissile.protocol.control import ControlHandler, with_json


async def serve(variables: Mapping[str, str]) -> None:
    stop = stop_on_signal()
    folder = Path(variables.get("FISSILE_FILES_ROOT", "/"), shell.PACKAGES.lstrip("/"))
    private = Path(variables["FISSILE_STATE_DIR"])
    address = "127.0.0.1", shell.FISSION_PORT
    agent = BuilderAgent(
        BuildWorkspace(
            folder=folder, seen_as=folder, private=private, staging=folder, layers=private / "layers", address=address
        )
    )

    async def execute(path: bytes, content: Any) -> object:
        if path == BUILD:
            return await agent.build(content)
        if path == UPLOAD:
            return await agent.upload(content["id"], content["url"])
        if path == DISCARD:
            await agent.discard(content["id"])
        return await agent.progress(content["id"])

    control = ControlHandler(authenticator_from(variables), (BUILD, PROGRESS, UPLOAD, DISCARD), with_json(execute))

    def handle(request: Request) -> None:
        if request.agent_header is None and request.target in (b"/healthz", b"/readiness-healthz"):
            request.respond(200)
        elif not control.accept(request):
            request.respond(401, b"this needs a signed token\n")

    server = Server(handle)
    await listen(server, variables)
    await stop.wait()
    server.close()
    await agent.close()
