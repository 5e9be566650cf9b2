"""The allow-list of fields for pods that run users' code.

Invariants:
- A field that is not listed here is refused, so a new Kubernetes release grants nothing by itself.
- A refused field may still be null, false, 0, "" or [], as Go clients send those for what is unset.
- Any JSON may be passed. A wrong shape is an error like any other, and a pod with no errors can be merged.
- Each error starts with the path of its field, and says what to do.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from fissile.model.names import is_platform_secret
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import SchemaRule, Violation

AGENT = "fetcher"
KEY_VOLUME, STATE_VOLUME = "fissile-key", "fissile-state"

Rule = Callable[[Any, str], Iterator[Violation]]


def unsafe_pod(
    pod: object,
    path: str,
    *,
    service_accounts: Collection[str] = (),
    owner: str = "Environment",
    ours: Json | None = None,
) -> list[Violation]:
    """Checks a PodSpec: a part that a user wrote, or a whole merged one.

    `owner` is what names its service account. `ours` holds the `containers` and `volumes` of the agent, which pass
    only exactly as they are there.
    """
    if isinstance(pod, dict):
        pod = {field: _without(value, (ours or {}).get(field, ())) for field, value in pod.items()}
    account = _unless(
        lambda name: isinstance(name, str) and (not name or name in service_accounts),
        "is not one of this namespace's service accounts for functions; ask its administrator to list it, "
        f"and name it in the {owner}'s annotation fissile.dev/service-account",
    )
    rule = _only(_POD_FIELDS, _POD_RULES | {"serviceAccountName": account, "serviceAccount": account})
    return list(rule(pod, path)) if pod else []


def unsafe_container(container: object, path: str) -> list[Violation]:
    return list(_CONTAINER(container, path)) if container else []


def pod_errors(pod: object, path: str = "podspec", **options: Any) -> list[str]:
    """`unsafe_pod` as text."""
    return list(map(str, unsafe_pod(pod, path, **options)))


def container_errors(container: object, path: str = "container") -> list[str]:
    return list(map(str, unsafe_container(container, path)))


def secret_errors(name: str, type_: str) -> list[str]:
    """For each Secret that a pod reaches: what it holds cannot be told from a pod spec."""
    is_token = type_ == "kubernetes.io/service-account-token"
    return list(map(str, _NO_TOKEN(type_, f"Secret {name}"))) if is_token else []


class References(NamedTuple):
    secrets: frozenset[str]
    configmaps: frozenset[str]


def references(pod: Json) -> References:
    """What the containers of a PodSpec with no errors can read by volume, projection or variable."""
    holders = list(pod.get("volumes") or ())
    holders += [source for volume in holders for source in (volume.get("projected") or {}).get("sources") or ()]
    for container in [*(pod.get("containers") or ()), *(pod.get("initContainers") or ())]:
        holders += container.get("envFrom") or ()
        holders += [variable.get("valueFrom") or {} for variable in container.get("env") or ()]

    def named(*fields: str) -> frozenset[str]:
        found = (holder[field] for holder in holders for field in fields if holder.get(field))
        return frozenset(source[key] for source in found for key in ("name", "secretName") if source.get(key))

    return References(
        named("secret", "secretRef", "secretKeyRef"), named("configMap", "configMapRef", "configMapKeyRef")
    )


def pod_rules(path: str) -> tuple[SchemaRule, ...]:
    """The schema refuses the gravest settings even while the webhook is down."""
    account = "remove it, and name a service account in the Environment's annotation fissile.dev/service-account"
    return (
        *(_not_true(f"{path}.{field}") for field in ("hostNetwork", "hostPID", "hostIPC")),
        *(
            SchemaRule(f"{path}.{field}", f"is not allowed: {account}", "self == ''", lambda name: not name)
            for field in ("serviceAccountName", "serviceAccount")
        ),
    )


def container_rules(path: str) -> tuple[SchemaRule, ...]:
    return (
        _not_true(f"{path}.securityContext.privileged"),
        _not_true(f"{path}.securityContext.allowPrivilegeEscalation"),
        SchemaRule(
            f"{path}.securityContext.capabilities.add[]",
            "only NET_BIND_SERVICE can be added: remove this capability",
            "self == 'NET_BIND_SERVICE'",
            lambda capability: capability == "NET_BIND_SERVICE",
        ),
    )


def _not_true(path: str) -> SchemaRule:
    return SchemaRule(path, "is not allowed: remove it, or set it to false", "!self", lambda enabled: not enabled)


def _without(value: Any, exempt: Collection[Json]) -> Any:
    """Blanks the exempt entries, so that the others keep their index."""
    if exempt and isinstance(value, list):
        return [{} if entry in exempt else entry for entry in value]
    return value


def _unless(allowed: Callable[[Any], bool], message: str) -> Rule:
    def check(value: Any, path: str) -> Iterator[Violation]:
        if not allowed(value):
            yield Violation(path, f"{repr(value)[:80]} {message}")

    return check


def _never(advice: str) -> Rule:
    """An empty object is refused too, as it can still choose a kind of volume."""
    return lambda value, path: iter([] if value in (False, "", []) else [Violation(path, f"is not allowed; {advice}")])


def _first(*rules: Rule) -> Rule:
    """Each rule may rely on those before it."""
    return lambda value, path: iter(next(filter(None, (list(rule(value, path)) for rule in rules)), []))


def _object(rules: Mapping[str, Rule], others: Rule | None = None) -> Rule:
    def check(value: Json, path: str) -> Iterator[Violation]:
        for field, item in value.items():
            rule = rules.get(field, others)
            if rule and item is not None:
                yield from rule(item, f"{path}.{field}")

    return _first(_unless(lambda value: isinstance(value, dict), "must be an object"), check)


def _only(free: str, rules: Mapping[str, Rule], advice: str = "check its spelling, or remove it") -> Rule:
    """An object with the `free` fields, which may hold anything, the fields in `rules`, and no others."""
    anything = _unless(lambda _value: True, "")
    return _object(dict.fromkeys(free.split(), anything) | dict(rules), _never(advice))


def _each(rule: Rule) -> Rule:
    def check(value: list[Any], path: str) -> Iterator[Violation]:
        for index, item in enumerate(value):
            yield from rule(item, f"{path}[{index}]")

    return _first(_unless(lambda value: isinstance(value, list), "must be a list"), check)


_REMOVE = _never("remove it")
_TEXT = _unless(lambda value: isinstance(value, str), "must be a string")
_NUMBER = _unless(lambda value: type(value) is int, "must be a whole number")
_OBJECT = _object({})
_OBJECTS = _each(_OBJECT)
_NAMED = _object({"name": _TEXT})
_RESOURCES = _object({"limits": _OBJECT, "requests": _OBJECT})

_SECRET_NAME = _first(
    _TEXT, _unless(lambda name: not is_platform_secret(name), "is one of the platform's Secrets; use your own")
)
_SECRET = _object({"name": _SECRET_NAME, "secretName": _SECRET_NAME})
_CONFIG_MAP = _only("key items optional defaultMode", {"name": _TEXT})
_VOLUME_NAME = _first(
    _TEXT, _unless(lambda name: name not in (KEY_VOLUME, STATE_VOLUME), "is the agent's volume; use another name")
)
_NO_TOKEN = _never("functions get no Kubernetes token; for a cloud's, use workload identity")

_PROFILE = _object(
    {"type": _unless(lambda kind: kind in ("RuntimeDefault", "Localhost"), "must be RuntimeDefault or Localhost")}
)
_SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_CONFINEMENT = {
    "seccompProfile": _PROFILE,
    "appArmorProfile": _PROFILE,
    "seLinuxOptions": _only(
        "level", {"type": _unless(lambda kind: kind in _SELINUX_TYPES, f"must be one of {', '.join(_SELINUX_TYPES)}")}
    ),
}
_CAPABILITY = _unless(lambda name: name == "NET_BIND_SERVICE", "cannot be added; only NET_BIND_SERVICE can")
_CONTAINER_SECURITY = _only(
    "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem",
    {
        **_CONFINEMENT,
        "privileged": _REMOVE,
        "allowPrivilegeEscalation": _REMOVE,
        "capabilities": _only("drop", {"add": _each(_CAPABILITY)}),
        "procMount": _unless(lambda kind: kind == "Default", "must be Default"),
    },
)

# The kubelet would make this request from the node's own network.
_IN_POD = _object({"host": _never("probes and hooks may only reach their own pod")})
_ACTION = _object({"httpGet": _IN_POD, "tcpSocket": _IN_POD})

_VARIABLE_SOURCE = _only(
    "resourceFieldRef fileKeyRef", {"fieldRef": _OBJECT, "secretKeyRef": _SECRET, "configMapKeyRef": _CONFIG_MAP}
)
_CONTAINER = _only(
    "imagePullPolicy resizePolicy restartPolicy restartPolicyRules stdin stdinOnce tty "
    "terminationMessagePath terminationMessagePolicy",
    {
        "name": _first(_TEXT, _unless(lambda name: name != AGENT, "is the agent, which cannot be changed; rename it")),
        "image": _TEXT,
        "workingDir": _TEXT,
        "command": _each(_TEXT),
        "args": _each(_TEXT),
        "resources": _RESOURCES,
        "env": _each(_only("", {"name": _TEXT, "value": _TEXT, "valueFrom": _VARIABLE_SOURCE})),
        "envFrom": _each(_only("", {"prefix": _TEXT, "secretRef": _SECRET, "configMapRef": _CONFIG_MAP})),
        "ports": _each(
            _only("protocol", {"name": _TEXT, "containerPort": _NUMBER, "hostPort": _REMOVE, "hostIP": _REMOVE})
        ),
        "volumeMounts": _each(
            _only(
                "readOnly recursiveReadOnly subPath subPathExpr",
                {
                    "name": _VOLUME_NAME,
                    "mountPath": _TEXT,
                    "mountPropagation": _unless(lambda mode: mode != "Bidirectional", "is not allowed; remove it"),
                },
            )
        ),
        "volumeDevices": _each(_only("devicePath", {"name": _VOLUME_NAME})),
        "securityContext": _CONTAINER_SECURITY,
        "lifecycle": _only("stopSignal", {"postStart": _ACTION, "preStop": _ACTION}),
        **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _ACTION),
    },
)

_PROJECTION = _only(
    "downwardAPI clusterTrustBundle",
    {"secret": _SECRET, "configMap": _CONFIG_MAP, "serviceAccountToken": _NO_TOKEN, "podCertificate": _NO_TOKEN},
)
_VOLUME = _only(
    "emptyDir downwardAPI persistentVolumeClaim ephemeral image",
    {
        "name": _VOLUME_NAME,
        "secret": _SECRET,
        "configMap": _CONFIG_MAP,
        "projected": _only("defaultMode", {"sources": _each(_PROJECTION)}),
        "csi": _object({"nodePublishSecretRef": _SECRET}),
    },
    advice="use a persistentVolumeClaim, emptyDir, configMap or secret volume",
)

_POD_FIELDS = (
    "activeDeadlineSeconds affinity dnsConfig dnsPolicy enableServiceLinks hostUsers hostname hostnameOverride "
    "nodeName os overhead preemptionPolicy priority restartPolicy runtimeClassName schedulerName "
    "setHostnameAsFQDN subdomain"
)
_POD_RULES: dict[str, Rule] = {
    "containers": _each(_CONTAINER),
    "initContainers": _each(_CONTAINER),
    "volumes": _each(_VOLUME),
    "imagePullSecrets": _each(_SECRET),
    "nodeSelector": _OBJECT,
    "resources": _RESOURCES,
    "terminationGracePeriodSeconds": _NUMBER,
    "automountServiceAccountToken": _NO_TOKEN,
    "priorityClassName": _first(
        _TEXT, _unless(lambda name: not name.startswith("system-"), "is for the cluster's own pods; choose another")
    ),
    "securityContext": _only(
        "runAsUser runAsGroup runAsNonRoot fsGroup fsGroupChangePolicy supplementalGroups supplementalGroupsPolicy "
        "seLinuxChangePolicy sysctls",
        _CONFINEMENT,
    ),
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "ephemeralContainers"), _REMOVE),
    **dict.fromkeys(("tolerations", "hostAliases", "topologySpreadConstraints", "readinessGates"), _OBJECTS),
    **dict.fromkeys(("resourceClaims", "schedulingGates"), _each(_NAMED)),
}
