"""Google Pub/Sub, through Google's client. Messages with one ordering key keep their order."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import grpc
from google.api_core.exceptions import DeadlineExceeded
from google.oauth2.service_account import Credentials
from google.pubsub_v1 import PublisherClient, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from fissile.services.queues.brokers.base import Message, ThreadedBroker, as_headers
from fissile.services.queues.subscription import InvalidSpec, Subscription

_PULL_SECONDS = 10
_ONCE = {"retry": None, "timeout": 20}
_BATCH = 1000


class PubSub(ThreadedBroker):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._channels = ExitStack()
        self._path = subscription.google_path("subscriptions", subscription.google_subscription)

    async def open(self) -> None:
        channel = self._channels.enter_context(await self.in_thread(_channel, self.subscription))
        self._subscriber = SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))
        self._publisher = PublisherClient(transport=PublisherGrpcTransport(channel=channel))

    async def receive(self, most: int) -> list[Message]:
        try:
            response = await self.in_thread(
                self._subscriber.pull, subscription=self._path, max_messages=most, retry=None, timeout=_PULL_SECONDS
            )
        except DeadlineExceeded:
            return []
        messages = [_message(each) for each in response.received_messages]
        # Until this, they have the subscription's own deadline, which may be shorter than our lease.
        await self.extend(messages)
        return messages

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        await self._in_batches(self._subscriber.acknowledge, messages)

    async def extend(self, messages: Sequence[Message]) -> None:
        seconds = self.subscription.lease_seconds
        await self._in_batches(self._subscriber.modify_ack_deadline, messages, ack_deadline_seconds=seconds)

    async def release(self, messages: Sequence[Message]) -> None:
        await self._in_batches(self._subscriber.modify_ack_deadline, messages, ack_deadline_seconds=0)

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        message = {"data": body, "attributes": attributes_of(headers), "ordering_key": (key or b"").decode()}
        path = self.subscription.google_path("topics", topic)
        await self.in_thread(self._publisher.publish, topic=path, messages=[message], **_ONCE)

    async def close(self) -> None:
        self._channels.close()
        await super().close()

    async def _in_batches(self, action: Any, messages: Sequence[Message], **fields: int) -> None:
        for start in range(0, len(messages), _BATCH):
            receipts = [message.receipt for message in messages[start : start + _BATCH]]
            await self.in_thread(action, subscription=self._path, ack_ids=receipts, **fields, **_ONCE)


def attributes_of(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that Pub/Sub takes. For one that is not, it would refuse the whole message."""
    fitting = [
        (name, value)
        for name, value in headers.items()
        if not name.lower().startswith("goog") and len(name.encode()) <= 256 and len(value.encode()) <= 1024
    ]
    return dict(fitting[-100:])


def _message(received: Any) -> Message:
    sent, key = received.message, received.message.ordering_key or None
    return Message(
        sent.data, received.ack_id, as_headers(sent.attributes), key and key.encode(), key, id=sent.message_id
    )


def _channel(subscription: Subscription) -> Any:
    options = [("grpc.max_receive_message_length", -1)]
    if emulator := subscription.get("emulatorHost"):
        return grpc.insecure_channel(emulator, options)
    credentials = None
    if text := subscription.get("credentials", "googleApplicationCredentials"):
        # No other kind of credentials file: some of them name a program to run, or a file to send.
        try:
            credentials = Credentials.from_service_account_info(json.loads(text))
        except (ValueError, AttributeError, TypeError):
            raise InvalidSpec("googleApplicationCredentials must hold a service account's key") from None
    return SubscriberGrpcTransport.create_channel(credentials=credentials, options=options)
