"""One revision on one worker: its phase, and the calls that it holds.

Invariants:
- The phase only moves forward: loading, serving, draining, ended.
- There is no slot counter to leak. The calls in progress are the pool's busy connections, and those whose code
  has outlived its connection.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Literal

from fissile.agent.runtime.pool import RuntimePool
from fissile.agent.runtime.server import Runtime
from fissile.http.proxy.calls import Outcome
from fissile.protocol import agent

Phase = Literal["loading", "serving", "draining", "ended"]


@dataclass(frozen=True)
class LoadConfig:
    """What must be kept of an order. It holds no code and no secret."""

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
    def of(cls, order: agent.SpecializeRequest) -> "LoadConfig":
        return cls(
            revision=order["revision"],
            function_uid=order["function"]["uid"],
            namespace=order["function"]["namespace"],
            inputs_digest=order["inputs_digest"],
            interface_version=order["interface_version"],
            shared=order["shared"],
            slots=order["slots"],
            once_only=order["once_only"],
            call_timeout=order["call_timeout"],
        )


class LoadedRevision:
    def __init__(self, terms: LoadConfig, on_change: Callable[[], None], condemn: Callable[[str], None]) -> None:
        """`condemn` is told why the runtime must take no more calls."""
        self.terms = terms
        self.phase: Phase = "loading"
        self.reason = ""
        self.heavy: bool | None = None
        self.pool: RuntimePool | None = None
        self._on_change = on_change
        self._condemn = condemn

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
            self.pool = RuntimePool(runtime, self.terms.slots, self.terms.call_timeout, self._on_release, self._condemn)
            self._enter("serving")

    def drain(self, reason: str) -> None:
        if self.is_live:
            self.reason = reason
            if self.pool is not None:
                self.pool.close()
            self._enter("draining" if self.calls else "ended")

    def _on_release(self, outcome: Outcome | None) -> None:
        if outcome == "timeout":
            self._condemn(f"a call timed out after {self.terms.call_timeout:g} s")
        if self.phase == "draining" and not self.calls:
            self._enter("ended")

    def report(self) -> agent.LoadStatus:
        report: agent.LoadStatus = {
            "revision": self.terms.revision,
            "function_uid": self.terms.function_uid,
            "inputs_digest": self.terms.inputs_digest,
            "phase": self.phase,
            "calls": self.calls,
            "idle_seconds": self.idle_seconds,
        }
        if self.reason:
            report["reason"] = self.reason
        if self.heavy is not None:
            report["heavy"] = self.heavy
        return report

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._on_change()


def can_join(terms: LoadConfig, held: list[LoadConfig]) -> bool:
    """Whether a worker that holds `held` may take `terms` too."""
    return all(
        terms.shared
        and other.shared
        and other.namespace == terms.namespace
        and other.function_uid != terms.function_uid
        for other in held
    )
