"""Finds a module's handler, and how to call it: by the Function's style, and the handler's signature."""

import enum
import inspect
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..errors import LoadError

Handler = Callable[..., Any]

_USUAL_NAMES = {
    "": ("main", "app", "application"),
    "app": ("app", "application", "main"),
    "lambda": ("lambda_handler", "handler", "main"),
    "lambda-v1": ("lambda_handler", "handler", "main"),
}
_is_event = re.compile(r"_*(lambda_|aws_)?(event|evt)").fullmatch
_is_context = re.compile(r"_*(lambda_|aws_)?(context|ctx)").fullmatch
_MAX_CANDIDATES = 10


class Style(enum.Enum):
    FLASK = enum.auto()
    FLASK_ASYNC = enum.auto()
    FASTAPI = enum.auto()
    WEBSOCKET = enum.auto()
    WSGI = enum.auto()
    ASGI = enum.auto()
    LAMBDA = enum.auto()
    FDK = enum.auto()  # Detected by the function's variables, and not by its signature.


def find_handler(module: ModuleType, name: str, declared: str = "") -> Handler:
    """`name` ends in `()` for a factory, and is `main` where none was given."""
    attribute = name.removesuffix("()")
    if declared not in _USUAL_NAMES:
        raise LoadError(f"this environment does not know the style {declared!r}; upgrade its image")
    for candidate in _USUAL_NAMES[declared] if name == "main" else (attribute,):
        if hasattr(module, candidate):
            handler: Handler = getattr(module, candidate)
            if callable(handler) and attribute != name:
                if required := _required(handler):
                    raise LoadError(f"the factory {name} is given no arguments, but needs ({', '.join(required)})")
                handler, candidate = handler(), name
            if not callable(handler):
                kind = type(handler).__name__
                raise LoadError(f"the entry point {candidate!r} is a {kind}, which cannot be called; {advice(module)}")
            return handler
    raise LoadError(f"the code defines no {attribute!r}; {advice(module)}")


def advice(module: ModuleType) -> str:
    """Lists the module's own functions, and its objects that could be apps."""
    names = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and (_is_own_function(value, module) or _is_app_object(value))
    ]
    choice = f"one of its candidates ({', '.join(names[:_MAX_CANDIDATES])})" if names else "another MODULE:NAME"
    return f"set --entry to {choice}, or run a server with --command"


def _is_own_function(value: object, module: ModuleType) -> bool:
    return inspect.isfunction(value) and value.__globals__ is vars(module)


def _is_app_object(value: Any) -> bool:
    call = inspect.getattr_static(type(value), "__call__", None)  # A proxy, such as Flask's `request`, would raise.
    return inspect.isfunction(call) and call.__code__.co_argcount in (3, 4)


def style_of(handler: Handler, declared: str = "") -> Style:
    required = _required(handler)
    is_async = any(
        inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
        for code in (handler, type(handler).__call__)
    )
    names = [p.name for p in parameters(handler) if p.kind <= p.POSITIONAL_OR_KEYWORD]
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters(handler))
    shown = f"{'an async' if is_async else 'a'} function of ({', '.join(names)})"
    is_bare = _unwrapped(handler) is handler  # A decorator may add arguments to those that it passes on.
    needed = [p.name for p in parameters(handler) if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    if needed and is_bare:
        raise LoadError(f"nothing can supply the entry point's argument {needed[0]!r}; give it a default")
    if declared.startswith("lambda"):
        if is_async or (len(required) > 2 and is_bare) or (len(names) < 2 and not takes_any):
            raise LoadError(f"a Lambda handler is a plain def with (event, context), not {shown}; change --style")
        return Style.LAMBDA
    if required and len(required) <= 2 <= len(names) and names[0] not in ("ws", "websocket"):
        if _is_context(names[0]) and names[1] == "data":
            raise LoadError(f"{shown} is written for Fn; deploy its folder with a func.yaml")
        if _is_event(names[0]) or (len(required) == 2 and _is_context(names[1])):
            raise LoadError(f"{shown} is a Lambda handler; deploy it with --style lambda, or lambda-v1")
    if declared:
        return _app_style(len(required), takes_any, is_async, names, shown)
    match required:
        case []:
            return Style.FLASK_ASYNC if is_async else Style.FLASK
        case [_]:
            return Style.FASTAPI
        case [first, second] if not is_async and (first, second) not in (("req", "res"), ("request", "response")):
            is_function = inspect.isfunction(_unwrapped(handler))
            is_wsgi = not is_function or first.lstrip("_").startswith("env") or "respon" in second
            return Style.WSGI if is_wsgi else Style.WEBSOCKET
        case [_, _, _]:
            return Style.ASGI
    raise LoadError(
        f"a handler cannot take ({', '.join(required)}); use (), (request), a plain def with (ws, clients) or"
        " (environ, start_response), or (scope, receive, send), or set --style"
    )


def _app_style(count: int, takes_any: bool, is_async: bool, names: list[str], shown: str) -> Style:
    if count == 3 or (is_async and takes_any):
        return Style.ASGI
    if not is_async and (takes_any or (count == 2 and names[0] not in ("ws", "websocket"))):
        return Style.WSGI
    factory = "" if count or is_async else "end --entry with () if it is a factory, or "
    raise LoadError(f"the entry point is {shown}, not a WSGI or ASGI app; {factory}use --style handler")


def _required(handler: Handler) -> list[str]:
    return [p.name for p in parameters(handler) if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]


def parameters(handler: Handler) -> list[inspect.Parameter]:
    return list(inspect.signature(_unwrapped(handler), follow_wrapped=False).parameters.values())


def _unwrapped(handler: Handler) -> Any:
    # A decorator that takes nothing supplies the arguments itself; one that takes `*args` passes them on.
    return inspect.unwrap(handler, stop=_names_its_arguments)


def _names_its_arguments(function: Handler) -> bool:
    return inspect.isfunction(function) and not function.__code__.co_flags & inspect.CO_VARARGS
