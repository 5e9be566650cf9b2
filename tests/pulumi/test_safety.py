"""What keeps `up` and `destroy` from harm: the decisions, and the order of what is declared."""

import ipaddress

import pytest

from fissile.model import kinds, names
from fissile.settings.workers import WorkerSettings
from fissile_pulumi.manifests import network
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.manifests.workloads import claim
from fissile_pulumi.providers import is_ours
from fissile_pulumi.settings.parse import SettingsError, parse
from fissile_pulumi.settings.tenant import TenantArgs
from fissile_pulumi.steps.disruptions import default_errors, egress_limits
from fissile_pulumi.steps.network_probe import all_run_gke_metadata_server, with_open_ports
from fissile_pulumi.steps.preflight import claim_error, existence_error
from fissile_pulumi.steps.user_data import is_someones, some_of
from tests.pulumi.declared import of_config, of_program


def thing(kind="Secret", name="x", **metadata):
    return {"kind": kind, "metadata": {"namespace": "shop", "name": name, **metadata}}


@pytest.mark.parametrize(
    ("raw", "missed"),
    [
        (thing(), True),
        (thing("PersistentVolumeClaim", "default"), True),
        (thing("ServiceAccount", "default"), False),
        (thing("ConfigMap", "kube-root-ca.crt"), False),
        (thing(labels=PART_OF), False),
        (thing("Pod", labels={names.OWNER_UID: "1"}), False),
        (thing("Pod", ownerReferences=[{"kind": "ReplicaSet"}]), False),
        (thing(deletionTimestamp="2026-01-01T00:00:00Z"), False),
        (thing("Ingress", annotations={names.ROUTED_FOR: "x"}), False),
    ],
)
def test_what_someone_would_miss(raw, missed):
    assert is_someones(raw) is missed


def test_a_long_list_is_cut_short():
    assert [some_of(iter(text)) for text in ("", "aab", "abcdefgh")] == ["", "a, b", "a, b, c, d, e and more"]


@pytest.mark.parametrize(
    ("manager", "labels", "ours"),
    [("pulumi-kubernetes-1f", PART_OF, True), ("kubectl", PART_OF, False), ("pulumi-kubernetes-1f", {}, False)],
)
def test_whose_an_object_is(manager, labels, ours):
    assert is_ours(thing(labels=labels, managedFields=[{"manager": manager}])) is ours


@pytest.mark.parametrize(
    ("kind", "name", "fix"),
    [
        ("Namespace", "shop", "createNamespace"),
        ("CustomResourceDefinition", "scaledobjects.keda.sh", "keda.mode"),
        ("ClusterRole", "fission-router", "Delete it"),
    ],
)
def test_an_object_that_exists_gets_its_own_fix(kind, name, fix):
    said = existence_error({"kind": kind, "namespace": "", "name": name})
    assert said.startswith(f"{kind} {name} exists") and fix in said


GP2 = {"metadata": {"name": "gp2"}}
DEFAULT = {"metadata": {"name": "gp3", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}


def volume(size="8Gi", phase="Available", **spec):
    return {
        "spec": {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], **spec},
        "status": {"phase": phase},
    }


@pytest.mark.parametrize(
    ("wanted", "classes", "volumes", "said"),
    [
        (None, [GP2, DEFAULT], [], None),
        ("gp2", [GP2], [], None),
        (None, [], [volume()], None),
        ("manual", [], [volume(storageClassName="manual")], None),
        (None, [GP2], [], "no default StorageClass, so the claim c would get no volume. Set archives.volume.storageC"),
        ("gp4", [DEFAULT], [], "no StorageClass 'gp4'"),
        (None, [], [volume("1Gi"), volume(phase="Bound"), volume(storageClassName="x")], "Install a storage driver"),
    ],
)
def test_whether_a_claim_can_bind(wanted, classes, volumes, said):
    error = claim_error(claim("fission", "c", "8Gi", "ReadWriteOnce", wanted), classes, volumes)
    assert said in error if said else error is None


def policy(name, *types, labels=None):
    return thing("NetworkPolicy", name, labels=labels or {}) | {"spec": {"policyTypes": list(types)}}


@pytest.mark.parametrize(
    ("policies", "named"),
    [
        ([policy("deny", "Ingress")], []),
        ([policy("deny", "Ingress", "Egress")], ["NetworkPolicy shop/deny"]),
        ([policy("deny", "Egress"), policy(network.EGRESS_POLICY, "Egress", labels=PART_OF)], []),
    ],
)
def test_egress_that_ours_would_widen(policies, named):
    assert list(egress_limits(policies)) == named


def pod(worker=True, **resources):
    return thing("Pod", labels={names.OWNER_UID: "1"} if worker else {}) | {
        "spec": {"containers": [{"resources": resources}]}
    }


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        ([pod(requests={"cpu": "100m"})] * 5, None),
        ([pod()] * 6, "over half of the default quota of 10 for pods"),
        ([pod(requests={"cpu": "1500m"})], "of 2 for requests.cpu"),
        ([pod(requests={"memory": "3Gi"})], "tenants.shop.defaultLimits.memory"),
        ([pod(worker=False)], "Pod shop/x has no memory limit"),
        ([pod(worker=False, limits={"memory": "9Gi"})], None),
    ],
)
def test_a_tenant_that_has_outgrown_a_new_default(pods, said):
    errors = list(default_errors("shop", pods, {"pods": "10", "requests.cpu": "2"}, "2Gi"))
    assert said in errors[0] if said else errors == []


def test_a_tenants_own_limits_are_laid_over_the_defaults():
    args = parse(TenantArgs, {"quota": {"cpu": 64, "pods": 500}, "defaultLimits": {"memory": "8Gi"}})
    assert args.hard_quota() == {"cpu": "64", "pods": "500", "requests.memory": "16Gi", "requests.storage": "100Gi"}
    assert args.unstated_limits()["memory"] is None
    with pytest.raises(SettingsError, match=r"defaultRequests\.memory is above the limit of 2Gi"):
        parse(TenantArgs, {"defaultRequests": {"memory": "3Gi"}})


@pytest.mark.parametrize(
    ("kind", "spec", "is_open"),
    [
        (kinds.ENVIRONMENT, {"runtime": {"image": "builtin:python"}}, False),
        (kinds.ENVIRONMENT, {"runtime": {"image": "own/python:1"}}, False),
        (kinds.ENVIRONMENT, {"runtime": {"image": "ghcr.io/fission/python-env"}}, True),
        (kinds.FUNCTION, {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container"}}}, True),
        (kinds.FUNCTION, {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}, False),
        (kinds.FUNCTION, {"InvokeStrategy": {}, "command": "gunicorn app:app"}, True),
        (
            kinds.FUNCTION,
            {"protocol": "fn", "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "container"}}},
            False,
        ),
    ],
)
def test_which_images_listen_on_a_port_of_their_own(kind, spec, is_open):
    spec = {"environment": {"namespace": "", "name": ""}, "package": {}} | spec
    found = with_open_ports(kind.manifest("shop", "x", spec=spec), WorkerSettings(images={"python": "own/python:1"}))
    assert bool(list(found)) is is_open


def test_gkes_metadata_server_counts_only_on_every_node():
    concealing, plain = thing(labels={"iam.gke.io/gke-metadata-server-enabled": "true"}), thing()
    assert [all_run_gke_metadata_server(nodes) for nodes in ([concealing], [concealing, plain], [])] == [
        True,
        False,
        False,
    ]


def allows(rules, address, port):
    """As Kubernetes documents a policy's rules, for an address that is no pod's."""
    ip = ipaddress.ip_address(address)

    def holds(block):
        return ip in ipaddress.ip_network(block["cidr"]) and not any(
            ip in ipaddress.ip_network(part) for part in block.get("except", ())
        )

    return any(
        ("to" not in rule or any(holds(peer["ipBlock"]) for peer in rule["to"] if "ipBlock" in peer))
        and ("ports" not in rule or {"protocol": "TCP", "port": port} in rule["ports"])
        for rule in rules
    )


@pytest.mark.parametrize(
    ("address", "port", "allowed"),
    [
        ("169.254.169.254", 80, False),
        ("169.254.169.254", 443, False),
        ("169.254.170.2", 80, False),
        ("100.100.100.200", 80, False),
        ("168.63.129.16", 32526, False),
        ("fd00:ec2::254", 80, False),
        ("fe80::1", 80, False),
        ("169.254.170.23", 80, True),
        ("fd00:ec2::23", 80, True),
        ("169.254.169.252", 988, True),
        ("169.254.20.10", 53, True),
        ("198.51.100.7", 443, True),
        ("10.1.2.3", 5432, True),
        ("2001:db8::1", 443, True),
    ],
)
def test_the_manifest_denies_metadata_addresses_and_allows_workload_identity(stacks, address, port, allowed):
    spec = stacks["prod"].one("NetworkPolicy", network.EGRESS_POLICY, "functions")["spec"]
    assert spec["podSelector"] == network.USERS_PODS
    assert allows(spec["egress"], address, port) is allowed


@pytest.mark.parametrize(("name", "namespace"), [("mqtrigger-egress", "fission"), ("keda-operator-egress", "keda")])
def test_nor_do_the_services_that_connect_where_a_trigger_says(stacks, name, namespace):
    rules = stacks["prod"].one("NetworkPolicy", name, namespace)["spec"]["egress"]
    assert not allows(rules, "169.254.169.254", 80) and allows(rules, "10.1.2.3", 9092)


def test_on_gke_the_metadata_address_is_the_identity_server():
    found = []
    policy = lambda: network.egress_policy("shop", "x", {}, gke_metadata_server=True)  # noqa: E731
    of_program(lambda: policy()["spec"]["egress"].apply(found.append))
    assert allows(found[0], "169.254.169.254", 80)


@pytest.mark.parametrize("name", ["staging", "prod"])
def test_the_stack_serves_a_namespace_of_its_own(stacks, name):
    entries = (one["metadata"]["labels"].get(names.TENANT) for one in stacks[name].all("ConfigMap"))
    assert set(filter(None, entries)) == {"functions"}
    assert stacks[name].one("LimitRange", "fissile-tenant")["spec"]["limits"][0]["default"] == {"memory": "2Gi"}


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_a_destroy_looks_for_others_objects_before_it_deletes_anything(stacks, name):
    stack = stacks[name]
    guard = stack.entry("UserDataGuard", "fissile")
    assert (guard.inputs["crds"], guard.inputs["namespaces"]) == (True, stack.names("Namespace"))
    held = {entry.urn for entry in stack.before(guard)}
    assert [entry.urn for entry in stack.declared if entry.is_kubernetes and entry.urn not in held] == []


def test_every_object_goes_before_its_namespace(stacks):
    prod = stacks["prod"]
    owners = {one.inputs["namespace"]: one for one in prod.declared if one.type.endswith(":NamespaceOwner")}
    assert sorted(owners) == prod.names("Namespace")
    for entry in (one for one in prod.declared if one.is_kubernetes):
        if owner := owners.get(entry.inputs["metadata"].get("namespace")):
            assert owner in prod.before(entry), entry.urn


def test_the_checks_are_given_all_that_the_program_declares(stacks):
    prod = stacks["prod"]
    declared = prod.entry("Preflight", "fissile").inputs["plan"]["declared"]
    assert len(declared["objects"]) == sum(entry.is_kubernetes for entry in prod.declared)
    assert (declared["served"], [one["metadata"]["name"] for one in declared["claims"]]) == (
        {"functions": "deleted"},
        ["fissile-postgres", "influxdb"],
    )


def test_an_accounts_annotation_changes_the_pods_that_run_as_it():
    def declared(role):
        marks = {"serviceAccountAnnotations": role}
        accounts = {"serviceAccounts": {"orders": {"annotations": role}}}
        return of_config(storagesvc=marks, keda={"mode": "install", **marks}, tenants={"shop": accounts})

    changed = declared({"role": "a"}).differing(declared({"role": "b"}))
    assert [name for kind, name in changed if kind == "Deployment"] == ["keda-operator", "storagesvc"]
    assert [name for kind, name in changed if kind == "ConfigMap" and name.startswith("fissile-tenant-shop")]
