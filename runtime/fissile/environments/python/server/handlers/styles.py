"""Finds a module's handler, and detects its calling style from its signature."""

import enum
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..errors import LoadError

Handler = Callable[..., Any]


class Style(enum.Enum):
    FLASK = enum.auto()
    FLASK_ASYNC = enum.auto()
    FASTAPI = enum.auto()
    WEBSOCKET = enum.auto()
    WSGI = enum.auto()
    ASGI = enum.auto()
    FDK = enum.auto()  # Detected by the function's variables, and not by its signature.


def find_handler(module: ModuleType, name: str) -> Handler:
    for candidate in ("main", "app", "application") if name == "main" else (name,):
        if hasattr(module, candidate):
            handler: Handler = getattr(module, candidate)
            if not callable(handler):
                raise LoadError(f"the entry point {candidate!r} is a {type(handler).__name__}, which cannot be called")
            return handler
    own = [key for key, value in vars(module).items() if getattr(value, "__globals__", None) is vars(module)]
    raise LoadError(
        f"the code defines no {name!r} (its functions: {', '.join(own) or 'none'}); define it, or set the entry point"
    )


def style_of(handler: Handler) -> Style:
    # A decorator that takes nothing supplies the arguments itself; one that takes `*args` passes them on.
    inner = inspect.unwrap(handler, stop=_names_its_arguments)
    parameters = inspect.signature(inner, follow_wrapped=False).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    is_async = any(
        inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
        for code in (handler, type(handler).__call__)
    )
    match required:
        case []:
            return Style.FLASK_ASYNC if is_async else Style.FLASK
        case [_]:
            return Style.FASTAPI
        case [first, second] if not is_async:
            is_wsgi = not inspect.isfunction(inner) or first.lstrip("_").startswith("env") or "respon" in second
            return Style.WSGI if is_wsgi else Style.WEBSOCKET
        case [_, _, _]:
            return Style.ASGI
    raise LoadError(
        f"a handler cannot take ({', '.join(required)}); use (), (request), a plain def with (ws, clients) or"
        " (environ, start_response), or (scope, receive, send)"
    )


def _names_its_arguments(function: Handler) -> bool:
    return inspect.isfunction(function) and not function.__code__.co_flags & inspect.CO_VARARGS
