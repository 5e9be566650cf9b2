"""Preloading: a load that is begun before any call, and that the runtime pauses after its leading imports."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

from fissile.agent import files
from fissile.agent.layout import Layout
from fissile.agent.load import LoadConfig
from fissile.agent.runtime.server import Runtime
from fissile.protocol.agent import Paused, SpecializeRequest, failure


@dataclass(frozen=True)
class PausedLoad:
    key: str
    config: LoadConfig
    runtime: Runtime
    loading: asyncio.Task[None]

    def is_for(self, request: SpecializeRequest) -> bool:
        return request.get("preloaded") == {"key": self.key} and LoadConfig.of(request) == self.config

    async def finish(self) -> None:
        """Raises LoadFailed, or NoReply."""
        if unfit := (await self.runtime.post(b"/resume", {})).get("unfit"):
            raise failure("NotPreloaded", str(unfit))
        await self.loading


async def begin_paused(request: SpecializeRequest, layout: Layout, runtime: Runtime) -> tuple[Paused, PausedLoad]:
    """Raises LoadFailed, or NoReply."""
    code, _ = await files.install(request, layout, can_share=False)
    await runtime.post(b"/pause", {"filepath": str(code), "functionName": request["entry_point"]})
    loading = asyncio.create_task(runtime.specialize(request, code), name="a paused load")
    # It ends with the runtime, and for a worker that was never called nobody asks how.
    loading.add_done_callback(lambda _: loading.cancelled() or loading.exception())
    pausing = asyncio.create_task(runtime.post(b"/paused", {}), name="wait for a load to pause")
    try:
        await asyncio.wait([loading, pausing], return_when=asyncio.FIRST_COMPLETED)
        if not pausing.done():
            await loading
        reply: dict[str, Any] = pausing.result() if pausing.done() else {"unfit": "its code loaded without a pause"}
    except BaseException:
        loading.cancel()
        raise
    finally:
        pausing.cancel()
    preloaded = PausedLoad(os.urandom(8).hex(), LoadConfig.of(request), runtime, loading)
    return {"key": preloaded.key, "memory": reply.get("memory", 0), "unfit": reply.get("unfit", "")}, preloaded
