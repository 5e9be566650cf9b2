"""What a tenant's deployers can reach once they may forward any port of the relay's pods."""

import msgspec

from fissile.settings.webhook import WebhookSettings
from fissile_pulumi.manifests.meta import PART_OF
from tests.pulumi.declared import of_config

RELAY = "fissile-relay"


def addresses(stack):
    (container,) = stack.pod(RELAY, "StatefulSet")["spec"]["containers"]
    return container["command"][3:]


def test_it_leads_only_to_what_checks_its_callers():
    whole = of_config(layout="split", logs={"enabled": True}, fn={"enabled": True}, router={"replicas": 2})
    services = ["logreader.fission:80", "router-internal.fission:8889", "storagesvc.fission:80"]
    assert addresses(whole) == services
    assert whole.one("StatefulSet", RELAY)["spec"]["replicas"] == 2 and whole.one("PodDisruptionBudget", RELAY)
    unsigned = of_config(router={"options": {"internalAuth": False}})
    assert addresses(unsigned) == ["router.fission:80", "storagesvc.fission:80"]
    assert unsigned.one("StatefulSet", RELAY)["spec"]["replicas"] == 1


def test_its_pods_hold_nothing_and_have_no_other_listener_whatever_the_others_get():
    spec = {"hostNetwork": True, "initContainers": [{"name": "sidecar"}], "dnsPolicy": "ClusterFirstWithHostNet"}
    stack = of_config(istio=True, pods={"spec": spec, "annotations": {"linkerd.io/inject": "enabled"}})
    template = stack.pod(RELAY, "StatefulSet")
    pod, labels = template["spec"], template["metadata"]["labels"]
    assert pod.keys() & {*spec, "volumes", "serviceAccountName"} == {"dnsPolicy"}
    assert pod["automountServiceAccountToken"] is False and "env" not in pod["containers"][0]
    assert not labels.keys() & PART_OF.keys()
    assert labels["sidecar.istio.io/inject"] == "false"
    assert template["metadata"]["annotations"]["linkerd.io/inject"] == "disabled"


def test_the_webhook_is_on_the_kubelets_port_unless_told_otherwise():
    for settings, port in (({}, 10250), ({"port": 9443}, 9443)):
        stack = of_config(webhook=settings)
        assert stack.one("Service", "webhook-service")["spec"]["ports"][0]["targetPort"] == port
        variables = {one["name"]: one.get("value") for one in stack.pod("router")["spec"]["containers"][0]["env"]}
        assert msgspec.json.decode(variables[WebhookSettings.variable], type=WebhookSettings).port == port
