"""What workers connect to under `dev --debug`. The Python server's `debugging.py` is the other side."""

import asyncio
import hmac
import importlib.util
import json
import os
import secrets
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.debugging.dap import Channel, Debuggee, Session
from fissile.model.resources.variables import DEBUGGER_VARIABLE

HOST = "127.0.0.1"


class DebugServer:
    """Listens at once, and serves on a thread of its own. `port` is the editor's."""

    def __init__(self, code: Path, port: int) -> None:
        try:
            self._for_editors = socket.create_server((HOST, port))
        except OSError as error:
            cause = f"Cannot listen on port {port} for a debugger: {os.strerror(error.errno or 0)}."
            raise UserError(cause, "Choose another with --debug-port.") from None
        self._for_workers = socket.create_server((HOST, 0))
        self._folder, self._token = code.resolve() if code.is_dir() else code.resolve().parent, secrets.token_hex(16)
        self._debuggees: list[Debuggee] = []  # The editor is attached to the newest.
        self._session: Session | None = None
        self._terminal = asyncio.Lock()
        self._typed = asyncio.Queue[str]()
        self._is_reading = False
        threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True).start()

    @property
    def port(self) -> int:
        return int(self._for_editors.getsockname()[1])

    @property
    def variables(self) -> dict[str, str]:
        debugpy = importlib.util.find_spec("debugpy")
        assert debugpy
        settings = {"port": self._for_workers.getsockname()[1], "token": self._token, "debugpy": debugpy.origin}
        return {DEBUGGER_VARIABLE: json.dumps(settings)}

    async def _serve(self) -> None:
        editors = await asyncio.start_server(self._serve_editor, sock=self._for_editors)
        async with editors, await asyncio.start_server(self._serve_worker, sock=self._for_workers) as workers:
            await workers.serve_forever()

    async def _serve_editor(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._session:  # debugpy takes one at a time
            writer.close()
            return
        self._session = Session(Channel(reader, writer))
        try:
            await self._attach()
            await self._session.run()
        finally:
            self._session = None

    async def _attach(self) -> None:
        if self._session:
            await self._session.switch_to(self._debuggees[-1] if self._debuggees else None)

    async def _serve_worker(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            hello = json.loads(await reader.readline())
            if hmac.compare_digest(hello["token"], self._token):
                if "port" in hello:
                    mapping = {"localRoot": str(self._folder), "remoteRoot": hello["folder"]}
                    await self._hold(Debuggee(hello["port"], mapping), reader, writer)
                else:
                    await self._lend_terminal(reader, writer)
        writer.close()

    async def _hold(self, debuggee: Debuggee, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Until the worker ends. If its code did not load, the one before it still serves."""
        self._debuggees.append(debuggee)
        try:
            await self._attach()
            writer.write(b"\n")
            await reader.read()
        finally:
            self._debuggees.remove(debuggee)
            await self._attach()

    async def _lend_terminal(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def pass_typed() -> None:
            line = await self._typed.get()
            writer.write((line or "continue\n").encode(errors="replace"))
            if not line:  # With no input left, no call waits for any.
                self._typed.put_nowait(line)

        async with self._terminal:
            self._start_reading()
            typing: asyncio.Task[None] | None = None
            try:
                # One line for each prompt, so that what is typed ahead waits for the next stop.
                while printed := await reader.read(65536):
                    sys.stdout.buffer.write(printed)
                    sys.stdout.buffer.flush()
                    if not printed.endswith(b"\n") and (typing is None or typing.done()):
                        typing = asyncio.create_task(pass_typed())
            finally:
                if typing:
                    typing.cancel()

    def _start_reading(self) -> None:
        """Only once a call has stopped, as a background job that reads its terminal is suspended."""
        loop = asyncio.get_running_loop()

        def read() -> None:
            # Python's own stdin has a lock, which would abort its exit.
            with suppress(OSError), open(0, errors="replace", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._typed.put_nowait, line)
            loop.call_soon_threadsafe(self._typed.put_nowait, "")

        if not self._is_reading:
            self._is_reading = True
            threading.Thread(target=read, daemon=True).start()
