"""An agent behind a port: calls from routers, orders from the executor, and the kubelet's probes."""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any

from fissile.agent.core import Agent
from fissile.auth import encryption
from fissile.auth.authenticator import RequestAuthenticator
from fissile.http.heads import JSON, NOTE, Response
from fissile.http.limits import Limits
from fissile.http.proxy.calls import Outcome, Refusal
from fissile.http.server.listener import Server
from fissile.http.server.request import ClientGone, Request
from fissile.protocol.agent import LoadFailed, RequestRejected
from fissile.protocol.agent_client import PRELOAD, RETIRE, SPECIALIZE, STATE
from fissile.protocol.worker_client import AGENT_IDLE_SECONDS

log = logging.getLogger(__name__)

MAX_ORDER_BYTES = 32 * 1024 * 1024
SIGTERM_SKEW_SECONDS = 1
"""The kubelet runs the runtime's preStop hook and signals the agent at about the same time, in either order."""

# Clients are the routers' to limit, and routers add headers of their own.
LIMITS = Limits(head_bytes=512 * 1024, stall_seconds=3600, idle_seconds=AGENT_IDLE_SECONDS)
# A call that crosses the close of an idle connection reads this, and so knows that it was not delivered.
FAREWELL = b"HTTP/1.1 503 Service Unavailable\r\n%b: busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % NOTE
_STATUS = {"busy": 503, "gone": 410, "unreachable": 503, "timeout": 504, "died": 502}


class RoutedCall:
    __slots__ = ("fields", "request", "revision", "target", "timeout")

    def __init__(self, request: Request, revision: str) -> None:
        self.request = request
        self.revision = revision
        self.target = request.target
        self.fields = request.fields
        self.timeout = 0.0

    def on_refused(self, refusal: Refusal) -> None:
        tell_router(self.request, refusal)

    def on_response(self, response: Response) -> None:
        pass

    def on_end(self, outcome: Outcome) -> None:
        if outcome in ("timeout", "died"):
            tell_router(self.request, outcome)


def tell_router(request: Request, word: str) -> None:
    request.respond(_STATUS[word], fields=b"%b: %b\r\n" % (NOTE, word.encode()))


class Sidecar:
    def __init__(self, agent: Agent, door: RequestAuthenticator, ready_when_loaded: bool) -> None:
        self.server = Server(self._handle, LIMITS, farewell=FAREWELL, allows_half_close=False)
        self._agent = agent
        self._door = door
        self._ready_when_loaded = ready_when_loaded
        self._stopping, self._hook_answered = asyncio.Event(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, and then until no call is open."""
        finder = asyncio.create_task(self._keep_finding_runtime(), name="find the runtime")
        try:
            await stop.wait()
            self._stopping.set()
            await self._agent.drain()
            await _wait_briefly(self._hook_answered)
            await self.server.drain(self.server.limits.linger_seconds)
        finally:
            finder.cancel()
            self.server.close()

    async def _keep_finding_runtime(self) -> None:
        while self._agent.accepting:
            await self._agent.ready()
            await self._agent.until(lambda: not self._agent.listening)

    def _handle(self, request: Request) -> None:
        note = request.note
        if note is None:
            self._handle_unsigned(request)
        elif note.startswith(b"call "):
            revision = self._door.revision_called(note)
            # A false proof is most likely meant for the last worker that had this address.
            refusal = "gone" if revision is None else self._agent.send(RoutedCall(request, revision))
            if refusal is not None:
                tell_router(request, refusal)
        elif digest := self._door.digest_ordered(request.target, note):
            self._spawn(obey(request, self._door, digest, (SPECIALIZE, PRELOAD, STATE, RETIRE), self._carry_out))
        else:
            request.respond(401, b"the order's proof is false, has expired, or names another worker\n")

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
            request.on_gone = self._spawn(self._answer_when_quiet(request)).cancel  # type: ignore[assignment]
        else:
            request.respond(401, b"this needs a proof\n")

    async def _answer_when_quiet(self, request: Request) -> None:
        """Anyone can ask for this, so it only watches: the drain is begun by SIGTERM alone."""
        await _wait_briefly(self._stopping)
        while self._agent.calls:
            await asyncio.sleep(0.05)
        request.respond(200)
        if self._stopping.is_set():
            self._hook_answered.set()

    async def _carry_out(self, path: bytes, content: Any) -> object:
        if path == STATE:
            return await self._agent.state()
        if path == RETIRE:
            return await self._agent.retire(content["revision"], content["if_idle_for"])
        try:
            if path == PRELOAD:
                return await self._agent.preload(content)
            await self._agent.specialize(content)
        except RequestRejected as refused:
            return {"refused": refused.reason}
        except LoadFailed as failed:
            return {"error": failed.error}
        return {}

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name="control request")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def obey(
    request: Request,
    door: RequestAuthenticator,
    digest: bytes,
    known: Collection[bytes],
    carry_out: Callable[[bytes, Any], Awaitable[object]],
) -> None:
    """Answers an order whose proof holds for a body with this digest.

    Only the executor of protocol 1, after a rollback, sends plain orders. It gets plain replies.
    """
    path = request.target.removeprefix(encryption.PREFIX)
    try:
        body = await request.read(MAX_ORDER_BYTES)
        if hashlib.sha256(body).hexdigest().encode() != digest:
            request.respond(401, b"the order is not the one that was signed\n")
        elif path not in known:
            request.respond(404, b"this agent knows no such order\n")
        elif path == request.target:
            request.respond(200, json.dumps(await carry_out(path, json.loads(body))).encode(), JSON)
        else:
            order, reply_key = door.unseal(request.target, body)
            reply = json.dumps(await carry_out(path, json.loads(order))).encode()
            request.respond(200, reply_key.seal(reply), encryption.CONTENT_TYPE)
    except ClientGone:
        pass
    except (ValueError, KeyError, TypeError) as error:
        log.exception("an order was malformed")
        # This answer is in the clear, and the error may quote the order.
        request.respond(400, f"the order is malformed ({type(error).__name__}); see the agent's log\n".encode())


async def _wait_briefly(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), SIGTERM_SKEW_SECONDS)
