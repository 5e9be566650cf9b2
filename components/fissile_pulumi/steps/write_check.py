"""Checks that a pod with the storage service's account, credentials and volume can write, read and delete.

It runs before the service's own pods change, so a failure leaves those serving. Their probes never ask the bucket.
"""

import pulumi
from pulumi import Input, dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.model.kinds import CLAIM, POD
from fissile.model.schema.fields import Json
from fissile_pulumi.providers import Props, Step, connect, plain_value, poll
from fissile_pulumi.steps.pods import START_SECONDS, fatal_error, remove, start, why_pending

COMMAND = ["python", "-m", "fissile.services.archives.check"]


class WriteCheck(dynamic.Resource, module="fissile", name="WriteCheck"):
    """`fix` tells what to do about a refusal."""

    def __init__(self, name: str, cluster: Props, pod: Json, fix: Input[str], opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, {**cluster, "pod": pod, "fix": fix}, opts)


def pod_like(deployment: Json, labels: Json) -> Json:
    """It has `labels` in place of the service's own, so that no request is sent to it."""
    template = deployment["spec"]["template"]
    container = {key: value for key, value in template["spec"]["containers"][0].items() if not key.endswith("Probe")}
    container |= {"command": COMMAND, "terminationMessagePolicy": "FallbackToLogsOnError"}
    spec = {key: value for key, value in template["spec"].items() if key != "topologySpreadConstraints"}
    metadata = {
        "namespace": deployment["metadata"]["namespace"],
        "generateName": "write-check-",
        "labels": {**labels, "sidecar.istio.io/inject": "false"},
        "annotations": template["metadata"].get("annotations", {}),
    }
    spec |= {"containers": [container], "restartPolicy": "Never", "activeDeadlineSeconds": START_SECONDS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class _Provider(Step):
    def run(self, props: Props) -> None:
        with connect(props) as api:
            check_write(api, plain_value(props["pod"]), props["fix"])


def check_write(api: Api, pod: Json, fix: str) -> None:
    if not _place(api, pod):
        return
    metadata = start(api, pod)["metadata"]
    key = metadata["namespace"], metadata["name"]
    try:
        for _ in poll(START_SECONDS):
            if has_written(pod := api.get(POD, *key), fix):
                return
        raise UserError(f"A pod of the storage service did not start: {why_pending(pod)}")
    finally:
        remove(api, *key)


def has_written(pod: Json, fix: str) -> bool:
    """Raises UserError once it is clear that it will not."""
    if why := fatal_error(pod):
        raise UserError(f"A pod of the storage service cannot start: {why}")
    status, name = pod.get("status", {}), pod["spec"]["containers"][0]["name"]
    for container in status.get("containerStatuses", []):
        if container["name"] == name and (ended := container["state"].get("terminated")):
            if ended["exitCode"] == 0:
                return True
            said = ended.get("message", "").strip() or f"Its check ended with {ended.get('reason')}."
            raise UserError(
                f"The storage service could not keep archives, so its pods were not changed.\n{said}\n{fix}"
            )
    if status.get("phase") == "Failed":
        raise UserError(f"A pod of the storage service failed: {why_pending(pod)}")
    return False


def _place(api: Api, pod: Json) -> bool:
    """Puts it on the node that its volume is attached to. False for a volume that no second pod can have."""
    namespace, spec = pod["metadata"]["namespace"], pod["spec"]
    for name in _claims(pod):
        if not (claim := api.find(CLAIM, namespace, name)):
            raise UserError(f"There is no claim {name} in namespace {namespace}.", "Make it, or unset existingClaim.")
        modes = claim["spec"]["accessModes"]
        for other in [] if "ReadWriteMany" in modes else api.list(POD, namespace):
            if name in _claims(other) and other["status"]["phase"] == "Running":
                spec["nodeName"] = other["spec"]["nodeName"]
                # That node need not have room for a second service.
                spec["containers"][0]["resources"]["requests"] = {"cpu": "1m", "memory": "16Mi"}
                return "ReadWriteOncePod" not in modes
    return True


def _claims(pod: Json) -> list[str]:
    volumes = pod["spec"].get("volumes", [])
    return [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
