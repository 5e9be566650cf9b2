"""A node of its own process, for tests that kill one."""

import asyncio
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from fissile.base.tasks import forever
from tests.support.workers import PYTHON, local_site

ROOT = Path(__file__).parents[2]
DAEMON = "subprocess.Popen(['sleep', '600'], start_new_session=True, stdout=-3, stderr=-3).pid"


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def start_bare_node(home, mode, image=PYTHON.image):
    """Yields the node, and the id of a process that its handler started in a new session."""
    command = [sys.executable, "-m", __spec__.name, home, mode, image]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as node:
        try:
            yield node, int(node.stdout.readline())
        finally:
            node.kill()


async def serve(home, mode, image):
    async with local_site(Path(home), sandbox=mode.endswith("sandbox")) as site:
        group = site.group(template=replace(PYTHON, image=image), forked=mode.startswith("forked"))
        worker = await site.serving(group)
        await site.workers.remove(group.namespace, group.name)
        await site.until(lambda: len(site.workers.all()) == 1)
        print(await site.evaluate(worker, f"subprocess.Popen(['sleep', '600']) and {DAEMON}"), flush=True)
        await forever()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(*sys.argv[1:]))
