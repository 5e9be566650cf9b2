"""One message's way to the function, and on to the response topic or the error topic."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from fissile.auth.keys import Keyring
from fissile.base.retries import backoff
from fissile.dispatch.client import PreparedRequest, RouterClient, envelope, sendable
from fissile.dispatch.dispatcher import FORGIVEN_BREAKS
from fissile.http.client import MAX_REPLY_BYTES, IncompleteReply, NoReply, NotSent, Reply
from fissile.model.invoking import function_path
from fissile.services.queues import records
from fissile.services.queues.brokers.base import Broker, Message, asking
from fissile.services.queues.health import Health
from fissile.services.queues.subscription import Subscription

PUBLISH_TRIES = 5
PUBLISH_SECONDS = 60
RETURN_PAUSE_SECONDS = 1


class _Abandoned(Exception):
    """The consumer is stopping, or the message has become another's."""


class MessageProcessor:
    def __init__(
        self, subscription: Subscription, caller: RouterClient, keys: Keyring, health: Health, stopping: asyncio.Event
    ) -> None:
        self._subscription, self._caller, self._keys = subscription, caller, keys
        self._health, self._stopping = health, stopping
        self._slots = asyncio.Semaphore(subscription.concurrency)
        self._own_headers = records.trigger_headers(subscription)
        self._plain_envelope = self._envelope(self._own_headers)

    async def deliver(self, broker: Broker, message: Message) -> bool:
        """Whether it may be acknowledged. For a message of a lane, False means that the lane stops here."""
        rounds = 0
        with suppress(_Abandoned):
            while (why := await self._round(broker, message)) is not None:
                self._health.trouble("MessageFailing", f"{why}. The message is kept, and tried again")
                if message.lane is None and message.is_returnable:
                    await self._pause(RETURN_PAUSE_SECONDS)
                    self._health.outcomes["returned"] += 1
                    return False
                rounds += 1
                self._health.retries += 1
                await self._pause(backoff(rounds, first=RETURN_PAUSE_SECONDS))
            return True
        return False

    async def _round(self, broker: Broker, message: Message) -> str | None:
        """None once the message is dealt with, and otherwise why it is not."""
        subscription = self._subscription
        headers = [*records.text_headers(message), *self._own_headers] if message.headers else self._own_headers
        answer, why = await self._call(message, self._envelope(headers) if message.headers else self._plain_envelope)
        if answer and answer.ok:
            why = await self._respond(broker, message, answer)
            if not why:
                self._health.outcomes["succeeded"] += 1
                return None
        if not subscription.error_topic:
            return f"{why}, and there is no errorTopic"
        endpoint = self._caller.url + function_path(subscription.namespace, subscription.function)
        record = records.error_record(message, endpoint, sendable(headers), answer, subscription.redacted(why))
        source = {"MessageSource": subscription.topic}
        refusal = await self._publish(broker, subscription.error_topic, message, record, source)
        # A message near the broker's size limit has no room for the record around it.
        if refusal and len(record) > 64 * 1024 and all(_is_text(value) for _, value in message.headers):
            bare = dict(records.text_headers(message)) | source
            refusal = await self._publish(broker, subscription.error_topic, message, message.body, bare)
        if refusal:
            return f"{why}, and {refusal}"
        self._health.outcomes["error_topic"] += 1
        return None

    def _envelope(self, headers: list[tuple[str, str]]) -> PreparedRequest:
        return envelope(self._keys, self._subscription.namespace, self._subscription.function, headers)

    async def _call(self, message: Message, to: PreparedRequest) -> tuple[Reply | None, str]:
        subscription = self._subscription
        failures = breaks = waits = 0
        while True:
            answer: Reply | None = None
            try:
                async with self._slots:
                    if self._stopping.is_set() or message.is_revoked:
                        raise _Abandoned
                    answer = await self._caller.call(to, message.body)
                verdict, why = records.verdict(answer), f"the function answered {answer.status}"
            except IncompleteReply as error:
                verdict, why = "failed", str(error)
            except NoReply as error:
                breaks += not isinstance(error, NotSent)
                verdict, why = "unreached" if breaks <= FORGIVEN_BREAKS else "failed", str(error)
            if verdict == "succeeded":
                return answer, ""
            if verdict == "failed":
                failures += 1
                if failures > subscription.max_retries:
                    return answer, why
            else:
                waits += 1
                if answer:
                    why = f"the router answered {answer.status} {answer.body[:500].decode(errors='replace').strip()}"
                if waits > 2:
                    self._health.trouble("FunctionUnreachable", why)
            self._health.retries += 1
            await self._pause(backoff(failures) if verdict == "failed" else backoff(waits, longest=5))

    async def _respond(self, broker: Broker, message: Message, answer: Reply) -> str:
        topic = self._subscription.response_topic
        if not topic or not answer.body:
            return ""
        if answer.is_truncated:
            return f"the function's answer exceeds {MAX_REPLY_BYTES} bytes"
        return await self._publish(broker, topic, message, answer.body, records.answer_headers(answer))

    async def _publish(
        self, broker: Broker, topic: str, message: Message, body: bytes, headers: Mapping[str, str]
    ) -> str:
        """Gives "", or why the broker did not take it."""
        for tries in range(1, PUBLISH_TRIES + 1):
            try:
                async with asking(PUBLISH_SECONDS):
                    await broker.publish(topic, body, headers, message.key)
                return ""
            except Exception as error:
                why = f"publishing to {topic} failed: {described(error)}"
            if tries < PUBLISH_TRIES:
                await self._pause(backoff(tries))
        return why

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()
            raise _Abandoned


def described(error: BaseException) -> str:
    name, text = type(error).__name__, str(error)[:500]
    return text if text.startswith(name) else f"{name}: {text}".removesuffix(": ")


def _is_text(value: bytes) -> bool:
    return value.decode(errors="ignore").encode() == value
