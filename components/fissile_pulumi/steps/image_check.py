"""Has a node pull the platform's image before any service is changed.

Without this, a missing image would show as a Deployment that times out after minutes.
"""

import time
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from fissile.client.api import Api, ApiError, Forbidden
from fissile.model.errors import UserError
from fissile.model.kinds import POD
from fissile.model.resources.fields import Json
from fissile_pulumi.steps.cluster import Props, Step, connect

PATIENCE_SECONDS = 300  # for a node to be added, and a slow pull
_ACCOUNT_SECONDS = 30
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class ImageCheck(dynamic.Resource, module="fissile", name="ImageCheck"):
    def __init__(self, name: str, cluster: Props, pod: Json, fix: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, {**cluster, "pod": pod, "fix": fix}, opts)


class _Provider(Step):
    def run(self, props: Props) -> None:
        with connect(props) as api:
            metadata = _start(api, _with_integers(props["pod"]))["metadata"]
            key = metadata["namespace"], metadata["name"]
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not pulled(pod := api.get(POD, *key), props["fix"]):
                    if time.monotonic() > deadline:
                        raise UserError(f"A pod of the platform's image did not start: {_holdup(pod)}")
                    time.sleep(0.5)
            finally:
                with suppress(ApiError):
                    api.request("DELETE", POD.path(*key), query={"gracePeriodSeconds": "0"})


def pulled(pod: Json, fix: str) -> bool:
    """Raises UserError once it is clear that it will not be."""
    status, image = pod.get("status", {}), pod["spec"]["containers"][0]["image"]
    for container in status.get("containerStatuses", [])[:1]:
        waiting = container["state"].get("waiting")
        if waiting and waiting.get("reason") in _PULL_FAILURES:
            said = waiting.get("message") or waiting["reason"]
            raise UserError(f"The cluster cannot pull {image}. {fix} The node said: {said}")
        if not waiting:
            return True
    if status.get("phase") == "Failed":
        raise UserError(f"A node refused a pod of the platform's image: {_holdup(pod)}")
    return False


def _start(api: Api, pod: Json) -> Json:
    """A new namespace takes no pod until its default service account has been made."""
    deadline = time.monotonic() + _ACCOUNT_SECONDS
    while True:
        try:
            return api.create(POD, pod)
        except Forbidden as error:
            if "error looking up service account" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def _holdup(pod: Json) -> str:
    status = pod.get("status", {})
    waits = [container["state"].get("waiting", {}) for container in status.get("containerStatuses", [])]
    entries = (status, *waits, *status.get("conditions", []))
    return next((str(entry["message"]) for entry in entries if entry.get("message")), "it is still pending")


def _with_integers(value: Any) -> Any:
    """Every number comes from Pulumi as a float, which the API server refuses for an integer."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
