"""KEDA's operator and metrics adapter, at the `restricted` Pod Security level."""

from fissile.model.schema.fields import Json
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.manifests.meta import manifest, present
from fissile_pulumi.manifests.network import opening, peer, scrapers
from fissile_pulumi.manifests.workloads import CONTAINER_SECURITY, identity_annotation, probe

OPERATOR = "keda-operator"
ADAPTER = "keda-metrics-apiserver"
CERTIFICATES = "kedaorg-certs"
LEASE = "operator.keda.sh"
API_SERVICE = "v1beta1.external.metrics.k8s.io"
OPERATOR_PODS = {"matchLabels": {"app": OPERATOR}}

_METRICS_PORT, _PROBE_PORT, _GRPC_PORT, _API_PORT = 8080, 8081, 9666, 6443
_USER = 65532
_RESOURCES = {"requests": {"cpu": "50m", "memory": "100Mi"}, "limits": {"memory": "1000Mi"}}


def operator_state(args: KedaArgs) -> list[Json]:
    """The operator fills these in. They are declared, empty, so that a destroy removes them."""
    return [
        manifest("v1", "Secret", args.namespace, CERTIFICATES),
        manifest("coordination.k8s.io/v1", "Lease", args.namespace, LEASE),
    ]


def operator(args: KedaArgs) -> list[Json]:
    container = {
        "image": args.operator_image or args.stock_image("keda"),
        "command": ["/keda"],
        "args": [
            "--leader-elect",
            "--enable-cert-rotation=true",
            "--enable-webhook-patching=false",
            f"--k8s-cluster-domain={args.cluster_domain}",
            f"--zap-log-level={args.log_level}",
            "--zap-encoder=json",
        ],
        **_probes(_PROBE_PORT, "HTTP"),
    }
    deployment = _deployment(OPERATOR, container, {"secretName": CERTIFICATES}, args)
    return [deployment, _service(OPERATOR, "grpc", _GRPC_PORT, _GRPC_PORT, args), *_budget(OPERATOR, args)]


def adapter(args: KedaArgs) -> list[Json]:
    container = {
        "image": args.adapter_image or args.stock_image(ADAPTER),
        "command": ["/keda-adapter"],
        "args": [
            f"--secure-port={_API_PORT}",
            "--cert-dir=/certs",
            "--client-ca-file=/certs/ca.crt",
            "--tls-cert-file=/certs/tls.crt",
            "--tls-private-key-file=/certs/tls.key",
            f"--metrics-service-address={OPERATOR}.{args.namespace}.svc.{args.cluster_domain}:{_GRPC_PORT}",
            f"--zap-log-level={args.log_level}",
            "--zap-encoder=json",
        ],
        **_probes(_API_PORT, "HTTPS"),
    }
    # Naming the keys holds the pod back until the operator has issued them, and keeps the CA's own key out.
    items = [{"key": key, "path": key} for key in ("ca.crt", "tls.crt", "tls.key")]
    deployment = _deployment(ADAPTER, container, {"secretName": CERTIFICATES, "items": items}, args)
    return [deployment, _service(ADAPTER, "https", 443, _API_PORT, args), *_budget(ADAPTER, args)]


def policies(args: KedaArgs) -> list[Json]:
    """No policy can name the API server, so the adapter's API is open to all. It checks each caller itself."""
    found = [
        opening(args.namespace, OPERATOR, _labels(OPERATOR), _GRPC_PORT, [peer(_labels(ADAPTER))]),
        opening(args.namespace, ADAPTER, _labels(ADAPTER), _API_PORT, []),
    ]
    if readers := scrapers(args.metrics_from):
        found += [
            opening(args.namespace, f"{name}-metrics", _labels(name), _METRICS_PORT, readers)
            for name in (OPERATOR, ADAPTER)
        ]
    return found if args.network_policies else []


def api_service(args: KedaArgs) -> Json:
    """The operator writes its CA bundle."""
    version, group = API_SERVICE.split(".", 1)
    service = {"name": ADAPTER, "namespace": args.namespace, "port": 443}
    spec = {"group": group, "version": version, "service": service, "groupPriorityMinimum": 100, "versionPriority": 100}
    waiting = {"pulumi.com/waitFor": "condition=Available"}
    return manifest("apiregistration.k8s.io/v1", "APIService", None, API_SERVICE, annotations=waiting, spec=spec)


def _deployment(name: str, container: Json, certificates: Json, args: KedaArgs) -> Json:
    container = {
        "name": name,
        **container,
        "env": [
            {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            # The adapter requires this and watches nothing, so a change need not restart it.
            {"name": "WATCH_NAMESPACE", "value": ",".join(args.watched if name == OPERATOR else ())},
        ],
        "ports": [{"name": "metrics", "containerPort": _METRICS_PORT}],
        "resources": dict(args.resources or _RESOURCES),
        "securityContext": CONTAINER_SECURITY,
        "volumeMounts": [
            {"name": "certs", "mountPath": "/certs", "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": _labels(name)},
    }
    optional = present(
        imagePullSecrets=[{"name": secret} for secret in args.image_pull_secrets],
        tolerations=[dict(toleration) for toleration in args.tolerations],
        priorityClassName=args.priority_class_name,
        topologySpreadConstraints=[spread] if args.replicas > 1 else [],
    )
    pod = {
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 10,
        "nodeSelector": {"kubernetes.io/os": "linux", **args.node_selector},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "certs", "secret": certificates}, {"name": "tmp", "emptyDir": {"sizeLimit": "64Mi"}}],
        **optional,
    }
    identity = identity_annotation(args.service_account_annotations if name == OPERATOR else {})
    template = {"metadata": present(labels=_labels(name), annotations=identity), "spec": pod}
    spec = {"replicas": args.replicas, "selector": {"matchLabels": _labels(name)}, "template": template}
    return manifest("apps/v1", "Deployment", args.namespace, name, spec=spec)


def _probes(port: int, scheme: str) -> Json:
    return {
        "startupProbe": probe("/healthz", port, every=1, failures=180, scheme=scheme),
        "readinessProbe": probe("/readyz", port, every=5, failures=3, scheme=scheme),
        "livenessProbe": probe("/healthz", port, every=20, failures=3, scheme=scheme),
    }


def _service(name: str, port_name: str, port: int, target: int, args: KedaArgs) -> Json:
    ports = [{"name": port_name, "port": port, "targetPort": target}, {"name": "metrics", "port": _METRICS_PORT}]
    spec = {"selector": _labels(name), "ports": ports}
    return manifest("v1", "Service", args.namespace, name, spec=spec)


def _budget(name: str, args: KedaArgs) -> list[Json]:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": _labels(name)}}
    budget = manifest("policy/v1", "PodDisruptionBudget", args.namespace, name, spec=spec)
    return [budget] if args.replicas > 1 else []


def _labels(name: str) -> dict[str, str]:
    return {"app": name, "app.kubernetes.io/name": name}
