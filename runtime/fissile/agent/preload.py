"""A load that has been begun ahead of its call, and that the runtime holds still after its leading imports."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

from fissile.agent import files
from fissile.agent.failures import failure
from fissile.agent.layout import Layout
from fissile.agent.load import LoadConfig
from fissile.agent.runtime.server import Runtime
from fissile.protocol.agent import Paused, SpecializeRequest


@dataclass(frozen=True)
class PausedLoad:
    key: str
    terms: LoadConfig
    runtime: Runtime
    loading: asyncio.Task[None]

    def is_for(self, order: SpecializeRequest) -> bool:
        return order.get("preloaded") == {"key": self.key} and LoadConfig.of(order) == self.terms

    async def finish(self) -> None:
        """Raises LoadFailed, or NoReply."""
        if unfit := (await self.runtime.tell(b"/resume", {})).get("unfit"):
            raise failure("NotPreloaded", str(unfit))
        await self.loading


async def begin_paused(order: SpecializeRequest, layout: Layout, runtime: Runtime) -> tuple[Paused, PausedLoad]:
    """Raises LoadFailed, or NoReply."""
    code, _ = await files.install(order, layout, can_share=False)
    await runtime.tell(b"/pause", {"filepath": str(code), "functionName": order["entry_point"]})
    loading = asyncio.create_task(runtime.specialize(order, code), name="a paused load")
    # It ends with the runtime, and for a worker that was never called nobody asks how.
    loading.add_done_callback(lambda _: loading.cancelled() or loading.exception())
    pausing = asyncio.create_task(runtime.tell(b"/paused", {}), name="wait for a load to pause")
    try:
        await asyncio.wait([loading, pausing], return_when=asyncio.FIRST_COMPLETED)
        if not pausing.done():
            await loading
        told: dict[str, Any] = pausing.result() if pausing.done() else {"unfit": "its code loaded without a pause"}
    except BaseException:
        loading.cancel()
        raise
    finally:
        pausing.cancel()
    held = PausedLoad(os.urandom(8).hex(), LoadConfig.of(order), runtime, loading)
    return {"key": held.key, "memory": told.get("memory", 0), "unfit": told.get("unfit", "")}, held
