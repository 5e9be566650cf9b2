"""KEDA's operator and metrics adapter, at the `restricted` Pod Security level."""

from pulumi import Input, Output

from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.keda.crds import Manifest

OPERATOR = "keda-operator"
ADAPTER = "keda-metrics-apiserver"
CERTIFICATES = "kedaorg-certs"
LEASE = "operator.keda.sh"
API_SERVICE = "v1beta1.external.metrics.k8s.io"

_METRICS_PORT, _PROBE_PORT, _GRPC_PORT, _API_PORT = 8080, 8081, 9666, 6443
_USER = 65532
_RESOURCES = {"requests": {"cpu": "50m", "memory": "100Mi"}, "limits": {"memory": "1000Mi"}}


def operator_state(args: KedaArgs) -> list[Manifest]:
    """The operator fills these in. They are declared, empty, so that a destroy removes them."""
    return [
        {"apiVersion": "v1", "kind": "Secret", "metadata": _metadata(CERTIFICATES, args)},
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": _metadata(LEASE, args)},
    ]


def operator(args: KedaArgs) -> list[Manifest]:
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


def adapter(args: KedaArgs) -> list[Manifest]:
    operator_address = Output.concat(f"{OPERATOR}.", args.namespace, f".svc.{args.cluster_domain}:{_GRPC_PORT}")
    container = {
        "image": args.adapter_image or args.stock_image(ADAPTER),
        "command": ["/keda-adapter"],
        "args": [
            f"--secure-port={_API_PORT}",
            "--cert-dir=/certs",
            "--client-ca-file=/certs/ca.crt",
            "--tls-cert-file=/certs/tls.crt",
            "--tls-private-key-file=/certs/tls.key",
            Output.concat("--metrics-service-address=", operator_address),
            f"--zap-log-level={args.log_level}",
            "--zap-encoder=json",
        ],
        **_probes(_API_PORT, "HTTPS"),
    }
    # Naming the keys holds the pod back until the operator has issued them, and keeps the CA's own key out.
    items = [{"key": key, "path": key} for key in ("ca.crt", "tls.crt", "tls.key")]
    deployment = _deployment(ADAPTER, container, {"secretName": CERTIFICATES, "items": items}, args)
    return [deployment, _service(ADAPTER, "https", 443, _API_PORT, args), *_budget(ADAPTER, args)]


def api_service(args: KedaArgs) -> Manifest:
    """The operator writes its CA bundle."""
    version, group = API_SERVICE.split(".", 1)
    return {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": API_SERVICE, "annotations": {"pulumi.com/waitFor": "condition=Available"}},
        "spec": {
            "group": group,
            "version": version,
            "service": {"name": ADAPTER, "namespace": args.namespace, "port": 443},
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        },
    }


def _deployment(name: str, container: Manifest, certificates: Manifest, args: KedaArgs) -> Manifest:
    watched: Input[str] = Output.all(*args.watch_namespaces).apply(",".join) if args.watch_namespaces else ""
    container = {
        "name": name,
        **container,
        "env": [
            {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {"name": "WATCH_NAMESPACE", "value": watched},
        ],
        "ports": [{"name": "metrics", "containerPort": _METRICS_PORT}],
        "resources": dict(args.resources or _RESOURCES),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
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
    optional = {
        "imagePullSecrets": [{"name": secret} for secret in args.image_pull_secrets],
        "tolerations": [dict(toleration) for toleration in args.tolerations],
        "priorityClassName": args.priority_class_name,
        "topologySpreadConstraints": [spread] if args.replicas > 1 else [],
    }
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
        **{key: value for key, value in optional.items() if value},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name, args),
        "spec": {
            "replicas": args.replicas,
            "selector": {"matchLabels": _labels(name)},
            "template": {"metadata": {"labels": _labels(name)}, "spec": pod},
        },
    }


def _probes(port: int, scheme: str) -> Manifest:
    def probe(path: str, period: int, failures: int) -> Manifest:
        get = {"path": path, "port": port, "scheme": scheme}
        return {"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    return {
        "startupProbe": probe("/healthz", 1, 180),
        "readinessProbe": probe("/readyz", 5, 3),
        "livenessProbe": probe("/healthz", 20, 3),
    }


def _service(name: str, port_name: str, port: int, target: int, args: KedaArgs) -> Manifest:
    ports = [{"name": port_name, "port": port, "targetPort": target}, {"name": "metrics", "port": _METRICS_PORT}]
    spec = {"selector": _labels(name), "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": _metadata(name, args), "spec": spec}


def _budget(name: str, args: KedaArgs) -> list[Manifest]:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": _labels(name)}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": _metadata(name, args), "spec": spec}
    return [budget] if args.replicas > 1 else []


def _metadata(name: str, args: KedaArgs) -> Manifest:
    return {"name": name, "namespace": args.namespace, "labels": {"app.kubernetes.io/part-of": "keda"}}


def _labels(name: str) -> dict[str, str]:
    return {"app": name, "app.kubernetes.io/name": name}
