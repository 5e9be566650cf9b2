"""The api node's questions about workers, on their way to the runners and back.

That node knows no runner and no load balancer. So each balancer always has a request for questions open, puts what it
gets to its runners, and brings their answers back.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiohttp import web

from fissile.base.tasks import Background, run_together
from fissile.kube.errors import ApiError, Unavailable
from fissile.store.rest import RestStore
from fissile.workers.local.queries import WorkerQuery, WorkerQueryResult

PATH = "/fissile/v1/errands"
HOLD_SECONDS = 5  # less than a balancer waits for any reply
ANSWER_SECONDS = 10
OFFER_AGAIN_SECONDS = 2  # the balancer that took it may have died
MAX_ANSWER_BYTES = 64 * 1024 * 1024


class QueryRelay:
    """The api node's side."""

    def __init__(self, app: web.Application) -> None:
        self._open: dict[str, tuple[WorkerQuery, asyncio.Future[list[WorkerQueryResult]]]] = {}
        self._offered: set[str] = set()
        self._has_offers = asyncio.Event()
        app.add_routes([web.post(PATH, self._hand_out), web.put(PATH + "/{id}", self._take_back)])

    async def ask(self, question: WorkerQuery) -> list[WorkerQueryResult]:
        ticket, answers = secrets.token_hex(8), asyncio.get_running_loop().create_future()
        self._open[ticket] = question, answers
        try:
            for _ in range(ANSWER_SECONDS // OFFER_AGAIN_SECONDS):
                self._offered.add(ticket)
                self._has_offers.set()
                if (await asyncio.wait([answers], timeout=OFFER_AGAIN_SECONDS))[0]:
                    return list(answers.result())
        finally:
            del self._open[ticket]
            self._offered.discard(ticket)
        raise Unavailable("no load balancer answered, and only they reach the workers: start one, or see its log")

    async def _hand_out(self, _: web.Request) -> web.Response:
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while not self._offered:
                    self._has_offers.clear()
                    await self._has_offers.wait()
        taken, self._offered = self._offered, set()
        return web.Response(body=msgspec.json.encode({ticket: self._open[ticket][0] for ticket in taken}))

    async def _take_back(self, request: web.Request) -> web.Response:
        try:
            answers = msgspec.json.decode(
                await request.clone(client_max_size=MAX_ANSWER_BYTES).read(), type=list[WorkerQueryResult]
            )
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"these are no answers: {error}") from None
        if (entry := self._open.get(request.match_info["id"])) and not entry[1].done():
            entry[1].set_result(answers)
        return web.Response(status=204)


async def run_errands(api: RestStore, ask_runners: Callable[[bytes], Awaitable[list[bytes]]]) -> NoReturn:
    """A balancer's side."""

    async def run_one(ticket: str, question: bytes) -> None:
        answers, room = [], MAX_ANSWER_BYTES - 1024
        for answer in await ask_runners(question):
            if (room := room - len(answer) - 1) > 0:
                answers.append(msgspec.Raw(answer))
        with suppress(ApiError):
            await api.request("PUT", f"{PATH}/{ticket}", body=answers)

    async def fetch() -> NoReturn:
        while True:
            try:
                errands = msgspec.json.decode(await api.request("POST", PATH), type=dict[str, msgspec.Raw])
            except (ApiError, msgspec.DecodeError):
                await asyncio.sleep(1)  # the watches say why
            else:
                for ticket, question in errands.items():
                    background.spawn("errand", run_one(ticket, bytes(question)))

    background = Background()
    await run_together({"errands": background.run(), "fetch errands": fetch()})
