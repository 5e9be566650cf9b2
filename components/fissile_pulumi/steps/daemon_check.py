"""Waits for one pod of a DaemonSet. Pulumi would wait for every node's, also where a node is down or full."""

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.model import kinds
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.providers import Props, Step, connect, poll
from fissile_pulumi.steps.pods import START_SECONDS, fatal_error, why_pending

DAEMON_SET = kinds.Kind("apps/v1", "DaemonSet", "daemonsets", Generic)


class DaemonCheck(dynamic.Resource, module="fissile", name="DaemonCheck"):
    def __init__(self, name: str, cluster: Props, daemons: KubernetesObject, opts: pulumi.ResourceOptions) -> None:
        about = daemons.metadata.apply(lambda its: {key: its.get(key) for key in ("namespace", "name", "generation")})
        super().__init__(_Provider(), name, {**cluster, "daemons": about}, opts)


class _Provider(Step):
    def run(self, props: Props) -> None:
        with connect(props) as api:
            wait_for_one(api, props["daemons"]["namespace"], props["daemons"]["name"])


def wait_for_one(api: Api, namespace: str, name: str) -> None:
    for _ in poll(START_SECONDS):
        daemons = api.get(DAEMON_SET, namespace, name)
        version = daemons["metadata"]["annotations"]["deprecated.daemonset.template.generation"]
        pods = api.list(kinds.POD, namespace, daemons["spec"]["selector"]["matchLabels"])
        pods = [pod for pod in pods if pod["metadata"]["labels"].get("pod-template-generation") == version]
        status = daemons["status"]
        wanted = status["desiredNumberScheduled"]
        if any(map(_is_ready, pods)) or (status.get("observedGeneration") and not wanted):
            return
        if pods and len(pods) >= wanted and all(map(fatal_error, pods)):
            break
    why = why_pending(pods[0]) if pods else f"see `kubectl describe daemonset {name} --namespace {namespace}`"
    raise UserError(f"No pod of the DaemonSet {namespace}/{name} runs: {why}")


def _is_ready(pod: Json) -> bool:
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in pod["status"].get("conditions", []))
