"""Empty jobs through procrastinate: `python with_procrastinate.py URL JOBS PRODUCERS`. Prints the seconds.

As its docs advise for throughput: an async task, and a worker in a process of its own with several jobs at once.
"""

import asyncio
import subprocess
import sys
import time

import procrastinate

CONCURRENCY = 20
UNFINISHED = "SELECT count(*) AS jobs FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=sys.argv[1], max_size=CONCURRENCY))


@app.task(name="empty")
async def empty():
    return None


async def measure(count, producers):
    async def produce():
        for _ in range(count // producers):
            await empty.defer_async()

    began = time.perf_counter()
    await asyncio.gather(*(produce() for _ in range(producers)))
    while (await app.connector.execute_query_one_async(UNFINISHED))["jobs"]:
        await asyncio.sleep(0.02)
    return time.perf_counter() - began


async def main(jobs=0, producers=0):
    async with app.open_async():
        if not jobs:
            await app.run_worker_async(concurrency=CONCURRENCY)
            return
        await app.schema_manager.apply_schema_async()
        with subprocess.Popen([sys.executable, *sys.argv[:2]]) as worker:
            try:
                await measure(50, 1)
                seconds = await measure(jobs, producers)
                assert len(list(await app.job_manager.list_jobs_async(status="succeeded"))) == 50 + jobs
                print(seconds)
            finally:
                worker.kill()


asyncio.run(main(*map(int, sys.argv[2:])))
