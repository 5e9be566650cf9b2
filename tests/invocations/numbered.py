"""Many async calls, each of which must get its own result."""

import asyncio
import threading
from contextlib import contextmanager

import aiohttp

from tests.invocations.jobs import ASYNC
from tests.support.waiting import wait_for

# It takes a moment, so that a kill finds calls open.
ECHO = "import time\nfrom flask import request\n\ndef main():\n    time.sleep(0.005)\n    return request.data[:16]\n"
CALLS, CALLERS = 10_000, 8


class Numbered:
    """A caller that is refused, or gets no reply, sends its call again. `url` gives the router's present address."""

    def __init__(self, url, name):
        self._url, self._name, self._allowed, self.locations = url, name, 0, {}
        self._is_stopping, self._pause = False, 0

    @contextmanager
    def sending(self):
        thread = threading.Thread(target=asyncio.run, args=[self._each(self._send)])
        thread.start()
        try:
            yield self
            self._allowed = CALLS
            wait_for(lambda: len(self.locations) == CALLS, "every call to be accepted", 600)
        finally:
            self._is_stopping = True
            thread.join()

    def reach(self, count):
        """Returns once that many are accepted, with more on their way."""
        self._allowed = count + 1000
        wait_for(lambda: len(self.locations) >= count, f"{count} calls to be accepted", 300)

    @contextmanager
    def trickling(self):
        """The rest are spread over the block, if that takes a minute or two."""
        self._allowed, self._pause = CALLS, 0.3
        yield
        self._pause = 0

    def check(self):
        self._is_stopping = False
        asyncio.run(asyncio.wait_for(self._each(self._check), 600))

    async def _each(self, step):
        numbers = iter(range(CALLS))

        async def caller(session):
            for number in numbers:
                while not self._is_stopping:
                    try:
                        if await step(session, number):
                            break
                    except (aiohttp.ClientError, TimeoutError):
                        pass
                    await asyncio.sleep(0.05)

        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(20)) as session:
            await asyncio.gather(*(caller(session) for _ in range(CALLERS)))

    async def _send(self, session, number):
        if number >= self._allowed:
            return False
        await asyncio.sleep(self._pause)
        body = b"%016d" % number + bytes(100_000 * (number % 250 == 0))  # some go by way of storage
        async with session.post(f"{self._url()}/{self._name}", data=body, headers=ASYNC) as reply:
            if reply.status == 202:
                self.locations[number] = reply.headers["Location"]
            return reply.status == 202

    async def _check(self, session, number):
        async with session.get(f"{self._url()}{self.locations[number]}/result?wait=10") as reply:
            if reply.status in (202, 503) and reply.headers.get("X-Fissile-State") != "failed":
                return False
            assert (reply.status, await reply.read()) == (200, b"%016d" % number)
            return True
