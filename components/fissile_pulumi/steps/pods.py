"""Why a pod that a step waits for does not run."""

from fissile.model.resources.fields import Json

PATIENCE_SECONDS = 300  # for a node to be added, and a slow pull
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def obstacle(pod: Json) -> str | None:
    """What waiting will not remove."""
    for waiting in _waits(pod):
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        # The kubelet gives that reason also while its cache of Secrets fills.
        if reason in PULL_FAILURES or (reason == "CreateContainerConfigError" and "timed out" not in message):
            return str(message or reason)
    return None


def holdup(pod: Json) -> str:
    status = pod.get("status", {})
    entries = (status, *_waits(pod), *status.get("conditions", []))
    return next((str(entry["message"]) for entry in entries if entry.get("message")), "it is still pending")


def _waits(pod: Json) -> list[Json]:
    return [container["state"].get("waiting", {}) for container in pod.get("status", {}).get("containerStatuses", [])]
