"""A router's client for an executor in another process."""

import time

import aiohttp
import msgspec

from fissile.auth import signatures
from fissile.auth.keys import Keys
from fissile.protocol.capacity import HOLD_SECONDS, CapacityUnavailable, Demand, EndpointSet

DEMAND_PATH = "/v1/demand"


class RemoteCapacity:
    """A Capacity over HTTP. Any replica behind `url` names the leader, which is then asked directly until it fails."""

    def __init__(self, session: aiohttp.ClientSession, url: str, keys: Keys) -> None:
        self._session = session
        self._service = self._leader = url + DEMAND_PATH
        self._keys = keys.of("demand").install

    async def report(self, demand: Demand) -> EndpointSet:
        body = msgspec.json.encode(demand)
        headers = signatures.sign(self._keys, "POST", DEMAND_PATH, signatures.body_hash(body), time.time())
        timeout = aiohttp.ClientTimeout(total=HOLD_SECONDS + 4, sock_connect=1)
        try:
            async with self._session.post(self._leader, data=body, headers=headers, timeout=timeout) as reply:
                reply.raise_for_status()
                self._leader = str(reply.url)
                return msgspec.json.decode(await reply.read(), type=EndpointSet)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            self._leader = self._service
            raise CapacityUnavailable(str(error) or type(error).__name__) from error
