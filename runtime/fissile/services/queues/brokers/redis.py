"""A Redis list, through redis-py.

A list has no acknowledgements, so one script moves each item into a hash and notes in a sorted set when its lease
ends, by the server's clock. Whichever consumer looks next puts expired items back at the head of the list.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fissile.services.queues.brokers.base import (
    CONNECT_SECONDS,
    WAIT_SECONDS,
    Broker,
    Message,
    client_pair,
    tls_context,
)
from fissile.services.queues.subscription import Subscription

_PRELUDE = """
local list, taken, leases, now = KEYS[1], KEYS[2], KEYS[3], tonumber(redis.call('TIME')[1])
local function put_back(id, push)
  local body = redis.call('HGET', taken, id)
  if body then redis.call(push, list, body) end
  redis.call('HDEL', taken, id)
  redis.call('ZREM', leases, id)
end
"""
_TAKE = """
for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', '(' .. now, 'LIMIT', 0, 1000)) do
  put_back(id, 'LPUSH')
end
local bodies = redis.call('LRANGE', list, 0, ARGV[2] - 1)
for at, body in ipairs(bodies) do
  redis.call('HSET', taken, ARGV[3] .. at, body)
  redis.call('ZADD', leases, now + ARGV[1], ARGV[3] .. at)
end
redis.call('LTRIM', list, #bodies, -1)
return bodies
"""
_ACKNOWLEDGE = "redis.call('HDEL', taken, unpack(ARGV)) redis.call('ZREM', leases, unpack(ARGV))"
_EXTEND = "for at = 2, #ARGV do redis.call('ZADD', leases, 'XX', now + ARGV[1], ARGV[at]) end"
_COUNT = "return redis.call('LLEN', list) + redis.call('HLEN', taken)"
_RELEASE = "for _, id in ipairs(ARGV) do put_back(id, 'RPUSH') end"


class RedisList(Broker):
    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._clients = AsyncExitStack()
        self._keys = subscription.topic, subscription.redis_taken_key, f"{subscription.topic}:fissile:leases"

    async def open(self) -> None:
        subscription, get = self.subscription, self.subscription.get
        host, port = subscription.redis_address
        is_secure = tls_context(subscription) is not None  # the client takes no context, but that checks the parameters
        self._client: Any = Redis(
            host=host,
            port=port,
            db=subscription.redis_database,
            username=get("username") or None,
            password=get("password") or None,
            ssl=is_secure,
            ssl_ca_data=get("ca") or None,
            ssl_certfile=self._clients.enter_context(client_pair(subscription)),
            ssl_password=get("keyPassword") or None,
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=30,
            # The client would repeat a script whose reply was lost, and a second take would overwrite the first.
            retry=Retry(NoBackoff(), 0),
            max_connections=subscription.concurrency * 2 + 5,
        )
        self._clients.push_async_callback(self._client.aclose)
        await self._client.llen(subscription.topic)

    async def receive(self, most: int) -> list[Message]:
        batch, topic = f"{uuid.uuid4().hex}:", self.subscription.topic
        bodies = await self._run(_TAKE, self.subscription.lease_seconds, most, batch)
        if not bodies:
            # Waits for an item, and leaves it where it is.
            await self._client.blmove(topic, topic, WAIT_SECONDS, "LEFT", "LEFT")
        return [Message(body, f"{batch}{at}") for at, body in enumerate(bodies, 1)]

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        await self._run(_ACKNOWLEDGE, *(message.receipt for message in messages))

    async def extend(self, messages: Sequence[Message]) -> None:
        await self._run(_EXTEND, self.subscription.lease_seconds, *(message.receipt for message in messages))

    async def release(self, messages: Sequence[Message]) -> None:
        await self._run(_RELEASE, *(message.receipt for message in messages))

    async def backlog(self) -> int:
        return int(await self._run(_COUNT))

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        await self._client.rpush(topic, body)

    async def close(self) -> None:
        await self._clients.aclose()

    async def _run(self, script: str, *arguments: object) -> Any:
        return await self._client.eval(_PRELUDE + script, len(self._keys), *self._keys, *arguments)
