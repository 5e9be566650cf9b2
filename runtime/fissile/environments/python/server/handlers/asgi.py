"""ASGI 3 on the event loop: HTTP, WebSockets and the lifespan."""

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from .. import replies
from ..connection import PeerGone, Request
from ..errors import LoadError, log_exception
from ..isolation import forks
from ..serving.eventloop import Channel
from .websocket import Message, Session, handshake

GRACE_SECONDS = 1
"""How long a streaming application has to notice that its caller has disconnected, before it is cancelled."""

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Application = Callable[[Event, Receive, Send], Awaitable[None]]
RunBlocking = Callable[[Callable[[], Any]], Awaitable[Any]]


class Asgi:
    def __init__(self, application: Application, amend_scope: Callable[[Event], None] | None = None) -> None:
        self._application = application
        self._amend_scope = amend_scope
        self._state: dict[str, Any] = {}
        self._to_lifespan: asyncio.Queue[Event] = asyncio.Queue()
        self._from_lifespan: asyncio.Queue[Event] = asyncio.Queue()

    async def start(self) -> BaseException | None:
        """Returns what stopped the application from starting."""
        self._lifespan = asyncio.create_task(self._run_lifespan())
        reply = await self._ask_lifespan("lifespan.startup")
        if reply["type"] == "lifespan.startup.failed":
            self._lifespan.cancel()
            return await self._lifespan or LoadError(reply.get("message") or "the application's startup failed")
        return None

    async def stop(self) -> None:
        if not self._lifespan.done():
            reply = await self._ask_lifespan("lifespan.shutdown")
            if reply["type"] != "lifespan.shutdown.complete":
                self._lifespan.cancel()
                if error := await self._lifespan:
                    log_exception(error)
                elif reply.get("message"):
                    print(reply["message"], file=sys.__stderr__)

    async def serve(self, channel: Channel, request: Request) -> None:
        path, _, query = request.target.partition(b"?")
        scope = {
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "path": unquote(path),
            "raw_path": path,
            "query_string": query,
            "root_path": "",
            "headers": [(name.lower(), value) for name, value in request.headers],
            "client": ("127.0.0.1", 0),
            "server": ("localhost", 8888),
            "state": self._state.copy(),
        }
        if self._amend_scope:
            self._amend_scope(scope)
        exchange = _WebSocket if request.is_websocket else _Http
        await exchange(channel, request).run(self._application, scope)

    async def _ask_lifespan(self, event: str) -> Event:
        self._to_lifespan.put_nowait({"type": event})
        return await self._from_lifespan.get()

    async def _on_lifespan_event(self, event: Event) -> None:
        forks.end_if_child()
        self._from_lifespan.put_nowait(event)

    async def _run_lifespan(self) -> BaseException | None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self._state}
        try:
            await self._application(scope, self._to_lifespan.get, self._on_lifespan_event)
        except asyncio.CancelledError:
            return None
        except BaseException as error:  # Raising is also how an application says that it has no lifespan.
            return error
        finally:
            forks.end_if_child()
            self._from_lifespan.put_nowait({"type": "ended"})
        return None


def _is_secure(scope: Event) -> bool:
    headers = scope["headers"]
    return (b"x-forwarded-proto", b"https") in headers or (b"x-forwarded-proto", b"wss") in headers


class _Http:
    def __init__(self, channel: Channel, request: Request) -> None:
        self._channel = channel
        self._request = request
        self._reply: replies.Reply | None = None
        self._body_given = False
        self._finished = False
        self._saw_disconnect = False
        self._task = asyncio.current_task()

    async def run(self, application: Application, scope: Event) -> None:
        scope.update(type="http", scheme="https" if _is_secure(scope) else "http", method=self._request.method.decode())
        try:
            await application(scope, self._receive, self._send)
            forks.end_if_child()
            if not self._finished:
                raise self._channel.gone or RuntimeError("the ASGI application returned before it had answered")
        except Exception as error:
            forks.end_if_child()
            if not self._finished:
                raise
            log_exception(error, self._request.id)  # Starlette answers 500 and then raises; the connection is sound.
        finally:
            forks.end_if_child()
            self._finished = True
            self._channel.wake()

    async def _receive(self) -> Event:
        with contextlib.suppress(PeerGone):
            if not self._body_given and not self._finished:
                body = await self._channel.read_body(self._request)
                self._body_given = self._request.complete
                return {"type": "http.request", "body": body, "more_body": not self._body_given}
            while not self._finished:
                # Reading on shows a hang-up, but must not pile up the requests that follow this one.
                await self._channel.changed(read=len(self._channel.connection.requests) < 2)
        self._saw_disconnect = True
        return {"type": "http.disconnect"}

    async def _send(self, event: Event) -> None:
        forks.end_if_child()
        if event["type"] == "http.response.start" and self._reply is None:
            self._reply = replies.Reply(self._request, replies.status_line(event["status"]), event.get("headers", ()))
        elif event["type"] == "http.response.body" and self._reply and not self._finished:
            try:
                await self._send_body(self._reply, event.get("body", b""), not event.get("more_body"))
            except PeerGone:
                self._saw_disconnect = True
                raise
        else:
            raise RuntimeError(f"the ASGI event {event['type']!r} is out of turn")

    async def _send_body(self, reply: replies.Reply, data: bytes, last: bool) -> None:
        channel, request = self._channel, self._request
        if not last and not request.reply_started:
            channel.on_disconnect(lambda: asyncio.get_running_loop().call_later(GRACE_SECONDS, self._cancel_if_stuck))
            if reply.bodyless:  # The head is the whole reply, and the hang-up that follows it ends the stream.
                request.has_after_work, request.keep_alive = True, False
        if framed := reply.part(data, last):
            await channel.send(framed)
        elif reply.bodyless and not last:
            await asyncio.sleep(0)
            if channel.gone and data:
                raise channel.gone
        if last:
            self._finished = request.is_background = True
            channel.finish(request)

    def _cancel_if_stuck(self) -> None:
        if self._task and not (self._saw_disconnect or self._finished):
            self._task.cancel()


class _WebSocket:
    def __init__(self, channel: Channel, request: Request) -> None:
        self._channel = channel
        self._request = request
        self._session = Session()
        self._inbox: deque[Message] = deque()
        self._connect_given = False
        self._reader: asyncio.Task[None] | None = None
        self._received = asyncio.Event()
        self._drained = asyncio.Event()

    async def run(self, application: Application, scope: Event) -> None:
        offered = self._request.header(b"sec-websocket-protocol").decode("latin-1")
        scheme = "wss" if _is_secure(scope) else "ws"
        scope.update(type="websocket", scheme=scheme, subprotocols=offered.replace(",", " ").split())
        code = 1000
        try:
            await application(scope, self._receive, self._send)
        except PeerGone:
            pass
        except Exception as error:
            forks.end_if_child()
            if self._reader is None:
                raise
            log_exception(error)
            code = 1011
        finally:
            forks.end_if_child()
            if self._reader:
                self._reader.cancel()
        await self._close(code, "")

    async def _receive(self) -> Event:
        forks.forbid_in_child("read from the caller")
        if not self._connect_given:
            self._connect_given = True
            return {"type": "websocket.connect"}
        while not self._inbox:
            if self._reader is None or self._reader.done():
                return {"type": "websocket.disconnect", "code": self._session.close_code}
            self._received.clear()
            await self._received.wait()
        message = self._inbox.popleft()
        self._drained.set()
        return {"type": "websocket.receive", "text" if isinstance(message, str) else "bytes": message}

    async def _send(self, event: Event) -> None:
        if event["type"] == "websocket.accept" and not self._request.reply_started:
            headers = list(event.get("headers") or ())
            if event.get("subprotocol"):
                headers.append((b"Sec-WebSocket-Protocol", event["subprotocol"].encode()))
            await self._channel.send(handshake(self._request, headers))
            self._reader = asyncio.create_task(self._read())
        elif event["type"] == "websocket.send" and self._reader:
            self._session.send(event["bytes"] if event.get("text") is None else event["text"])
            await self._channel.send(self._session.output())
        elif event["type"] == "websocket.close":
            await self._close(event.get("code", 1000), event.get("reason") or "")
        else:
            raise RuntimeError(f"the ASGI event {event['type']!r} is out of turn")

    async def _close(self, code: int, reason: str) -> None:
        if not self._request.reply_started:
            await self._channel.send(replies.whole(self._request, 403, replies.TEXT, b""))
        elif self._reader and self._session.open:
            self._session.close(code, reason)
            await self._channel.send(self._session.output())

    async def _read(self) -> None:
        """Answers pings and closes even while the application is not listening."""
        connection = self._channel.connection
        with contextlib.suppress(PeerGone):
            while self._session.open:
                if len(self._inbox) > 4:
                    self._drained.clear()
                    await self._drained.wait()
                elif not connection.after_upgrade:
                    await self._channel.changed()
                else:
                    self._inbox += self._session.receive(connection.take_upgraded())
                    self._received.set()
                    if output := self._session.output():
                        await self._channel.send(output)
        self._received.set()
