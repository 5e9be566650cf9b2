"""The short-lived pods that steps start, and why one does not run."""

from contextlib import suppress

from fissile.client.api import Api
from fissile.kube.errors import ApiError, Forbidden
from fissile.model.kinds import POD
from fissile.model.schema.fields import Json
from fissile_pulumi.providers import poll

START_SECONDS = 300  # for a node to be added, and a slow pull
_ACCOUNT_SECONDS = 30
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def remove(api: Api, namespace: str, name: str) -> None:
    with suppress(ApiError):
        api.request("DELETE", POD.path(namespace, name), query={"gracePeriodSeconds": "0"})


def start(api: Api, pod: Json) -> Json:
    """A new namespace takes no pod until its default service account has been made."""
    for _ in poll(_ACCOUNT_SECONDS):
        try:
            return api.create(POD, pod)
        except Forbidden as error:
            if "error looking up service account" not in str(error):
                raise
    return api.create(POD, pod)


def fatal_error(pod: Json) -> str | None:
    """What waiting will not remove."""
    for waiting in _waits(pod):
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        # The kubelet gives that reason also while its cache of Secrets fills.
        if reason in PULL_FAILURES or (reason == "CreateContainerConfigError" and "timed out" not in message):
            return str(message or reason)
    return None


def why_pending(pod: Json) -> str:
    status = pod.get("status", {})
    entries = (status, *_waits(pod), *status.get("conditions", []))
    return next((str(entry["message"]) for entry in entries if entry.get("message")), "it is still pending")


def _waits(pod: Json) -> list[Json]:
    return [container["state"].get("waiting", {}) for container in pod.get("status", {}).get("containerStatuses", [])]
