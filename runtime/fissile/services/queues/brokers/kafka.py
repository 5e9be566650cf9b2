"""Kafka, through aiokafka. The committed offset of a partition is that of its first unfinished message.

`latest` applies once, to a group that has no offset at all. Left to the client, it would also skip the first messages
of an added partition, and all that remains of one whose committed offset has passed its retention.
"""

import asyncio
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from typing import Any

import aiokafka.client
import aiokafka.conn
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from fissile.services.queues.brokers.base import (
    PARTITION_WINDOW,
    WAIT_SECONDS,
    Broker,
    Message,
    check_peer,
    tls_context,
)
from fissile.services.queues.brokers.kafka_offsets import BackupOffsets, GroupOffsets, starting_offsets
from fissile.services.queues.subscription import InvalidSpec, Subscription

_MECHANISMS = {"none": "", "plaintext": "PLAIN", "scram_sha256": "SCRAM-SHA-256", "scram_sha512": "SCRAM-SHA-512"}
_LEAST_SESSION_SECONDS = 6  # brokers refuse less
_FULL_WAIT_SECONDS = 0.05  # while some partition's window is full
_MAX_RECORD_BYTES = 64 * 1024 * 1024  # so that the broker's own limit decides
_RECOMMIT_SECONDS = 3600  # brokers forget the backup's offsets a week after their last commit


async def _checked_connection(*arguments: Any, **options: Any) -> Any:
    """A broker names further brokers, and a name can resolve anew, so each connection's own peer is what counts."""
    connection = await aiokafka.conn.create_conn(*arguments, **options)
    if check := check_peer.get():
        try:
            peer = ip_address(connection._writer.get_extra_info("peername")[0])
            await check(str(getattr(peer, "ipv4_mapped", None) or peer))
        except BaseException:
            connection.close()
            raise
    return connection


aiokafka.client.create_conn = _checked_connection  # the client has no hook for this


class Kafka(Broker, ConsumerRebalanceListener):  # type: ignore[misc]
    is_partitioned = True
    ack_interval_seconds = 0.1

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._clients = AsyncExitStack()
        self._held: dict[TopicPartition, deque[Message]] = {}
        self._owned: set[TopicPartition] = set()  # the client's own assignment lasts until a rebalance has ended
        self._committed: dict[TopicPartition, int] = {}
        self._recommit_at = time.monotonic() + _RECOMMIT_SECONDS
        self._backup: BackupOffsets | None = None
        self._assigned = asyncio.Event()

    async def open(self) -> None:
        subscription, connection = self.subscription, _connection(self.subscription)
        start = subscription.get("offsetResetPolicy", default="latest")
        if start not in ("earliest", "latest"):
            raise InvalidSpec("offsetResetPolicy must be earliest or latest")
        self._producer = AIOKafkaProducer(**connection, acks="all", max_request_size=_MAX_RECORD_BYTES)
        self._clients.push_async_callback(self._producer.stop)
        await self._producer.start()
        group = subscription.get("consumerGroup", default=subscription.group)
        member = connection | {
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "isolation_level": "read_committed",
        }
        if start == "latest":
            await self._position_group(member, group)
        self._consumer = AIOKafkaConsumer(
            **member,
            group_id=group,
            session_timeout_ms=max(subscription.lease_seconds, _LEAST_SESSION_SECONDS) * 1000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=30_000,
        )
        self._clients.push_async_callback(self._consumer.stop)
        self._consumer.subscribe([subscription.topic], listener=self)
        await self._consumer.start()
        await self._assigned.wait()

    async def _position_group(self, options: dict[str, Any], group: str) -> None:
        subscription, topic = self.subscription, self.subscription.topic
        partitions = [TopicPartition(topic, number) for number in await self._producer.partitions_for(topic)]
        if not subscription.get("consumerGroup"):  # one that is named outlasts the trigger by itself
            self._backup = BackupOffsets(options, subscription)
            self._clients.push_async_callback(self._backup.close)
            await self._backup.open(partitions)
        group_offsets = GroupOffsets(options, group)
        try:
            await group_offsets.open(partitions)
            if not (offsets := await group_offsets.committed()):
                backed_up = await self._backup.committed() if self._backup else {}
                offsets = starting_offsets(await group_offsets.first_since(subscription.since), backed_up)
                await group_offsets.commit(offsets)
        finally:
            await group_offsets.close()
        if self._backup:
            await self._backup.commit(offsets)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        for partition in revoked:
            self._owned.discard(partition)
            self._committed.pop(partition, None)
            for message in self._held.pop(partition, ()):
                message.is_revoked = True

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._owned.update(assigned)
        self._assigned.set()

    async def receive(self, most: int) -> list[Message]:
        # Not `pause`: the client would drop what it has fetched, and fetch it again for each window.
        full = {partition for partition, held in self._held.items() if len(held) >= PARTITION_WINDOW}
        # To name none is to ask for all. Not to ask would, after five minutes, make the client leave its group.
        wanted = (self._consumer.assignment() - full or [TopicPartition("", -1)]) if full else ()
        seconds = _FULL_WAIT_SECONDS if full else WAIT_SECONDS
        batches = await self._consumer.getmany(*wanted, timeout_ms=seconds * 1000, max_records=PARTITION_WINDOW)
        received = []
        for partition, records in batches.items():
            messages = [
                Message(
                    each.value or b"",
                    each.offset,
                    [(n, v or b"") for n, v in each.headers],
                    each.key,
                    partition,
                    id=f"{each.topic}-{each.partition}-{each.offset}-{each.timestamp}",
                )
                for each in records
            ]
            received += messages
            self._held.setdefault(partition, deque()).extend(messages)
        return received

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        offsets = {}
        for message in messages:
            if not message.is_revoked:
                self._held[message.ordering_key].popleft()
                offsets[message.ordering_key] = message.receipt + 1
        await self._commit(offsets)

    async def extend(self, messages: Sequence[Message]) -> None:
        """The client sends its own heartbeats, and hides an outage unless it is asked something."""
        await self._consumer.topics()
        if time.monotonic() > self._recommit_at:
            self._recommit_at = time.monotonic() + _RECOMMIT_SECONDS
            if self._backup and self._committed:
                await self._backup.commit(dict(self._committed))
        # KEDA sees a lag, and keeps a pod, until the offset is past transactions' markers and is set where none came.
        for partition in list(self._owned):
            with suppress(IllegalStateError, TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    position = await self._consumer.position(partition)
                is_idle = partition in self._owned and not self._held.get(partition)
                if is_idle and position != self._committed.get(partition):
                    await self._commit({partition: position})

    async def _commit(self, offsets: dict[Any, int]) -> None:
        # Either means a rebalance, after which these come again.
        with suppress(CommitFailedError, IllegalStateError):
            if offsets:
                await self._consumer.commit(offsets)
                self._committed |= offsets
                if self._backup:
                    await self._backup.commit(offsets)

    async def release(self, messages: Sequence[Message]) -> None:
        """Leaving the group does it."""

    async def backlog(self) -> int | None:
        """The group's lag, on other members' partitions too."""
        consumer, topic = self._consumer, self.subscription.topic
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic) or ()]
        if not partitions:
            return None
        committed = await asyncio.gather(*map(consumer.committed, partitions))
        oldest, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        # A partition with no offset, or one past its retention, is read from its oldest message.
        starts = {each: max(at or 0, oldest[each]) for each, at in zip(partitions, committed, strict=True)}
        return sum(max(ends[each] - start, 0) for each, start in starts.items())

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        encoded = [(name, value.encode()) for name, value in headers.items()]
        await self._producer.send_and_wait(topic, body, key, headers=encoded)

    async def close(self) -> None:
        await self._clients.aclose()


def _connection(subscription: Subscription) -> dict[str, Any]:
    get, is_secure = subscription.get, subscription.uses_tls
    mechanism = _MECHANISMS.get(get("sasl", default="none").lower())
    if mechanism is None:
        raise InvalidSpec(f"sasl must be one of {', '.join(_MECHANISMS)}")
    if mechanism and not (get("username") and get("password")):
        raise InvalidSpec("sasl needs the parameters username and password")
    return {
        "bootstrap_servers": subscription.servers("bootstrapServers"),
        "client_id": f"fissile.{subscription.namespace}.{subscription.name}",
        "security_protocol": ("SASL_" if mechanism else "") + ("SSL" if is_secure else "PLAINTEXT"),
        "ssl_context": tls_context(subscription),
        "sasl_mechanism": mechanism or "PLAIN",
        "sasl_plain_username": get("username"),
        "sasl_plain_password": get("password"),
    }
