"""Builds a worker's PodSpec: the merged template, with the agent as a sidecar.

What is added after the merge only fills gaps, so a user's own setting wins wherever the allow-list admits it.
"""

import copy
import itertools
from collections.abc import Collection

from fissile.agent.builds import shell
from fissile.model import names
from fissile.model.builtins import SYMBOLIC_PREFIX, builtin_for
from fissile.model.pods import safety
from fissile.model.resources.function import FDK_SOCKET_DIR, FDK_USER
from fissile.model.schema.fields import Json
from fissile.protocol import gateway, state
from fissile.settings.workers import AGENT_PORT_NAME, WorkerSettings
from fissile.workers.base import Group, Unrunnable
from fissile.workers.merge import grace_seconds, invalid_image, merged_pod, overlay, refuse_unsafe, upstream_port

AGENT_PORT = 8000
RUNTIME_PORT_NAME = "http-env"
USER = 10001  # of the platform's and the built-in environments' images

_SOCKET_DIR, _STATE_DIR, _KEY_DIR = "/run/fissile", "/var/lib/fissile", "/etc/fissile/key"
_SHARED = {"userfunc": "/userfunc", "secrets": "/secrets", "configmaps": "/configs", "fissile-sockets": _SOCKET_DIR}
_SHARED_WITH_BUILDER = {"packages": shell.PACKAGES}
_FISSION_STATE = {
    state.URL_VARIABLE: f"http://127.0.0.1:{state.POD_PORT}",
    state.TOKEN_PATH_VARIABLE: f"/userfunc/{state.TOKEN_FILE}",
}
_AGENT_REQUESTS = {"cpu": "10m", "memory": "24Mi"}
_BUILTIN_REQUESTS = {"cpu": "25m", "memory": "48Mi"}
RESTRICTED: Json = {
    "runAsNonRoot": True,
    "runAsUser": USER,
    "runAsGroup": USER,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# How long a pod stays on a node with that taint. It is out of service already, but holds its place in its group,
# and Kubernetes' own 300 s would leave a pool whose spares were there with none for that long.
_EVICTION_SECONDS = {"node.kubernetes.io/unreachable": 0, "node.kubernetes.io/not-ready": 30}
_POD_INFO = [{"path": field, "fieldRef": {"fieldPath": f"metadata.{field}"}} for field in ("name", "namespace")]


def build_pod(group: Group, settings: WorkerSettings, service_accounts: Collection[str]) -> Json:
    """Its first container is the function's, and its last the agent. Raises Unrunnable."""
    template = group.template
    pod = merged_pod(template, settings.runtime_podspec)
    main = pod["containers"][0]
    port = upstream_port(template, main)
    taken = {port, *(entry.get("containerPort") for each in _containers(pod) for entry in each.get("ports", ()))}
    agent_port = next(free for free in itertools.count(AGENT_PORT) if free not in taken)

    overlay(pod, {"volumes": [{"name": name, "emptyDir": {}} for name in _shared(group)]})
    overlay(pod, {"imagePullSecrets": [{"name": name} for name in settings.pull_secrets]})
    overlay(pod, {"nodeSelector": {"kubernetes.io/os": "linux"}})
    if template.purpose == "environment":
        _configure_environment(pod, main, port, settings)
    elif template.purpose == "builder":
        _configure_builder(pod, main, settings)
    elif template.is_fdk:
        _configure_fdk(pod, main)
    else:
        _give_api_socket(pod, main, _SOCKET_DIR, {"readOnly": True})
    _mount_inputs(pod, main, template.mounts)
    for container in _containers(pod):
        container.setdefault("imagePullPolicy", settings.pull_policy)
        # NetworkPolicies open the port of this name.
        if any(entry.get("name") == AGENT_PORT_NAME for entry in container.get("ports", ())):
            raise Unrunnable("InvalidPodSpec", f"the port name {AGENT_PORT_NAME} is the agent's; choose another")
    main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    if template.purpose != "builder":
        # The hook returns when the agent has drained, and only then is the function's container signalled.
        hooks = main.setdefault("lifecycle", {})
        hooks["preStop"] = hooks.get("preStop") or {"httpGet": {"path": "/drain", "port": agent_port}}

    pod["terminationGracePeriodSeconds"] = grace_seconds(template, pod, settings.grace_seconds)
    # Cloud webhooks add their own token as the pod is created, whatever this says.
    pod["automountServiceAccountToken"] = False
    if template.service_account:
        pod["serviceAccountName"] = template.service_account
    pod["tolerations"] = _with_early_eviction(pod.get("tolerations") or [])
    if settings.priority_class:
        pod.setdefault("priorityClassName", settings.priority_class)

    upstream = 0 if is_builtin(main, settings) and template.purpose != "container" else port
    saved = {"name": safety.STATE_VOLUME, "emptyDir": {}}
    key = {"name": safety.KEY_VOLUME, "secret": {"secretName": key_name(group.owner["uid"])}}
    ours: Json = {"containers": [_agent(group, settings, pod, agent_port, upstream)], "volumes": [saved, key]}
    pod["containers"] += ours["containers"]
    pod["volumes"] += ours["volumes"]
    refuse_unsafe(safety.pod_errors(pod, service_accounts=service_accounts, ours=ours))
    return pod


def has_open_port(group: Group, pod: Json, settings: WorkerSettings) -> bool:
    purpose, is_fdk, image = group.template.purpose, group.template.is_fdk, pod["containers"][0].get("image", "")
    return purpose != "builder" and settings.has_open_port(image, is_container=purpose == "container", is_fdk=is_fdk)


def is_builtin(container: Json, settings: WorkerSettings) -> bool:
    return container["image"] in settings.images.values()


def key_name(owner_uid: str) -> str:
    return names.AGENT_KEY_PREFIX + owner_uid


def _with_early_eviction(tolerations: list[Json]) -> list[Json]:
    """The user's own toleration of a taint wins. A toleration with no key is for every taint."""
    keys = [each.get("key") or "" for each in tolerations if each.get("effect") in (None, "", "NoExecute")]
    return tolerations + [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        for key, seconds in _EVICTION_SECONDS.items()
        if key not in keys and "" not in keys
    ]


def _containers(pod: Json) -> list[Json]:
    return [*pod["containers"], *pod.get("initContainers", ())]


def _configure_environment(pod: Json, main: Json, port: int, settings: WorkerSettings) -> None:
    main["image"] = _resolve_image(main["image"], settings)
    # Any image may be built on one of ours, and so understand these.
    folders = {"FISSILE_SOCKET_DIR": _SOCKET_DIR, "FISSILE_SECRETS_DIR": "/secrets", "FISSILE_CONFIGS_DIR": "/configs"}
    mounts = _mounts(_SHARED | {"podinfo": "/etc/podinfo"})
    volumes: list[Json] = [{"name": "podinfo", "downwardAPI": {"items": _POD_INFO}}]
    ports = main.get("ports", [])
    if is_builtin(main, settings):
        _configure_builtin(pod, main, settings)
    else:
        folders |= _FISSION_STATE  # it may take no variable later
        if all(entry.get("name") != RUNTIME_PORT_NAME and entry.get("containerPort") != port for entry in ports):
            main["ports"] = [*ports, {"name": RUNTIME_PORT_NAME, "containerPort": port}]
    additions = {"name": main["name"], "env": _variables(folders), "volumeMounts": mounts}
    overlay(pod, {"containers": [additions], "volumes": volumes})


def _configure_builder(pod: Json, main: Json, settings: WorkerSettings) -> None:
    main["image"] = _resolve_image(main["image"], settings)
    if is_builtin(main, settings):
        _configure_builtin(pod, main, settings)
    _ensure_folder(pod, main, "fissile-cache", shell.CACHE)
    variables, mounts = _variables({"FISSILE_BUILD_CACHE": shell.CACHE}), _mounts(_SHARED_WITH_BUILDER)
    overlay(pod, {"containers": [{"name": main["name"], "env": variables, "volumeMounts": mounts}]})


def _configure_fdk(pod: Json, main: Json) -> None:
    pod_level = pod.get("securityContext", {})
    user = {field: FDK_USER for field in ("runAsUser", "runAsGroup") if field not in pod_level}
    main["securityContext"] = _hardened(user | main.get("securityContext", {}), pod_level)
    main["resources"] = _with_defaults(main.get("resources", {}), {"requests": _BUILTIN_REQUESTS})
    _ensure_folder(pod, main, "fissile-tmp", "/tmp")
    _give_api_socket(pod, main, FDK_SOCKET_DIR, {})


def _give_api_socket(pod: Json, main: Json, folder: str, options: Json) -> None:
    variables = _variables({gateway.SOCKET_VARIABLE: f"{folder}/{gateway.SOCKET}"})
    mounts = [{"name": "fissile-sockets", "mountPath": folder, **options}]
    overlay(pod, {"containers": [{"name": main["name"], "env": variables, "volumeMounts": mounts}]})


def _mount_inputs(pod: Json, main: Json, mounts: tuple[Json, ...]) -> None:
    for index, mount in enumerate(mounts):
        name, is_secret = f"fissile-input-{index}", mount["kind"] == "secret"
        path = f"{_SHARED['secrets' if is_secret else 'configmaps']}/{mount['folder']}"
        volume = {"name": name, mount["kind"]: {"secretName" if is_secret else "name": mount["name"]}}
        mounted = {"name": main["name"], "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True}]}
        overlay(pod, {"containers": [mounted], "volumes": [volume]})


def _configure_builtin(pod: Json, main: Json, settings: WorkerSettings) -> None:
    main["securityContext"] = _hardened(main.get("securityContext", {}), pod.get("securityContext", {}))
    resources = _with_defaults(main.get("resources", {}), settings.builtin_resources)
    main["resources"] = _with_defaults(resources, {"requests": _BUILTIN_REQUESTS})
    _ensure_folder(pod, main, "fissile-tmp", "/tmp")


def _ensure_folder(pod: Json, main: Json, name: str, path: str) -> None:
    if all(mount.get("mountPath") != path for mount in main.get("volumeMounts", ())):
        mounted = {"name": main["name"], "volumeMounts": _mounts({name: path})}
        overlay(pod, {"containers": [mounted], "volumes": [{"name": name, "emptyDir": {}}]})


def _shared(group: Group) -> dict[str, str]:
    return _SHARED_WITH_BUILDER if group.template.purpose == "builder" else _SHARED


def _resolve_image(image: str, settings: WorkerSettings) -> str:
    builtin = builtin_for(image, stock=settings.map_stock_images)
    if builtin in settings.images:
        return settings.images[builtin]
    if not image.startswith(SYMBOLIC_PREFIX):
        return image
    if builtin:
        message = f"this install has no image for {image}; run `fissile images push --only {builtin}`, then `pulumi up`"
        raise Unrunnable("MissingImage", message)
    raise invalid_image(image)


def _hardened(own: Json, pod_level: Json) -> Json:
    """A container's setting would hide the pod's, so none is added where the pod has one."""
    defaults = {field: value for field, value in copy.deepcopy(RESTRICTED).items() if field not in pod_level}
    if own.get("runAsUser", pod_level.get("runAsUser")) == 0:
        defaults.pop("runAsNonRoot", None)
    return defaults | own | {"capabilities": defaults["capabilities"] | (own.get("capabilities") or {})}


def _with_defaults(resources: Json, defaults: Json) -> Json:
    """A resource that has a request or a limit gets neither default, as the two could then contradict."""
    given = {name for side in ("requests", "limits") for name in resources.get(side) or ()}
    filled = dict(resources)
    for side in ("requests", "limits"):
        if missing := {name: value for name, value in defaults.get(side, {}).items() if name not in given}:
            filled[side] = missing | (resources.get(side) or {})
    return filled


def _agent(group: Group, settings: WorkerSettings, pod: Json, port: int, upstream: int) -> Json:
    variables = settings.agent_variables | {
        "FISSILE_AGENT_PORT": str(port),
        "FISSILE_UPSTREAM_PORT": str(upstream),
        "FISSILE_FDK_DIR" if group.template.is_fdk else "FISSILE_SOCKET_DIR": _SOCKET_DIR,
        "FISSILE_STATE_DIR": _STATE_DIR,
        "FISSILE_KEY_DIR": _KEY_DIR,
        "FISSILE_READY_WHEN": "loaded" if group.autoscaling else "listening",
    }
    if group.template.purpose == "environment":
        variables["FISSILE_GRACE_SECONDS"] = str(pod["terminationGracePeriodSeconds"])
        security = pod.get("securityContext", {}) | pod["containers"][0].get("securityContext", {})
        if security.get("runAsUser") != USER:
            variables["FISSILE_OTHER_USER"] = "true"
    own_name = {"name": "FISSILE_WORKER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    return {
        "name": safety.AGENT,
        "image": settings.agent_image,
        "imagePullPolicy": settings.pull_policy,
        "command": ["python", "-m", "fissile.agent.builds" if group.template.purpose == "builder" else "fissile.agent"],
        "env": [own_name, *_variables(variables)],
        "ports": [{"name": AGENT_PORT_NAME, "containerPort": port}],
        "resources": _with_defaults(settings.agent_resources, {"requests": _AGENT_REQUESTS}),
        "securityContext": copy.deepcopy(RESTRICTED),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": _mounts(_shared(group) | {safety.STATE_VOLUME: _STATE_DIR, safety.KEY_VOLUME: _KEY_DIR}),
        # Turning unready is how an agent calls the executor, so that is noticed quickly.
        "readinessProbe": _probe("/readiness-healthz", port, period=1, failures=2),
        "livenessProbe": _probe("/healthz", port, period=10, failures=9),
    }


def _probe(path: str, port: int, *, period: int, failures: int) -> Json:
    action = {"path": path, "port": port}
    return {"httpGet": action, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5}


def _variables(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in sorted(values.items())]


def _mounts(paths: dict[str, str]) -> list[Json]:
    return [{"name": name, "mountPath": path} for name, path in paths.items()]
