"""Good and bad objects. Each row is a valid object of its kind with a change, and says where that is wrong."""

import base64
import copy
from typing import NamedTuple

from fissile.model import kinds
from fissile.model.kinds import (
    API_KEY,
    CANARY,
    CONFIG_MAP,
    ENVIRONMENT,
    FUNCTION,
    FUNCTION_ALIAS,
    FUNCTION_VERSION,
    HTTP_TRIGGER,
    PACKAGE,
    QUEUE_TRIGGER,
    REVISION,
    SECRET,
    TIME_TRIGGER,
    WATCH_TRIGGER,
)

OWN = "own-namespace"  # stands for the namespace that the object is put in
ABSENT = object()

_TARGET = {"type": "name", "name": "hello"}
_FUNCTION = {"environment": {"namespace": "", "name": "python"}, "package": {}, "InvokeStrategy": {}}
_ENVIRONMENT = {"version": 3, "runtime": {"image": "python-env"}}
_SPECS = {
    ENVIRONMENT: _ENVIRONMENT,
    PACKAGE: {"environment": {"namespace": "", "name": "python"}},
    FUNCTION: _FUNCTION,
    HTTP_TRIGGER: {"functionref": _TARGET, "relativeurl": "/hello"},
    TIME_TRIGGER: {"functionref": _TARGET, "cron": "@hourly"},
    QUEUE_TRIGGER: {"functionref": _TARGET, "topic": "orders", "messageQueueType": "kafka"},
    WATCH_TRIGGER: {"functionref": _TARGET, "namespace": OWN, "type": "pod"},
    CANARY: {"trigger": "route", "newfunction": "new", "oldfunction": "old"},
    REVISION: {"functionName": "hello", "functionUid": "1", "function": _FUNCTION, "environment": _ENVIRONMENT},
    FUNCTION_VERSION: {"functionName": "subject", "sequence": 1, "snapshot": _FUNCTION},
    FUNCTION_ALIAS: {"functionName": "hello", "version": "hello-v1"},
    API_KEY: {"hash": "sha256:" + "0" * 64, "routes": ["hello"]},
}


class Row(NamedTuple):
    kind: kinds.Kind
    change: dict  # dotted path: value
    fault: str | None = None  # the path of the violation
    before: dict | None = None  # makes it an update, of the valid object with this change

    def __str__(self):
        change = ", ".join(f"{path}={'absent' if value is ABSENT else value}" for path, value in self.change.items())
        return f"{'bad' if self.fault else 'good'} {self.kind.name} {change}"[:160]

    def new(self, namespace, name="subject"):
        return build(self.kind, namespace, (self.before or {}) | self.change, name)

    def old(self, namespace, name="subject"):
        return None if self.before is None else build(self.kind, namespace, self.before, name)


def build(kind, namespace, change=None, name="subject"):
    raw = kind.manifest(namespace, name, **({"spec": _SPECS[kind]} if kind in _SPECS else {}))
    if kind is FUNCTION_VERSION:  # its name follows from its spec
        raw["spec"]["functionName"], raw["metadata"]["name"] = name, f"{name}-v1"
    for path, value in (change or {}).items():
        *parents, last = path.split(".")
        holder = raw
        for parent in parents:
            holder = holder.setdefault(parent, {})
        if value is ABSENT:
            holder.pop(last, None)
        else:
            holder[last] = copy.deepcopy(value)
    return _placed(raw, namespace)


def _placed(value, namespace):
    if isinstance(value, dict):
        return {key: _placed(item, namespace) for key, item in value.items()}
    if isinstance(value, list):
        return [_placed(item, namespace) for item in value]
    return namespace if value == OWN else value


def _field(kind, path, good=(), bad=(), fault=None, **others):
    """Rows that differ in one field. `others` is a change that they share."""
    return [
        *(Row(kind, others | {path: value}) for value in good),
        *(Row(kind, others | {path: value}, fault or path) for value in bad),
    ]


def _pod(kind, path):
    base = {f"{path}.containers": []}
    return [
        *(
            row
            for name in ("hostNetwork", "hostPID", "hostIPC")
            for row in _field(kind, f"{path}.{name}", [False], [True], **base)
        ),
        *(
            row
            for name in ("serviceAccountName", "serviceAccount")
            for row in _field(kind, f"{path}.{name}", [""], ["admin"], **base)
        ),
        Row(kind, {path: {"nodeSelector": {"a": "b"}}}, f"{path}.containers"),
        Row(kind, {path: {"containers": [{"image": "x"}]}}, f"{path}.containers[0].name"),
    ]


def _container(path):
    base, security = {f"{path}.name": "subject"}, f"{path}.securityContext"
    add = f"{security}.capabilities.add"
    return [
        *_field(ENVIRONMENT, f"{security}.privileged", [False], [True], **base),
        *_field(ENVIRONMENT, f"{security}.allowPrivilegeEscalation", [False], [True], **base),
        *_field(ENVIRONMENT, add, [[], ["NET_BIND_SERVICE"]], [["NET_BIND_SERVICE", "SYS_ADMIN"]], f"{add}[1]", **base),
    ]


def _scaled(executor, fault=False, **scale):
    path = "spec.InvokeStrategy.ExecutionStrategy"
    change = {path: {"ExecutorType": executor, **scale}, "spec.podspec": {"containers": []}}
    return Row(FUNCTION, change, path if fault else None)


def _literal(size):
    return base64.b64encode(bytes(size)).decode()


_GO_CONTAINER = {"name": "subject", "resources": {}}
_CONTAINER = _scaled("container", MaxScale=1).change
_GO_POD = {"container": _GO_CONTAINER, "podspec": {"containers": [_GO_CONTAINER]}}
_GO_STRATEGY = {"ExecutorType": "", "MinScale": 0, "MaxScale": 0, "TargetCPUPercent": 0, "SpecializationTimeout": 0}
_PROVISIONED = "spec.provisionedConcurrency"
_WINDOWS = f"{_PROVISIONED}.windows"
_WINDOW = {"name": "day", "start": "CRON_TZ=Europe/Paris 0 8 * * 1-5", "duration": "1h30m", "target": 0}
_KEY = {"name": "login", "key": "user"}
_RESERVED = ["/router-healthz", "/readyz", "/_version", "/auth/login"]

# What Fission's Go client sends for what is unset.
ZERO_VALUES = [
    *(Row(kind, {"status": {}, "metadata.creationTimestamp": None}) for kind in kinds.CUSTOM_KINDS),
    Row(ENVIRONMENT, {"spec.builder": {}, "spec.resources": {}, "spec.imagepullsecret": "", "spec.keeparchive": False}),
    Row(ENVIRONMENT, {"spec.runtime": {"image": "python-env", **_GO_POD}, "spec.builder": _GO_POD}),
    Row(
        PACKAGE,
        {"spec.source": {"checksum": {}}, "spec.deployment": {"checksum": {}}, "status.lastUpdateTimestamp": None},
    ),
    Row(PACKAGE, {"spec.source": {"type": "", "url": "", "literal": "", "checksum": {"type": "", "sum": ""}}}),
    Row(FUNCTION, {"spec.InvokeStrategy": {"StrategyType": "", "ExecutionStrategy": _GO_STRATEGY}}),
    Row(FUNCTION, {"spec.secrets": None, "spec.configmaps": None, "spec.resources": {}, "spec.idletimeout": 0}),
    Row(FUNCTION, {"spec.environment.name": "", "spec.package.packageref": {"namespace": "", "name": ""}}),
    Row(
        FUNCTION,
        {
            "spec.environment": {"namespace": ""},
            "spec.package": {"packageref": {"namespace": ""}},
            "spec.InvokeStrategy.ExecutionStrategy": _GO_STRATEGY | {"ExecutorType": "container", "MaxScale": 1},
            "spec.podspec": {"containers": [_GO_CONTAINER | {"image": "web"}], "imagePullSecrets": [{}]},
        },
    ),
    Row(
        HTTP_TRIGGER, {"spec.functionref.functionweights": None, "spec.host": "", "spec.method": "", "spec.prefix": ""}
    ),
    Row(HTTP_TRIGGER, {"spec.ingressconfig": {"annotations": None, "host": "", "path": "", "tls": ""}}),
    Row(HTTP_TRIGGER, {"spec.relativeurl": "", "spec.prefix": "/app"}),
    Row(QUEUE_TRIGGER, {"spec.errorTopic": "", "spec.metadata": None, "spec.minReplicaCount": 0}),
    Row(WATCH_TRIGGER, {"spec.labelselector": None}),
    Row(CANARY, {"spec.weightincrement": 0, "spec.duration": "", "spec.failurethreshold": 0, "spec.failureType": ""}),
]

SCHEMA = [
    *ZERO_VALUES,
    # Fission's own schema trips over these.
    Row(FUNCTION, {"spec.InvokeStrategy.ExecutionStrategy": {"MaxScale": 0}}),
    Row(HTTP_TRIGGER, {"spec.relativeurl": ABSENT, "spec.prefix": "/app"}),
    Row(FUNCTION, {"spec.Concurrency": 5}),
    # Metadata
    *_field(CANARY, "metadata.name", ["a.b-c", "x" * 253], ["Upper", "a_b", "-a", "a..b", "x" * 254, "a\n", ""]),
    *_field(CANARY, "metadata.labels", [{"a.io/B_c": ""}], [{"a b": "c"}, {"a": "x" * 64}, {"/a": ""}, {"a/b/c": ""}]),
    *_field(CANARY, "metadata.annotations", [{"A.io/b": "any text"}], [{"a b": ""}, {"a": "x" * 262144}]),
    Row(CANARY, {"metadata.labels": {"a": 1}}, "metadata.labels.a"),
    Row(CANARY, {"metadata.finalizers": ["not valid"]}, "metadata.finalizers"),
    Row(CANARY, {"metadata.ownerReferences": [{"name": "x"}]}, "metadata.ownerReferences"),
    *_field(CANARY, "kind", [], ["Function"]),
    # Types and required fields
    *(Row(kind, {"spec": ABSENT}, "spec") for kind in kinds.CUSTOM_KINDS),
    *(
        Row(kind, {f"spec.{name}": ABSENT}, f"spec.{name}")
        for kind in (CANARY, TIME_TRIGGER, FUNCTION)
        for name in _SPECS[kind]
    ),
    *_field(CANARY, "spec.trigger", [""], [None, 1, ["x"]]),
    *_field(CANARY, "spec.weightincrement", [-1, 2.0, 2**63 - 1], ["1", 1.5, True, 2**64]),
    *_field(FUNCTION, "spec.onceOnly", [True], ["true", 1]),
    *_field(QUEUE_TRIGGER, "spec.maxReplicaCount", [2**31 - 1], [2**31]),
    # Environment
    *_field(ENVIRONMENT, "spec.version", [1, 2], [0, 4, ABSENT]),
    Row(ENVIRONMENT, {"spec.version": 2}, "spec.version", before={}),
    Row(ENVIRONMENT, {"spec.poolsize": 5}, before={}),
    *_field(ENVIRONMENT, "spec.runtime.image", [""], [ABSENT]),
    *_field(ENVIRONMENT, "spec.allowedFunctionsPerContainer", ["single", "infinite"], ["", "many"]),
    *_field(ENVIRONMENT, "spec.poolsize", [0], [-1]),
    *_field(ENVIRONMENT, "spec.terminationGracePeriod", [0], [-1]),
    *_field(ENVIRONMENT, "spec.resources.limits.cpu", [1, "0.5", "500m", "128Mi", "1e3"], [0.5, "", "128MB", "1\n"]),
    *_pod(ENVIRONMENT, "spec.runtime.podspec"),
    *_pod(ENVIRONMENT, "spec.builder.podspec"),
    *_container("spec.runtime.container"),
    *_container("spec.builder.container"),
    # Package
    *_field(PACKAGE, "spec.environment.namespace", [], [ABSENT]),
    *_field(PACKAGE, "spec.environment.name", ["x" * 63], ["x" * 64, "a.b", "a\n"]),
    *_field(PACKAGE, "spec.source.type", ["literal", "url"], ["git"]),
    *_field(
        PACKAGE,
        "spec.source.literal",
        ["eA==", "eHl6"],
        ["eA", "e A=", "-_-_", "é===", "eA==eA==", "eHl6====", "eHl6\neA=="],
    ),
    *(
        row
        for archive in ("source", "deployment")
        for row in _field(
            PACKAGE, f"spec.{archive}.checksum", [{"type": "sha256", "sum": "ab"}], [{"type": "md5"}, {"sum": "ab"}]
        )
    ),
    # Function
    *_field(FUNCTION, f"{_PROVISIONED}.target", [0, 3], [-1, "3"]),
    *_field(FUNCTION, _WINDOWS, [[], [_WINDOW]], [[_WINDOW | {"name": f"w{n}"} for n in range(33)]]),
    *_field(FUNCTION, _WINDOWS, [], [[_WINDOW, _WINDOW]], f"{_WINDOWS}[1]"),
    *_field(FUNCTION, _WINDOWS, [], [[_WINDOW | {"name": name}] for name in ("", "x" * 64)], f"{_WINDOWS}[0].name"),
    *_field(FUNCTION, _WINDOWS, [], [[_WINDOW | {"target": one}] for one in (-1, None)], f"{_WINDOWS}[0].target"),
    *_field(FUNCTION, _PROVISIONED, [{"target": 1}], **_scaled("poolmgr").change),
    *_field(FUNCTION, _PROVISIONED, [], [{"target": 1}], "spec", **_scaled("newdeploy", MaxScale=1).change),
    *_field(FUNCTION, "spec.InvokeStrategy.StrategyType", ["execution"], ["other"]),
    *_field(FUNCTION, "spec.InvokeStrategy.ExecutionStrategy.ExecutorType", ["poolmgr"], ["lambda"]),
    Row(FUNCTION, {"spec.InvokeStrategy.ExecutionStrategy": {"ExecutorType": "container", "MaxScale": 1}}, "spec"),
    Row(FUNCTION, {"spec.command": "npm start", "spec.style": "app"}),
    Row(FUNCTION, {"spec.command": "", "spec.style": "", "spec.protocol": "fn"}),
    Row(FUNCTION, {"spec.command": "", "spec.style": "lambda"}),
    Row(FUNCTION, _CONTAINER | {"spec.style": "app"}),
    Row(FUNCTION, {"spec.command": "x" * 4097}, "spec.command"),
    Row(FUNCTION, {"spec.command": "npm start", "spec.style": "lambda-v1"}, "spec"),
    Row(FUNCTION, {"spec.command": "npm start", "spec.protocol": "fn"}, "spec"),
    Row(FUNCTION, {"spec.style": "app", "spec.protocol": "fn"}, "spec"),
    Row(FUNCTION, _CONTAINER | {"spec.command": "npm start"}, "spec"),
    Row(FUNCTION, _CONTAINER | {"spec.style": "lambda"}, "spec"),
    _scaled("poolmgr", MinScale=-1, TargetCPUPercent=101),
    _scaled("newdeploy", MaxScale=1),
    _scaled("container", MinScale=2, MaxScale=2, TargetCPUPercent=100),
    _scaled("newdeploy", fault=True),
    _scaled("container", fault=True, MaxScale=0),
    _scaled("newdeploy", fault=True, MinScale=-1, MaxScale=1),
    _scaled("newdeploy", fault=True, MinScale=2, MaxScale=1),
    _scaled("newdeploy", fault=True, MaxScale=1, TargetCPUPercent=101),
    _scaled("newdeploy", fault=True, MaxScale=1, TargetCPUPercent=-1),
    Row(FUNCTION, {"spec.secrets": [{"namespace": OWN, "name": "a"}, {"namespace": OWN, "name": "b"}]}),
    Row(FUNCTION, {"spec.secrets": [{"namespace": OWN, "name": "a"}] * 2}, "spec.secrets[1]"),
    Row(FUNCTION, {"spec.secrets": [None]}, "spec.secrets[0]"),
    Row(FUNCTION, {"spec.configmaps": [{"namespace": OWN, "name": "a.b"}]}, "spec.configmaps[0].name"),
    Row(FUNCTION, {"spec.env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": _KEY}}]}),
    Row(FUNCTION, {"spec.env": [{"name": "A=B"}]}, "spec.env[0].name"),
    Row(FUNCTION, {"spec.env": [{"name": "A"}] * 1001}, "spec.env"),
    Row(FUNCTION, {"spec.env": [{"name": "A", "value": "1", "valueFrom": {"configMapKeyRef": _KEY}}]}, "spec.env[0]"),
    Row(FUNCTION, {"spec.env": [{"name": "A", "valueFrom": {"fieldRef": {}}}]}, "spec.env[0].valueFrom"),
    *_pod(FUNCTION, "spec.podspec"),
    # Triggers
    *(
        row
        for kind in (HTTP_TRIGGER, TIME_TRIGGER, QUEUE_TRIGGER, WATCH_TRIGGER)
        for row in _field(kind, "spec.functionref.name", ["x" * 63], ["", "a.b", "x" * 64, "a\n"], "spec.functionref")
    ),
    Row(HTTP_TRIGGER, {"spec.functionref": {"type": "function-weights", "name": "", "functionweights": {"a": 1}}}),
    *_field(HTTP_TRIGGER, "spec.functionref.type", [], ["label"]),
    *_field(HTTP_TRIGGER, "spec.relativeurl", [], ["", ABSENT], "spec"),
    *(
        row
        for path in ("spec.relativeurl", "spec.prefix")
        for row in _field(
            HTTP_TRIGGER,
            path,
            ["/a..b/..c", "/readyz/x", "/fission-function", "/{id:[0-9]+}", "/" + "é" * 4095],
            ["app", "/a/..", "/../a", "/" + "x" * 4096, "/fission-function/x"],
        )
    ),
    *(
        Row(HTTP_TRIGGER, {path: one, "spec.host": host}, None if host else "spec")
        for path in ("spec.relativeurl", "spec.prefix")
        for one in ("/", *_RESERVED)
        for host in ("", "a.test")
    ),
    *_field(HTTP_TRIGGER, "spec.method", ["TRACE"], ["get"]),
    *_field(HTTP_TRIGGER, "spec.methods", [["GET", "PUT"], ["*"]], [["GET", "GET"], ["GET", ""]], "spec.methods[1]"),
    *_field(HTTP_TRIGGER, "spec.host", ["api.example.com"], ["API.example.com", "a:80", "*.example.com", "a."]),
    *_field(HTTP_TRIGGER, "spec.ingressconfig.host", ["*", "*.example.com", "example.com"], ["a.*.com", "*a", "A"]),
    *_field(HTTP_TRIGGER, "spec.ingressconfig.path", ["/"], ["app"]),
    *_field(
        HTTP_TRIGGER,
        "spec.corsConfig",
        [{"allowOrigins": ["*"]}, {"allowCredentials": True}, {"allowCredentials": True, "allowOrigins": ["http://a"]}],
        [{"allowCredentials": True, "allowOrigins": ["http://a", "*"]}],
    ),
    *_field(TIME_TRIGGER, "spec.cron", ["checked by the timer, not here"]),
    *_field(WATCH_TRIGGER, "spec.type", ["Service", "JOB", "replicationcontroller"], ["secret", "", "\u017fervice"]),
    *_field(WATCH_TRIGGER, "spec.namespace", [], [""]),
    # Revision
    Row(REVISION, {"spec.function.concurrency": 2}, "spec", before={}),
    Row(REVISION, {"spec.later": 2}, "spec", before={"spec.later": 1}),
    Row(REVISION, {"metadata.labels": {"a": "b"}}, before={}),
    *_field(FUNCTION_VERSION, "spec.sequence", bad=[0, "1"]),
    Row(FUNCTION_VERSION, {"spec.revision": "other"}, "spec", before={}),
    Row(FUNCTION_ALIAS, {"spec.packageDigest": "sha256:0"}, "spec"),
    Row(FUNCTION_ALIAS, {"spec.version": ""}, "spec"),
    Row(FUNCTION_ALIAS, {"spec.version": "", "spec.packageDigest": "sha256:0"}),
    Row(FUNCTION_ALIAS, {"spec.weight": 10}, "spec"),
    Row(FUNCTION_ALIAS, {"spec.secondaryVersion": "hello-v2"}, "spec"),
    Row(FUNCTION_ALIAS, {"spec.secondaryVersion": "hello-v1", "spec.weight": 10}, "spec"),
    *_field(FUNCTION_ALIAS, "spec.weight", [0, 100], [-1, 101], **{"spec.secondaryVersion": "hello-v2"}),
    Row(FUNCTION_ALIAS, {"spec.functionName": "other"}, "spec.functionName", before={}),
    *_field(
        FUNCTION,
        "spec.env",
        [[{"name": f"FISSILE_{one}"}] for one in ("DEBUGGER", "OPEN_PORT")],
        [[{"name": "FISSION_X"}]],
        "spec.env[0].name",
    ),
    Row(FUNCTION, {"spec.streaming": {}}),
    *_field(FUNCTION, "spec.versioning.mode", ["auto", "manual"], ["off"]),
    *_field(FUNCTION, "spec.versioning.canary.step", [1, 100], [0, 101]),
    *_field(TIME_TRIGGER, "spec.functionref.alias", ["", "prod"], ["Prod", "a:b"]),
    *(
        Row(kind, {"spec.functionref": _TARGET | change}, "spec.functionref")
        for kind in (HTTP_TRIGGER, TIME_TRIGGER, QUEUE_TRIGGER, WATCH_TRIGGER)
        for change in ({"alias": "prod", "version": "hello-v1"}, {"alias": "prod", "type": "function-weights"})
    ),
    *_field(API_KEY, "spec.hash", ["sha256:" + "a" * 64], ["fsk_abc", "sha256:" + "A" * 64]),
    Row(API_KEY, {"spec.routes": []}, "spec"),
    Row(API_KEY, {"spec.routes": [], "spec.tools": True}),
    *_field(HTTP_TRIGGER, "spec.rateLimit", ["", "none", "10/m"], ["0/s", "10", "10/d"]),
    *_field(
        HTTP_TRIGGER,
        "spec.auth",
        [{"type": "apikey"}, {"type": "jwt", "issuer": "https://a.example", "audiences": ["b"]}],
        [{"type": "jwt"}, {"type": "jwt", "issuer": "https://a.example"}],
    ),
    Row(HTTP_TRIGGER, {"spec.auth": ABSENT}, "spec", before={"spec.auth": {"type": "apikey"}}),
    Row(HTTP_TRIGGER, {"spec.auth": {"type": "none"}}, before={"spec.auth": {"type": "apikey"}}),
    Row(HTTP_TRIGGER, {"spec.auth": ABSENT}, before={"spec.auth": {"type": "none"}}),
    Row(HTTP_TRIGGER, {"spec.rateLimit": ABSENT}, "spec", before={"spec.rateLimit": "1/s"}),
    Row(HTTP_TRIGGER, {"spec.rateLimit": "none"}, before={"spec.rateLimit": "1/s"}),
    # Secret and ConfigMap
    *_field(CONFIG_MAP, "data", [{".a": "", "A_b-c.d": ""}], [{key: ""} for key in ("a/b", ".", "..", "..a", "")]),
    Row(CONFIG_MAP, {"data": {"a": ""}, "binaryData": {"a": "eA=="}}, "data"),
    Row(CONFIG_MAP, {"data": {"a": "x" * 2**20, "b": "x"}}, "data"),
    Row(CONFIG_MAP, {"data.a": "2"}, "data", before={"data.a": "1", "immutable": True}),
    Row(CONFIG_MAP, {"metadata.labels.a": "b"}, before={"data.a": "1", "immutable": True}),
    *_field(SECRET, "data.a", ["eA==", "", "eHl6\r\neA==\n"], ["plain text", 1]),
    Row(SECRET, {"stringData": {"../a": "x"}}, "stringData"),
    Row(SECRET, {"type": "example.com/other"}, "type", before={"type": "Opaque"}),
]

_HOST_PATH = {"containers": [], "volumes": [{"name": "root", "hostPath": {"path": "/"}}]}
_PRIVILEGED = {"containers": [], "initContainers": [{"name": "init", "securityContext": {"privileged": True}}]}
_KEDA = {"spec.mqtkind": "keda"}

# The schema accepts all of these.
ADMISSION = [
    *_field(FUNCTION, "spec.envFrom", [[{"secretRef": {"name": "db"}}]], [[{"prefix": "A"}]], "spec.envFrom[0]"),
    Row(FUNCTION_VERSION, {"spec.sequence": 2}, "metadata.name"),
    *_field(FUNCTION_ALIAS, "spec.version", ["hello-v12"], ["other-v1", "v1"]),
    *_field(FUNCTION, "spec.versioning.canary.interval", ["1s", "1h30m"], ["0s", "soon"]),
    *ZERO_VALUES,
    Row(FUNCTION, {_WINDOWS: [_WINDOW]}),
    *(
        Row(FUNCTION, {_WINDOWS: [_WINDOW | {field: value}]}, f"{_WINDOWS}[0].{field}")
        for field, values in (("start", ["8:00", "* * * * * *", "@every 59s"]), ("duration", ["8", "0s", "8785h"]))
        for value in values
    ),
    *(
        Row(kind, {path: pod}, path + fault)
        for kind, path in (
            (ENVIRONMENT, "spec.runtime.podspec"),
            (ENVIRONMENT, "spec.builder.podspec"),
            (FUNCTION, "spec.podspec"),
            (QUEUE_TRIGGER, "spec.podspec"),
            (REVISION, "spec.function.podspec"),
            (REVISION, "spec.environment.runtime.podspec"),
        )
        for pod, fault in (
            (_HOST_PATH, ".volumes[0].hostPath"),
            (_PRIVILEGED, ".initContainers[0].securityContext.privileged"),
        )
    ),
    Row(ENVIRONMENT, {"spec.builder.container": {"name": "fetcher"}}, "spec.builder.container.name"),
    *_field(
        ENVIRONMENT,
        "spec.runtime.podspec.containers",
        [[{"name": "side", "image": "python-env", "command": ["sh"]}], [{"name": "side", "image": "other"}]],
        [[{"name": "side", "image": "python-env"}]],
        "spec.runtime.podspec.containers[0].name",
    ),
    *_field(PACKAGE, "spec.source.literal", [_literal(262144)], [_literal(262145)]),
    *_field(PACKAGE, "spec.deployment.literal", [], [_literal(262145)]),
    *_field(PACKAGE, "spec.environment.namespace", [OWN], ["elsewhere"]),
    *_field(FUNCTION, "spec.environment.namespace", [OWN], ["elsewhere"]),
    *_field(FUNCTION, "spec.package.packageref.namespace", [OWN], ["elsewhere"]),
    *(
        Row(
            FUNCTION,
            {path: [{"namespace": namespace, "name": "a"}]},
            None if namespace == OWN else f"{path}[0].namespace",
        )
        for path in ("spec.secrets", "spec.configmaps")
        for namespace in (OWN, "", "elsewhere")
    ),
    Row(FUNCTION, {"spec.secrets": [{"namespace": OWN, "name": "fission-internal-auth"}]}, "spec.secrets[0].name"),
    Row(
        FUNCTION,
        {
            "spec.env": [
                {"name": "A", "valueFrom": {"secretKeyRef": {"name": "fission-internal-auth", "key": "secret"}}}
            ]
        },
        "spec.env[0].valueFrom.secretKeyRef.name",
    ),
    *_field(QUEUE_TRIGGER, "spec.secret", ["login"], ["fission-internal-auth"]),
    *_field(QUEUE_TRIGGER, "spec.messageQueueType", [], ["rabbitmq", ""]),
    *_field(QUEUE_TRIGGER, "spec.messageQueueType", ["rabbitmq", "nats-jetstream"], ["mqtt"], **_KEDA),
    *_field(QUEUE_TRIGGER, "spec.topic", ["a.B_c-1", "x" * 249], ["a", "-a", "a b", "x" * 250]),
    *_field(QUEUE_TRIGGER, "spec.topic", ["any topic/at all"], **_KEDA),
    *_field(QUEUE_TRIGGER, "spec.respTopic", [""], ["a."]),
    Row(QUEUE_TRIGGER, {"spec.podspec": {"containers": [_GO_CONTAINER], "nodeSelector": {"a": "b"}}}),
    Row(QUEUE_TRIGGER, {"spec.podspec": {"containers": [], "hostname": "x"}}, "spec.podspec.hostname"),
    Row(QUEUE_TRIGGER, {"spec.podspec.containers": [{"name": "a", "image": "x"}]}, "spec.podspec.containers[0].image"),
    *_field(WATCH_TRIGGER, "spec.namespace", [], ["elsewhere"]),
    *_field(QUEUE_TRIGGER, "spec.metadata.host", ["amqp://shop@mq"], ["amqp://shop:word@mq"]),
    *_field(QUEUE_TRIGGER, "spec.metadata.enableTLS", ["true", "Disable"], ["yes"]),
    *(
        Row(kind, {"metadata.annotations": {"fissile.dev/max-retries": retries}}, fault)
        for kind in (TIME_TRIGGER, WATCH_TRIGGER)
        for retries, fault in (("1000", None), ("1001", "metadata.annotations[fissile.dev/max-retries]"))
    ),
    *(
        Row(kind, {"metadata.annotations": {"fissile.dev/invocation-mode": mode}}, fault)
        for kind in (TIME_TRIGGER, WATCH_TRIGGER, QUEUE_TRIGGER)
        for mode, fault in (("async", None), ("later", "metadata.annotations[fissile.dev/invocation-mode]"))
    ),
    *_field(FUNCTION, "spec.invocation.maxAge", ["168h", "1h30m"], ["169h", "-1s", "soon"]),
    *_field(
        FUNCTION, "spec.invocation.retry.backoffCap", ["2s"], ["1s"], **{"spec.invocation.retry.backoffBase": "2s"}
    ),
    *_field(
        FUNCTION, "spec.invocation.onFailure.function", [{"type": "name", "name": "a"}], [{"type": "name", "name": ""}]
    ),
    *_field(FUNCTION, "spec.state.defaultTTL", ["0s", "720h"], ["-1s", "30"]),
    *_field(WATCH_TRIGGER, "spec.labelselector", [{"app.io/tier": "web"}], [{"a b": "c"}, {"a": "b,c"}]),
]
