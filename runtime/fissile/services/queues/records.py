"""The headers of a message's call and response, and the record for the error topic. No I/O."""

import base64
import json

from fissile.dispatch.client import sendable_headers
from fissile.http.client import Reply
from fissile.services.queues.brokers.base import Message
from fissile.services.queues.subscription import Subscription

MAX_QUOTED_RESPONSE_BYTES = 8192


def trigger_headers(subscription: Subscription) -> list[tuple[str, str]]:
    """The names that Fission's own consumer uses, and those of its KEDA connectors."""
    values = subscription.topic, subscription.response_topic, subscription.error_topic, subscription.name
    spellings = [
        ("X-Fission-MQTrigger-Topic", "X-Fission-MQTrigger-RespTopic", "X-Fission-MQTrigger-ErrorTopic"),
        ("KEDA-Topic", "KEDA-Response-Topic", "KEDA-Error-Topic", "KEDA-Source-Name"),
    ]
    if subscription.type == "nats-jetstream":
        spellings.append(("Topic", "RespTopic", "ErrorTopic", "Source-Name"))
    named = [pair for names in spellings for pair in zip(names, values, strict=False)]
    return [*named, ("Content-Type", subscription.content_type)] if subscription.content_type else named


def text_headers(message: Message) -> list[tuple[str, str]]:
    """A value that is not UTF-8 gets surrogates, for which `sendable_headers` leaves it out."""
    return [(name, value.decode(errors="surrogateescape")) for name, value in message.headers]


def response_headers(reply: Reply) -> dict[str, str]:
    plain = ((name.decode(), value.decode(errors="surrogateescape")) for name, value in reply.head.items())
    return sendable_headers(pair for pair in plain if pair[0].lower() not in ("date", "server"))


def error_record(message: Message, endpoint: str, sent: dict[str, str], reply: Reply | None, why: str) -> bytes:
    """The shape that Fission's connectors write, with what it takes to rebuild the message exactly."""
    record = {
        "FunctionHTTPRequest": {
            **_field("Message", message.body),
            "HTTPEndpoint": endpoint,
            "Headers": {name: [value] for name, value in sent.items()},
        },
        "FunctionHTTPResponse": {
            "ResponseBody": reply.body[:MAX_QUOTED_RESPONSE_BYTES].decode(errors="replace") if reply else "",
            "StatusCode": reply.status if reply else 0,
            "ErrorString": why,
        },
        "Source": {
            **({} if message.key is None else _field("Key", message.key)),
            "Headers": [{"Name": name, **_field("Value", value)} for name, value in message.headers],
        },
    }
    return json.dumps(record).encode()


def _field(name: str, value: bytes) -> dict[str, str]:
    try:
        return {name: value.decode()}
    except UnicodeDecodeError:
        return {f"{name}Base64": base64.b64encode(value).decode()}
