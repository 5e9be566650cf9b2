"""Finds out when every router has moved an alias, and then makes that alias Ready.

Each router process keeps one annotation on a Lease that they share: when it last wrote it, and which of the aliases
that are moving it has. The leading router reads those. One that has not written for EXPIRY_SECONDS no longer counts.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

import msgspec

from fissile.base.aio import move_on_after
from fissile.control.status import publish
from fissile.kube.errors import AlreadyExists, ApiError, NotFound
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION_ALIAS, LEASE
from fissile.model.names import ROUTERS_LEASE, qualified
from fissile.model.resources.alias import FunctionAlias, described
from fissile.services.context import Context
from fissile.services.router.balancing.backends import Backends

log = logging.getLogger(__name__)

RENEW_SECONDS, EXPIRY_SECONDS = 10, 30
POLL_SECONDS = 0.1
MOST_REPORTED = 100  # at once. The annotations of an object may have 256 KiB in all

_PREFIX = "router.fissile.dev/"
_ANY = ("", "")


class Report(msgspec.Struct, frozen=True):
    at: float = 0
    moved: frozenset[str] = frozenset()


def mark(alias: FunctionAlias) -> str:
    """Stands for this very state of it."""
    return hashlib.sha256(f"{alias.metadata.uid} {alias.metadata.resource_version}".encode()).hexdigest()[:12]


def current(annotations: Mapping[str, str], now: float) -> dict[str, Report]:
    reports = {}
    for name, text in annotations.items():
        with suppress(msgspec.DecodeError):
            if (
                name.startswith(_PREFIX)
                and now - (report := msgspec.json.decode(text, type=Report)).at < EXPIRY_SECONDS
            ):
                reports[name] = report
    return reports


class Moves:
    def __init__(self, context: Context, backends: Backends) -> None:
        self._store, self._backends, self._is_alone = context.store, backends, not context.platform.elects_leaders
        self._lease = context.settings.namespace, ROUTERS_LEASE
        self._name = _PREFIX + hashlib.sha256(context.identity.encode()).hexdigest()[:16]
        aliases = context.informer(FUNCTION_ALIAS)
        self._moving = aliases.index(lambda alias: [_ANY] if alias.is_moving else [])
        self._to_report, self._to_confirm = asyncio.Event(), asyncio.Event()
        aliases.subscribe(lambda _old, _new: self._wake())
        backends.subscribe(lambda _function: self._wake())

    async def report(self) -> NoReturn:
        """Every process runs this, from when it has the aliases."""
        last = Report()
        try:
            while True:
                self._to_report.clear()
                report, seconds = Report(time.time(), frozenset(map(mark, self._moved()))), RENEW_SECONDS
                if not self._is_alone and (report.moved - last.moved or abs(report.at - last.at) >= RENEW_SECONDS / 2):
                    try:
                        await self._write({self._name: msgspec.json.encode(report).decode()})
                        last = report
                    except ApiError as error:
                        log.debug("cannot report the aliases", extra={"error": str(error)})
                        seconds = 1
                async with move_on_after(seconds):
                    await self._to_report.wait()
        finally:
            if last.at:
                with suppress(ApiError):
                    async with move_on_after(1):
                        await self._write({self._name: None})

    async def confirm(self) -> NoReturn:
        """The leading router runs this."""
        while True:
            self._to_confirm.clear()
            with suppress(ApiError):
                await self._confirm_moved()
            async with move_on_after(POLL_SECONDS if self._moving(_ANY) else EXPIRY_SECONDS * 10):
                await self._to_confirm.wait()

    def _wake(self) -> None:
        if self._moving(_ANY):
            self._to_report.set()
            self._to_confirm.set()

    def _moved(self) -> list[FunctionAlias]:
        """In an order that all routers share."""
        moving = sorted(self._moving(_ANY), key=lambda alias: alias.key)
        return [alias for alias in moving if self._has(alias)][:MOST_REPORTED]

    def _has(self, alias: FunctionAlias) -> bool:
        namespace, function = alias.function
        return self._backends.shares((namespace, qualified(function, alias.alias))) == alias.shares

    async def _confirm_moved(self) -> None:
        moved, others = self._moved(), {}
        if not self._is_alone:
            annotations = (await self._store.get(LEASE, *self._lease))["metadata"].get("annotations") or {}
            others = current(annotations, time.time())
            if expired := [name for name in annotations if name.startswith(_PREFIX) and name not in others]:
                await self._write(dict.fromkeys(expired))
        routers = len(others.keys() | {self._name})
        for alias in moved:
            if all(mark(alias) in report.moved for report in others.values()):
                senders = f"All {routers} router processes send" if routers > 1 else "The router sends"
                ready = condition("Ready", True, "Routed", f"{senders} its calls to {described(alias.shares)}.")
                await publish(self._store, FUNCTION_ALIAS, alias, [ready])

    async def _write(self, annotations: Mapping[str, str | None]) -> None:
        change = {"metadata": {"annotations": dict(annotations)}}
        try:
            await self._store.patch(LEASE, *self._lease, change)
        except NotFound:
            with suppress(AlreadyExists):
                await self._store.create(LEASE, LEASE.manifest(*self._lease, spec={}))
            await self._store.patch(LEASE, *self._lease, change)
