"""NATS JetStream, through nats-py. A topic is a subject, read through a durable pull consumer.

A consumer with a `max_deliver` never gives out a message that has come back that often. So its messages are tried again
in place, and one that must be given back after its last delivery is published anew.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import NotFoundError

from fissile.services.queues.brokers.base import CONNECT_SECONDS, WAIT_SECONDS, Broker, Message, as_headers, tls_context
from fissile.services.queues.subscription import InvalidSpec, Subscription

log = logging.getLogger(__name__)

_OURS = "Made by Fissile, which keeps its subject and its ack wait"


class JetStream(Broker):
    ack_interval_seconds = 0  # each acknowledgement is a request anyway

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._client = Client()

    async def open(self) -> None:
        subscription, get = self.subscription, self.subscription.get
        await self._client.connect(
            subscription.servers("natsServer"),
            user=get("username") or None,
            password=get("password") or None,
            token=get("token") or None,
            tls=tls_context(subscription),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=CONNECT_SECONDS,
            error_cb=_log_error,
        )
        self._streams = self._client.jetstream(timeout=CONNECT_SECONDS)
        self._names = stream, durable = get("stream"), get("consumer", default=subscription.group)
        config = ConsumerConfig(durable_name=durable, description=_OURS, ack_policy=AckPolicy.EXPLICIT)
        with suppress(NotFoundError):
            config = (await self._streams.consumer_info(stream, durable)).config
        # The server keeps a durable consumer's subject, so an edit of the trigger must be passed on.
        if config.description == _OURS:
            wanted = config.evolve(filter_subject=subscription.topic, ack_wait=subscription.lease_seconds)
            if wanted != config:
                config = (await self._streams.add_consumer(stream, wanted)).config
        if config.ack_policy != AckPolicy.EXPLICIT or config.deliver_subject:
            raise InvalidSpec(f"consumer {durable} must pull, with explicit acks; name another one")
        self.lease_seconds = min(config.ack_wait or self.lease_seconds, self.lease_seconds)
        self._max_deliver = config.max_deliver or -1
        self._pull = await self._streams.pull_subscribe_bind(durable, stream)

    async def receive(self, most: int) -> list[Message]:
        # A larger batch would hold back its first message until it is full.
        fetched = await self._fetch(1, WAIT_SECONDS)
        if fetched and (more := min(most - 1, fetched[0].metadata.num_pending)):
            fetched += await self._fetch(more, 0.2)
        return [
            Message(each.data, each, as_headers(each.headers), is_returnable=self._max_deliver < 0, id=_id_of(each))
            for each in fetched
        ]

    async def _fetch(self, count: int, seconds: float) -> list[Msg]:
        try:
            return await self._pull.fetch(count, seconds)
        except TimeoutError:
            return []

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        await asyncio.gather(*(message.receipt.ack_sync(CONNECT_SECONDS) for message in messages))

    async def extend(self, messages: Sequence[Message]) -> None:
        for message in messages:
            await message.receipt.in_progress()
        self._max_deliver = (await self._streams.consumer_info(*self._names)).config.max_deliver or -1

    async def release(self, messages: Sequence[Message]) -> None:
        for message in messages:
            received: Msg = message.receipt
            if 0 < self._max_deliver <= received.metadata.num_delivered:
                await self.publish(received.subject, received.data, received.headers or {}, None)
                await received.ack_sync(CONNECT_SECONDS)
            else:
                await received.nak()

    async def backlog(self) -> int:
        info = await self._streams.consumer_info(*self._names)
        return (info.num_pending or 0) + (info.num_ack_pending or 0)

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        # Such headers steer the server: with a copied Nats-Msg-Id it would drop this as a duplicate.
        plain = {name: value for name, value in headers.items() if not name.lower().startswith("nats-")}
        await self._streams.publish(topic, body, headers=plain or None)

    async def close(self) -> None:
        if self._client.is_connected:
            await self._client.close()


async def _log_error(error: Exception) -> None:
    log.debug("NATS error", extra={"error": type(error).__name__})


def _id_of(message: Msg) -> str:
    """With its time, as a stream that is made again counts from 1."""
    about = message.metadata
    return f"{about.stream}-{about.sequence.stream}-{about.timestamp.timestamp():.3f}"
