"""A function gets ten times what it can take, on either target. A subclass supplies `site`, `steady` and `measure`."""

import asyncio
import itertools
import statistics
import time
from collections import Counter

import aiohttp

from tests.faults.traffic import Traffic, echo

SLOTS, CALL_SECONDS, WAIT_SECONDS = 2, 0.2, 5
RATE = 10 * SLOTS / CALL_SECONDS
MEGABYTE = 1024**2


async def flood(url, seconds):
    """Calls at RATE, whatever becomes of them. Gives each one's status and duration."""

    async def call():
        began = time.monotonic()
        async with session.get(url) as reply:
            await reply.read()
        assert reply.status != 429 or reply.headers["Retry-After"]
        return reply.status, time.monotonic() - began

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        began, calls = time.monotonic(), []
        for number in range(int(seconds * RATE)):
            await asyncio.sleep(began + number / RATE - time.monotonic())
            calls.append(asyncio.create_task(call()))
        return await asyncio.gather(*calls)


class Overload:
    def test_a_flood_gets_prompt_429s_and_harms_no_other_function(self, site, steady, measure):
        name = site.deploy(steady.env, echo(), requestsPerPod=SLOTS, concurrency=1, functionTimeout=WAIT_SECONDS)
        url = f"{site.routers[0]}/{name}?sleep={CALL_SECONDS}"
        with Traffic(site.routers[0], steady.names) as others:
            rounds, memory = [], []
            for _ in range(2):
                rounds.append(asyncio.run(flood(url, 2 * WAIT_SECONDS)))
                memory.append(sum(one["memory"] for process, one in measure().items() if process.startswith("router")))
        calls = list(itertools.chain(*rounds))
        statuses = Counter(status for status, _ in calls)
        refusals = [seconds for status, seconds in calls if status == 429]
        prompt = sum(seconds < WAIT_SECONDS / 2 for seconds in refusals) / len(refusals)
        print(f"{dict(statuses)}; 429s took {statistics.median(refusals) * 1000:.0f} ms, {prompt:.0%} did not wait")
        print("megabytes after each flood:", [round(each / MEGABYTE, 1) for each in memory])
        print("other functions:", others.summary())
        assert (set(statuses), others.failures) == ({200, 429}, [])
        # Until the router has seen the function's pace, which takes longer on a busy machine, every call waits.
        assert prompt > 0.25
        assert memory[1] - memory[0] < 5 * MEGABYTE
        assert site.call(name)["version"] == "one"
