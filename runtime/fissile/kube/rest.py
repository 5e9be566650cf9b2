"""The Kubernetes REST forms that both ends use: errors as a Status, and label selectors."""

from collections.abc import Mapping

import msgspec

from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import label_violations
from fissile.model.schema.rules import quoted
from fissile.store.base import (
    AlreadyExists,
    Conflict,
    Expired,
    Forbidden,
    Invalid,
    NotFound,
    Selector,
    StoreError,
    Unavailable,
)

MERGE_PATCH = "application/merge-patch+json"

_STATUSES: Mapping[type[StoreError], tuple[int, str]] = {
    NotFound: (404, "NotFound"),
    AlreadyExists: (409, "AlreadyExists"),
    Conflict: (409, "Conflict"),
    Invalid: (422, "Invalid"),
    Forbidden: (403, "Forbidden"),
    Expired: (410, "Expired"),
}
_ERRORS: Mapping[int, type[StoreError]] = {
    **{code: error for error, (code, _) in _STATUSES.items()},
    **dict.fromkeys((400, 405, 413, 415), Invalid),
    401: Forbidden,
}


def failure(code: int, reason: str, message: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def status_of(error: StoreError) -> Json:
    return failure(*_STATUSES.get(type(error), (503, "ServiceUnavailable")), str(error))


def error_of(status: Json) -> StoreError:
    message = str(status.get("message") or f"the server answered {status.get('code')}")
    if status.get("reason") == "AlreadyExists":
        return AlreadyExists(message)
    # The API server reports these three with a 5xx, though asking again cannot help.
    if "Too large resource version" in message:
        return Expired(message)
    if "request is too large" in message or "message larger than max" in message:
        return Invalid(message)
    return _ERRORS.get(status.get("code", 0), Unavailable)(message)


def error_in(code: int, body: bytes) -> StoreError:
    """The error for a reply, which a proxy in between may have written."""
    try:
        status = msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeError):
        status = {"message": f"the server answered {code}: {body[:200].decode(errors='replace').strip()}"}
    return error_of(status | {"code": code})


def format_selector(selector: Selector) -> str:
    # A comma in a value would otherwise become another term.
    for violation in label_violations({key: value or "" for key, value in selector.items()}, "labelSelector"):
        raise Invalid(str(violation))
    return ",".join(key if value is None else f"{key}={value}" for key, value in selector.items())


def parse_selector(text: str) -> Selector:
    selector: dict[str, str | None] = {}
    for term in text.split(",") if text.strip() else ():
        key, equals, value = (part.strip() for part in term.replace("==", "=", 1).partition("="))
        if any(label_violations({key: value}, "")) or key in selector:
            raise Invalid(f"labelSelector: cannot use {quoted(term)}: write key=value or key, and each key once")
        selector[key] = value if equals else None
    return selector
