"""Amazon SQS, through boto3. A topic is a queue's name or URL. A FIFO queue's groups keep their order."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fissile.services.queues.brokers.aws import aws_client
from fissile.services.queues.brokers.base import Message, ThreadedBroker, as_headers

_BATCH = 10
_POLL_SECONDS = 3
_COUNTS = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")


class Sqs(ThreadedBroker):
    async def open(self) -> None:
        self._client = await self.in_thread(aws_client, self.subscription, "sqs")
        self._urls: dict[str, str] = {}
        self._url = await self._url_of(self.subscription.get("queueURL", default=self.subscription.topic))
        await self.in_thread(self._client.get_queue_attributes, QueueUrl=self._url, AttributeNames=["QueueArn"])

    async def receive(self, most: int) -> list[Message]:
        response = await self.in_thread(
            self._client.receive_message,
            QueueUrl=self._url,
            MaxNumberOfMessages=min(most, _BATCH),
            WaitTimeSeconds=_POLL_SECONDS,
            VisibilityTimeout=self.subscription.lease_seconds,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["MessageGroupId", "ApproximateReceiveCount"],
        )
        return [self._message(each) for each in response.get("Messages", ())]

    def _message(self, raw: dict[str, Any]) -> Message:
        attributes = raw.get("MessageAttributes", {})
        values = {name: value.get("StringValue", value.get("BinaryValue")) for name, value in attributes.items()}
        group = raw.get("Attributes", {}).get("MessageGroupId") if self._url.endswith(".fifo") else None
        body, key = raw["Body"].encode(), group and group.encode()
        calls = int(raw.get("Attributes", {}).get("ApproximateReceiveCount", 1)) - 1
        return Message(body, raw["ReceiptHandle"], as_headers(values), key, group, id=raw["MessageId"], calls=calls)

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        await self._in_batches(self._client.delete_message_batch, messages)

    async def extend(self, messages: Sequence[Message]) -> None:
        seconds = self.subscription.lease_seconds
        await self._in_batches(self._client.change_message_visibility_batch, messages, VisibilityTimeout=seconds)

    async def release(self, messages: Sequence[Message]) -> None:
        await self._in_batches(self._client.change_message_visibility_batch, messages, VisibilityTimeout=0)

    async def backlog(self) -> int:
        found = await self.in_thread(self._client.get_queue_attributes, QueueUrl=self._url, AttributeNames=_COUNTS)
        return sum(int(found["Attributes"][name]) for name in _COUNTS)

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        url, ordering = await self._url_of(topic), {}
        if url.endswith(".fifo"):
            ordering = {"MessageGroupId": (key or b"fissile").decode(), "MessageDeduplicationId": uuid.uuid4().hex}
        await self.in_thread(self._client.send_message, QueueUrl=url, MessageBody=body.decode(), **ordering)

    async def _in_batches(self, action: Callable[..., object], messages: Sequence[Message], **fields: int) -> None:
        """An entry that fails only makes its message come again."""
        entries = [{"Id": str(at), "ReceiptHandle": each.receipt, **fields} for at, each in enumerate(messages)]
        for start in range(0, len(entries), _BATCH):
            await self.in_thread(action, QueueUrl=self._url, Entries=entries[start : start + _BATCH])

    async def _url_of(self, queue: str) -> str:
        if "://" not in queue and queue not in self._urls:
            self._urls[queue] = (await self.in_thread(self._client.get_queue_url, QueueName=queue))["QueueUrl"]
        return self._urls.get(queue, queue)
