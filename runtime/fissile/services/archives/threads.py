"""The service's own threads. On the embedded node the loop's are held by agents that wait for this service."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_POOL = ThreadPoolExecutor(32, "storage")


async def off_loop(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    return await asyncio.get_running_loop().run_in_executor(_POOL, work, *arguments)
