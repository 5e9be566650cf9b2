import copy
from dataclasses import replace

import pytest
from msgspec import structs

from fissile.auth.keys import Keyring
from fissile.model.kinds import POD
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Autoscaling, Group, Unrunnable
from fissile.workers.pods.directory import cause_of_exit, trim_pod, worker_of
from fissile.workers.pods.manifests import (
    build_autoscaler,
    build_deployment,
    build_key,
    build_service,
    own_images,
    replicas_for,
)
from fissile.workers.pods.podspec import build_pod
from tests.support.workers import OWNER, PYTHON

SETTINGS = WorkerSettings(agent_image="platform", images={"python": "ours/python"})
POOL = Group(namespace="team", name="pool", owner=OWNER, template=PYTHON, version="v1", size=3)
SCALING = Autoscaling(minimum=2, maximum=5, metrics=())


def pod_of(install=None, **changes):
    group = replace(POOL, template=replace(PYTHON, **changes))
    return build_pod(group, structs.replace(SETTINGS, **(install or {})), {"cloud"})


@pytest.mark.parametrize(
    ("image", "stock", "runs", "hardened"),
    [
        ("builtin:python", False, "ours/python", True),
        ("ours/python", False, "ours/python", True),
        ("ghcr.io/fission/python-env", True, "ours/python", True),
        ("ghcr.io/fission/python-env", False, "ghcr.io/fission/python-env", False),
        ("fission/node-env", True, "fission/node-env", False),
    ],
)
def test_only_our_images_are_hardened(image, stock, runs, hardened):
    main, _ = pod_of({"map_stock_images": stock}, image=image)["containers"]
    assert (main["image"], "securityContext" in main, "ports" not in main) == (runs, hardened, hardened)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"image": "builtin:node"}, "fissile images push"),
        ({"service_account": "admin"}, "ask its administrator"),
        ({"podspecs": ({"serviceAccountName": "cloud"},)}, "annotation"),
        ({"container_name": "fetcher"}, "is the agent"),
        ({"pull_secret": "fission-internal-auth"}, "platform's Secrets"),
        ({"container": {"ports": [{"name": "http-fetcher", "containerPort": 8888}]}}, "is the agent's"),
        ({"podspecs": ({"volumes": [{"name": "userfunc", "configMap": {"name": "c"}}]},)}, "twice"),
        ({"purpose": "container", "podspecs": ({"containers": [{"name": "python", "image": "i"}]},)}, "no port"),
    ],
)
def test_refusals(changes, cause):
    with pytest.raises(Unrunnable, match=cause):
        pod_of(**changes)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, {"requests": {"cpu": "25m", "memory": "100Mi"}, "limits": {"memory": "200Mi"}}),
        ({"limits": {"cpu": "5m", "memory": "50Mi"}}, {"limits": {"cpu": "5m", "memory": "50Mi"}}),
        ({"requests": {"memory": "1Gi"}}, {"requests": {"cpu": "25m", "memory": "1Gi"}}),
    ],
)
def test_default_resources_never_contradict_the_users(own, expected):
    defaults = {"requests": {"memory": "100Mi"}, "limits": {"memory": "200Mi"}}
    assert pod_of({"builtin_resources": defaults}, resources=own)["containers"][0]["resources"] == expected


def test_a_pod_that_asks_for_root_gets_it_but_its_agent_does_not():
    main, agent = pod_of(podspecs=({"securityContext": {"runAsUser": 0}},))["containers"]
    assert not {"runAsUser", "runAsNonRoot"} & main["securityContext"].keys()
    agent["env"].remove({"name": "FISSILE_OTHER_USER", "value": "true"})
    assert agent == pod_of()["containers"][1]


def test_building_changes_none_of_its_inputs():
    patch = {"containers": [{"name": "*", "lifecycle": {"postStart": {"sleep": {"seconds": 1}}}}]}
    podspec = {"volumes": [{"name": "v", "emptyDir": {}}], "initContainers": [{"name": "i", "image": "i"}]}
    before = copy.deepcopy((patch, podspec))
    assert pod_of({"runtime_podspec": patch}, podspecs=(podspec,)) == pod_of(
        {"runtime_podspec": patch}, podspecs=(podspec,)
    )
    assert (patch, podspec) == before


def test_the_installs_settings_reach_the_pod():
    pod = pod_of({"pull_secrets": ("all",), "priority_class": "low", "pull_policy": "Always"}, pull_secret="own")
    assert (pod["imagePullSecrets"], pod["priorityClassName"]) == ([{"name": "own"}, {"name": "all"}], "low")
    assert {container["imagePullPolicy"] for container in pod["containers"]} == {"Always"}
    assert (pod["terminationGracePeriodSeconds"], pod_of(grace_seconds=9)["terminationGracePeriodSeconds"]) == (60, 9)


@pytest.mark.parametrize(
    ("istio", "external", "inject"), [(True, True, "false"), (True, False, None), (False, True, None)]
)
def test_external_network_leaves_the_mesh(istio, external, inject):
    group = replace(POOL, template=replace(PYTHON, external_network=external))
    deployment = build_deployment(group, pod_of(), structs.replace(SETTINGS, istio=istio))
    assert deployment["spec"]["template"]["metadata"]["labels"].get("sidecar.istio.io/inject") == inject


def test_inherited_marks_cannot_replace_ours_or_lift_confinement():
    marks = {"team": "a", "fissile.dev/revisions": "x", "container.apparmor.security.beta.kubernetes.io/python": "x"}
    group = replace(POOL, labels=marks, annotations=marks, template=replace(PYTHON, service_account="cloud"))
    metadata = build_deployment(group, pod_of(), SETTINGS)["spec"]["template"]["metadata"]
    assert marks.keys() & metadata["labels"].keys() == marks.keys() & metadata["annotations"].keys() == {"team"}
    assert metadata["annotations"]["eks.amazonaws.com/skip-containers"] == "fetcher"


@pytest.mark.parametrize(
    ("install", "outdated"),
    [
        ({}, False),
        ({"agent_image": "newer"}, True),
        ({"images": {"python": "newer"}}, True),
        ({"images": {**SETTINGS.images, "ruby": "newer"}}, False),
    ],
)
def test_a_worker_is_outdated_once_an_image_that_it_runs_is_replaced(install, outdated):
    pod = build_deployment(POOL, pod_of(), SETTINGS)["spec"]["template"]
    images = own_images(structs.replace(SETTINGS, **install))
    assert worker_of(POD.parse(trim_pod(POD.manifest("team", "pod", **pod))), images).outdated == outdated
    unmarked = POD.manifest("team", "pod", spec=pod["spec"])
    assert worker_of(POD.parse(trim_pod(unmarked)), images).outdated


def test_the_autoscaler_measures_the_functions_container_alone():
    memory = {"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Gi"}}
    other = {"type": "Pods", "pods": {"metric": {"name": "queue"}}}
    scaling = replace(SCALING, metrics=({"type": "Resource", "resource": memory}, other), behavior={"scaleUp": {}})
    spec = build_autoscaler(replace(POOL, size=None), scaling, pod_of(), SETTINGS)["spec"]
    assert spec["metrics"] == [
        {"type": "ContainerResource", "containerResource": memory | {"container": "python"}},
        other,
    ]
    assert (spec["minReplicas"], spec["maxReplicas"], spec["behavior"]) == (2, 5, {"scaleUp": {}})


@pytest.mark.parametrize(("image", "target"), [("builtin:python", "http-fetcher"), ("other", 8888)])
def test_the_service_targets_a_port_that_is_open(image, target):
    (port,) = build_service(POOL, pod_of(image=image), SETTINGS)["spec"]["ports"]
    assert port == {"name": "http-env", "port": 80, "targetPort": target}


@pytest.mark.parametrize(
    ("size", "live", "replicas"),
    [(None, None, 2), (None, 0, 0), (None, 4, 4), (0, 4, 0), (1, 0, 2), (1, 4, 4), (3, 2, 3), (9, 2, 5)],
)
def test_replicas_stay_within_what_the_autoscaler_would_keep(size, live, replicas):
    group = replace(POOL, size=size, autoscaling=SCALING)
    assert replicas_for(group, live) == replicas
    floor = build_autoscaler(group, SCALING, pod_of(), SETTINGS)["spec"]["minReplicas"]
    assert replicas in (0, live, floor)


@pytest.mark.parametrize(
    ("container", "ended", "cause"),
    [
        ("python", {"exitCode": 3, "message": "its last output"}, "container python exited with code 3"),
        ("python", {"exitCode": 137, "reason": "OOMKilled"}, "container python ran out of memory: its node had none"),
        ("fetcher", {"exitCode": 1}, ""),
    ],
)
def test_why_a_runtime_ended(container, ended, cause):
    status = {"containerStatuses": [{"name": container, "lastState": {"terminated": ended}}]}
    worker = worker_of(POD.parse(trim_pod(POD.manifest("team", "pod", spec=pod_of(), status=status))))
    assert cause_of_exit(worker.error) == cause


def test_each_namespace_has_its_own_keys():
    master = Keyring(b"new", b"old")
    one, other = (
        build_key(namespace, OWNER, master.of("agent").scoped(namespace), SETTINGS)["data"] for namespace in "ab"
    )
    assert one.keys() == {"key", "oldKey"}
    assert not set(one.values()) & set(other.values())


@pytest.mark.parametrize(
    ("spec", "status", "address", "error"),
    [
        ({}, {"podIP": "fd00::1"}, "[fd00::1]:8000", ""),
        ({"hostNetwork": True}, {"podIP": "192.0.2.1"}, "", ""),
        ({"containers": [{"name": "other"}]}, {"podIP": "192.0.2.1"}, "", ""),
        ({}, {"podIP": "192.0.2.1", "phase": "Failed", "reason": "Evicted", "message": "disk"}, "", "Evicted: disk"),
    ],
)
def test_only_a_running_agent_has_an_address(spec, status, address, error):
    worker = worker_of(POD.parse(trim_pod(POD.manifest("team", "pod", spec=pod_of() | spec, status=status))))
    assert (worker.address, worker.error) == (address, error)


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ([], {"unreachable": 0, "not-ready": 30}),
        ([{"key": "gpu", "operator": "Exists"}], {"unreachable": 0, "not-ready": 30}),
        ([{"operator": "Exists", "effect": "NoSchedule"}], {"unreachable": 0, "not-ready": 30}),
        ([{"key": "node.kubernetes.io/unreachable", "operator": "Exists"}], {"not-ready": 30}),
        ([{"operator": "Exists"}], {}),
    ],
)
def test_a_pod_leaves_a_lost_node_early_unless_its_author_says_otherwise(own, added):
    tolerations = pod_of(podspecs=({"tolerations": own},))["tolerations"]
    assert tolerations[: len(own)] == own
    assert {each["key"].partition("/")[2]: each["tolerationSeconds"] for each in tolerations[len(own) :]} == added
