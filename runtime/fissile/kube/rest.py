"""The Kubernetes REST forms that both ends use: errors as a Status, and label selectors."""

from collections.abc import Mapping

import msgspec

from fissile.kube.errors import AlreadyExists, ApiError, Conflict, Expired, Forbidden, Invalid, NotFound, Unavailable
from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import label_violations
from fissile.model.schema.rules import quoted

MERGE_PATCH = "application/merge-patch+json"

# Each label must have that value; None asks only that the label exists.
Selector = Mapping[str, str | None]

_ERRORS: Mapping[int, type[ApiError]] = {
    **{error.status: error for error in (NotFound, Conflict, Invalid, Forbidden, Expired)},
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


def status_of(error: ApiError) -> Json:
    return failure(type(error).status, type(error).reason, str(error))


def error_of(status: Json) -> ApiError:
    code, reason = status.get("code", 0), str(status.get("reason", ""))
    message = str(status.get("message") or f"the server answered {code}")
    error = _ERRORS.get(code, Unavailable)
    if reason == "AlreadyExists":
        error = AlreadyExists
    # The API server reports these three with a 5xx, though a retry cannot help.
    elif "Too large resource version" in message:
        error = Expired
    elif "request is too large" in message or "message larger than max" in message:
        error = Invalid
    return error(message, status=code, reason=reason if code != 404 or status.get("details") else "")


def error_in(code: int, body: bytes) -> ApiError:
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
