from dataclasses import replace

import pytest

from fissile.model.pods import safety
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Group, Template, Unrunnable
from fissile.workers.local.launch_spec import launch_spec_for
from fissile.workers.merge import merged_pod, overridden_resources
from fissile.workers.pods.podspec import build_pod
from tests.support.workers import OWNER

BASE = Template(container_name="py", image="image")
MAIN = {"name": "py", "image": "image"}
A, B = {"name": "a", "value": "1"}, {"name": "b", "value": "2"}


def main(**fields):
    return {"containers": [{"name": "py", **fields}]}


MERGES = {
    "what Fission's CLI always sends changes nothing": (
        {
            "container": {"name": "py", "resources": {}},
            "podspecs": ({**main(resources={}), "imagePullSecrets": [{}], "volumes": None},),
        },
        None,
        {"containers": [MAIN]},
    ),
    "later layers win, and lists append in order": (
        {"container": {"env": [A], "workingDir": "/1"}, "podspecs": (main(env=[B], workingDir="/3"),)},
        {"containers": [{"name": "*", "workingDir": "/2", "env": [{"name": "proxy"}]}]},
        {"containers": [MAIN | {"env": [A, {"name": "proxy"}, B], "workingDir": "/3"}]},
    ),
    "a command is replaced whole": (
        {"container": {"command": ["a", "b"]}, "podspecs": (main(command=["c"]),)},
        None,
        {"containers": [MAIN | {"command": ["c"]}]},
    ),
    "the same entry twice counts once": (
        {"container": {"env": [A]}, "podspecs": (main(env=[A]),)},
        None,
        {"containers": [MAIN | {"env": [A]}]},
    ),
    "a function's variable replaces the Environment's": (
        {"container": {"env": [A, B]}, "variables": ({"name": "a", "value": "9"},)},
        None,
        {"containers": [MAIN | {"env": [B, {"name": "a", "value": "9"}]}]},
    ),
    "resources merge by name": (
        {"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}, "container": {"resources": {"limits": {"cpu": "2"}}}},
        None,
        {"containers": [MAIN | {"resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}]},
    ),
    "the function's container stays first": (
        {"podspecs": ({"containers": [{"name": "z", "image": "z"}, {"name": "a", "image": "a"}, {"name": "py"}]},)},
        None,
        {"containers": [MAIN, {"name": "z", "image": "z"}, {"name": "a", "image": "a"}]},
    ),
    "a name in both the container and the pod spec renames it": (
        {"container": {"name": "own"}, "podspecs": ({"containers": [{"name": "own"}]},)},
        None,
        {"containers": [MAIN | {"name": "own"}]},
    ),
    "a name in the container alone does not": ({"container": {"name": "own"}}, None, {"containers": [MAIN]}),
    "a dot is no part of a container's name": (
        {"container_name": "a.b"},
        None,
        {"containers": [MAIN | {"name": "a-b"}]},
    ),
    "a node selector only gains keys": (
        {"podspecs": ({"nodeSelector": {"pool": "any", "disk": "ssd"}},)},
        {"nodeSelector": {"pool": "functions"}},
        {"containers": [MAIN], "nodeSelector": {"pool": "functions", "disk": "ssd"}},
    ),
    "the pod's security context is replaced, and false is a value": (
        {"podspecs": ({"securityContext": {"fsGroup": 2}, "enableServiceLinks": False},)},
        {"securityContext": {"runAsUser": 1}, "enableServiceLinks": True},
        {"containers": [MAIN], "securityContext": {"fsGroup": 2}, "enableServiceLinks": False},
    ),
    "pull secrets gather": (
        {"pull_secret": "2", "podspecs": ({"imagePullSecrets": [{"name": "3"}, {"name": "1"}]},)},
        {"imagePullSecrets": [{"name": "1"}]},
        {"containers": [MAIN], "imagePullSecrets": [{"name": "1"}, {"name": "2"}, {"name": "3"}]},
    ),
    "a container function may name its container otherwise": (
        {"purpose": "container", "image": "", "podspecs": ({"containers": [{"name": "web", "image": "image"}]},)},
        None,
        {"containers": [MAIN | {"name": "web"}]},
    ),
}


@pytest.mark.parametrize(("changes", "patch", "expected"), MERGES.values(), ids=MERGES)
def test_merge(changes, patch, expected):
    assert merged_pod(replace(BASE, **changes), patch) == expected


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [
        ("env", A, A | {"value": "other"}),
        ("ports", {"name": "p", "containerPort": 1}, {"name": "p", "containerPort": 2}),
        ("volumeMounts", {"name": "a", "mountPath": "/x"}, {"name": "b", "mountPath": "/x"}),
    ],
)
def test_two_entries_that_contradict_are_refused(field, first, second):
    with pytest.raises(Unrunnable, match=f"{field} has .* twice"):
        merged_pod(replace(BASE, container={field: [first]}, podspecs=(main(**{field: [second]}),)))


def test_a_resource_that_a_pod_spec_overrides_is_reported():
    template = replace(BASE, resources={"limits": {"cpu": "1"}}, podspecs=(main(resources={"limits": {"cpu": "2"}}),))
    (notice,) = overridden_resources(template, merged_pod(template)["containers"][0])
    assert "limits.cpu is 2, not 1" in notice


RICH = {
    **main(
        image="builtin:python",
        command=["x"],
        env=[A, {"name": "s", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
        envFrom=[{"configMapRef": {"name": "c"}}],
        ports=[{"name": "p", "containerPort": 80}],
        volumeMounts=[{"name": "v", "mountPath": "/v"}],
        resources={"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1"}},
        securityContext={"capabilities": {"drop": ["ALL"]}, "runAsUser": 1},
        lifecycle={"preStop": {"httpGet": {"port": 1}}},
    ),
    "initContainers": [{"name": "i", "image": "i", "ports": [{"containerPort": 1}]}],
    "volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "s"}}]}}],
    "securityContext": {"runAsUser": 1},
    "nodeSelector": {"a": "b"},
    "tolerations": [{"key": "a"}],
    "imagePullSecrets": [{"name": "a"}],
    "terminationGracePeriodSeconds": 5,
}
JUNK = [None, False, True, 0, 7, 0.0, 1.5, "", "text", [], [None], [[]], ["x"], [{}], {}, {"x": 1}, {"name": []}]


def spoiled(value):
    """Every copy of `value` in which one part is replaced by junk."""
    yield from JUNK
    if isinstance(value, dict):
        yield from (value | {key: part} for key in value for part in spoiled(value[key]))
    elif isinstance(value, list):
        yield from ([*value[:at], part, *value[at + 1 :]] for at in range(len(value)) for part in spoiled(value[at]))


@pytest.mark.parametrize("purpose", ["environment", "container"])
def test_no_wrong_type_anywhere_gives_a_traceback(purpose):
    install, outcomes = WorkerSettings(agent_image="agent", images={"python": "ours"}), set()
    for podspec in filter(lambda spec: isinstance(spec, dict), spoiled(RICH)):
        template = replace(BASE, purpose=purpose, podspecs=(podspec,), resources={"limits": {"cpu": "1"}})
        group = Group(namespace="n", name="g", owner=OWNER, template=template, version="1", size=1)
        try:
            pod = build_pod(group, install, ())
            safety.references(pod)
            overridden_resources(template, pod["containers"][0])
            launch_spec_for(template, can_pin_cores=True)
            outcomes.add("built")
        except Unrunnable as refusal:
            outcomes.add(refusal.reason)
    assert outcomes >= {"built", "UnsafePodSpec", "InvalidPodSpec"}
