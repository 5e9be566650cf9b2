"""The flags for a Function's Secrets, ConfigMaps, streaming and topics. Each changes only what it names."""

import math
import re
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.cli.common import edits
from fissile.cli.framework import later, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import manifests
from fissile.model.resources.streaming import DEFAULT_IDLE_SECONDS, PROTOCOLS
from fissile.model.schema.fields import Json


class _Source(NamedTuple):
    name: str
    key: str | None  # None for all of them
    rename: str | None  # that key's variable, or the prefix of all


def _source(text: str) -> _Source:
    parts = re.fullmatch(r"([^/:]+)(?:/([^/:]+))?(?::([^/:]*))?", text)
    if not parts or (parts[2] and parts[3] == ""):
        raise ValueError("NAME, NAME:PREFIX, NAME/KEY or NAME/KEY:VARIABLE")
    return _Source(*parts.groups())


def _seconds(text: str) -> int:
    return math.ceil(values.duration(text))


def _mount(text: str) -> tuple[str, str]:
    try:
        return values.pair(text)
    except ValueError:
        raise ValueError("NAME=PATH") from None


_FORMS = "NAME or NAME:PREFIX for all its keys, NAME/KEY or NAME/KEY:VARIABLE for one"
INPUTS = (
    Flag("env-from-secret", f"Variables from a Secret: {_FORMS}", _source, repeat=True),
    Flag("env-from-configmap", "Variables from a ConfigMap, in the same forms", _source, repeat=True),
    Flag("unset-env-from", "A Secret or ConfigMap to stop taking all keys from", repeat=True),
    Flag("secret", "A Secret to put under /secrets. Together they replace the list", repeat=True),
    Flag("configmap", "A ConfigMap to put under /configs. Together they replace the list", repeat=True),
    Flag("secret-mount", "NAME=PATH puts a Secret at /secrets/PATH. An empty PATH resets it", _mount, repeat=True),
    Flag("configmap-mount", "NAME=PATH puts a ConfigMap at /configs/PATH", _mount, repeat=True),
)
STREAMING = (
    Flag(
        "streaming", "Limit its streams and WebSockets, in place of --fntimeout. The next three imply it", values.switch
    ),
    Flag("streamingprotocol", "websocket takes only WebSockets, and sse and chunked none", values.choice(*PROTOCOLS)),
    Flag("streamingidletimeout", f"How long a call may be silent. 0 is {DEFAULT_IDLE_SECONDS} s", _seconds),
    Flag("streamingmaxduration", "How long a call may last in all. 0 is no limit", _seconds),
)
_DESTINATIONS = {"async-on-success": "onSuccess", "async-on-failure": "onFailure"}
TOPICS = tuple(Flag(f"{flag}-topic", "", later.no_topic) for flag in _DESTINATIONS)  # which can only clear one
_STREAMING_FIELDS = {
    "streamingprotocol": "protocol",
    "streamingidletimeout": "idleTimeoutSeconds",
    "streamingmaxduration": "maxDurationSeconds",
}


def set_sources(call: Invocation, spec: Json) -> None:
    """A source that is named again keeps its place, on which its precedence depends."""
    stored = spec.get("envFrom")
    sources = [one for one in stored if isinstance(one, dict)] if isinstance(stored, list) else []
    sources = [
        one for one in sources if not {_name(one, "secret"), _name(one, "configMap")} & {*call["unset-env-from"]}
    ]
    variables = {variable["name"]: variable for variable in spec.get("env") or []}
    for flag, kind in (("env-from-secret", "secret"), ("env-from-configmap", "configMap")):
        for name, key, rename in call[flag]:
            if key:
                origin = {f"{kind}KeyRef": {"name": name, "key": key}}
                variables[rename or key] = {"name": rename or key, "valueFrom": origin}
                continue
            if (source := next((one for one in sources if _name(one, kind) == name), None)) is None:
                sources.append(source := {f"{kind}Ref": {"name": name}})
            if rename is not None:
                edits.put(source, "prefix", rename)
    if any(flag in call for flag in ("env-from-secret", "env-from-configmap", "unset-env-from")):
        edits.put(spec, "envFrom", sources)
        edits.put(spec, "env", list(variables.values()))


def _name(source: Json, kind: str) -> object:
    reference = source.get(f"{kind}Ref")
    return reference.get("name") if isinstance(reference, dict) else None


def set_files(call: Invocation, spec: Json, namespace: str) -> None:
    """An object that stays in the list keeps its `mountPath`."""
    for flag, field in (("secret", "secrets"), ("configmap", "configmaps")):
        if flag not in call and f"{flag}-mount" not in call:
            continue
        before = {one["name"]: one for one in spec.get(field) or []}
        paths = dict(call[f"{flag}-mount"])
        names = filter(None, [*(call[flag] or before), *paths])
        refs = {name: before.get(name) or manifests.reference(namespace, name) for name in names}
        for name, path in paths.items():
            edits.put(refs[name], "mountPath", path)
        edits.put(spec, field, list(refs.values()))


def clear_topics(call: Invocation, spec: Json) -> None:
    """A topic that was stored keeps the function from serving, so any flag for that destination removes it."""
    for flag, field in _DESTINATIONS.items():
        invocation = spec.get("invocation")
        destination = invocation.get(field) if isinstance(invocation, dict) else None
        if isinstance(destination, dict) and (flag in call or f"{flag}-topic" in call):
            destination.pop("topic", None)


def set_streaming(call: Invocation, spec: Json) -> None:
    given = [flag for flag in _STREAMING_FIELDS if flag in call]
    if "streaming" in call and not call["streaming"]:
        if given:
            raise UserError(f"Give either --streaming=false or --{given[0]}.")
        spec.pop("streaming", None)
    elif given or call["streaming"]:
        stored = spec.get("streaming")
        spec["streaming"] = streaming = {"protocol": "auto"} | (stored if isinstance(stored, dict) else {})
        for flag in given:
            edits.put(streaming, _STREAMING_FIELDS[flag], call[flag])
