"""Seeded conversations through the whole path, in memory, so that every split of the bytes is exact.

h11 reads what comes out at both ends.
"""

import asyncio
import contextlib
import random
from dataclasses import dataclass

import h11
import pytest

from fissile.http.proxy.pool import ConnectionPool
from fissile.http.server.connection import ServerConnection
from tests.support.proxy import Proxy

SEEDS_PER_CASE = 100
TRICKY = [b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n", b"\0\xff", b"x" * 300]


class Wire:
    """A transport. It holds what its protocol wrote, and what is on its way to that protocol."""

    def __init__(self, protocol):
        self.protocol = protocol
        self.written, self.pending = bytearray(), bytearray()
        self.paused = self.closed = self.eof_written = self.eof_pending = False
        protocol.connection_made(self)

    def deliver(self, rng, largest):
        if self.paused or self.closed:
            return False
        if self.pending:
            size = rng.randint(1, largest)
            piece, self.pending = bytes(self.pending[:size]), self.pending[size:]
            self.protocol.data_received(piece)
        elif self.eof_pending:
            self.eof_pending = False
            if not self.protocol.eof_received():
                self.close()
        else:
            return False
        return True

    def write(self, data):
        assert not (self.closed or self.eof_written)
        self.written += data

    def get_write_buffer_size(self):
        return 0

    def can_write_eof(self):
        return True

    def write_eof(self):
        self.eof_written = True

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    abort = close

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def get_extra_info(self, name):
        return None


class Function(ConnectionPool):
    """A link to a function that reads with h11, and answers each whole request with the next of `replies`."""

    def __init__(self, replies):
        super().__init__("", reuse_seconds=60)
        self.replies, self.seen, self.wires = iter(replies), [], {}

    def send(self, call):
        super().send(call, b"Host: function\r\n", 60)

    async def _open(self, connection):
        self.wires[Wire(connection)] = h11.Connection(h11.SERVER), []
        return True

    def work(self):
        for wire, (http, events) in self.wires.items():
            if wire.written:
                http.receive_data(bytes(wire.written))
                wire.written.clear()
            while (event := http.next_event()) is not h11.NEED_DATA:
                events.append(event)
                if isinstance(event, h11.EndOfMessage):
                    self.seen.append(summary(events))
                    events.clear()
                    http.send(h11.Response(status_code=204, headers=[]))
                    http.send(h11.EndOfMessage())
                    http.start_next_cycle()
                    reply = next(self.replies)
                    wire.pending += reply.raw
                    wire.eof_pending = reply.closes
            if wire.eof_written:
                wire.eof_pending = True


@dataclass
class Sample:
    raw: bytes
    meaning: tuple
    closes: bool = False


def summary(events):
    head = events[0]
    start = (head.method, head.target) if isinstance(head, h11.Request) else head.status_code
    headers = [(name, value) for name, value in head.headers if name.startswith(b"x-h")]
    return start, headers, b"".join(event.data for event in events if isinstance(event, h11.Data))


def any_case(rng, text):
    return rng.choice([text, text.lower(), text.upper()])


def any_message(rng, start, extra, framing):
    """Returns the head's bytes, the body's bytes, and the headers and body that they stand for."""
    values = [b"", b"v", b"a, b", b"Content-Length: 5", b"caf\xc3\xa9"]
    headers = [(b"x-h%d" % rng.randrange(3), rng.choice(values)) for _ in range(rng.randrange(4))]
    pieces = [rng.choice(TRICKY) for _ in range(rng.randrange(5))] if framing != "none" else []
    body = raw_body = b"".join(pieces)
    if framing == "length":
        extra = [*extra, (b"Content-Length", b"%d" % len(body))]
    elif framing == "chunked":
        extra = [*extra, (b"Transfer-Encoding", any_case(rng, b"Chunked"))]
        sizes = [any_case(rng, b"%x" % len(piece)) + rng.choice([b"", b";a=b"]) for piece in pieces]
        raw_body = b"".join(b"%b\r\n%b\r\n" % pair for pair in zip(sizes, pieces, strict=True))
        raw_body += b"0\r\n" + rng.choice([b"", b"X-Sum: 1\r\n"]) + b"\r\n"
    lines = list(headers)
    for header in extra:
        lines.insert(rng.randint(0, len(lines)), header)
    blanks = [b"", b" ", b"  "]
    lines = [any_case(rng, name) + b":" + rng.choice(blanks) + value + rng.choice(blanks) for name, value in lines]
    return b"\r\n".join([start, *lines, b"", b""]), raw_body, headers, body


def any_request(rng):
    method, target = rng.choice([b"GET", b"HEAD", b"POST", b"PUT", b"DELETE"]), b"/%d?a=%%20" % rng.randrange(99)
    extra = [(b"Host", b"a")]
    extra += rng.choice([[], [], [(b"Expect", b"100-continue")], [(b"Connection", b"keep-alive")]])
    framing = rng.choice(["none", "length", "chunked"])
    head, raw_body, headers, body = any_message(rng, b"%b %b HTTP/1.1" % (method, target), extra, framing)
    return Sample(head + raw_body, ((method, target), headers, body))


def any_reply(rng, method):
    status, framing = rng.choice([200, 200, 404, 500, 204, 304]), rng.choice(["length", "chunked", "close"])
    closes = framing == "close" or rng.random() < 0.2
    extra = [(b"Connection", b"close")] if closes else []
    start = b"HTTP/1.1 %d%b" % (status, rng.choice([b" OK", b" "]))
    head, raw_body, headers, body = any_message(rng, start, extra, framing)
    if method == b"HEAD" or status in (204, 304):
        raw_body = body = b""
    interim = rng.choice(
        [b"", b"", b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"]
    )
    return Sample(interim + head + raw_body, (status, headers, body), closes)


async def converse(rng, sent, replies, half_close):
    """Returns what the function saw, and the client's wire."""
    function = Function(replies)
    proxy = Proxy(function)
    client = Wire(ServerConnection(proxy.server))
    client.pending, client.eof_pending = bytearray(sent), half_close
    largest, quiet = rng.choice([1, 7, 100, 10_000]), 0
    while quiet < 4:
        function.work()
        wires = [client, *function.wires]
        rng.shuffle(wires)
        moved = any(wire.deliver(rng, largest) for wire in wires)
        quiet = 0 if moved else quiet + 1
        if not moved or rng.random() < 0.05:
            await asyncio.sleep(0)
    assert not function.busy or not half_close
    proxy.server._sweeper.cancel()
    function.close()
    return function.seen, client


def read_responses(data, methods):
    http, found = h11.Connection(h11.CLIENT), []
    http.receive_data(bytes(data))
    for method in methods:
        http.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
        http.send(h11.EndOfMessage())
        events = []
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            assert event is not h11.NEED_DATA
            if not isinstance(event, h11.InformationalResponse):
                events.append(event)
        found.append(summary(events))
        http.start_next_cycle()
    assert not http.trailing_data[0]
    return found


def read_requests(data):
    http, found, events = h11.Connection(h11.SERVER), [], []
    http.receive_data(data)
    with contextlib.suppress(h11.RemoteProtocolError):
        while (event := http.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
            events.append(event)
            if isinstance(event, h11.EndOfMessage):
                found.append(summary(events))
                events, rest, http = [], http.trailing_data[0].lstrip(b"\r\n"), h11.Connection(h11.SERVER)
                if not rest:
                    break
                http.receive_data(rest)
    return found


def seeds(case):
    return [(seed, random.Random(seed)) for seed in range(case * SEEDS_PER_CASE, (case + 1) * SEEDS_PER_CASE)]


@pytest.mark.parametrize("case", range(5))
async def test_pipelined_messages_arrive_whole_and_in_order_however_they_are_split(case):
    for seed, rng in seeds(case):
        requests = [any_request(rng) for _ in range(rng.randint(1, 5))]
        methods = [request.meaning[0][0] for request in requests]
        replies = [any_reply(rng, method) for method in methods]
        sent, half_close = b"".join(request.raw for request in requests), rng.random() < 0.5

        seen, client = await converse(rng, sent, replies, half_close)

        assert seen == [request.meaning for request in requests] == read_requests(sent), seed
        assert read_responses(client.written, methods) == [reply.meaning for reply in replies], seed
        assert client.closed == half_close, seed


def damage(rng, data):
    at = rng.randrange(len(data))
    if rng.random() < 0.4:
        line = rng.choice([b"Content-Length: 3", b"Content-Length: 0", b"Transfer-Encoding: chunked", b" folded"])
        at = data.find(b"\r\n", at)
        return data[:at] + b"\r\n" + line + data[at:]
    noise = rng.choice([b"", b"\r", b"\n", b" ", b"\t", b":", b"\0", b"0", b"f", b",", b"\r\n"])
    return data[:at] + noise + data[at + rng.randrange(2) :]


@pytest.mark.parametrize("case", range(10))
async def test_damaged_requests_reach_the_function_only_as_h11_reads_them(case, caplog):
    refused = 0
    for seed, rng in seeds(case):
        sent = damage(rng, b"".join(any_request(rng).raw for _ in range(2)))
        replies = [Sample(b"HTTP/1.1 204 No Content\r\n\r\n", ())] * 20

        seen, client = await converse(rng, sent, replies, half_close=True)

        assert seen == read_requests(sent.lstrip(b"\r\n"))[: len(seen)], (seed, sent)
        assert client.written.count(b"HTTP/1.1 204") == len(seen), seed
        assert client.closed, seed
        refused += b"HTTP/1.1 400" in client.written
    assert 20 < refused < SEEDS_PER_CASE
    assert not caplog.records


@pytest.mark.parametrize("case", range(5))
async def test_a_damaged_response_never_puts_the_client_out_of_step(case):
    for seed, rng in seeds(case):
        reply = any_reply(rng, b"GET")
        replies = [Sample(damage(rng, reply.raw), (), closes=True)]

        _, client = await converse(rng, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", replies, half_close=False)

        if client.eof_written:
            with pytest.raises(AssertionError, match="NEED_DATA"):
                read_responses(client.written, [b"GET"])
        else:
            assert len(read_responses(client.written, [b"GET"])) == 1, seed
