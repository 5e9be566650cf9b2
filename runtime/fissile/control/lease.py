"""Leader election with a Kubernetes Lease.

No clock is compared with another: a standby takes over once it has itself seen the lease unchanged for its
whole duration, and a leader that could not renew steps down well before that.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from fissile.base.tasks import Job, running
from fissile.kube.errors import ApiError, NotFound
from fissile.model.kinds import LEASE
from fissile.model.schema.fields import Json
from fissile.store.base import Store

log = logging.getLogger(__name__)


class Lease:
    def __init__(self, store: Store, namespace: str, name: str, identity: str, seconds: float = 15) -> None:
        self._store = store
        self._key = namespace, name
        self._identity = identity
        self._seconds = seconds
        self._observed: Json = {}
        self._observed_at = 0.0

    @property
    def holder(self) -> str:
        """The leader's identity as last seen, or "" if there is none."""
        return str(self._observed.get("spec", {}).get("holderIdentity") or "")

    async def lead(self, work: Callable[[], Job]) -> NoReturn:
        """Runs a fresh `work()` for each term as leader, and cancels it when the term ends."""
        loop = asyncio.get_running_loop()
        retry_period = self._seconds / 7
        try:
            while True:
                if not await self._try_acquire_or_renew(retry_period * 2):
                    await asyncio.sleep(retry_period / 2)
                    continue
                log.info("leading", extra={"lease": self._key[1]})
                async with running({self._key[1]: work()}):
                    deadline = loop.time() + retry_period * 4
                    while self.holder == self._identity and loop.time() + retry_period < deadline:
                        await asyncio.sleep(retry_period)
                        attempted = loop.time()
                        if await self._try_acquire_or_renew(deadline - attempted):
                            deadline = attempted + retry_period * 5
                log.warning("no longer leading", extra={"lease": self._key[1]})
        finally:
            await self._release()

    async def _try_acquire_or_renew(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                try:
                    self._observe(await self._store.get(LEASE, *self._key))
                except NotFound:
                    # Deleting the lease does not stop its holder.
                    if self._held_by_another():
                        return False
                    self._observe(await self._store.create(LEASE, LEASE.manifest(*self._key, spec=self._spec())))
                    return True
                if self._held_by_another():
                    return False
                self._observe(await self._store.replace(LEASE, self._observed | {"spec": self._spec()}))
                return True
        except (ApiError, TimeoutError) as error:
            log.debug("lease not held", extra={"lease": self._key[1], "error": str(error)})
            return False

    def _held_by_another(self) -> bool:
        # The holder counts on its own duration, which during an upgrade may be longer than ours.
        seconds = max(self._seconds, self._observed.get("spec", {}).get("leaseDurationSeconds") or 0)
        expired = asyncio.get_running_loop().time() - self._observed_at > seconds
        return self.holder not in ("", self._identity) and not expired

    async def _release(self) -> None:
        """Lets a standby take over at once."""
        if self.holder == self._identity:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(2):
                    live = await self._store.get(LEASE, *self._key)
                    if live.get("spec", {}).get("holderIdentity") == self._identity:
                        self._observe(await self._store.replace(LEASE, live | {"spec": {}}))

    def _observe(self, live: Json) -> None:
        if live["metadata"]["resourceVersion"] != self._observed.get("metadata", {}).get("resourceVersion"):
            self._observed, self._observed_at = live, asyncio.get_running_loop().time()

    def _spec(self) -> Json:
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._seconds),
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
