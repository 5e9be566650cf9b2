"""Empty jobs through DBOS: `python with_dbos.py URL JOBS PRODUCERS`. Prints the seconds.

As its docs advise for throughput: the queue is polled often, has no limit, and the pool covers the threads.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

url, jobs, producers = sys.argv[1], *map(int, sys.argv[2:])
DBOS(config={"name": "bench", "system_database_url": url, "sys_db_pool_size": 40, "log_level": "ERROR"})


@DBOS.workflow()
def empty():
    return None


def measure(count):
    began = time.perf_counter()
    with ThreadPoolExecutor(producers) as threads:
        handles = list(threads.map(lambda _: DBOS.enqueue_workflow("jobs", empty), range(count)))
    while DBOS.list_workflows(status=["ENQUEUED", "PENDING"], limit=1, load_input=False, load_output=False):
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    assert all(handle.get_status().status == "SUCCESS" for handle in handles)
    return seconds


DBOS.launch()
DBOS.register_queue("jobs", polling_interval_sec=0.1)
measure(50)
print(measure(jobs), flush=True)
DBOS.destroy()
