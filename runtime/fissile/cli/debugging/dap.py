"""A Debug Adapter Protocol proxy, which keeps an editor attached while workers come and go.

It remembers the requests that set a session up, and repeats them to each new worker's debugpy.
"""

import asyncio
import itertools
import json
from contextlib import suppress
from dataclasses import dataclass

from fissile.base.aio import move_on_after
from fissile.model.schema.fields import Json

REPLAY_SECONDS = 30
_OPENING = ("initialize", "attach")
_BREAKPOINTS = ("setBreakpoints", "setFunctionBreakpoints", "setExceptionBreakpoints")
_OF_ONE_WORKER = ("terminated", "exited", "debugpySockets")  # events


@dataclass(frozen=True, eq=False)
class Debuggee:
    port: int
    path_mapping: Json  # debugpy's, from the project's files to the worker's


@dataclass(frozen=True)
class Channel:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def receive(self) -> Json | None:
        """None once it has closed, or has sent something that is no message."""
        try:
            head = await self.reader.readuntil(b"\r\n\r\n")
            message = json.loads(await self.reader.readexactly(int(head.removeprefix(b"Content-Length:").split()[0])))
        except (EOFError, OSError, ValueError, IndexError, asyncio.LimitOverrunError):
            return None
        return message if isinstance(message, dict) else None

    def send(self, message: Json) -> None:
        body = json.dumps(message).encode()
        if not self.writer.is_closing():
            self.writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


class Session:
    """One editor's session."""

    def __init__(self, editor: Channel) -> None:
        self._editor = editor
        self._setup: dict[tuple[str, str], Json] = {}  # by command and file
        self._pending: dict[int, Json] = {}
        self._debuggee: Debuggee | None = None
        self._adapter: Channel | None = None
        self._relaying: asyncio.Task[None] | None = None
        self._switching = asyncio.Lock()
        self._is_connected = asyncio.Event()

    async def run(self) -> None:
        try:
            while request := await self._editor.receive():
                await self._is_connected.wait()
                async with self._switching:
                    self._forward(request)
        finally:
            self._leave()
            self._editor.writer.close()

    async def switch_to(self, debuggee: Debuggee | None) -> None:
        async with self._switching:
            if debuggee is self._debuggee or self._editor.writer.is_closing():
                return
            self._leave()
            if debuggee is None:
                return
            with suppress(OSError):
                self._adapter = adapter = Channel(*await asyncio.open_connection("127.0.0.1", debuggee.port))
                self._debuggee = debuggee
                async with move_on_after(REPLAY_SECONDS):
                    await self._replay(adapter, debuggee)
                self._relaying = asyncio.create_task(self._relay(adapter))
                self._is_connected.set()

    def _forward(self, request: Json) -> None:
        command, arguments = request.get("command", ""), request.get("arguments") or {}
        if command in (*_OPENING, *_BREAKPOINTS, "configurationDone"):
            self._setup[command, arguments.get("source", {}).get("path", "")] = request
        if command == "disconnect":  # The editor's stop button must not end the worker.
            request["arguments"] = {"terminateDebuggee": False}
        self._pending[request.get("seq", 0)] = request
        if self._adapter and self._debuggee:
            self._adapter.send(_for(self._debuggee, request))

    async def _relay(self, adapter: Channel) -> None:
        while message := await adapter.receive():
            self._pending.pop(message.get("request_seq", -1), None)
            if message.get("event") not in _OF_ONE_WORKER:
                self._editor.send(message)

    async def _replay(self, adapter: Channel, debuggee: Debuggee) -> None:
        numbers = itertools.count(1 << 30)  # apart from the editor's

        async def ask(request: Json, until_event: str = "") -> None:
            adapter.send(_for(debuggee, request) | {"seq": (number := next(numbers))})
            while message := await adapter.receive():
                if message.get("request_seq") == number or (until_event and message.get("event") == until_event):
                    return

        if done := self._setup.get(("configurationDone", "")):
            for (command, _), request in self._setup.items():
                if request is not done:  # `attach` gets its response only after the rest.
                    await ask(request, "initialized" if command == "attach" else "")
            await ask(done)

    def _leave(self) -> None:
        """debugpy resumes the threads that it had stopped."""
        self._is_connected.clear()
        if self._relaying:
            self._relaying.cancel()
        if self._adapter:
            self._adapter.send({"seq": 0, "type": "request", "command": "disconnect", "arguments": {}})
            self._adapter.writer.close()
            resumed = {"threadId": 0, "allThreadsContinued": True}
            self._editor.send({"seq": 0, "type": "event", "event": "continued", "body": resumed})
        for number, request in self._pending.items():
            response = {"request_seq": number, "command": request.get("command"), "message": "The worker was replaced."}
            self._editor.send({"seq": 0, "type": "response", "success": False} | response)
        self._pending.clear()
        self._adapter = self._debuggee = self._relaying = None


def _for(debuggee: Debuggee, request: Json) -> Json:
    if request.get("command") != "attach":
        return request
    return request | {"arguments": (request.get("arguments") or {}) | {"pathMappings": [debuggee.path_mapping]}}
