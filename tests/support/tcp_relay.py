"""A TCP relay on loopback that fails as networks do."""

import asyncio
from contextlib import suppress


class TcpRelay:
    def __init__(self, port):
        self.sent = b""  # by clients
        self.streams = []  # all that passed, for each direction of each connection
        self._port, self._down = port, False
        self._ends, self._frozen, self._tasks = set(), set(), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def freeze(self):
        """The connections that are open now stay open, and never carry another byte."""
        self._frozen |= self._ends

    def cut(self):
        """Resets every connection until `restore`."""
        self._down = True
        for end in self._ends:
            end.transport.abort()

    def restore(self):
        self._down = False

    async def _relay(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._ends |= {to_client, to_server}
        if self._down:
            self.cut()
        await asyncio.gather(self._copy(from_client, to_server, record=True), self._copy(from_server, to_client))

    async def _copy(self, reader, writer, record=False):
        self.streams.append(stream := bytearray())
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if writer not in self._frozen:
                    self.sent += data if record else b""
                    stream += data
                    writer.write(data)
        if writer not in self._frozen:
            writer.close()
