"""The least that can stand in for a router, and peers for it that speak HTTP through h11."""

import asyncio
import base64
import contextlib

import h11

from fissile.http.limits import Limits
from fissile.http.server.listener import Server

REVISION = "rev-1"
STATUS = {"busy": 429, "gone": 410, "unreachable": 503, "timeout": 504, "died": 502, "idle": 504, "too_long": 504}


def make_request(source=None, uid="uid-1", namespace="team", **changes):
    if isinstance(source, str):
        source = source.encode()
    return {
        "revision": REVISION,
        "function": {"name": "hello", "namespace": namespace, "uid": uid, "resourceVersion": "1"},
        "code": {} if source is None else {"literal": base64.b64encode(source).decode()},
        "entry_point": "",
        "interface_version": 2,
        "keep_archive": False,
        "shared": False,
        "secrets": {},
        "configmaps": {},
        "variables": {},
        "inputs_digest": "inputs-1",
        "slots": 1,
        "once_only": False,
        "call_timeout": 60,
        "load_timeout": 60,
    } | changes


class Proxy:
    """Offers each request to `links` in turn, and records what became of it. `X-Revision` picks the revision."""

    def __init__(self, *links, limits=None):
        self.links = list(links)
        self.events = []
        self.server = Server(lambda request: ProxiedCall(self, request).offer(), limits or Limits())

    async def __aenter__(self):
        self.port = await self.server.listen("127.0.0.1", 0)
        self._peers = []
        return self

    async def __aexit__(self, *_):
        assert self.server.batch.open_requests == sum(each.request is not None for each in self.server.connections)
        for peer in self._peers:
            peer.hang_up()
        self.server.close()
        for link in self.links:
            link.disconnect()

    async def client(self):
        self._peers.append(await Peer.connect(self.port))
        return self._peers[-1]

    async def begin(self, target="/", method="GET", headers=(), body=b""):
        client = await self.client()
        client.request(method, target, headers, body)
        return client

    async def call(self, *arguments, **keywords):
        client = await self.begin(*arguments, **keywords)
        try:
            return await client.message()
        finally:
            client.hang_up()


class ProxiedCall:
    timeout = 60
    streaming = None

    def __init__(self, proxy, request):
        self.request, self.target, self.fields = request, request.target, request.fields
        self.revision = (request.get(b"x-revision") or REVISION.encode()).decode()
        self._events, self._untried = proxy.events, list(proxy.links)
        proxy.last_call = self

    def offer(self):
        if refusal := self._untried.pop(0).send(self):
            self.on_refused(refusal)

    def on_refused(self, refusal):
        self._events.append(refusal)
        if self._untried:
            self.offer()
        else:
            self.request.respond(STATUS[refusal])

    def on_response(self, response):
        response.fields += b"X-Proxied: yes\r\n"

    def on_end(self, outcome):
        self._events.append(outcome)
        if outcome in STATUS:
            self.request.respond(STATUS[outcome])


class Message:
    def __init__(self, head, body=b""):
        self.head, self.body = head, body
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.status = getattr(head, "status_code", None)


class Peer:
    """One end of a connection. `write` sends raw bytes that h11 knows nothing of."""

    def __init__(self, role, reader, writer):
        self.http, self.reader, self.writer = h11.Connection(role, 1 << 20), reader, writer
        self.write = writer.write

    @classmethod
    async def connect(cls, port):
        return cls(h11.CLIENT, *await asyncio.open_connection("127.0.0.1", port))

    def send(self, *events):
        if (self.http.our_state, self.http.their_state) == (h11.DONE, h11.DONE):
            self.http.start_next_cycle()
        self.write(b"".join(self.http.send(event) for event in events))

    def start_request(self, method="POST", target="/", headers=()):
        self.send(h11.Request(method=method, target=target, headers=[("Host", "example"), *headers]))

    def request(self, method="GET", target="/", headers=(), body=b""):
        length = [("Content-Length", str(len(body)))] if body else []
        head = h11.Request(method=method, target=target, headers=[("Host", "example"), *length, *headers])
        self.send(head, h11.Data(body), h11.EndOfMessage())

    def respond(self, body=b"", status=200, headers=()):
        head = h11.Response(status_code=status, headers=[("Content-Length", str(len(body))), *headers])
        self.send(head, h11.Data(body), h11.EndOfMessage())

    def start_stream(self, first):
        self.send(h11.Response(status_code=200, headers=[("Content-Type", "text/event-stream")]), h11.Data(first))

    async def event(self):
        if (self.http.our_state, self.http.their_state) == (h11.DONE, h11.DONE):
            self.http.start_next_cycle()
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(1 << 18))
        return event

    async def body(self):
        pieces = []
        while isinstance(event := await self.event(), h11.Data):
            pieces.append(event.data)
        return b"".join(pieces)

    async def message(self):
        while isinstance(head := await self.event(), h11.InformationalResponse):
            pass
        return Message(head, await self.body())

    async def closed(self):
        """Reads until the other end closes, and returns what came."""
        with contextlib.suppress(ConnectionError):
            return await self.reader.read()
        return b""

    def hang_up(self):
        self.writer.transport.abort()


class ScriptedFunction:
    """A server on which the test itself plays the function."""

    def __init__(self, port=0):
        self.port = port
        self.requests = []
        self.peers = []
        self.is_stuck = False  # As a server whose only thread is taken: it does not see a connection end.
        self._arrivals = asyncio.Queue()
        self._waits = []

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", self.port)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self.stop_listening()
        for wait in self._waits:
            wait.cancel()
        for peer in self.peers:
            peer.hang_up()

    def stop_listening(self):
        self._listener.close()

    def keep_alive(self, peer):
        """Lets a connection that has been answered bring another request."""
        self._waits.append(asyncio.create_task(self._await_request(peer)))

    async def next_head(self):
        return await self._arrivals.get()

    async def next_request(self):
        peer, request = await self.next_head()
        request.body = await peer.body()
        return peer, request

    async def answer(self, *arguments, **keywords):
        peer, request = await self.next_request()
        peer.respond(*arguments, **keywords)
        self.keep_alive(peer)
        return request

    def _accept(self, reader, writer):
        self.peers.append(Peer(h11.SERVER, reader, writer))
        self.keep_alive(self.peers[-1])

    async def _await_request(self, peer):
        with contextlib.suppress(ConnectionError):
            if isinstance(head := await peer.event(), h11.Request):
                self.requests.append(Message(head))
                self._arrivals.put_nowait((peer, self.requests[-1]))
            elif not self.is_stuck:
                peer.hang_up()
