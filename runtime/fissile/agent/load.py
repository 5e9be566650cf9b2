"""A load: one revision on one worker, with its phase and the calls that it holds.

Invariants:
- The phase only moves forward: loading, serving, draining, ended.
- There is no slot counter to leak. The calls in progress are the pool's busy connections, and those whose code
  has outlived its connection.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from fissile.agent.runtime.pool import RuntimePool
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
        )


@dataclass(eq=False)
class LoadedRevision:
    config: LoadConfig
    on_change: Callable[[], None]
    mark_for_restart: Callable[[str], None]  # is told why the runtime must take no more calls
    phase: Phase = "loading"
    reason: str = ""
    preloadable: bool | None = None
    pool: RuntimePool | None = None

    @property
    def is_live(self) -> bool:
        return self.phase in ("loading", "serving")

    @property
    def calls(self) -> int:
        return self.pool.calls if self.pool else 0

    @property
    def idle_seconds(self) -> float:
        return monotonic() - self.pool.last_used if self.pool and not self.pool.calls else 0.0

    def serve(self, runtime: Runtime) -> None:
        if self.phase == "loading":
            self.pool = RuntimePool(
                runtime, self.config.slots, self.config.call_timeout, self._on_release, self.mark_for_restart
            )
            self._enter("serving")

    def drain(self, reason: str) -> None:
        if self.is_live:
            self.reason = reason
            if self.pool is not None:
                self.pool.close()
            self._enter("draining" if self.calls else "ended")

    def _on_release(self, outcome: Outcome | None) -> None:
        if outcome == "timeout":
            self.mark_for_restart(f"a call timed out after {self.config.call_timeout:g} s")
        if self.phase == "draining" and not self.calls:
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
