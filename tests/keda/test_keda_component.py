"""What the component declares. tests/cluster/test_keda.py runs it."""

import json

import pytest

from fissile_pulumi import keda
from fissile_pulumi.keda.rbac import WATCHER
from fissile_pulumi.mock_run import mock_run
from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.declared import of_config

CRON = keda.Trigger("cron", {"timezone": "UTC"})


def manifests(kind=None, **args):
    declared = mock_run(lambda: keda.Keda("keda", keda.KedaArgs(**args)))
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


@pytest.mark.parametrize(
    ("args", "bound"),
    [
        ({}, ["keda"]),
        ({"watch_namespaces": ["b", "a", "b"]}, ["a", "b", "keda"]),
        ({"all_namespaces": True, "watch_namespaces": ["a"]}, [None]),
    ],
)
def test_it_is_bound_exactly_where_it_watches(args, bound):
    found = [item for item in manifests(**args) if "watched" in item.get("roleRef", {}).get("name", "")]
    assert [item["metadata"].get("namespace") for item in found] == bound
    variables = containers(**args)["keda-operator"]["env"]
    assert {"name": "WATCH_NAMESPACE", "value": ",".join(filter(None, bound))} in variables


def test_another_namespace_leaves_the_adapter_running():
    assert containers()["keda-metrics-apiserver"] == containers(watch_namespaces=["a"])["keda-metrics-apiserver"]


@pytest.mark.parametrize("asked", [False, True])
def test_it_has_permissions_on_jobs_only_when_asked(asked):
    rules = [rule for item in manifests(scaled_jobs=asked) for rule in item.get("rules", ())]
    assert any("batch" in rule["apiGroups"] for rule in rules) == asked
    assert any("scaledjobs" in rule["resources"] and "update" in rule["verbs"] for rule in rules) == asked


@pytest.mark.parametrize("scrapers", [[], ["monitoring"]])
def test_metrics_are_open_to_the_scrapers_alone_and_grpc_to_the_adapter(scrapers):
    def title(peer):
        if "namespaceSelector" in peer:
            return peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
        return peer["podSelector"]["matchLabels"]["app"]

    opened = {
        (policy["spec"]["podSelector"]["matchLabels"]["app"], port["port"], peer)
        for policy in manifests("NetworkPolicy", metrics_from=scrapers)
        for rule in policy["spec"]["ingress"]
        for port in rule["ports"]
        for peer in [*map(title, rule.get("from", ()))] or ["anyone"]
    }
    operator, adapter = "keda-operator", "keda-metrics-apiserver"
    metrics = {(pods, 8080, scraper) for pods in (operator, adapter) for scraper in scrapers}
    assert opened == {(operator, 9666, adapter), (adapter, 6443, "anyone"), *metrics}
    assert manifests("NetworkPolicy", network_policies=False) == []


def test_protect_covers_the_crds_and_the_step_that_all_else_must_wait_for():
    declared = mock_run(lambda: keda.Keda("keda", keda.KedaArgs(protect=True)))
    protected = [item.inputs.get("kind", item.type.rpartition(":")[2]) for item in declared if item.protect]
    assert sorted(protected) == [*["CustomResourceDefinition"] * 6, "KedaCustody"]


@pytest.mark.parametrize(
    ("settings", "bound"),
    [
        ({}, ["default", "keda", "shop", "team"]),
        ({"allNamespaces": True}, [None]),
    ],
)
def test_a_platform_binds_it_where_it_serves_once_those_namespaces_exist(settings, bound):
    ours = {"mode": "install", "watchNamespaces": ["shop"]}
    declared = of_config(keda=ours, servedNamespaces=["default"], tenants={"team": {}}, **settings)
    found = [item for item in declared.declared if item.inputs.get("roleRef", {}).get("name") == WATCHER]
    assert [item.inputs["metadata"].get("namespace") for item in found] == bound
    operator = declared.entry("Deployment", "keda-operator")
    assert all(item in declared.before(operator) for item in found)
    assert all(declared.entry("Namespace", "team") in declared.before(item) for item in found)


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
