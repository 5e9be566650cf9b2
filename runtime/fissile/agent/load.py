"""A load: one revision on one worker, with its phase and the calls that it holds.

Invariants:
- The phase only moves forward: loading, serving, draining, ended.
- There is no slot counter to leak. The calls in progress are the pool's busy connections, and those whose code
  has outlived its connection.
- A load that is retired in order keeps draining while its calls' background work runs, for the function's timeout.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from fissile.agent.call_log import CallLog
from fissile.agent.runtime.pool import LONGEST_POLL_SECONDS, RuntimePool
from fissile.agent.runtime.server import Runtime
from fissile.http.proxy.calls import Outcome
from fissile.protocol.agent import LoadStatus, Phase, SpecializeRequest


@dataclass(frozen=True)
class LoadConfig:
    """What is kept of a specialize request: no code and no secret. The state file stores these field names."""

    revision: str
    function_uid: str
    namespace: str
    inputs_digest: str
    interface_version: int
    shared: bool
    slots: int
    once_only: bool
    call_timeout: float
    preserves_host: bool = False
    function_name: str = ""
    router_url: str = field(default="", compare=False)
    keyspace: str = ""

    @classmethod
    def of(cls, request: SpecializeRequest) -> "LoadConfig":
        return cls(
            revision=request["revision"],
            function_uid=request["function"]["uid"],
            namespace=request["function"]["namespace"],
            inputs_digest=request["inputs_digest"],
            interface_version=request["interface_version"],
            shared=request["shared"],
            slots=request["slots"],
            once_only=request["once_only"],
            call_timeout=request["call_timeout"],
            preserves_host=bool(request.get("style")),
            function_name=request["function"]["name"],
            router_url=request.get("router_url", ""),
            keyspace=request.get("keyspace", ""),
        )


@dataclass(eq=False)
class LoadedRevision:
    config: LoadConfig
    on_change: Callable[[], None]
    mark_for_restart: Callable[[str], None]  # is told why the runtime must take no more calls
    call_log: CallLog
    phase: Phase = "loading"
    reason: str = ""
    preloadable: bool | None = None
    pool: RuntimePool | None = None
    runtime: Runtime | None = None
    _background_until: float = math.inf  # by the loop's clock
    _finishing: asyncio.Task[None] | None = None

    @property
    def is_live(self) -> bool:
        return self.phase in ("loading", "serving")

    @property
    def calls(self) -> int:
        return self.pool.calls if self.pool else 0

    @property
    def idle_seconds(self) -> float:
        return monotonic() - self.pool.last_used if self.pool and not self.pool.calls else 0.0

    def open_calls(self) -> dict[str, bytes]:
        return self.pool.open_calls() if self.pool else {}

    def serve(self, runtime: Runtime) -> None:
        if self.phase == "loading":
            slots, timeout = self.config.slots, self.config.call_timeout
            self.pool = RuntimePool(runtime, slots, timeout, self._on_release, self.mark_for_restart, self.call_log)
            self.runtime = runtime
            self._enter("serving")

    def drain(self, reason: str, background_seconds: float = math.inf) -> None:
        """Background work is waited for no later than `background_seconds` from now."""
        now = asyncio.get_running_loop().time()
        self._background_until = min(self._background_until, now + background_seconds)
        if self.is_live:
            self.reason = reason
            if self.pool is not None:
                self.pool.close()
            if self.calls or self._may_have_background():
                self._enter("draining")
        if self.phase != "ended":
            self._end_if_done()

    async def retire(self, if_idle_for: float) -> None:
        """A load with background work is not idle, and so goes on taking calls."""
        if not if_idle_for:
            self.drain("it was retired")
            if self.pool and self.phase == "draining" and not (self.calls or await self.pool.background_work()):
                self.drain(self.reason, 0)
        elif self.pool and self.idle_seconds >= if_idle_for:
            patience = self.config.call_timeout if await self.pool.background_work() else 0
            if self.idle_seconds >= if_idle_for + patience:
                self.drain("it was idle", 0)

    def _on_release(self, outcome: Outcome | None) -> None:
        if outcome == "timeout":
            self.mark_for_restart(f"a call timed out after {self.config.call_timeout:g} s")
        if self.phase == "draining":
            self._end_if_done()

    def _may_have_background(self) -> bool:
        has_time = asyncio.get_running_loop().time() < self._background_until
        return has_time and self.runtime is not None and "background" in self.runtime.features

    def _end_if_done(self) -> None:
        if self.calls:
            return
        if not (self.pool and self._may_have_background()):
            if self._finishing is not None:
                self._finishing.cancel()
            self._enter("ended")
        elif self._finishing is None:
            self._finishing = asyncio.create_task(self._finish(self.pool), name="wait for background work")

    async def _finish(self, pool: RuntimePool) -> None:
        self.drain(self.reason, self.config.call_timeout)
        pause = 0.01
        while self._may_have_background() and await pool.background_work():
            await asyncio.sleep(pause := min(pause * 1.5, LONGEST_POLL_SECONDS))
        self._enter("ended")

    def report(self) -> LoadStatus:
        report: LoadStatus = {
            "revision": self.config.revision,
            "function_uid": self.config.function_uid,
            "inputs_digest": self.config.inputs_digest,
            "phase": self.phase,
            "calls": self.calls,
            "idle_seconds": self.idle_seconds,
        }
        if self.reason:
            report["reason"] = self.reason
        if self.preloadable is not None:
            report["heavy"] = self.preloadable
        if self.runtime and (signature := self.runtime.signatures.get(self.config.revision)):
            report["signature"] = signature
        return report

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self.on_change()


def can_join(config: LoadConfig, loaded: list[LoadConfig]) -> bool:
    """Whether a worker that holds `loaded` may load `config` too."""
    return all(
        config.shared
        and other.shared
        and other.namespace == config.namespace
        and other.function_uid != config.function_uid
        for other in loaded
    )
