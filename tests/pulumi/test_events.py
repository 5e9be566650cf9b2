"""What the timer, the watcher, the canary service and their application components declare."""

import pytest

from fissile_pulumi import Canary, Platform, PlatformArgs, TimeTrigger, WatchTrigger
from fissile_pulumi.settings.parse import SettingsError
from fissile_pulumi.settings.stack import from_config
from tests.pulumi.declared import of_program


def writes(stack, role):
    rules = stack.one("ClusterRole", f"fission-{role}")["rules"]
    return {name for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"} for name in rule["resources"]}


def test_each_writes_only_what_is_its_own(stacks):
    assert writes(stacks["prod"], "timer") == {"timetriggers/status"}
    assert writes(stacks["prod"], "kubewatcher") == {"kuberneteswatchtriggers/status"}
    assert writes(stacks["prod"], "canary") == {"canaryconfigs/status", "httptriggers", "functionaliases"}


def test_the_canary_service_reaches_the_counters_where_metrics_are_closed():
    args = from_config(PlatformArgs, "fissile", {"fissile:networkPolicy": {"metricsFrom": ["monitoring"]}}, [])
    stack = of_program(lambda: Platform("fissile", args))
    policy, labels = stack.one("NetworkPolicy", "router")["spec"], stack.pod("router")["metadata"]["labels"]
    for selector in (policy["podSelector"], policy["ingress"][-1]["from"][0]["podSelector"]):
        assert selector["matchLabels"].items() <= labels.items()


def test_a_canarys_route_declares_no_weights():
    def program():
        Canary("shop", old="v1", new="v2", route="/shop", namespace="team")
        WatchTrigger("jobs", function="v2", type="job", namespace="team")

    stack = of_program(program)
    assert stack.one("HTTPTrigger", "shop")["spec"]["functionref"] == {"type": "function-weights", "name": ""}
    assert stack.one("CanaryConfig", "shop")["spec"]["trigger"] == "shop"
    assert stack.one("KubernetesWatchTrigger", "jobs")["spec"]["namespace"] == "team"


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: TimeTrigger("a", function="f", cron="61 * * * *", namespace="team"), "its minute has '61'"),
        (lambda: WatchTrigger("a", function="f", type="secret", namespace="team"), "use pod, service"),
        (lambda: Canary("a", old="f", new="g", route="/a", step=0, namespace="team"), "Give 1 to 100"),
        (lambda: Canary("a", old="f", new="g", route="/a", min_calls=1_000_001, namespace="team"), "1 to 1000000"),
    ],
)
def test_a_bad_argument_stops_the_preview(program, message):
    with pytest.raises(SettingsError, match=message):
        of_program(program)
