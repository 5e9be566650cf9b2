import asyncio
import time

import pytest
from aiohttp import web

from fissile.auth import signatures
from fissile.auth.keys import Keyring
from fissile.dispatch.client import function_keys
from fissile.http.web import listening


class Callee:
    """Stands where the router does. `respond(body)` gives a status or a response, and may wait first."""

    keys = function_keys(Keyring(b"master"), "shop", "work")

    def __init__(self):
        self.calls, self.succeeded, self.headers = [], [], []
        self.open = self.most_open = 0
        self.gate = asyncio.Event()

    async def respond(self, body):
        return 200

    async def handle(self, request):
        body = await request.read()
        claim = (request.headers.get(name) for name in (signatures.TIMESTAMP_HEADER, signatures.SIGNATURE_HEADER))
        assert signatures.verify(self.keys, "POST", request.raw_path, signatures.body_hash(body), *claim, time.time())
        self.calls.append(body)
        self.headers.append(request.headers)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            reply = await self.respond(body)
        finally:
            self.open -= 1
        if reply == 200:
            self.succeeded.append(body)
        return web.Response(status=reply, body=b"re " + body) if isinstance(reply, int) else reply


@pytest.fixture
async def callee():
    found, app = Callee(), web.Application()
    app.router.add_post("/fission-function/shop/work", found.handle)
    async with listening(app, "127.0.0.1", 0) as port:
        found.url = f"http://127.0.0.1:{port}"
        yield found
