"""The life of a process that hosts roles: start them, and on a signal drain them in order."""

import asyncio
import gc
import resource
import signal
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from fissile.base.tasks import Job, running
from fissile.services.context import Context, Process

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_DESCRIPTORS = 1_048_576


async def host(context: Context, roles: Mapping[str, ModuleType], others: Mapping[str, Job]) -> None:
    await live(context, {"shared": context.run(), **others} | {name: role.run(context) for name, role in roles.items()})


async def live(context: Process, jobs: Mapping[str, Job]) -> None:
    """Returns after a signal, once open calls are done. A second signal does not wait for them."""
    _raise_descriptor_limit()
    # What has been imported lives for good, so the collector need not walk it again and again.
    gc.freeze()
    impatient = asyncio.Event()
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (impatient if context.stopping.is_set() else context.stopping).set()
        )
    async with running(jobs):
        await context.stopping.wait()
        drained = asyncio.ensure_future(asyncio.gather(*(drain() for drain in context.drains)))
        waits: list[asyncio.Future[Any]] = [drained, asyncio.create_task(impatient.wait(), name="second signal")]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
            with suppress(asyncio.CancelledError):
                await wait


def _raise_descriptor_limit() -> None:
    """The usual soft limits, 256 and 1,024, are fewer than a busy router's connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS says that there is no hard limit, and then refuses anything above 10,240.
    for wanted in (_MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(wanted, soft), hard))
            return
