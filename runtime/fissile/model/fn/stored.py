"""Fn's objects as stored resources: an app is a ConfigMap, and the others a Function and an HTTPTrigger.

Each has the object itself as JSON in one annotation, and its ids as labels. The `write_` functions edit a raw
resource in place, and leave alone whatever Fn has no word for, such as a Secret that `fissile fn update` added.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import structs

from fissile.model.fn import TRIGGER_PREFIX, ids
from fissile.model.fn.objects import App, Fn, FnObject, Trigger
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, Kind
from fissile.model.resources.function import FDK_VARIABLES
from fissile.model.resources.httptrigger import METHODS
from fissile.model.schema.fields import Json, Metadata

RECORD = "fissile.dev/fn-object"
VARIABLES = "fissile.dev/fn-variables"  # those of a Function's variables that come from Fn's objects
APP_LABEL = "fissile.dev/fn-app-id"
DEFAULT_APP = "default"
KINDS: dict[type[FnObject], Kind[Any]] = {App: CONFIG_MAP, Fn: FUNCTION, Trigger: HTTP_TRIGGER}

_ARCHITECTURES = {"GENERIC_X86": "amd64", "GENERIC_ARM": "arm64"}

F = TypeVar("F", bound=FnObject)


def read(type_: type[F], raw: Json) -> F | None:
    """None for a resource that is not such an object, or is being deleted."""
    metadata = _metadata(raw)
    try:
        found = msgspec.json.decode(metadata.annotations.get(RECORD, ""), type=type_)
    except (msgspec.DecodeError, RecursionError):
        return None
    if found.id != ids.id_of(metadata) or metadata.deletion_timestamp:
        return None
    return structs.replace(found, **_live_settings(raw)) if type_ is Fn else found


def new_app(namespace: str, app: App) -> Json:
    """Its name follows from the app's, so the store keeps that unique."""
    raw = CONFIG_MAP.manifest(namespace, _with_hash(f"fn-app-{app.name}", app.name))
    write_app(raw, app)
    return raw


def write_app(raw: Json, app: App) -> None:
    _record(raw, app, app.id)


def function_names(app: App, fn: Fn) -> Iterator[str]:
    """The one that people would guess, and others for when a Function has that."""
    plain = fn.name if app.name == DEFAULT_APP else f"{app.name}-{fn.name}"
    if _slug(plain) == plain:
        yield plain
    yield _with_hash(plain, f"{app.name}/{fn.name}")
    yield _with_hash(plain, fn.id)


def new_function(name: str, app_raw: Json, app: App, fn: Fn) -> Json:
    namespace = app_raw["metadata"]["namespace"]
    raw = FUNCTION.manifest(namespace, name, spec={"environment": {"namespace": namespace}, "package": {}})
    write_function(raw, app_raw, app, fn)
    write_image(raw, app, fn)
    return raw


def write_function(raw: Json, app_raw: Json, app: App, fn: Fn) -> None:
    """All but where its code comes from."""
    _record(raw, fn, app.id)
    set_owner(raw, CONFIG_MAP, app_raw)
    spec, annotations = raw["spec"], raw["metadata"]["annotations"]
    spec |= {"protocol": "fn", "functionTimeout": fn.timeout, "idletimeout": fn.idle_timeout}
    resources = spec.setdefault("resources", {})
    resources.setdefault("limits", {})["memory"] = f"{fn.memory}Mi"
    ours = variables_of(app, fn)
    replaced = {*ours, *annotations.get(VARIABLES, "").split()}
    spec["env"] = [variable for variable in spec.get("env") or () if variable["name"] not in replaced]
    spec["env"] += [{"name": name, "value": value} for name, value in sorted(ours.items())]
    annotations[VARIABLES] = " ".join(sorted(ours))


def write_image(raw: Json, app: App, fn: Fn) -> None:
    spec = raw["spec"]
    if spec.get("InvokeStrategy", {}).get("ExecutionStrategy", {}).get("ExecutorType") != "container":
        execution = {"ExecutorType": "container", "MaxScale": 1}
        spec["InvokeStrategy"] = {"StrategyType": "execution", "ExecutionStrategy": execution}
        spec |= {"environment": {"namespace": raw["metadata"]["namespace"], "name": ""}, "package": {}}
    pod = spec.setdefault("podspec", {})
    pod["containers"] = pod.get("containers") or [{"name": "function"}]
    pod["containers"][0]["image"] = fn.image
    if architecture := _ARCHITECTURES.get(app.shape):
        pod.setdefault("nodeSelector", {})["kubernetes.io/arch"] = architecture


def variables_of(app: App, fn: Fn) -> dict[str, str]:
    names = {"FN_APP_NAME": app.name, "FN_FN_NAME": fn.name}
    fixed = {"FN_APP_ID": app.id, "FN_FN_ID": fn.id, "FN_MEMORY": str(fn.memory), "FN_TYPE": "sync"}
    return {
        name: value for name, value in (names | app.config | fn.config | fixed).items() if name not in FDK_VARIABLES
    }


def new_trigger(function_raw: Json, app: App, trigger: Trigger) -> Json:
    name = _with_hash(f"{app.name}-{trigger.name}", trigger.id)
    methods = [method for method in METHODS if method != "CONNECT"]
    raw = HTTP_TRIGGER.manifest(function_raw["metadata"]["namespace"], name, spec={"methods": methods})
    write_trigger(raw, function_raw, app, trigger)
    return raw


def write_trigger(raw: Json, function_raw: Json, app: App, trigger: Trigger) -> None:
    _record(raw, trigger, app.id)
    set_owner(raw, FUNCTION, function_raw)
    reference = {"type": "name", "name": function_raw["metadata"]["name"]}
    raw["spec"] |= {"relativeurl": template_of(app, trigger), "functionref": reference}


def path_of(app: App, trigger: Trigger) -> str:
    return f"{TRIGGER_PREFIX}{app.name}{trigger.source}"


def url_path_of(app: App, trigger: Trigger) -> str:
    return quote(path_of(app, trigger), safe="/!$&'()*+,;=:@")


def template_of(app: App, trigger: Trigger) -> str:
    """A source is literal text, where a route reads braces. The source `/` also matches without its slash."""
    if trigger.source == "/":
        return f"{TRIGGER_PREFIX}{app.name}{{slash:/?}}"
    return re.sub("[{}]", lambda brace: f"{{brace{brace.start()}:\\x{ord(brace[0]):x}}}", path_of(app, trigger))


def _live_settings(raw: Json) -> Json:
    """The settings that `fissile fn update` or kubectl may have changed since the record was written."""
    spec = FUNCTION.parse(raw).spec
    found: Json = {"timeout": spec.call_seconds, "idle_timeout": max(spec.idle_seconds, 1)}
    if memory := re.fullmatch(r"(\d{1,9})([MG])i", str(spec.resources.get("limits", {}).get("memory"))):
        found["memory"] = int(memory[1]) * (1024 if memory[2] == "G" else 1)
    if spec.executor == "container" and (containers := spec.podspec.get("containers")):
        found["image"] = containers[0].get("image", "")
    return found


def _record(raw: Json, stored: FnObject, app_id: str) -> None:
    metadata = raw["metadata"]
    metadata["labels"] = (metadata.get("labels") or {}) | {ids.LABEL: stored.id, APP_LABEL: app_id}
    record = msgspec.json.encode(stored, order="deterministic").decode()
    metadata["annotations"] = (metadata.get("annotations") or {}) | {RECORD: record}


def set_owner(raw: Json, kind: Kind[Any], owner: Json) -> None:
    raw["metadata"]["ownerReferences"] = [kind.owner_reference(_metadata(owner))]


def _metadata(raw: Json) -> Metadata:
    return msgspec.convert({key: value for key, value in raw["metadata"].items() if value is not None}, Metadata)


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789")[:54].rstrip("-") or "fn"


def _with_hash(text: str, identity: str) -> str:
    return f"{_slug(text)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
