"""Delivers one message to its function, and publishes the response or the error."""

import asyncio
import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from random import getrandbits
from typing import NamedTuple
from urllib.parse import quote

from fissile.auth.keys import Keyring
from fissile.base.aio import move_on_after
from fissile.base.retries import backoff
from fissile.dispatch import dispatcher as dispatch
from fissile.dispatch.client import PreparedRequest, prepare_request, sendable_headers, trigger_fields
from fissile.dispatch.dispatcher import Decision, DeliveryResult, Dispatcher, RetryPolicy
from fissile.http.client import MAX_REPLY_BYTES, Reply
from fissile.model.invoking import MESSAGE_HEADER, function_path
from fissile.services.queues.brokers.base import Broker, Message, broker_timeout
from fissile.services.queues.health import Health
from fissile.services.queues.subscription import Subscription

PUBLISH_TRIES = 5
PUBLISH_SECONDS = 60
RETURN_PAUSE_SECONDS = 1
MAX_QUOTED_RESPONSE_BYTES = 8192
MAX_REMEMBERED_FAILURES = 10_000
_NEEDS_NO_QUOTING = re.compile(r"[-.\w]+", re.ASCII)


def retry_policy(retries: int) -> RetryPolicy:
    """For one round. A message that then has no error topic to go to is kept, and gets another."""
    return RetryPolicy(
        retries=retries,
        forgiven_interruptions=dispatch.FORGIVEN_INTERRUPTIONS,
        backoff=(0.1, 30),
        undelivered_backoff=(0.1, 5),
    )


class _Abandoned(Exception):
    """The consumer is stopping, or the message has passed to another consumer."""


class _Why(NamedTuple):
    """Why a message failed."""

    plain: str  # in our own words alone
    full: str  # with a client's

    @classmethod
    def of(cls, plain: str) -> "_Why":
        return cls(plain, plain)

    def also(self, other: "_Why") -> "_Why":
        return _Why(f"{self.plain}, and {other.plain}", f"{self.full}, and {other.full}")


class MessageProcessor:
    def __init__(
        self, subscription: Subscription, dispatcher: Dispatcher, keys: Keyring, health: Health, stopping: asyncio.Event
    ) -> None:
        self._subscription, self._dispatcher, self._keys = subscription, dispatcher, keys
        self._policy = retry_policy(subscription.max_retries)
        self._health, self._stopping = health, stopping
        self._slots = asyncio.Semaphore(subscription.concurrency)
        self._own_headers = _trigger_headers(subscription)
        self._plain_request = self._prepare(self._own_headers)
        self._kept: dict[str | int, None] = {}  # the identities of failed messages that will come again

    async def process(self, broker: Broker, message: Message) -> bool:
        """Whether it may be acknowledged. False also stops the messages behind it with its ordering key."""
        rounds, broker_id = 0, message.id
        with suppress(_Abandoned):
            while failure := await self._round(broker, message):
                why, is_kept = failure
                self._count_failure(broker_id or hash(message.body), why, is_kept=is_kept)
                if not is_kept:
                    return True
                self._health.report_error("MessageFailing", f"{why.full}. The message is kept, and tried again")
                if message.ordering_key is None and message.is_returnable:
                    await self._pause(RETURN_PAUSE_SECONDS)
                    self._health.outcomes["returned"] += 1
                    return False
                rounds += 1
                self._health.retries += 1
                await self._pause(backoff(rounds, first=RETURN_PAUSE_SECONDS))
            if self._kept:
                self._kept.pop(broker_id or hash(message.body), None)
            return True
        return False

    def _count_failure(self, identity: str | int, why: _Why, *, is_kept: bool) -> None:
        """A message that is kept fails again every second or so, and counts once."""
        self._health.failures += identity not in self._kept
        self._health.note_error(why.plain)
        self._kept.pop(identity, None)
        if is_kept:
            self._kept[identity] = None
            if len(self._kept) > MAX_REMEMBERED_FAILURES:
                del self._kept[next(iter(self._kept))]

    async def _round(self, broker: Broker, message: Message) -> tuple[_Why, bool] | None:
        """Calls under the retry policy, then publishes. Returns None, or why it failed and whether it must be kept."""
        subscription = self._subscription
        headers = [*_text_headers(message), *self._own_headers] if message.headers else self._own_headers
        request = self._prepare(headers) if message.headers else self._plain_request
        result = await dispatch.deliver(self._policy, partial(self._attempt, request, message), self._wait_to_retry)
        reply = result.reply
        if reply and reply.ok:
            why = await self._respond(broker, message, reply)
            if not why:
                self._health.outcomes["succeeded"] += 1
                return None
        elif reply:
            why = _Why.of(f"the function answered {reply.status}")
        else:
            why = _Why("the call got no complete response", result.message)
        if not subscription.error_topic:
            return why.also(_Why.of("there is no errorTopic")), True
        endpoint = self._dispatcher.client.url + function_path(subscription.namespace, subscription.function)
        record = _error_record(message, endpoint, sendable_headers(headers), reply, subscription.redacted(why.full))
        source = {"MessageSource": subscription.topic}
        publish_error = await self._publish(broker, subscription.error_topic, message, record, source)
        # A message near the broker's size limit has no room for the record around it.
        if publish_error and len(record) > 64 * 1024 and all(_is_text(value) for _, value in message.headers):
            bare = dict(_text_headers(message)) | source
            publish_error = await self._publish(broker, subscription.error_topic, message, message.body, bare)
        if publish_error:
            return why.also(publish_error), True
        self._health.outcomes["error_topic"] += 1
        return why, False

    def _prepare(self, headers: list[tuple[str, str]]) -> PreparedRequest:
        own = self._subscription
        request = prepare_request(self._keys, own.namespace, own.function, headers)
        return request.with_field(trigger_fields(f"queue/{own.name}", is_async=True)) if own.is_async else request

    async def _attempt(self, request: PreparedRequest, message: Message) -> DeliveryResult:
        async with self._slots:
            if self._stopping.is_set() or message.is_revoked:
                raise _Abandoned
            result = await self._dispatcher.attempt(request.with_field(_message_field(message)), message.body)
            message.calls += result.outcome != "undelivered"
            return result

    async def _wait_to_retry(self, seconds: float, result: DeliveryResult, decision: Decision) -> None:
        if not decision.is_failure and decision.attempts.total - decision.attempts.failures > 2:
            why = result.message
            if reply := result.reply:
                why = f"the router answered {reply.status} {reply.body[:500].decode(errors='replace').strip()}"
            self._health.report_error("FunctionUnreachable", why)
            answer = f"answered {reply.status}" if reply else "did not answer"
            self._health.note_error(f"the function cannot be reached: the router {answer}")
        self._health.retries += 1
        await self._pause(seconds)

    async def _respond(self, broker: Broker, message: Message, reply: Reply) -> _Why | None:
        topic = self._subscription.response_topic
        if not topic or not reply.body:
            return None
        if reply.is_truncated:
            return _Why.of(f"the function's response exceeds {MAX_REPLY_BYTES} bytes")
        return await self._publish(broker, topic, message, reply.body, _response_headers(reply))

    async def _publish(
        self, broker: Broker, topic: str, message: Message, body: bytes, headers: Mapping[str, str]
    ) -> _Why | None:
        """Returns None, or why the broker did not take it."""
        for tries in range(1, PUBLISH_TRIES + 1):
            try:
                async with broker_timeout(PUBLISH_SECONDS):
                    await broker.publish(topic, body, headers, message.key)
                return None
            except Exception as error:
                failed = f"publishing to {topic} failed"
                why = _Why(f"{failed}: {type(error).__name__}", f"{failed}: {describe_error(error)}")
            if tries < PUBLISH_TRIES:
                await self._pause(backoff(tries))
        return why

    async def _pause(self, seconds: float) -> None:
        async with move_on_after(seconds):
            await self._stopping.wait()
            raise _Abandoned


def describe_error(error: BaseException) -> str:
    name, text = type(error).__name__, str(error)[:500]
    return text if text.startswith(name) else f"{name}: {text}".removesuffix(": ")


def _is_text(value: bytes) -> bool:
    return value.decode(errors="ignore").encode() == value


def _trigger_headers(subscription: Subscription) -> list[tuple[str, str]]:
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


def _message_field(message: Message) -> bytes:
    message.id = message.id or f"{getrandbits(128):032x}"
    quoted = message.id if _NEEDS_NO_QUOTING.fullmatch(message.id) else quote(message.id)  # `quote` is slow
    group = f"&group={quote(message.key[:128])}" if message.key else ""
    return f"{MESSAGE_HEADER}: id={quoted}&count={message.calls + 1}{group}\r\n".encode()


def _text_headers(message: Message) -> list[tuple[str, str]]:
    """A value that is not UTF-8 gets surrogates, for which `sendable_headers` leaves it out."""
    return [(name, value.decode(errors="surrogateescape")) for name, value in message.headers]


def _response_headers(reply: Reply) -> dict[str, str]:
    plain = ((name.decode(), value.decode(errors="surrogateescape")) for name, value in reply.head.items())
    return sendable_headers(pair for pair in plain if pair[0].lower() not in ("date", "server"))


def _error_record(message: Message, endpoint: str, sent: dict[str, str], reply: Reply | None, why: str) -> bytes:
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
