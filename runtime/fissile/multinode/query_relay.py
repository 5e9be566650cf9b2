"""Relays the api node's pod and log queries to runners by long polling.

That node knows no runner and no load balancer. So each balancer always has a poll for queries open, forwards what it
gets to its runners, and brings their results back.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiohttp import web

from fissile.base.aio import Signal, move_on_after
from fissile.base.tasks import Background, run_together
from fissile.kube.errors import ApiError, Unavailable
from fissile.store.rest import RestStore
from fissile.workers.local.queries import WorkerQuery, WorkerQueryResult

PATH = "/fissile/v1/errands"
HOLD_SECONDS = 5  # less than a balancer waits for any reply
RESULT_SECONDS = 10
OFFER_AGAIN_SECONDS = 2  # the balancer that took it may have died
MAX_RESULT_BYTES = 64 * 1024 * 1024


class QueryRelay:
    """The api node's side."""

    def __init__(self, app: web.Application) -> None:
        self._open: dict[str, tuple[WorkerQuery, asyncio.Future[list[WorkerQueryResult]]]] = {}
        self._offered: set[str] = set()
        self._new_query = Signal()
        app.add_routes([web.post(PATH, self._poll), web.put(PATH + "/{id}", self._complete)])

    async def ask(self, query: WorkerQuery) -> list[WorkerQueryResult]:
        ticket, results = secrets.token_hex(8), asyncio.get_running_loop().create_future()
        self._open[ticket] = query, results
        try:
            for _ in range(RESULT_SECONDS // OFFER_AGAIN_SECONDS):
                self._offered.add(ticket)
                self._new_query.notify()
                if (await asyncio.wait([results], timeout=OFFER_AGAIN_SECONDS))[0]:
                    return list(results.result())
        finally:
            del self._open[ticket]
            self._offered.discard(ticket)
        raise Unavailable("no load balancer answered, and only they reach the workers: start one, or see its log")

    async def _poll(self, _: web.Request) -> web.Response:
        async with move_on_after(HOLD_SECONDS):
            await self._new_query.wait_for(lambda: self._offered)
        taken, self._offered = self._offered, set()
        return web.Response(body=msgspec.json.encode({ticket: self._open[ticket][0] for ticket in taken}))

    async def _complete(self, request: web.Request) -> web.Response:
        try:
            results = msgspec.json.decode(
                await request.clone(client_max_size=MAX_RESULT_BYTES).read(), type=list[WorkerQueryResult]
            )
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"the query results are malformed: {error}") from None
        if (entry := self._open.get(request.match_info["id"])) and not entry[1].done():
            entry[1].set_result(results)
        return web.Response(status=204)


async def relay_queries(api: RestStore, ask_runners: Callable[[bytes], Awaitable[list[bytes]]]) -> NoReturn:
    """A balancer's side."""

    async def run_one(ticket: str, query: bytes) -> None:
        results, left = [], MAX_RESULT_BYTES - 1024
        for result in await ask_runners(query):
            if (left := left - len(result) - 1) > 0:
                results.append(msgspec.Raw(result))
        with suppress(ApiError):
            await api.request("PUT", f"{PATH}/{ticket}", body=results)

    async def fetch() -> NoReturn:
        while True:
            try:
                queries = msgspec.json.decode(await api.request("POST", PATH), type=dict[str, msgspec.Raw])
            except (ApiError, msgspec.DecodeError):
                await asyncio.sleep(1)  # the watches say why
            else:
                for ticket, query in queries.items():
                    background.spawn("query", run_one(ticket, bytes(query)))

    background = Background()
    await run_together({"queries": background.run(), "poll": fetch()})
