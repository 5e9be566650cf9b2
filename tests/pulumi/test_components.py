"""What each setting does to the manifests, and the components used alone."""

import base64
import json
from functools import cache

import pulumi
import pytest

from fissile.auth.keys import Keyring
from fissile.model.crds import crds
from fissile.model.resources.revision import digest
from fissile.settings.router import RouterSettings
from fissile.settings.storage import ArchivePlace
from fissile.settings.workers import WorkerSettings
from fissile_pulumi import Foundation, FoundationArgs, Platform, PlatformArgs, Tenant, foundation
from fissile_pulumi.archives import S3, ArchivesArgs
from fissile_pulumi.manifests.secrets import fingerprint
from fissile_pulumi.parts.router import Router, RouterArgs, load_balancer_url
from fissile_pulumi.settings.parse import SettingsError
from fissile_pulumi.settings.tenant import DEFAULT_QUOTA
from fissile_pulumi.tenant import Install
from tests.pulumi.declared import of_config, of_program

OWN = "a master secret of our own, long enough"


@pytest.fixture(autouse=True)
def one_small_crd(monkeypatch):
    """The schemas are most of the time that a run takes, and no setting changes them."""
    small = [crds()[0] | {"spec": {}}]
    monkeypatch.setattr(foundation, "crds", lambda: small)


def settings_of(pod, struct, monkeypatch):
    """As the service would load them."""
    (value,) = (entry["value"] for entry in pod["spec"]["containers"][0]["env"] if entry["name"] == struct.variable)
    monkeypatch.setenv(struct.variable, value.replace("$$", "$"))
    return struct.load()


@cache
def plain_split():
    return of_config(layout="split")


def data(secret):
    return {key: base64.b64decode(value) for key, value in secret["data"].items()}


@pytest.mark.parametrize(
    ("change", "differing"),
    [
        ({"router": {"options": {"accessLog": True}}}, [("Deployment", "router")]),
        ({"executor": {"options": {"revisionsKept": 2}}}, [("Deployment", "executor")]),
        ({"router": {"service": {"annotations": {"a": "b"}}}}, [("Service", "router")]),
        (
            {"router": {"options": {"internalPort": 9000}}},
            [("Deployment", "router"), ("NetworkPolicy", "router"), ("Service", "router-internal")],
        ),
        ({"webhook": {"replicas": 2}}, [("Deployment", "webhook"), ("PodDisruptionBudget", "webhook")]),
        ({"router": {"url": "https://fn.example.com/"}}, [("ConfigMap", "fissile-install")]),
    ],
)
def test_a_changed_setting_changes_only_its_own_objects(change, differing):
    assert plain_split().differing(of_config(layout="split", **change)) == differing


def test_a_tenant_gets_all_that_it_needs_and_restarts_nothing():
    shop = {
        "deployers": {"groups": ["shop-ci"]},
        "viewers": {"users": ["ada"]},
        "serviceAccounts": {"orders": {"annotations": {"role": "r"}}, "legacy": {"create": False}},
        "quota": {"pods": 20},
    }
    before, after = of_config(), of_config(tenants={"shop": shop})
    assert not {"Deployment", "DaemonSet"} & {kind for kind, _ in before.differing(after)}
    assert after.names("ServiceAccount", "shop") == ["fissile-deployer", "orders"]
    assert after.one("ResourceQuota", "fissile-tenant")["spec"]["hard"] == DEFAULT_QUOTA | {"pods": "20"}
    assert [s["name"] for s in after.one("RoleBinding", "fissile-deployer")["subjects"]] == [
        "fissile-deployer",
        "shop-ci",
    ]
    (rule,) = (rule for rule in after.one("Role", "fissile-viewer")["rules"] if "secrets" in rule["resources"])
    assert (rule["verbs"], rule["resourceNames"]) == (["get"], ["fissile-key-view"])
    callers = after.one("RoleBinding", "fissile-caller-shop")["subjects"]
    assert [one["name"] for one in callers] == ["fissile-deployer", "shop-ci", "ada"]
    assert after.names("NetworkPolicy", "shop") == [
        f"fissile-{x}" for x in ("consumers", "egress", "tenant", "workers")
    ]
    (name,) = (name for name in after.names("ConfigMap") if "shop" in name)
    entry = after.entry("ConfigMap", name)
    assert entry.inputs["data"] == {
        "namespace": "shop",
        "serviceAccounts": "legacy,orders",
        "identity.orders": digest({"role": "r"}),
    }
    binding = after.entry("RoleBinding", "fission-router", "shop")
    assert binding in after.before(entry)
    assert after.entry("Release", "fissile-in-shop") in after.before(binding)


def test_a_served_namespace_that_becomes_a_tenant_keeps_its_objects():
    after = of_config(layout="split", tenants={"default": {"createNamespace": False}})
    assert {entry.urn for entry in plain_split().declared} < {entry.urn for entry in after.declared}


def test_a_bad_bucket_name_is_a_settings_error():
    with pytest.raises(SettingsError, match=r"archives\.s3 is not valid: .*My_Bucket"):
        of_config(archives={"s3": {"bucket": "My_Bucket"}})


def test_only_a_namespace_that_we_made_loses_its_functions():
    declared = of_config(tenants={"made": {}, "found": {"createNamespace": False}})
    purged = {
        name: declared.entry("Release", f"fissile-in-{name}").inputs["purge"] for name in ("made", "found", "default")
    }
    assert purged == {"made": True, "found": False, "default": False}


def test_all_namespaces_are_served_by_cluster_bindings():
    declared = of_config(allNamespaces=True, layout="split")
    assert {"fission-executor", "fission-router"} <= set(declared.names("ClusterRoleBinding"))
    assert declared.names("RoleBinding", "default") == []


def test_the_keys_for_calls_by_name_come_from_the_master():
    declared, keys = of_config(internalAuth={"secret": OWN, "oldSecret": OWN * 2}), Keyring(OWN.encode())
    assert data(declared.one("Secret", "fission-internal-auth")) == {
        "secret": OWN.encode(),
        "oldSecret": OWN.encode() * 2,
    }
    assert data(declared.one("Secret", "fissile-key-invoke"))["key"] == keys.of("invoke").scoped("default").current
    assert (
        data(declared.one("Secret", "fissile-key-invoke-all"))["key"]
        == keys.for_fission_service("router-internal").current
    )
    assert OWN not in str([entry.inputs for entry in declared.declared if entry.inputs.get("kind") != "Secret"])
    rotated = of_config(internalAuth={"secret": OWN * 2})
    assert ("Deployment", "router") in declared.differing(rotated)


def test_a_fingerprint_cannot_be_worked_out_without_the_salt():
    found = []

    def program():
        for salt, value in (("a", "x"), ("a", "x"), ("b", "x"), ("a", "y")):
            fingerprint(salt, {"key": value}).apply(lambda digest, key=(salt, value): found.append((key, digest)))

    of_program(program)
    assert len(found) == 4
    assert len(set(found)) == len({digest for _, digest in found}) == 3


def test_services_get_the_settings_that_the_stack_gave(monkeypatch):
    declared = of_config(
        istio=True,
        images={
            "repository": "registry.example.com/faas",
            "overrides": {"python": "own/python:1"},
            "pullSecrets": ["pull"],
        },
        workers={"podAnnotations": {"note": "$(POD_IP) costs $$5"}},
        router={"authentication": {"enabled": True, "password": "pw", "options": {"tokenSeconds": 9}}},
    )
    pod = declared.pod("router")
    workers = settings_of(pod, WorkerSettings, monkeypatch)
    assert workers.agent_image == pod["spec"]["containers"][0]["image"]
    assert workers.agent_image.startswith("registry.example.com/faas:platform-")
    assert (workers.images["python"], workers.pull_secrets, workers.istio) == ("own/python:1", ("pull",), True)
    assert workers.pod_annotations == {"note": "$(POD_IP) costs $$5"}
    assert (
        pod["metadata"]["labels"]["sidecar.istio.io/inject"] == workers.pod_labels["sidecar.istio.io/inject"] == "true"
    )
    login = settings_of(pod, RouterSettings, monkeypatch).login
    assert login.token_seconds == 9
    assert login.secret_dir in [mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]]
    assert data(declared.one("Secret", "router"))["password"] == b"pw"


def test_every_third_party_image_comes_from_the_mirror():
    declared = of_config(
        keda={"mode": "install"}, images={"repository": "own.example.com", "mirror": "m.example.com/x"}
    )
    pods = (workload["spec"]["template"]["spec"] for workload in declared.all("Deployment", "DaemonSet"))
    hosts = {container["image"].partition("/")[0] for pod in pods for container in pod["containers"]}
    assert hosts == {"own.example.com", "m.example.com"}


def test_the_network_policies_open_what_callers_need():
    def openings(declared, name):
        rules = declared.one("NetworkPolicy", name)["spec"]["ingress"]
        return {rule["ports"][0]["port"]: "limited" if "from" in rule else "open" for rule in rules}

    plain = plain_split()
    assert openings(plain, "router") == {8888: "open", 8889: "open", 8080: "limited"}
    assert openings(plain, "executor")[8890] == "limited"
    assert openings(plain, "fissile-workers") == {"http-fetcher": "limited"}
    unsigned = of_config(
        layout="split", router={"options": {"internalAuth": False}}, networkPolicy={"metricsFrom": ["m"]}
    )
    assert openings(unsigned, "router") == {8888: "open", 8889: "limited", 8080: "limited"}
    assert "router-internal" not in str(unsigned.pod("fissile-relay", "StatefulSet"))


def test_the_optional_objects():
    declared = of_config(
        router={"onEveryNode": True},
        webhook={"certManager": True},
        monitoring={"monitor": "ServiceMonitor", "dashboard": True},
        archives={"volume": {"existingClaim": "mine"}},
        database={"existingClaim": "mine-too"},
        networkPolicy={"enabled": False},
        pods={"user": "assigned", "nodeSelector": {"pool": "faas"}},
    )
    pod = declared.pod("router", "DaemonSet")["spec"]
    assert "runAsUser" not in pod["securityContext"]
    assert pod["nodeSelector"] == declared.entry("ImageCheck", "fissile").inputs["pod"]["spec"]["nodeSelector"]
    assert declared.all("PersistentVolumeClaim", "NetworkPolicy") == []
    assert declared.one("Certificate", "fission-webhook-certs")["spec"]["dnsNames"] == ["webhook-service.fission.svc"]
    assert "caBundle" not in str(declared.all("ValidatingWebhookConfiguration"))
    wanted = declared.one("ServiceMonitor", "fissile")["spec"]["selector"]["matchLabels"]
    assert wanted.items() <= declared.one("Service", "fissile-metrics")["metadata"]["labels"].items()
    assert json.loads(declared.one("ConfigMap", "fissile-dashboard")["data"]["fissile.json"])["panels"]


def test_a_part_and_a_tenant_work_alone_and_take_outputs():
    def program():
        base = Foundation("base", FoundationArgs(namespace="faas"))
        args = RouterArgs(service_account_annotations={"role": pulumi.Output.from_input("arn")})
        router = Router("edge", base, args)
        Tenant("shop", Install(namespace="faas", accounts=[router.account], after=[router]))

    declared = of_program(program)
    assert declared.names("Deployment") == ["router"]
    assert declared.one("ServiceAccount", "fission-router", "faas")["metadata"]["annotations"] == {"role": "arn"}
    assert declared.one("RoleBinding", "fission-router", "shop")["subjects"][0]["namespace"] == "faas"


def test_the_bucket_may_be_named_by_another_resource(monkeypatch):
    def program():
        s3 = S3(bucket=pulumi.Output.from_input("theirs"), region=pulumi.Output.from_input("eu-west-1"), adopt=True)
        Platform("fissile", PlatformArgs(archives=ArchivesArgs(s3=s3)))

    place = settings_of(of_program(program).pod("storagesvc"), ArchivePlace, monkeypatch)
    assert (place.bucket, place.prefix, place.region, place.endpoint) == ("theirs", "archives", "eu-west-1", None)


def test_an_output_is_refused_where_the_value_decides_what_is_made():
    with pytest.raises(SettingsError, match="namespace cannot be another resource's output"):
        of_program(lambda: Platform("p", PlatformArgs(namespace=pulumi.Output.from_input("faas"))))


def test_the_steps_use_the_cluster_of_the_provider():
    def program():
        from pulumi_kubernetes import Provider

        provider = Provider("there", kubeconfig="its config", context="its context")
        Foundation("explicit", opts=pulumi.ResourceOptions(providers=[provider]))
        Foundation("default")

    declared = of_program(program, config={"kubernetes:context": "the stack's"})
    assert declared.entry("Release", "explicit").inputs["kubeconfig"] == "its config"
    assert declared.entry("Preflight", "explicit").inputs["context"] == "its context"
    assert declared.entry("Release", "default").inputs["context"] == "the stack's"


@pytest.mark.parametrize(
    ("ingress", "url"),
    [
        ([], None),
        ([{"hostname": "lb.example.com"}], "http://lb.example.com"),
        ([{"ip": "fd00::1"}], "http://[fd00::1]"),
    ],
)
def test_a_load_balancers_url(ingress, url):
    assert load_balancer_url({"loadBalancer": {"ingress": ingress}}) == url
