"""Kafka, through aiokafka. The committed offset of a partition is that of its first unfinished message.

`latest` applies once, to a group that has no offset at all. Left to the client, it would also skip the first messages
of an added partition, and all that remains of one whose committed offset has passed its retention.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from typing import Any

import aiokafka.client
import aiokafka.conn
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, UnknownMemberIdError

from fissile.triggers.queues.brokers.base import PARTITION_WINDOW, WAIT_SECONDS, Broker, Message, check_peer
from fissile.triggers.queues.brokers.tls import tls_context
from fissile.triggers.queues.subscription import Subscription, Unusable

_MECHANISMS = {"none": "", "plaintext": "PLAIN", "scram_sha256": "SCRAM-SHA-256", "scram_sha512": "SCRAM-SHA-512"}
_LEAST_SESSION_SECONDS = 6  # brokers refuse less
_FULL_WAIT_SECONDS = 0.05  # while some partition's window is full
_MAX_RECORD_BYTES = 64 * 1024 * 1024  # so that the broker's own limit decides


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
    settle_gap_seconds = 0.1

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._clients = AsyncExitStack()
        self._held: dict[TopicPartition, deque[Message]] = {}
        self._owned: set[TopicPartition] = set()  # the client's own assignment lasts until a rebalance has ended
        self._committed: dict[TopicPartition, int] = {}
        self._assigned = asyncio.Event()

    async def open(self) -> None:
        subscription, connection = self.subscription, _connection(self.subscription)
        start = subscription.get("offsetResetPolicy", default="latest")
        if start not in ("earliest", "latest"):
            raise Unusable("InvalidSpec", "offsetResetPolicy must be earliest or latest")
        self._producer = AIOKafkaProducer(**connection, acks="all", max_request_size=_MAX_RECORD_BYTES)
        self._clients.push_async_callback(self._producer.stop)
        await self._producer.start()
        member = connection | {
            "group_id": subscription.get("consumerGroup", default=subscription.group),
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "isolation_level": "read_committed",
        }
        if start == "latest":
            await self._start_new_group_at_the_end(member)
        self._consumer = AIOKafkaConsumer(
            **member,
            session_timeout_ms=max(subscription.lease_seconds, _LEAST_SESSION_SECONDS) * 1000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=30_000,
        )
        self._clients.push_async_callback(self._consumer.stop)
        self._consumer.subscribe([subscription.topic], listener=self)
        await self._consumer.start()
        await self._assigned.wait()

    async def _start_new_group_at_the_end(self, member: dict[str, Any]) -> None:
        topic = self.subscription.topic
        partitions = [TopicPartition(topic, number) for number in await self._producer.partitions_for(topic)]
        outsider = AIOKafkaConsumer(**member)
        try:
            await outsider.start()
            outsider.assign(partitions)
            outsider.pause(*partitions)
            if all(offset is None for offset in await asyncio.gather(*map(outsider.committed, partitions))):
                # The broker refuses this once the group has a member, which has then done it.
                with suppress(CommitFailedError, UnknownMemberIdError):
                    await outsider.commit(await outsider.end_offsets(partitions))
        finally:
            await outsider.stop()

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
                Message(each.value or b"", each.offset, [(n, v or b"") for n, v in each.headers], each.key, partition)
                for each in records
            ]
            received += messages
            self._held.setdefault(partition, deque()).extend(messages)
        return received

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        offsets = {}
        for message in messages:
            if not message.is_revoked:
                self._held[message.lane].popleft()
                offsets[message.lane] = message.receipt + 1
        await self._commit(offsets)

    async def extend(self, messages: Sequence[Message]) -> None:
        """The client sends its own heartbeats, and hides an outage unless it is asked something."""
        await self._consumer.topics()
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
        "bootstrap_servers": subscription.servers("bootstrapServers"),
        "client_id": f"fissile.{subscription.namespace}.{subscription.name}",
        "security_protocol": ("SASL_" if mechanism else "") + ("SSL" if is_secure else "PLAINTEXT"),
        "ssl_context": tls_context(subscription) if is_secure else None,
        "sasl_mechanism": mechanism or "PLAIN",
        "sasl_plain_username": get("username"),
        "sasl_plain_password": get("password"),
    }
