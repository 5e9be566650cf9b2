"""The server's last words reach a caller that is still sending. A relay whose write fails would never read them."""

import socket

import pytest

from fissile.environments.conformance.server import connect
from tests.support.environments import serving
from tests.support.waiting import wait_for

UPGRADE = b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n\r\n"
UPLOAD = b"POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: 100000000\r\n\r\n"
PLENTY = bytes(4 << 20)  # more than the sockets buffer

ASGI = """
async def main(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        %s
    elif scope["type"] == "http":
        await send({"type": "http.response.start", "status": 413})
        await send({"type": "http.response.body"})
"""


def frame_of(length):
    """The head of a binary frame."""
    return b"\x82\xff" + length.to_bytes(8) + b"mask"


CASES = {
    "too long": ("def main(ws, clients):\n    ws.receive()", UPGRADE + frame_of(1 << 30), (1009).to_bytes(2)),
    "closed": ("def main(ws, clients):\n    ws.close(4000)", UPGRADE + frame_of(1 << 23), (4000).to_bytes(2)),
    "early answer": ("def main():\n    return '', 413", UPLOAD, b"HTTP/1.1 413"),
    "too long, ASGI": (ASGI % "await receive()", UPGRADE + frame_of(1 << 30), (1009).to_bytes(2)),
    "closed, ASGI": (ASGI % "pass", UPGRADE + frame_of(1 << 23), (1000).to_bytes(2)),
    "early answer, ASGI": (ASGI % "pass", UPLOAD, b"HTTP/1.1 413"),
}


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


@pytest.mark.parametrize(("code", "sent", "last_words"), CASES.values(), ids=CASES)
def test_it_reads_on_after_its_last_words(code, sent, last_words):
    with serving("python", code) as server, connect(server.calls) as sock:
        sock.sendall(sent)
        assert last_words in read_to_end(sock)
        sock.sendall(PLENTY)


@pytest.mark.parametrize("case", ["closed", "closed, ASGI", "early answer"])
def test_it_does_not_wait_for_ever_on_a_caller_that_stays(case):
    code, sent, _ = CASES[case]
    shorten = (
        "import sys\n"
        "for module in list(sys.modules.values()):\n"
        "    if 'LINGER_SECONDS' in vars(module):\n"
        "        module.LINGER_SECONDS = 0.1\n"
    )

    def is_hung_up_on():
        try:
            sock.send(b"")
        except BrokenPipeError:
            return True
        return False

    with serving("python", shorten + code) as server, connect(server.calls) as sock:
        assert sock.family == socket.AF_UNIX  # where an empty write tells, and wakes no reader
        sock.sendall(sent)
        read_to_end(sock)
        wait_for(is_hung_up_on, "the server to hang up")
