"""Whether a handler's parameters are a call's arguments, as in `def add(a: int, b: int)`. It imports no pydantic."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

from .styles import parameters

_CONNECTION = re.compile(r"(.*\.)?(Request|HTTPConnection|WebSocket\w*)(\[.*)?")
_VAGUE = re.compile(r"(.*\.)?(|Any|object|[dD]ict|\w*Mapping|Scope|WSGIEnvironment)(\[.*)?")
_FIRST = ("request", "req", "ws", "websocket", "environ", "env", "scope")
_SECOND = ("clients", "start_response", "receive", "context", "ctx", "lambda_context", "response", "res")


def named(handler: Callable[..., Any]) -> list[inspect.Parameter]:
    return [one for one in parameters(handler) if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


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
    names, hints = [one.name.lstrip("_") for one in required], [_spelling(one.annotation) for one in required]
    ancestors = [one.__name__ for one in getattr(required[0].annotation, "__mro__", ())]
    if any(map(_CONNECTION.fullmatch, (hints[0], *ancestors))):
        return False
    if _VAGUE.fullmatch(hints[0]) and (names[0] in _FIRST or (len(names) > 1 and names[1] in _SECOND)):
        return False
    is_hinted = all(hint not in ("", "Any", "object") for hint in hints)
    return is_hinted or (is_tool and len(required) > 1)


def _spelling(hint: Any) -> str:
    if isinstance(hint, str):  # with `from __future__ import annotations`
        return hint.strip("'\"").removeprefix("typing.")
    if hint is inspect.Parameter.empty:
        return ""
    return "Any" if hint is Any else getattr(typing.get_origin(hint) or hint, "__name__", "other")
