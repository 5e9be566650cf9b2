"""The event that AWS would give a Lambda handler for a request, a queue's message or a timer's tick."""

import base64
import hashlib
import json
import re
import time
import uuid
from collections.abc import Iterable
from email.utils import formatdate
from typing import Any
from urllib.parse import parse_qsl

from .forwarded import split_host

Event = dict[str, Any]

ACCOUNT = "000000000000"
# The router takes these off any request that is not the platform's own.
TOPIC, TIMER = "x-fission-mqtrigger-topic", "x-fission-timer-name"

_is_textual = re.compile(r"text/|application/([^;]*\+)?(json|xml|javascript|yaml)\b", re.I).match
_is_ours = re.compile(r"x-fissi(on|le)-|x-forwarded-|keda-|(host|content-length|content-type|expect)$", re.I).match
_is_hidden = re.compile(r"x-fissile-(?!(caller|claims)$)", re.I).match
_OF_JETSTREAM = ("Topic", "RespTopic", "ErrorTopic", "Source-Name")


class Invocation:
    def __init__(self, method: bytes, target: bytes, headers: Iterable[tuple[bytes, bytes]], body: bytes) -> None:
        self.method, self.body, self.now = method.decode(), body, time.time()
        self.path, _, self.query = _text(target).partition("?")
        self.headers = [(name.decode(), _text(value).rstrip()) for name, value in headers]
        self.header = {name.lower(): value for name, value in self.headers}
        # Lambda code counts on an ID that no caller can choose.
        own = self.header.get("x-fissile-log-id", "").rpartition("@")[2]
        self.id = own or self.header.get("x-fission-request-id") or str(uuid.uuid4())
        self.claims = json.loads(self.header.get("x-fissile-claims") or "null")  # of a token that the router checked
        self.host = self.header.get("host", "localhost")
        self.client = self.header.get("x-forwarded-for", "127.0.0.1").partition(",")[0]


def http_event(call: Invocation, function: str) -> Event:
    """Payload format 2.0, of function URLs and HTTP APIs."""
    headers = {name.lower(): values for name, values in _headers(call).items()}
    cookies = [one.strip() for line in headers.pop("cookie", ()) for one in line.split(";") if one.strip()]
    path, template, parameters = _route(call)
    route_key = f"{call.method} {template}" if template else "$default"
    is_text = _is_textual(call.header.get("content-type", "")) and "content-encoding" not in call.header
    body, is_encoded = _body(call.body, is_text=bool(is_text))
    optional = {
        "cookies": cookies,
        "queryStringParameters": {name: ",".join(values) for name, values in _query(call).items()},
        "pathParameters": parameters,
        "body": body,
    }
    return {
        "version": "2.0",
        "routeKey": route_key,
        "rawPath": path,
        "rawQueryString": call.query,
        "headers": {name: ",".join(values) for name, values in headers.items()},
        "requestContext": {
            **_request_context(call, function),
            **({"authorizer": {"jwt": {"claims": call.claims, "scopes": None}}} if call.claims else {}),
            "http": {
                "method": call.method,
                "path": path,
                "protocol": "HTTP/1.1",
                "sourceIp": call.client,
                "userAgent": call.header.get("user-agent", ""),
            },
            "routeKey": route_key,
            "time": _log_time(call.now),
            "timeEpoch": int(call.now * 1000),
        },
        "isBase64Encoded": is_encoded,
        **{name: value for name, value in optional.items() if value},
    }


def rest_event(call: Invocation, function: str) -> Event:
    """Payload format 1.0, of REST APIs."""
    headers, query, (path, resource, parameters) = _headers(call), _query(call), _route(call)
    whole_path = path if resource else call.header.get("x-forwarded-prefix", "") + path
    if not resource and path != "/":
        resource, parameters = "/{proxy+}", {"proxy": path[1:]} | parameters
    body, is_encoded = _body(call.body, is_text=True)
    return {
        "resource": resource or "/",
        "path": path,
        "httpMethod": call.method,
        "headers": {name: values[-1] for name, values in headers.items()},
        "multiValueHeaders": headers,
        "queryStringParameters": {name: values[-1] for name, values in query.items()} or None,
        "multiValueQueryStringParameters": query or None,
        "pathParameters": parameters or None,
        "stageVariables": None,
        "requestContext": {
            **_request_context(call, function),
            **({"authorizer": {"claims": call.claims}} if call.claims else {}),
            "extendedRequestId": call.id,
            "httpMethod": call.method,
            "identity": {"sourceIp": call.client, "userAgent": call.header.get("user-agent"), "userArn": None},
            "path": whole_path,
            "protocol": "HTTP/1.1",
            "requestTime": _log_time(call.now),
            "requestTimeEpoch": int(call.now * 1000),
            "resourceId": function,
            "resourcePath": resource or "/",
        },
        "body": body or None,
        "isBase64Encoded": is_encoded,
    }


def queue_event(call: Invocation, region: str) -> Event:
    """An SQS batch of one message."""
    about = dict(parse_qsl(call.header.get("x-fissile-message", "")))
    (body, is_encoded), now = _body(call.body, is_text=True), str(int(call.now * 1000))
    hidden = _OF_JETSTREAM if "source-name" in call.header else ()
    record = {
        "messageId": about.get("id", call.id),
        "receiptHandle": call.id,
        "body": body,
        "attributes": {
            "ApproximateReceiveCount": about.get("count", "1"),
            "SentTimestamp": now,
            "SenderId": ACCOUNT,
            "ApproximateFirstReceiveTimestamp": now,
            **({"MessageGroupId": about["group"]} if "group" in about else {}),
        },
        "messageAttributes": {
            name: {"stringValue": value, "stringListValues": [], "binaryListValues": [], "dataType": "String"}
            for name, value in call.headers
            if not _is_ours(name) and name not in hidden
        },
        "md5OfBody": hashlib.md5(body.encode(), usedforsecurity=False).hexdigest(),
        "eventSource": "aws:sqs",
        "eventSourceARN": f"arn:aws:sqs:{region}:{ACCOUNT}:{call.header[TOPIC]}",
        "awsRegion": region,
        **({"isBase64Encoded": True} if is_encoded else {}),  # SQS has only text, and other brokers have any bytes
    }
    return {"Records": [record]}


def scheduled_event(call: Invocation, region: str) -> Event:
    """Of an EventBridge rule. Each attempt at a tick has the same `id`."""
    rule = f"arn:aws:events:{region}:{ACCOUNT}:rule/{call.header[TIMER]}"
    tick = call.header.get("x-fission-timer-tick") or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(call.now))
    return {
        "version": "0",
        "id": str(uuid.UUID(hashlib.sha256(f"{rule} {tick}".encode()).hexdigest()[:32])),
        "detail-type": "Scheduled Event",
        "source": "aws.events",
        "account": ACCOUNT,
        "time": tick,
        "region": region,
        "resources": [rule],
        "detail": {},
    }


def _request_context(call: Invocation, function: str) -> Event:
    return {
        "accountId": ACCOUNT,
        "apiId": function,
        "domainName": call.host,
        "domainPrefix": re.split("[.:]", call.host)[0],
        "requestId": call.id,
        "stage": "$default",
    }


def _route(call: Invocation) -> tuple[str, str, dict[str, str]]:
    """The path, the template of a route for one path, and the variables. Such a route's path is whole, as on AWS."""
    route = dict(parse_qsl(call.header.get("x-fissile-route", "")))
    values = {name: call.header.get(f"x-fission-params-{name.lower()}", "") for name in route.get("names", "").split()}
    template = route.get("url", "")
    return call.header["x-fission-full-url"].partition("?")[0] if template else call.path, template, values


def _headers(call: Invocation) -> dict[str, list[str]]:
    """By the first spelling of each name."""
    port = split_host(call.host, call.header.get("x-forwarded-proto") == "https")[1]
    spellings: dict[str, str] = {}
    pairs = [(spellings.setdefault(name.lower(), name), value) for name, value in call.headers]
    shown = [pair for pair in pairs if not _is_hidden(pair[0])]
    return _grouped([*shown, ("X-Forwarded-Port", str(port))])


def _query(call: Invocation) -> dict[str, list[str]]:
    return _grouped(parse_qsl(call.query, keep_blank_values=True))


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return grouped


def _body(body: bytes, *, is_text: bool) -> tuple[str, bool]:
    """With whether it is in base64."""
    try:
        if is_text or not body:
            return body.decode(), False
    except UnicodeDecodeError:
        pass
    return base64.b64encode(body).decode(), True


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _log_time(now: float) -> str:
    """`strftime` would name the month in the code's locale."""
    return "{1}/{2}/{3}:{4} +0000".format(*formatdate(now).split())
