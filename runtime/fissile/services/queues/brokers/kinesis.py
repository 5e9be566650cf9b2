"""Amazon Kinesis, through boto3. A topic is a stream.

A shard is read by the consumer that holds its lease, from its checkpoint on, and only once its parents are finished.
"""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fissile.services.queues.brokers.aws import aws_client
from fissile.services.queues.brokers.base import PARTITION_WINDOW, WAIT_SECONDS, Message, ThreadedBroker
from fissile.services.queues.subscription import Subscription

FINISHED = "finished"  # the checkpoint of a closed shard that has been read to its end
_READ_GAP_SECONDS = 0.25  # a shard allows five reads a second


@dataclass
class _Shard:
    last_read: str
    iterator: str | None = None
    has_ended: bool = False
    next_read: float = 0
    held: deque[Message] = field(default_factory=deque)


class Kinesis(ThreadedBroker):
    is_partitioned = True
    ack_interval_seconds = 0.1

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._stream = subscription.get("streamName", default=subscription.topic)
        self._shards: dict[str, _Shard] = {}
        self._finished: set[str] = set()

    async def open(self) -> None:
        self._client = await self.in_thread(aws_client, self.subscription, "kinesis")
        self._leases = await self.in_thread(ShardLeases, self.subscription, self._stream)
        await self.extend(())

    async def receive(self, most: int) -> list[Message]:
        await asyncio.sleep(_READ_GAP_SECONDS)
        due = [
            self._read(name, shard)
            for name, shard in self._shards.items()
            if len(shard.held) < PARTITION_WINDOW and shard.next_read <= time.monotonic()
        ]
        return [message for batch in await asyncio.gather(*due) for message in batch]

    async def _read(self, name: str, shard: _Shard) -> list[Message]:
        if shard.has_ended:
            if not shard.held:
                await self.in_thread(self._leases.save, name, FINISHED)
                self._drop(name)
            return []
        errors = self._client.exceptions
        try:
            iterator = shard.iterator or await self._iterator(name, shard.last_read)
            response = await self.in_thread(self._client.get_records, ShardIterator=iterator, Limit=PARTITION_WINDOW)
        except (errors.ExpiredIteratorException, errors.ProvisionedThroughputExceededException):
            shard.iterator, shard.next_read = None, time.monotonic() + WAIT_SECONDS
            return []
        if self._shards.get(name) is not shard:
            return []
        shard.iterator = response.get("NextShardIterator")
        shard.has_ended = not shard.iterator
        messages = [
            Message(
                each["Data"],
                each["SequenceNumber"],
                key=each["PartitionKey"].encode(),
                ordering_key=name,
                id=f"{name}:{each['SequenceNumber']}",
            )
            for each in response["Records"]
        ]
        shard.held += messages
        if messages:
            shard.last_read = messages[-1].receipt
        elif not response.get("MillisBehindLatest"):
            shard.next_read = time.monotonic() + WAIT_SECONDS
        return messages

    async def _iterator(self, name: str, after: str) -> Any:
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if after:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": after}
        response = await self.in_thread(self._client.get_shard_iterator, StreamName=self._stream, ShardId=name, **start)
        return response["ShardIterator"]

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        latest = {str(message.ordering_key): message for message in messages if not message.is_revoked}
        for name, last in latest.items():
            if not await self.in_thread(self._leases.save, name, last.receipt):
                self._drop(name)
            elif not last.is_revoked:
                while self._shards[name].held.popleft() is not last:
                    pass

    async def extend(self, messages: Sequence[Message]) -> None:
        """Also takes the shards that nobody holds."""
        listed = await self.in_thread(self._list_shards)
        for name in listed.keys() - self._finished - self._shards.keys():
            if await self.in_thread(self._leases.is_finished, name):
                self._finished.add(name)
        unfinished = listed.keys() - self._finished
        for name in sorted(unfinished):
            if not listed[name] & unfinished:
                checkpoint = await self.in_thread(self._leases.acquire, name)
                if checkpoint is None or checkpoint == FINISHED:
                    self._drop(name)
                else:
                    self._shards.setdefault(name, _Shard(checkpoint))

    async def release(self, messages: Sequence[Message]) -> None:
        """Giving up the leases does it."""

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        partition_key = key.decode() if key else uuid.uuid4().hex
        await self.in_thread(self._client.put_record, StreamName=topic, Data=body, PartitionKey=partition_key)

    async def close(self) -> None:
        with suppress(Exception):  # a lease that stays ends by itself
            await asyncio.gather(*(self.in_thread(self._leases.release, name) for name in self._shards))
        await super().close()

    def _drop(self, name: str) -> None:
        if shard := self._shards.pop(name, None):
            for message in shard.held:
                message.is_revoked = True

    def _list_shards(self) -> dict[str, set[str | None]]:
        """Each with its parents."""
        pages = [self._client.list_shards(StreamName=self._stream)]
        while token := pages[-1].get("NextToken"):
            pages.append(self._client.list_shards(NextToken=token))
        return {
            shard["ShardId"]: {shard.get("ParentShardId"), shard.get("AdjacentParentShardId")}
            for page in pages
            for shard in page["Shards"]
        }


class ShardLeases:
    """The lease and the checkpoint of each shard, as one DynamoDB item. Every method blocks."""

    def __init__(self, subscription: Subscription, stream: str) -> None:
        self._client = aws_client(subscription, "dynamodb")
        self._table = subscription.get("checkpointTable", default="fissile-checkpoints")
        self._prefix = f"{stream}/{subscription.get('consumerGroup', default=subscription.group)}/"
        self._seconds = subscription.lease_seconds
        self._owner = uuid.uuid4().hex
        try:
            self._client.describe_table(TableName=self._table)
        except self._client.exceptions.ResourceNotFoundException:
            self._create_table()

    def acquire(self, shard: str) -> str | None:
        """Takes or renews the lease. Gives the checkpoint, "" if there is none yet, and None if another holds it."""
        now = int(time.time())
        item = self._update(
            shard,
            "SET holder = :me, expires = :end",
            "attribute_not_exists(holder) OR holder = :me OR expires < :now",
            {":end": {"N": str(now + self._seconds)}, ":now": {"N": str(now)}},
        )
        return None if item is None else str(item.get("reached", {}).get("S", ""))

    def save(self, shard: str, checkpoint: str) -> bool:
        """False if the lease is lost."""
        return self._update(shard, "SET reached = :at", "holder = :me", {":at": {"S": checkpoint}}) is not None

    def release(self, shard: str) -> None:
        self._update(shard, "REMOVE holder", "holder = :me", {})

    def is_finished(self, shard: str) -> bool:
        found = self._client.get_item(TableName=self._table, Key=self._key(shard), ConsistentRead=True)
        return bool(found.get("Item", {}).get("reached") == {"S": FINISHED})

    def _key(self, shard: str) -> dict[str, Any]:
        return {"id": {"S": self._prefix + shard}}

    def _update(self, shard: str, change: str, condition: str, values: dict[str, Any]) -> dict[str, Any] | None:
        try:
            response = self._client.update_item(
                TableName=self._table,
                Key=self._key(shard),
                UpdateExpression=change,
                ConditionExpression=condition,
                ExpressionAttributeValues={":me": {"S": self._owner}, **values},
                ReturnValues="ALL_NEW",
            )
        except self._client.exceptions.ConditionalCheckFailedException:
            return None
        return dict(response["Attributes"])

    def _create_table(self) -> None:
        with suppress(self._client.exceptions.ResourceInUseException):
            self._client.create_table(
                TableName=self._table,
                KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
            )
        self._client.get_waiter("table_exists").wait(
            TableName=self._table, WaiterConfig={"Delay": 1, "MaxAttempts": 30}
        )
