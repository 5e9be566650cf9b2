import asyncio
import socket
from contextlib import ExitStack

import pytest

from fissile.http import client


async def test_an_address_that_never_answers_is_given_up(monkeypatch):
    """The kernel ignores a connect to a socket whose queue is full, as a lost node does every connect."""
    monkeypatch.setattr(client, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0), backlog=1) as silent, ExitStack() as queued:
        for _ in range(8):
            (caller := queued.enter_context(socket.socket())).setblocking(False)
            caller.connect_ex(silent.getsockname())
        with pytest.raises(client.NoReply, match=r"no connection in 0\.2 s"):
            await asyncio.wait_for(client.fetch(silent.getsockname(), b"GET", b"/"), 30)
