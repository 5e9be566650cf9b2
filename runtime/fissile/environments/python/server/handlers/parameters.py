"""Whether a handler's parameters are a call's arguments, as in `def add(a: int, b: int)`. It imports no pydantic."""

import inspect
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from .styles import parameters

_CONNECTION = re.compile(r"(.*\.)?(Request|HTTPConnection|WebSocket\w*)(\[.*)?")
_VAGUE = re.compile(r"[?]|Any|object|dict|\w*Mapping")
_FIRST = ("request", "req", "ws", "websocket", "environ", "env", "scope")
_SECOND = {"clients", "start_response", "receive", "context", "ctx", "lambda_context", "response", "res"}


def named(handler: Callable[..., Any]) -> list[inspect.Parameter]:
    return [one for one in parameters(handler) if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def has_required(handler: Callable[..., Any]) -> bool:
    return any(one.default is one.empty for one in named(handler))


def has_any(handler: Callable[..., Any]) -> bool:
    """Whether there is a parameter or a result's hint to describe."""
    return bool(named(handler)) or inspect.signature(handler).return_annotation is not inspect.Signature.empty


def are_arguments(handler: Callable[..., Any], is_tool: bool) -> bool:
    """Fission's handlers keep their styles, whatever hints they have. With no required parameter, only a tool's are."""
    if not inspect.isroutine(inspect.unwrap(handler)):
        return False
    required = [one for one in named(handler) if one.default is one.empty]
    if not required:
        return is_tool
    names, hints = [one.name.lstrip("_") for one in required], [_spelling(handler, one.annotation) for one in required]
    if any(map(_CONNECTION.fullmatch, hints[0].split())):
        return False
    if _VAGUE.fullmatch(hints[0].partition(" ")[0]) and (names[0] in _FIRST or set(names[1:2]) & _SECOND):
        return False
    is_hinted = all(hint.partition(" ")[0] not in ("Any", "object") for hint in hints)
    return is_hinted or (is_tool and len(required) > 1)


def resolved(handler: Callable[..., Any], annotation: Any) -> Any:
    """One hint at a time, so that a name which only a type checker imports spoils no other."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(handler), "__globals__", {})
    return typing.get_type_hints(holder, names, include_extras=True)["hint"]


def _spelling(handler: Callable[..., Any], annotation: Any) -> str:
    """The names of its class and that one's bases. One that cannot be resolved gives `?` and its text."""
    try:
        hint = resolved(handler, annotation)
    except Exception:
        return f"? {annotation}".replace("'", "")
    if hint is Any:
        return "Any"
    bases = getattr(typing.get_origin(hint) or hint, "__mro__", ())
    return " ".join(one.__name__ for one in bases) or "other"
