"""Merges a Template's layers into one PodSpec, before either kind of worker adds its own parts.

Invariants:
- Every layer passes the allow-list before it is merged, so the shapes are known to be right.
- The same Template always gives the same PodSpec: containers and list entries keep the order in which they
  were first named, and the function's container comes first.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fissile.model.builtins import LANGUAGES, SYMBOLIC_PREFIX
from fissile.model.pods import safety
from fissile.model.resources.function import FDK_VARIABLES
from fissile.model.schema.fields import Json, without_nulls
from fissile.workers.base import Template, Unrunnable

ANY_MAIN = "*"  # how the operator's patch names the function's container

_APPENDED = {"tolerations", "hostAliases", "imagePullSecrets", "envFrom"}
_IDENTITIES: dict[str, Callable[[Json], object]] = {
    "volumes": lambda volume: volume.get("name"),
    "env": lambda variable: variable.get("name"),
    "ports": lambda port: port.get("name") or (port.get("containerPort"), port.get("protocol")),
    "volumeMounts": lambda mount: mount.get("mountPath"),
}
_MERGED_IN_CONTAINERS = {"resources", "securityContext"}


def merged_pod(template: Template, operator_patch: Json | None = None) -> Json:
    """In order: the base, `container`, the operator's patch, the pull secret, `podspecs`, then `variables`."""
    if template.is_fdk:
        own = (variable for variable in template.variables if variable.get("name") not in FDK_VARIABLES)
        fixed = ({"name": name, "value": value} for name, value in FDK_VARIABLES.items())
        template = replace(template, variables=(*own, *fixed))
    base = {"name": template.container_name.replace(".", "-"), "image": template.image, "resources": template.resources}
    supplied = {"env": list(template.variables), "envFrom": list(template.variables_from)}
    refuse_unsafe(
        [
            *safety.container_errors(base | supplied),
            *safety.container_errors(template.container),
            *safety.pod_errors(operator_patch, "the install's runtime podspec"),
            *(error for podspec in template.podspecs for error in safety.pod_errors(podspec)),
        ]
    )
    name = _main_name(template)
    patch = _set_fields(operator_patch or {})
    patch["containers"] = [
        container | {"name": name} if container.get("name") == ANY_MAIN else container
        for container in patch.get("containers", ())
    ]
    pod: Json = {}
    for layer in (
        {"containers": [base | {"name": name}, template.container | {"name": name}]},
        patch,
        {"imagePullSecrets": [{"name": template.pull_secret}]},
        *template.podspecs,
    ):
        overlay(pod, layer)
    main = pod["containers"][0]
    replaced = {variable.get("name") for variable in template.variables}
    main["env"] = [variable for variable in main.get("env", ()) if variable.get("name") not in replaced]
    overlay(pod, {"containers": [{"name": name, **supplied}]})
    for container in [*pod["containers"], *pod.get("initContainers", ())]:
        if not container.get("image") or not container.get("name"):
            raise Unrunnable(
                "InvalidPodSpec",
                f"container {container.get('name', '')!r} needs a name and an image; "
                f"to change the function's own container, name it {name!r}",
            )
    return _set_fields(pod | {"containers": [_set_fields(container) for container in pod["containers"]]})


def overlay(pod: Json, layer: Json) -> None:
    """Merges `layer` into `pod`, which then shares nothing with it."""
    for field, value in _set_fields(layer).items():
        if field in ("containers", "initContainers"):
            for container in value:
                _overlay_container(pod.setdefault(field, []), container)
        elif field == "nodeSelector":
            pod[field] = value | pod.get(field, {})
        else:
            _overlay_field(pod, field, value)


def upstream_port(template: Template, main: Json) -> int:
    """Where the function's container listens, unless it has a socket."""
    if template.is_fdk:
        return 0
    if template.purpose != "container":
        return 8001 if template.purpose == "builder" else 8888
    for port in main.get("ports", ()):
        if port.get("containerPort"):
            return int(port["containerPort"])
    raise Unrunnable("InvalidPodSpec", f"container {main['name']!r} declares no port; give it one with --port")


def grace_seconds(template: Template, pod: Json, default: int) -> int:
    """How long a worker that is stopping may take over its open calls."""
    given: int = pod.get("terminationGracePeriodSeconds") or template.grace_seconds
    return given if given > 0 else default


def overridden_resources(template: Template, main: Json) -> list[str]:
    return [
        f"resources.{side}.{name} is {main['resources'][side][name]}, not {value}, as a container or pod spec sets it"
        for side in ("requests", "limits")
        for name, value in (template.resources.get(side) or {}).items()
        if value and main["resources"][side][name] != value
    ]


def refuse_unsafe(errors: Iterable[str]) -> None:
    if message := ". ".join(errors):
        raise Unrunnable("UnsafePodSpec", message)


def invalid_image(image: str) -> Unrunnable:
    choices = ", ".join(SYMBOLIC_PREFIX + language for language in LANGUAGES)
    return Unrunnable("InvalidImage", f"{image!r} is not an image; name one, or one of {choices}")


def _main_name(template: Template) -> str:
    name = template.container_name.replace(".", "-")
    named = [[container.get("name") for container in spec.get("containers") or ()] for spec in template.podspecs]
    if template.purpose == "container":
        own = named[-1] if named else []
        return name if name in own or not own else own[0] or name
    alias = template.container.get("name")
    return alias if alias and any(alias in names for names in named) else name


def _overlay_container(containers: list[Json], layer: Json) -> None:
    target = next((container for container in containers if container.get("name") == layer.get("name")), None)
    if target is None:
        containers.append(target := {})
    for field, value in _set_fields(layer).items():
        if field in _MERGED_IN_CONTAINERS:
            target[field] = _deep_merge(target.get(field, {}), value)
        else:
            _overlay_field(target, field, value)


def _overlay_field(target: Json, field: str, value: Any) -> None:
    if field not in _APPENDED and field not in _IDENTITIES:
        target[field] = value
        return
    identity = _IDENTITIES.get(field)
    for entry in value:
        entries = target.get(field, [])
        if entry in entries or not any(part or part == {} for part in entry.values()):
            continue
        if identity and any(identity(known) == identity(entry) for known in entries):
            raise Unrunnable("InvalidPodSpec", f"{field} has {identity(entry)!r} twice; rename or remove one")
        target[field] = [*entries, entry]


def _deep_merge(below: Json, above: Json) -> Json:
    return below | {
        key: _deep_merge(below[key], value) if isinstance(value, dict) and isinstance(below.get(key), dict) else value
        for key, value in above.items()
    }


def _set_fields(value: Json) -> Json:
    """Drops the fields that are null or empty. False and 0 stay."""
    return {field: item for field, item in without_nulls(value).items() if item or isinstance(item, int)}
