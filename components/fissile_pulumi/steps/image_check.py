"""Checks that a node of each architecture can run the platform's image, before any service is changed.

Without this, an image that is missing or built for other nodes would show as a Deployment that times out after minutes.
"""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import pulumi
from pulumi import dynamic

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.pods import linux_nodes
from fissile.images import platforms
from fissile.kube.errors import Forbidden
from fissile.model.kinds import POD
from fissile.model.schema.fields import Json
from fissile_pulumi.providers import Props, Step, connect, plain_value, poll
from fissile_pulumi.steps.pods import PULL_FAILURES, START_SECONDS, remove, start, why_pending

# In the words of the kernel, containerd, CRI-O and Docker.
_OTHER_PLATFORM = re.compile(
    "exec format error|no match for platform|no image found in .* for architecture|no matching manifest for", re.I
)


class ImageCheck(dynamic.Resource, module="fissile", name="ImageCheck"):
    def __init__(self, name: str, cluster: Props, pod: Json, fix: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Provider(), name, {**cluster, "pod": pod, "fix": fix}, opts)


class _Provider(Step):
    def run(self, props: Props) -> None:
        with connect(props) as api:
            check(api, plain_value(props["pod"]), props["fix"])


def check(api: Api, pod: Json, fix: str) -> None:
    nodes: list[Json] = []
    with suppress(Forbidden):
        nodes = linux_nodes(api)
    with ExitStack() as cleanup:
        keys = []
        for trial in trials(pod, nodes):
            metadata = start(api, trial)["metadata"]
            keys.append((metadata["namespace"], metadata["name"]))
            cleanup.callback(remove, api, *keys[-1])
        for _ in poll(START_SECONDS):
            if not (awaited := outstanding([api.get(POD, *key) for key in keys], fix, nodes)):
                return
        raise UserError(f"A pod of the platform's image did not start: {why_pending(awaited[0])}")


def trials(pod: Json, nodes: Sequence[Json]) -> list[Json]:
    """One for each architecture that the pod leaves open. The scheduler knows which of them it could get."""
    found, selector = platforms.of_nodes(nodes), {platforms.OS_LABEL: "linux", **pod["spec"].get("nodeSelector", {})}
    choices: list[Json] = [{}]
    if len(found) > 1 and platforms.ARCHITECTURE_LABEL not in selector:
        choices = [{platforms.ARCHITECTURE_LABEL: platforms.architecture(name)} for name in found]
    # That a program cannot be executed is said only in its log.
    containers = [one | {"terminationMessagePolicy": "FallbackToLogsOnError"} for one in pod["spec"]["containers"]]
    return [pod | {"spec": pod["spec"] | {"containers": containers, "nodeSelector": selector | one}} for one in choices]


def outstanding(pods: Sequence[Json], fix: str, nodes: Sequence[Json]) -> list[Json]:
    """Once one has run, those that no node takes do not count, as no node of theirs would take a service."""
    left = [pod for pod in pods if not ran(pod, fix, nodes)]
    return left if len(left) == len(pods) else [pod for pod in left if not _is_unschedulable(pod)]


def ran(pod: Json, fix: str, nodes: Sequence[Json] = ()) -> bool:
    """Raises UserError once it is clear that it will not."""
    if not pulled(pod, fix, nodes) or not (ended := _state(pod).get("terminated")):
        return False
    if ended["exitCode"] != 0:
        image, found = pod["spec"]["containers"][0]["image"], platforms.of_nodes(nodes)
        hint = f" Check that it was pushed with {platforms.flag(found)}." if found else ""
        raise UserError(f"{image} does not run: it ended with status {ended['exitCode']} ({_message(ended)}).{hint}")
    return True


def pulled(pod: Json, fix: str, nodes: Sequence[Json] = ()) -> bool:
    """Whether its container has started. Raises UserError once it is clear that the image will not do."""
    state, image = _state(pod), pod["spec"]["containers"][0]["image"]
    waiting = state.get("waiting", {})
    if _OTHER_PLATFORM.search(said := _message(waiting or state.get("terminated", {}))):
        raise UserError(f"{_other_platform(pod, nodes)} The node said: {said}")
    if waiting.get("reason") in PULL_FAILURES:
        raise UserError(f"The cluster cannot pull {image}. {fix} The node said: {said}")
    if state and not waiting:
        return True
    if pod.get("status", {}).get("phase") == "Failed":
        raise UserError(f"A node refused a pod of the platform's image: {why_pending(pod)}")
    return False


def _state(pod: Json) -> Json:
    """Of our container, beside which a webhook may have put its own."""
    name, statuses = pod["spec"]["containers"][0].get("name"), pod.get("status", {}).get("containerStatuses", [])
    return next((one["state"] for one in statuses if one.get("name") == name), {})


def _message(state: Json) -> str:
    return str(state.get("message") or state.get("reason", "")).strip()


def _other_platform(pod: Json, nodes: Sequence[Json]) -> str:
    image, node = pod["spec"]["containers"][0]["image"], pod["spec"].get("nodeName")
    own = platforms.of_nodes(one for one in nodes if one["metadata"]["name"] == node)
    every = platforms.of_nodes(nodes)
    which = f"which is {own[0]}" if own else "whose architecture `kubectl get nodes -L kubernetes.io/arch` shows"
    flag = platforms.flag(every if own else [*every, "linux/ARCHITECTURE"])
    other = ", or keep the pods off such nodes with pods.nodeSelector" if len(every) > 1 else ""
    return f"{image} was not built for the node {node}, {which}. Run `fissile images push` with {flag}{other}."


def _is_unschedulable(pod: Json) -> bool:
    return any(one.get("reason") == "Unschedulable" for one in pod.get("status", {}).get("conditions", []))
