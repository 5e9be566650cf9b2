"""What the check makes of a pod's status. tests/cluster/test_image_check.py has a real kubelet's."""

import pytest

from fissile.base.errors import UserError
from fissile_pulumi.steps.image_check import outstanding, ran, trials

OS, ARCH = "kubernetes.io/os", "kubernetes.io/arch"


def node(name, architecture, system="linux"):
    return {"metadata": {"name": name, "labels": {OS: system, ARCH: architecture}}}


INTEL, ARM, WINDOWS = node("i", "amd64"), node("a", "arm64"), node("w", "amd64", "windows")


def pod(state=None, **status):
    statuses = {"containerStatuses": [{"name": "check", "state": state}]} if state else {}
    return {"spec": {"nodeName": "a", "containers": [{"name": "check", "image": "r/f:t"}]}, "status": status | statuses}


DONE = pod({"terminated": {"exitCode": 0}})
STARTING = pod({"waiting": {"reason": "ContainerCreating"}})
UNWANTED = pod(phase="Pending", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}])


@pytest.mark.parametrize(("found", "outcome"), [(STARTING, False), (pod({"running": {}}), False), (DONE, True)])
def test_an_image_runs_once_its_container_has_ended_well(found, outcome):
    assert ran(found, "") is outcome


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ([ARM, WINDOWS], r"node a, which is linux/arm64\. .* --platform linux/arm64\. "),
        ([ARM, INTEL], r"which is linux/arm64\. .* --platform linux/amd64,linux/arm64, or .* pods\.nodeSelector"),
        ([], r"kubectl get nodes .* --platform linux/ARCHITECTURE"),
    ],
)
def test_an_image_for_other_nodes_gets_the_flag_for_these(nodes, said):
    with pytest.raises(UserError, match=said):
        ran(pod({"terminated": {"exitCode": 1, "message": "exec /bin/true: exec format error\n"}}), "", nodes)


def test_a_container_that_fails_with_no_word_fails_the_check():
    with pytest.raises(UserError, match=r"status 139 \(Error\)\. .* --platform linux/arm64"):
        ran(pod({"terminated": {"exitCode": 139, "reason": "Error"}}), "", [ARM])


@pytest.mark.parametrize(
    ("nodes", "selector", "architectures"),
    [
        ([], {}, [None]),
        ([ARM, WINDOWS], {}, [None]),
        ([ARM, INTEL, INTEL], {"pool": "x"}, ["amd64", "arm64"]),
        ([ARM, INTEL], {ARCH: "arm64"}, ["arm64"]),
    ],
)
def test_each_architecture_that_the_pods_could_get_is_tried(nodes, selector, architectures):
    made = trials({"spec": {"containers": [], "nodeSelector": selector}}, nodes)
    selectors = [trial["spec"]["nodeSelector"] for trial in made]
    assert [one.get(ARCH) for one in selectors] == architectures
    assert all(one.items() >= {OS: "linux", **selector}.items() for one in selectors)


@pytest.mark.parametrize(
    ("pods", "left"),
    [([DONE, STARTING], [STARTING]), ([DONE, UNWANTED], []), ([UNWANTED], [UNWANTED]), ([DONE, DONE], [])],
)
def test_what_is_still_waited_for(pods, left):
    assert outstanding(pods, "", []) == left
