"""Manifest builders for the CLI and Pulumi, with the zero values that Fission's schemas and clients require."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from fissile.base.errors import UserError
from fissile.model.builtins import VARIANTS, symbolic_image
from fissile.model.resources.version import is_version_name
from fissile.model.schema.fields import Json

T = TypeVar("T")

BUILTIN_POOL_SIZE = 3
CONTAINER_PORT_NAME = "http-env"
USUAL_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
SPEC_NAME, SPEC_UID = "fission-name", "fission-uid"  # the annotations of what a spec folder owns
ORIGIN, GUESSED = "fissile.dev/origin", "fissile.dev/guessed"  # the annotations of what `deploy` made
APPLIED, OVERLAY = "fissile.dev/applied", "fissile.dev/overlay"  # what its project file set, and what `dev` did
APPLIED_WEIGHTS = "fissile.dev/applied-weights"  # on a route: those that its spec file had at the last apply


def kubify(text: str) -> str:
    """A name that Kubernetes takes, or nothing if the text has no letter."""
    return re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", text.lower()))[:63].rstrip("-")


def name_of_code(path: Path) -> str:
    path = path.resolve()
    if not (name := kubify(path.name if path.is_dir() else path.stem)):
        raise UserError(f"No name for a function can be made of {path.name!r}.", "Give one with --name.")
    return name


def package_name(function: str) -> str:
    """For a Package that is a function's own. Long names that start alike stay apart."""
    return f"{function[:54].rstrip('-.')}-{hashlib.sha256(function.encode()).hexdigest()[:8]}"


def json_annotation(raw: Json, key: str, type_: type[T]) -> T | None:
    """None if it is missing or not of that type."""
    try:
        return msgspec.json.decode((raw["metadata"].get("annotations") or {}).get(key, ""), type=type_)
    except (msgspec.DecodeError, RecursionError):
        return None


def set_json_annotation(raw: Json, key: str, value: object) -> None:
    text = msgspec.json.encode(value, order="deterministic").decode()
    raw["metadata"]["annotations"] = (raw["metadata"].get("annotations") or {}) | {key: text}


def builtin_environment(name: str) -> Json:
    language = VARIANTS.get(name, name)
    return {
        "version": 3,
        "runtime": {"image": symbolic_image(language)},
        "builder": {"image": symbolic_image(f"{language}-builder"), "command": "build"},
        "poolsize": BUILTIN_POOL_SIZE,
    }


def reference(namespace: str, name: str) -> Json:
    return {"namespace": namespace, "name": name}


def function(namespace: str, environment: str, package: str, entrypoint: str = "") -> Json:
    """A `poolmgr` function with every default."""
    return {
        "environment": reference(namespace, environment),
        "package": {
            "packageref": reference(namespace, package),
            **({"functionName": entrypoint} if entrypoint else {}),
        },
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
    }


def function_ref(function_or_weights: str | Mapping[str, int]) -> Json:
    """A name may be `FUNCTION:ALIAS` or `FUNCTION:VERSION`."""
    if isinstance(function_or_weights, str):
        name, _, qualifier = function_or_weights.partition(":")
        field = "version" if is_version_name(name, qualifier) else "alias"
        return {"type": "name", "name": name, **({field: qualifier} if qualifier else {})}
    return {"type": "function-weights", "name": "", "functionweights": dict(function_or_weights)}


def route(
    function_or_weights: str | Mapping[str, int], url: str = "", prefix: str = "", methods: Iterable[str] = ("GET",)
) -> Json:
    return {
        "functionref": function_ref(function_or_weights),
        "relativeurl": rooted(url),
        **({"prefix": rooted(prefix)} if prefix else {}),
        "methods": list(dict.fromkeys(method.upper() for method in methods)),
    }


def path_of(route_spec: Json) -> str:
    return str(route_spec.get("prefix") or route_spec.get("relativeurl") or "")


def rooted(path: str) -> str:
    path = path.strip()
    return path if not path or path.startswith("/") else f"/{path}"
