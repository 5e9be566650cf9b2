"""The HTTP response for what a Lambda handler has returned."""

import base64
import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from .. import replies

_JSON = (b"Content-Type", replies.JSON)
_REST_KEYS = ("statusCode", "headers", "multiValueHeaders", "body", "isBase64Encoded")


class BadResult(Exception):
    """AWS would count the call as failed. The message is for the log, so it holds none of the result's values."""


class Response(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


def http_response(result: Any) -> Response:
    """Payload format 2.0, in which a result with no status is the body."""
    if not (isinstance(result, dict) and "statusCode" in result):
        return Response(200, [_JSON], _json(result))
    body = result.get("body")
    is_text = body is None or isinstance(body, str | bytes)
    return _stated(result if is_text else {**result, "body": _json(body)})


def rest_response(result: Any) -> Response:
    if not (isinstance(result, dict) and "statusCode" in result):
        raise BadResult("the result must be a dict with a statusCode; the style lambda infers one")
    for key in result:
        if key not in _REST_KEYS:
            raise BadResult(f"the result has the key {key!r}, and may have only {', '.join(_REST_KEYS)}")
    return _stated(result)


def event_response(result: Any) -> Response:
    """To a message or a tick, for which a `statusCode` means nothing. Any failure is of the one message."""
    if isinstance(result, dict) and "batchItemFailures" in result:
        if result["batchItemFailures"] not in (None, [], ()):
            raise BadResult("the message is in batchItemFailures")
        result = {key: value for key, value in result.items() if key != "batchItemFailures"} or None
    return Response(200, [_JSON], b"" if result is None else _json(result))


def _stated(result: dict[str, Any]) -> Response:
    status, body = result["statusCode"], result.get("body")
    status = str(int(status) if isinstance(status, int) else status)
    if not re.fullmatch("[2-5][0-9][0-9]", status):
        raise BadResult("statusCode must be a number from 200 to 599")
    if not isinstance(body, str | bytes | None):
        raise BadResult("body must be a string; use json.dumps")
    data = body.encode() if isinstance(body, str) else body or b""
    if result.get("isBase64Encoded") in (True, "true"):
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError:
            raise BadResult("isBase64Encoded is true, but body is not base64") from None
    return Response(int(status), _headers(result), data)


def _headers(result: dict[str, Any]) -> list[tuple[bytes, bytes]]:
    singles, lists = result.get("headers") or {}, result.get("multiValueHeaders") or {}
    cookies = result.get("cookies") or []
    if not (isinstance(singles, dict) and isinstance(lists, dict)):
        raise BadResult("headers and multiValueHeaders must be dicts")
    if not all(isinstance(values, list | tuple) for values in (cookies, *lists.values())):
        raise BadResult("cookies, and each value of multiValueHeaders, must be a list")
    several = [*lists.items(), ("Set-Cookie", cookies)]
    headers = [_header(name, value) for name, values in several for value in values if value is not None]
    listed = {(name.lower(), value) for name, value in headers}
    pairs = (_header(name, value) for name, value in singles.items() if value is not None)
    headers += [(name, value) for name, value in pairs if (name.lower(), value) not in listed]
    return headers if any(name.lower() == b"content-type" for name, _ in headers) else [*headers, _JSON]


def _header(name: object, value: object) -> tuple[bytes, bytes]:
    if isinstance(value, dict | list | tuple):
        raise BadResult(f"the header {name!r} must have one value")
    text = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else _json(value)
    try:
        replies.header_line(str(name).encode(), text)
    except ValueError:
        raise BadResult(f"the header {name!r} has a character that HTTP does not allow") from None
    return str(name).encode(), text


def _json(value: object) -> bytes:
    return json.dumps(value, default=_plain).encode()


def _plain(value: object) -> object:
    """Lambda's own encoder takes these two. DynamoDB gives every number as a Decimal."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, bytes):
        return value.decode()
    raise BadResult(f"the result holds a {type(value).__name__}, which JSON cannot")
