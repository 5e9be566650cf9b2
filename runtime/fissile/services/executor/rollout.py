"""Rollout decisions: which revision serves, and the conditions that say so. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fissile.model.conditions import clipped, condition
from fissile.model.resources.function import FunctionStatus, LoadFailure
from fissile.model.resources.revision import Revision
from fissile.model.schema.fields import Condition
from fissile.protocol.agent import LoadFailed
from fissile.services.executor.groups import NoWorker
from fissile.services.executor.inputs import Blocked

_TRANSIENT_ERRORS = ("DownloadFailed", "DiskError", "Interrupted", "OutdatedAgent", "NoFreePort", "NotIsolated")


@dataclass(frozen=True)
class TrialResult:
    """How the last start of a revision went. With no reason, it loaded."""

    inputs_digest: str
    reason: str = ""
    summary: str = ""
    error: LoadFailure | None = None  # set when a worker was had, and the code did not load on it
    signature: str = field(default="", compare=False)  # of a tool's handler

    @property
    def failed(self) -> bool:
        return bool(self.reason)

    @property
    def permanent(self) -> bool:
        """Whether the code itself is at fault, so that another trial would not help."""
        return self.error is not None and self.error.type not in _TRANSIENT_ERRORS

    @classmethod
    def of(cls, inputs_digest: str, failure: LoadFailed | NoWorker) -> "TrialResult":
        if isinstance(failure, NoWorker):
            return cls(inputs_digest, failure.reason, str(failure))
        error = failure.error
        shortened = LoadFailure(
            type=error["type"][:256],
            message=clipped(error["message"]),
            file=error.get("file", "")[:1024],
            line=error.get("line", 0),
            traceback=clipped(error.get("traceback", "")),
        )
        return cls.of_load_failure(inputs_digest, shortened)

    @classmethod
    def of_load_failure(cls, inputs_digest: str, error: LoadFailure) -> "TrialResult":
        place = f" ({error.file}, line {error.line})" if error.file and error.line else ""
        return cls(inputs_digest, "LoadFailed", f"{error.type}: {error.message}{place}", error)


@dataclass(frozen=True)
class Rollout:
    serving: str
    loaded: str
    needs_trial: bool


def decide(status: FunctionStatus, target: str, results: Mapping[str, TrialResult]) -> Rollout:
    """`target` is the revision that should serve, or "" while something blocks it."""
    serving, loaded = status.serving_revision, status.loaded_revision
    if serving in results and not results[serving].failed:
        loaded = serving
    result = results.get(target)
    if result and not result.failed:
        return Rollout(target, target, needs_trial=False)
    if not target or target == loaded == serving:
        # After an outage, the status must not wait for a call to say that the function is ready again.
        return Rollout(serving, loaded, needs_trial=bool(result and not result.permanent))
    # With nothing that is known to work, there is nothing to protect.
    if not serving or serving != loaded:
        serving = target
    return Rollout(serving, loaded, needs_trial=not (result and result.permanent))


def loaded_condition(
    rollout: Rollout, target: str, result: TrialResult | None, blocked: Blocked | None, *, deferred: bool
) -> Condition:
    if blocked:
        return condition("Loaded", None if blocked.temporary else False, blocked.reason, str(blocked))
    if result and result.failed:
        detail = result.error.traceback if result.error else ""
        return condition("Loaded", False, result.reason, f"{result.summary}\n{detail}".strip())
    if rollout.loaded == target:
        return condition("Loaded", True, "Loaded", f"Revision {target} has loaded.")
    if deferred:
        return condition("Loaded", None, "Deferred", "The changed Environment is tried on the next call.")
    return condition("Loaded", None, "Loading", f"Revision {target} is being tried.")


def ready_condition(
    rollout: Rollout, result: TrialResult | None, blocked: Blocked | None, loaded: Condition
) -> Condition:
    """Whether a call would be served. `result` and `blocked` are those of the serving revision."""
    if blocked:
        return condition("Ready", False, blocked.reason, str(blocked))
    if result and result.failed:
        return condition("Ready", False, result.reason, result.summary)
    if rollout.serving and rollout.serving == rollout.loaded:
        return condition("Ready", True, "Available", f"Revision {rollout.serving} serves.")
    return condition("Ready", None if loaded.status == "Unknown" else False, loaded.reason, loaded.message)


def surplus(revisions: Collection[Revision], in_use: Collection[str], kept: int) -> list[Revision]:
    """All but those in use and the last few that loaded."""
    loaded = sorted((each for each in revisions if each.sequence), key=lambda each: -each.sequence)
    spared = {each.metadata.name for each in loaded[:kept]} | set(in_use)
    return [each for each in revisions if each.metadata.name not in spared]
