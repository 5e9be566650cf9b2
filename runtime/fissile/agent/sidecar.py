"""An agent's HTTP server: calls from routers, control requests from the executor, and the kubelet's probes."""

import asyncio
import math
from typing import Any

from fissile.agent.core import Agent
from fissile.auth.authenticator import RequestAuthenticator
from fissile.base.aio import move_on_after
from fissile.http.heads import AGENT_HEADER, Response
from fissile.http.limits import Limits
from fissile.http.multiplex.server import MultiplexingServer
from fissile.http.proxy.calls import Outcome, Refusal
from fissile.http.server.request import Request
from fissile.protocol.agent import LoadFailed, RequestRejected
from fissile.protocol.agent_client import EXITED, PRELOAD, RETIRE, SPECIALIZE, STATE, USAGE
from fissile.protocol.control import ControlHandler, with_json
from fissile.protocol.worker_client import AGENT_IDLE_SECONDS

SIGTERM_SKEW_SECONDS = 1
"""The kubelet runs the runtime's preStop hook and signals the agent at about the same time, in either order."""

# Clients are the routers' to limit, and routers add headers of their own.
LIMITS = Limits(head_bytes=512 * 1024, stall_seconds=3600, idle_seconds=AGENT_IDLE_SECONDS)
# A call that crosses the close of an idle connection reads this, and so knows that it was not delivered.
IDLE_CLOSE_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\n%b: busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % AGENT_HEADER
)
_STATUS = {"busy": 503, "gone": 410, "unreachable": 503, "timeout": 504, "died": 502}


class RoutedCall:
    """A Call that came from a router over HTTP. What goes wrong is reported to it in the agent header."""

    __slots__ = ("fields", "request", "revision", "target", "timeout")

    streaming = None  # the router applies those limits

    def __init__(self, request: Request, revision: str) -> None:
        self.request = request
        self.revision = revision
        self.target = request.target
        self.fields = request.fields
        self.timeout = 0.0

    def on_refused(self, refusal: Refusal) -> None:
        respond_with_error(self.request, refusal)

    def on_response(self, response: Response) -> None:
        pass

    def on_end(self, outcome: Outcome) -> None:
        if outcome in ("timeout", "died"):
            respond_with_error(self.request, outcome)


def respond_with_error(request: Request, error: str) -> None:
    request.respond(_STATUS[error], fields=b"%b: %b\r\n" % (AGENT_HEADER, error.encode()))


class Sidecar:
    """Serves an Agent on a port, and drains it when the pod stops."""

    def __init__(self, agent: Agent, authenticator: RequestAuthenticator, ready_when_loaded: bool) -> None:
        self.server = MultiplexingServer(
            self._handle, LIMITS, idle_close_response=IDLE_CLOSE_RESPONSE, allows_half_close=False
        )
        self._agent = agent
        self._authenticator = authenticator
        paths = (SPECIALIZE, PRELOAD, STATE, RETIRE, EXITED, USAGE)
        self._control = ControlHandler(authenticator, paths, with_json(self._execute))
        self._ready_when_loaded = ready_when_loaded
        self._stopping, self._hook_done = asyncio.Event(), asyncio.Event()

    async def run(self, stop: asyncio.Event, background_seconds: float = math.inf) -> None:
        """Serves until `stop` is set, and then until the agent has drained."""
        finder = asyncio.create_task(self._keep_finding_runtime(), name="find the runtime")
        try:
            await stop.wait()
            self._stopping.set()
            await self._agent.drain(background_seconds)
            await _wait_briefly(self._hook_done)
            await self.server.drain(self.server.limits.linger_seconds)
        finally:
            finder.cancel()
            self._agent.call_log.flush()
            self.server.close()

    async def _keep_finding_runtime(self) -> None:
        while self._agent.accepting:
            await self._agent.ready()
            await self._agent.until(lambda: not self._agent.listening)

    def _handle(self, request: Request) -> None:
        header = request.agent_header
        if header is None:
            self._handle_unsigned(request)
        elif header.startswith(b"call "):
            call = self._authenticator.verify_call(header)
            # A token that is not valid is most likely meant for the last worker that had this address.
            refusal = "gone" if call is None else self._agent.send(RoutedCall(request, call.revision))
            if refusal is not None:
                respond_with_error(request, refusal)
        elif not (self.server.accept_offer(request, self._authenticator.verify_call) or self._control.accept(request)):
            request.respond(401, b"the signed token is not valid, has expired, or names another worker\n")

    def _handle_unsigned(self, request: Request) -> None:
        path = request.target.partition(b"?")[0]
        # Stock environments report their WebSockets here. The agent counts the tunnels itself.
        if path in (b"/healthz", b"/wsevent/start", b"/wsevent/end"):
            request.respond(200)
        elif path == b"/readiness-healthz":
            agent = self._agent
            ready = agent.accepting and (agent.loaded if self._ready_when_loaded else agent.listening)
            request.respond(200 if ready else 503)
        elif path == b"/drain":
            waiting = self._control.background.spawn("preStop hook", self._respond_when_idle(request))
            request.on_gone = waiting.cancel  # type: ignore[assignment]
        else:
            request.respond(401, b"this needs a signed token\n")

    async def _respond_when_idle(self, request: Request) -> None:
        """Anyone can ask for this, so it only watches: the drain is begun by SIGTERM alone."""
        await _wait_briefly(self._stopping)
        while self._agent.is_busy:
            await asyncio.sleep(0.05)
        request.respond(200)
        if self._stopping.is_set():
            self._hook_done.set()

    async def _execute(self, path: bytes, content: Any) -> object:
        if path == EXITED:
            self._agent.call_log.runtime_exited(content["cause"])
        if path in (STATE, EXITED):
            return await self._agent.state()
        if path == USAGE:
            return await self._agent.usage()
        if path == RETIRE:
            return await self._agent.retire(content["revision"], content["if_idle_for"])
        try:
            if path == PRELOAD:
                return await self._agent.preload(content)
            await self._agent.specialize(content)
        except RequestRejected as rejected:
            return {"refused": rejected.reason}
        except LoadFailed as failed:
            return {"error": failed.error}
        return {}


async def _wait_briefly(event: asyncio.Event) -> None:
    async with move_on_after(SIGTERM_SKEW_SECONDS):
        await event.wait()
