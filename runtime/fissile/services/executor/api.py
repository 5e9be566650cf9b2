"""The executor's HTTP API, to which routers report their demand."""

import time
from collections.abc import Callable

import msgspec
from aiohttp import web

from fissile.auth import signatures
from fissile.auth.keys import Keys
from fissile.protocol.capacity import Capacity, CapacityUnavailable, Demand
from fissile.protocol.capacity_client import DEMAND_PATH

MAX_REPORT_BYTES = 1024 * 1024


def demand_app(capacity: Capacity, all_keys: Keys, leader: Callable[[], str | None]) -> web.Application:
    """`leader` gives the address of another replica that leads, if one does."""
    keys = all_keys.of("demand").install

    async def report(request: web.Request) -> web.Response:
        body, header = await request.read(), request.headers.get
        signature = header(signatures.TIMESTAMP_HEADER), header(signatures.SIGNATURE_HEADER)
        if not signatures.verify(keys, "POST", DEMAND_PATH, signatures.body_hash(body), *signature, time.time()):
            raise web.HTTPUnauthorized
        if address := leader():
            raise web.HTTPTemporaryRedirect(f"http://{address}{DEMAND_PATH}")
        try:
            endpoints = await capacity.report(msgspec.json.decode(body, type=Demand))
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except CapacityUnavailable as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return web.Response(body=msgspec.json.encode(endpoints), content_type="application/json")

    app = web.Application(client_max_size=MAX_REPORT_BYTES)
    app.router.add_post(DEMAND_PATH, report)
    return app
