"""Where a Kafka group that has no offsets starts.

A trigger's own group is named after its uid, so that installs which share brokers never share messages. Its offsets are
also committed to a backup group, which has no members and is named after the trigger. A recreated trigger starts there.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import CommitFailedError, GroupAuthorizationFailedError, UnknownMemberIdError

from fissile.services.queues.subscription import Subscription

log = logging.getLogger(__name__)

Offsets = dict[Any, int]  # by TopicPartition


class GroupOffsets:
    """Reads and commits a group's offsets without joining it."""

    def __init__(self, options: Mapping[str, Any], group: str) -> None:
        self.group = group
        self._client = AIOKafkaConsumer(**options, group_id=group)

    async def open(self, partitions: Sequence[Any]) -> None:
        await self._client.start()
        self._assign(partitions)

    async def close(self) -> None:
        await self._client.stop()

    async def committed(self) -> Offsets:
        partitions = list(self._client.assignment())
        offsets = await asyncio.gather(*map(self._client.committed, partitions))
        return {partition: at for partition, at in zip(partitions, offsets, strict=True) if at is not None}

    async def commit(self, offsets: Offsets) -> None:
        if not offsets.keys() <= (assigned := self._client.assignment()):  # the topic has grown
            self._assign(list(assigned | offsets.keys()))
        # The broker refuses this once the group has a member, which has then done it.
        with suppress(CommitFailedError, UnknownMemberIdError):
            await self._client.commit(offsets)

    async def first_since(self, seconds: int) -> Offsets:
        """Of each partition's first message from that time on, or of its end."""
        # The ends first, or a message that came between the two requests would be skipped.
        ends: Offsets = await self._client.end_offsets(list(self._client.assignment()))
        found = await self._client.offsets_for_times(dict.fromkeys(ends, seconds * 1000))
        return ends | {partition: at.offset for partition, at in found.items() if at}

    def _assign(self, partitions: Sequence[Any]) -> None:
        self._client.assign(partitions)
        self._client.pause(*partitions)


class BackupOffsets(GroupOffsets):
    """The backup group. A trigger whose credentials allow only its own group goes on without it."""

    def __init__(self, options: Mapping[str, Any], subscription: Subscription) -> None:
        super().__init__(options, f"fissile.{subscription.namespace}.{subscription.name}")
        self._is_allowed = True

    async def committed(self) -> Offsets:
        with self._if_allowed():
            return await super().committed()
        return {}

    async def commit(self, offsets: Offsets) -> None:
        if self._is_allowed:
            with self._if_allowed():
                await super().commit(offsets)

    @contextmanager
    def _if_allowed(self) -> Iterator[None]:
        try:
            yield
        except GroupAuthorizationFailedError:
            self._is_allowed = False
            log.warning("may not use this group, so a recreated trigger will not resume", extra={"group": self.group})


def starting_offsets(by_time: Offsets, backed_up: Offsets) -> Offsets:
    """A partition that is left out is read from its oldest message, as one that the backup lacks was added later.

    The backup is never followed forwards: another install may have a trigger of the same name.
    """
    return {partition: min(at, by_time[partition]) for partition, at in backed_up.items()} or by_time
