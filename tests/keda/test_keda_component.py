"""What the component declares. tests/cluster/test_keda.py runs it."""

import json

import pytest

from fissile_pulumi import keda
from fissile_pulumi.rehearsal import rehearse
from fissile_pulumi.settings.parse import SettingsError

CRON = keda.Trigger("cron", {"timezone": "UTC"})


def manifests(kind=None, **args):
    declared = rehearse(lambda: keda.Keda("keda", keda.KedaArgs(**args)))
    return [item.inputs for item in declared if item.is_kubernetes and kind in (None, item.inputs["kind"])]


def containers(**args):
    deployments = manifests("Deployment", **args)
    return {item["metadata"]["name"]: item["spec"]["template"]["spec"]["containers"][0] for item in deployments}


@pytest.mark.parametrize("mode", ["off", "existing"])
def test_only_mode_install_makes_anything(mode):
    assert manifests(mode=mode) == []


@pytest.mark.parametrize(
    ("args", "operator", "adapter"),
    [
        ({}, "ghcr.io/kedacore/keda:2.20.2", "ghcr.io/kedacore/keda-metrics-apiserver:2.20.2"),
        (
            {"mirror": "m.test/gh/"},
            "m.test/gh/kedacore/keda:2.20.2",
            "m.test/gh/kedacore/keda-metrics-apiserver:2.20.2",
        ),
        ({"mirror": "m.test", "adapter_image": "own/a:1"}, "m.test/kedacore/keda:2.20.2", "own/a:1"),
    ],
)
def test_images(args, operator, adapter):
    images = {name: container["image"] for name, container in containers(**args).items()}
    assert images == {"keda-operator": operator, "keda-metrics-apiserver": adapter}


def test_no_rule_has_a_wildcard():
    rules = [item["rules"] for item in manifests() if "rules" in item]
    assert len(rules) == 3 and "*" not in json.dumps(rules)


@pytest.mark.parametrize(("watch", "bound"), [([], [None]), (["b", "a", "b"], ["a", "b", "keda"])])
def test_it_is_bound_exactly_where_it_watches(watch, bound):
    found = [item for item in manifests(watch_namespaces=watch) if "watched" in item.get("roleRef", {}).get("name", "")]
    assert [item["metadata"].get("namespace") for item in found] == bound
    variables = containers(watch_namespaces=watch)["keda-operator"]["env"]
    assert {"name": "WATCH_NAMESPACE", "value": ",".join(filter(None, bound))} in variables


def test_only_several_replicas_get_a_disruption_budget():
    assert [len(manifests("PodDisruptionBudget", replicas=replicas)) for replicas in (1, 2)] == [0, 2]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: keda.KedaArgs(mode=False), "mode must be one of install, existing, off"),
        (lambda: keda.KedaArgs(replicas=0), "set mode to off"),
        (lambda: keda.KedaArgs(watch_namespaces="default"), "must be a list"),
        (lambda: keda.KedaArgs(mirror="https://m.test"), "no scheme"),
        (lambda: keda.Trigger("redis", {"listLength": 5}), "put 5 in quotes"),
        (lambda: keda.TriggerAuthenticationArgs("a"), "needs secrets or a pod_identity"),
        (lambda: keda.ScaledObjectArgs("a", "b", []), "at least one trigger"),
        (lambda: keda.ScaledObjectArgs("a", "b", [CRON], min_replicas=3, max_replicas=2), "not 3 and 2"),
        (lambda: keda.ScaledObject("n" * 55, keda.ScaledObjectArgs("a", "b", [CRON])), "may have 54 characters"),
    ],
)
def test_bad_arguments_are_named(make, said):
    with pytest.raises(SettingsError, match=said):
        make()
