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
from fissile.services.queues.brokers.base import PARTITION_WINDOW, WAIT_SECONDS, Message
from fissile.services.queues.brokers.checkpoints import FINISHED, Checkpoints
from fissile.services.queues.brokers.threaded import ThreadedBroker
from fissile.services.queues.subscription import Subscription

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
    settle_gap_seconds = 0.1

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._stream = subscription.get("streamName", default=subscription.topic)
        self._shards: dict[str, _Shard] = {}
        self._finished: set[str] = set()

    async def open(self) -> None:
        self._client = await self.ask(aws_client, self.subscription, "kinesis")
        self._checkpoints = await self.ask(Checkpoints, self.subscription, self._stream)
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
                await self.ask(self._checkpoints.save, name, FINISHED)
                self._drop(name)
            return []
        errors = self._client.exceptions
        try:
            iterator = shard.iterator or await self._iterator(name, shard.last_read)
            answer = await self.ask(self._client.get_records, ShardIterator=iterator, Limit=PARTITION_WINDOW)
        except (errors.ExpiredIteratorException, errors.ProvisionedThroughputExceededException):
            shard.iterator, shard.next_read = None, time.monotonic() + WAIT_SECONDS
            return []
        if self._shards.get(name) is not shard:
            return []
        shard.iterator = answer.get("NextShardIterator")
        shard.has_ended = not shard.iterator
        messages = [
            Message(each["Data"], each["SequenceNumber"], key=each["PartitionKey"].encode(), lane=name)
            for each in answer["Records"]
        ]
        shard.held += messages
        if messages:
            shard.last_read = messages[-1].receipt
        elif not answer.get("MillisBehindLatest"):
            shard.next_read = time.monotonic() + WAIT_SECONDS
        return messages

    async def _iterator(self, name: str, after: str) -> Any:
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if after:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": after}
        answer = await self.ask(self._client.get_shard_iterator, StreamName=self._stream, ShardId=name, **start)
        return answer["ShardIterator"]

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        for name, last in {str(message.lane): message for message in messages if not message.is_revoked}.items():
            if not await self.ask(self._checkpoints.save, name, last.receipt):
                self._drop(name)
            elif not last.is_revoked:
                while self._shards[name].held.popleft() is not last:
                    pass

    async def extend(self, messages: Sequence[Message]) -> None:
        """Also takes the shards that nobody holds."""
        listed = await self.ask(self._list_shards)
        for name in listed.keys() - self._finished - self._shards.keys():
            if await self.ask(self._checkpoints.is_finished, name):
                self._finished.add(name)
        unfinished = listed.keys() - self._finished
        for name in sorted(unfinished):
            if not listed[name] & unfinished:
                checkpoint = await self.ask(self._checkpoints.take, name)
                if checkpoint is None or checkpoint == FINISHED:
                    self._drop(name)
                else:
                    self._shards.setdefault(name, _Shard(checkpoint))

    async def release(self, messages: Sequence[Message]) -> None:
        """Giving up the leases does it."""

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        partition_key = key.decode() if key else uuid.uuid4().hex
        await self.ask(self._client.put_record, StreamName=topic, Data=body, PartitionKey=partition_key)

    async def close(self) -> None:
        with suppress(Exception):  # a lease that stays ends by itself
            await asyncio.gather(*(self.ask(self._checkpoints.give_up, name) for name in self._shards))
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
