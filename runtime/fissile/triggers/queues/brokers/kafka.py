"""Kafka, through aiokafka. The committed offset of a partition is that of its first unfinished message."""

import asyncio
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from fissile.triggers.queues.brokers.base import PARTITION_WINDOW, WAIT_SECONDS, Broker, Message
from fissile.triggers.queues.brokers.tls import tls_context
from fissile.triggers.queues.subscription import Subscription, Unusable

_MECHANISMS = {"none": "", "plaintext": "PLAIN", "scram_sha256": "SCRAM-SHA-256", "scram_sha512": "SCRAM-SHA-512"}
_LEAST_SESSION_SECONDS = 6  # brokers refuse less
_MAX_RECORD_BYTES = 64 * 1024 * 1024  # so that the broker's own limit decides


class Kafka(Broker, ConsumerRebalanceListener):  # type: ignore[misc]
    is_partitioned = True

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._clients = AsyncExitStack()
        self._held: dict[TopicPartition, deque[Message]] = {}
        self._unpinned: set[TopicPartition] = set()
        self._assigned = asyncio.Event()

    async def open(self) -> None:
        subscription, connection = self.subscription, _connection(self.subscription)
        start = subscription.get("offsetResetPolicy", default="latest")
        if start not in ("earliest", "latest"):
            raise Unusable("InvalidSpec", "offsetResetPolicy must be earliest or latest")
        self._producer = AIOKafkaProducer(**connection, acks="all", max_request_size=_MAX_RECORD_BYTES)
        self._clients.push_async_callback(self._producer.stop)
        await self._producer.start()
        self._consumer = AIOKafkaConsumer(
            **connection,
            group_id=subscription.get("consumerGroup", default=subscription.group),
            enable_auto_commit=False,
            auto_offset_reset=start,
            isolation_level="read_committed",
            session_timeout_ms=max(subscription.lease_seconds, _LEAST_SESSION_SECONDS) * 1000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=30_000,
        )
        self._clients.push_async_callback(self._consumer.stop)
        self._consumer.subscribe([subscription.topic], listener=self)
        await self._consumer.start()
        await self._assigned.wait()
        await self._pin()

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        for partition in revoked:
            self._unpinned.discard(partition)
            for message in self._held.pop(partition, ()):
                message.is_revoked = True

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._unpinned.update(assigned)
        self._assigned.set()

    async def _pin(self) -> None:
        """With no offset committed, a consumer that starts over at `latest` would skip what came meanwhile."""
        while self._unpinned:
            partition = self._unpinned.pop()
            if await self._consumer.committed(partition) is None:
                await self._consumer.commit({partition: await self._consumer.position(partition)})

    async def receive(self, most: int) -> list[Message]:
        await self._pin()
        batches = await self._consumer.getmany(timeout_ms=WAIT_SECONDS * 1000, max_records=PARTITION_WINDOW)
        received = []
        for partition, records in batches.items():
            messages = [
                Message(each.value or b"", each.offset, [(n, v or b"") for n, v in each.headers], each.key, partition)
                for each in records
            ]
            received += messages
            held = self._held.setdefault(partition, deque())
            held += messages
            if len(held) >= PARTITION_WINDOW and partition in self._consumer.assignment():
                self._consumer.pause(partition)
        return received

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        offsets = {}
        for message in messages:
            if not message.is_revoked:
                self._held[message.lane].popleft()
                offsets[message.lane] = message.receipt + 1
        # Either means a rebalance, after which these come again.
        with suppress(CommitFailedError, IllegalStateError):
            self._consumer.resume(*(each for each in offsets if len(self._held[each]) < PARTITION_WINDOW))
            if offsets:
                await self._consumer.commit(offsets)

    async def extend(self, messages: Sequence[Message]) -> None:
        """The client sends its own heartbeats, and hides an outage unless it is asked something."""
        await self._consumer.topics()

    async def release(self, messages: Sequence[Message]) -> None:
        """Leaving the group does it."""

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        encoded = [(name, value.encode()) for name, value in headers.items()]
        await self._producer.send_and_wait(topic, body, key, headers=encoded)

    async def close(self) -> None:
        await self._clients.aclose()


def _connection(subscription: Subscription) -> dict[str, Any]:
    get, is_secure = subscription.get, subscription.is_on("tls")
    mechanism = _MECHANISMS.get(get("sasl", default="none").lower())
    if mechanism is None:
        raise Unusable("InvalidSpec", f"sasl must be one of {', '.join(_MECHANISMS)}")
    if mechanism and not (get("username") and get("password")):
        raise Unusable("InvalidSpec", "sasl needs the parameters username and password")
    return {
        "bootstrap_servers": [server.strip() for server in get("bootstrapServers").split(",") if server.strip()],
        "client_id": f"fissile.{subscription.namespace}.{subscription.name}",
        "security_protocol": ("SASL_" if mechanism else "") + ("SSL" if is_secure else "PLAINTEXT"),
        "ssl_context": tls_context(subscription) if is_secure else None,
        "sasl_mechanism": mechanism or "PLAIN",
        "sasl_plain_username": get("username"),
        "sasl_plain_password": get("password"),
    }
