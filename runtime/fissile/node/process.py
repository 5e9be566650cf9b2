"""Runs roles in one process: loads their settings, starts them, and drains them on a signal."""

import asyncio
import gc
import resource
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from fissile.base.tasks import Job, running
from fissile.services.context import Context, Process
from fissile.services.platform import ManagementApi
from fissile.settings import Settings
from fissile.settings.role import Role

LoadedSettings = dict[type[Settings], Settings]

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_DESCRIPTORS = 1_048_576


def load_settings(roles: Iterable[Role]) -> LoadedSettings:
    return {struct: struct.load() for role in roles for struct in role.settings}


async def mount_roles(context: Context, api: ManagementApi, roles: Iterable[Role], settings: LoadedSettings) -> None:
    for role in roles:
        if role.routes:
            await resolve_name(role.routes)(context, api, *(settings[struct] for struct in role.settings))


def role_jobs(context: Context, roles: Sequence[Role], settings: LoadedSettings, **others: Job) -> dict[str, Job]:
    """A process's jobs, in the order that they start. A missing key stops it now, and not when a role needs it."""
    for role in roles:
        for purpose in role.keys:
            context.keys.of(purpose)
    jobs: dict[str, Job] = {"shared": context.run(), **others}
    for role in roles:
        jobs[role.name] = resolve_name(role.entry_point)(context, *(settings[struct] for struct in role.settings))
    return jobs


async def run_until_signal(context: Process, jobs: Mapping[str, Job]) -> None:
    """Returns after a signal, once open calls are done. A second signal does not wait for them."""
    raise_descriptor_limit()
    # What has been imported lives for good, so the collector need not walk it again and again.
    gc.freeze()
    second_signal = context.hurried
    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (second_signal if context.stopping.is_set() else context.stopping).set()
        )
    async with running(jobs):
        await context.stopping.wait()
        drained = asyncio.ensure_future(asyncio.gather(*(drain() for drain in context.drains)))
        waits: list[asyncio.Future[Any]] = [drained, asyncio.create_task(second_signal.wait(), name="second signal")]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
            with suppress(asyncio.CancelledError):
                await wait


def raise_descriptor_limit() -> None:
    """The usual soft limits, 256 and 1,024, are fewer than a busy router's connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS says that there is no hard limit, and then refuses anything above 10,240.
    for wanted in (_MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(wanted, soft), hard))
            return
