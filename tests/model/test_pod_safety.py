import pytest

from fissile.model.pods.safety import container_errors, pod_errors, references, secret_errors

KEY = "fissile-key-1234"


def container(**fields):
    return {"containers": [{"name": "main", **fields}]}


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def security(**fields):
    return container(securityContext=fields)


@pytest.mark.parametrize(
    "pod",
    [
        {},
        {"hostNetwork": False, "serviceAccountName": "", "imagePullSecrets": [{}], "volumes": None},
        container(resources={}, ports=[{"containerPort": 80, "hostPort": 0}]),
        security(privileged=False, runAsUser=0, capabilities={"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}),
        volume(emptyDir={}),
        volume(secret={"secretName": "mine"}),
        volume(persistentVolumeClaim={"claimName": "data"}),
        volume(csi={"driver": "secrets-store.csi.k8s.io"}),
        {"runtimeClassName": "gvisor", "tolerations": [{"key": "gpu"}], "priorityClassName": "high"},
    ],
)
def test_allowed(pod):
    assert pod_errors(pod) == []


@pytest.mark.parametrize(
    ("pod", "field"),
    [
        *(({name: True}, name) for name in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")),
        ({"automountServiceAccountToken": True}, "automountServiceAccountToken"),
        ({"serviceAccountName": "admin"}, "serviceAccountName"),
        ({"serviceAccount": "admin"}, "serviceAccount"),
        ({"priorityClassName": "system-node-critical"}, "priorityClassName"),
        ({"ephemeralContainers": [{"name": "x"}]}, "ephemeralContainers"),
        ({"fieldOfALaterRelease": {}}, "fieldOfALaterRelease"),
        ({"HostPID": True}, "HostPID"),
        ({"containers": "main"}, "containers"),
        ({"imagePullSecrets": [{"name": KEY}]}, "imagePullSecrets[0].name"),
        ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, "securityContext.seccompProfile.type"),
        ({"securityContext": {"windowsOptions": {"hostProcess": True}}}, "securityContext.windowsOptions"),
        (
            {"initContainers": [{"securityContext": {"privileged": True}}]},
            "initContainers[0].securityContext.privileged",
        ),
        (security(allowPrivilegeEscalation=True), "containers[0].securityContext.allowPrivilegeEscalation"),
        (security(capabilities={"add": ["SYS_ADMIN"]}), "containers[0].securityContext.capabilities.add[0]"),
        (security(procMount="Unmasked"), "containers[0].securityContext.procMount"),
        (security(appArmorProfile={"type": "Unconfined"}), "containers[0].securityContext.appArmorProfile.type"),
        (security(seLinuxOptions={"type": "spc_t"}), "containers[0].securityContext.seLinuxOptions.type"),
        (container(name="fetcher"), "containers[0].name"),
        (container(ports=[{"containerPort": 80, "hostPort": 80}]), "containers[0].ports[0].hostPort"),
        (container(livenessProbe={"httpGet": {"host": "example.org"}}), "containers[0].livenessProbe.httpGet.host"),
        (
            container(lifecycle={"postStart": {"tcpSocket": {"host": "example.org"}}}),
            "containers[0].lifecycle.postStart.tcpSocket.host",
        ),
        (container(volumeMounts=[{"name": "fissile-key"}]), "containers[0].volumeMounts[0].name"),
        (container(volumeMounts=[{"name": "fissile-state"}]), "containers[0].volumeMounts[0].name"),
        (container(envFrom=[{"secretRef": {"name": KEY}}]), "containers[0].envFrom[0].secretRef.name"),
        (
            container(env=[{"name": "K", "valueFrom": {"secretKeyRef": {"name": "fission-internal-auth"}}}]),
            "containers[0].env[0].valueFrom.secretKeyRef.name",
        ),
        (volume(hostPath={"path": "/"}), "volumes[0].hostPath"),
        (volume(nfs={"server": "s"}), "volumes[0].nfs"),
        (volume(secret={"secretName": KEY}), "volumes[0].secret.secretName"),
        (volume(csi={"nodePublishSecretRef": {"name": KEY}}), "volumes[0].csi.nodePublishSecretRef.name"),
        (volume(projected={"sources": [{"secret": {"name": KEY}}]}), "volumes[0].projected.sources[0].secret.name"),
        (
            volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]}),
            "volumes[0].projected.sources[0].serviceAccountToken",
        ),
    ],
)
def test_refused(pod, field):
    assert [error.partition(": ")[0] for error in pod_errors(pod, "spec")] == [f"spec.{field}"]


def test_a_container_alone_gets_the_same_rules():
    assert container_errors({"securityContext": {"privileged": True}}, "c") == [
        "c.securityContext.privileged: is not allowed; remove it"
    ]


def test_a_listed_service_account_passes():
    assert pod_errors({"serviceAccountName": "cloud"}, service_accounts={"cloud"}) == []


def test_the_agent_passes_only_as_we_made_it():
    agent = {"name": "fetcher", "volumeMounts": [{"name": "fissile-key"}]}
    ours = {"containers": [agent], "volumes": [{"name": "fissile-key", "secret": {"secretName": KEY}}]}
    assert pod_errors(ours, ours=ours) == []
    assert pod_errors(ours | {"containers": [agent | {"image": "other"}]}, ours=ours)
    assert pod_errors(ours | {"initContainers": [agent]}, ours=ours)


def test_references_are_found_by_every_way_in():
    pod = {
        "volumes": [
            {"secret": {"secretName": "s1"}},
            {"configMap": {"name": "c1"}},
            {"projected": {"sources": [{"secret": {"name": "s2"}}, {"configMap": {"name": "c2"}}]}},
        ],
        "containers": [{"envFrom": [{"secretRef": {"name": "s3"}}, {"configMapRef": {"name": "c3"}}]}],
        "initContainers": [
            {
                "env": [
                    {"valueFrom": {"secretKeyRef": {"name": "s4"}}},
                    {"valueFrom": {"configMapKeyRef": {"name": "c4"}}},
                ]
            }
        ],
    }
    assert references(pod) == ({"s1", "s2", "s3", "s4"}, {"c1", "c2", "c3", "c4"})


@pytest.mark.parametrize(
    "pod",
    [
        volume(secret={"secretName": "s", "name": "decoy"}),
        container(envFrom=[{"secretRef": {"name": "s", "secretName": "decoy"}}]),
    ],
)
def test_a_field_that_kubernetes_would_drop_hides_no_reference(pod):
    assert "s" in references(pod).secrets


def test_a_secret_that_holds_a_token_is_refused():
    assert secret_errors("s", "kubernetes.io/service-account-token")
    assert not secret_errors("s", "Opaque")
