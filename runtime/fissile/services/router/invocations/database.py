"""Where a router keeps invocations: the State, and the storage service for large bodies."""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp

from fissile.base.errors import UserError, extra_hint
from fissile.http.limits import HELD_BYTES
from fissile.protocol import payloads
from fissile.protocol.peer import Peer
from fissile.services.context import Context
from fissile.settings.invocations import STATESTORE, InvocationSettings
from fissile.settings.storage import STORAGE
from fissile.state.base import Operation, State, StateUnavailable, T
from fissile.state.records import Body
from fissile.state.remote import RemoteState

log = logging.getLogger(__name__)

INLINE_BYTES = HELD_BYTES  # a body up to this size stays in its row
_STREAMING = aiohttp.ClientTimeout(None, sock_connect=3, sock_read=120)
_QUICK = aiohttp.ClientTimeout(30, sock_connect=3)


class PayloadGone(Exception):
    """Storage does not have it, and never will."""


class BodyTooLarge(Exception): ...


class Payloads:
    """Each method raises StateUnavailable if storage is down or full."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    async def put(self, invocation_id: str, blocks: AsyncIterable[bytes], limit: int) -> Body:
        """Raises BodyTooLarge, and whatever `blocks` does."""
        name, start, size = payloads.new_name(invocation_id), b"", 0
        failure: Exception | None = None

        async def counted() -> AsyncIterator[bytes]:
            nonlocal start, size, failure
            try:
                async for block in blocks:
                    start, size = start + block[: INLINE_BYTES - len(start)], size + len(block)
                    if size > limit:
                        raise BodyTooLarge
                    yield block
            except Exception as error:
                failure = error  # aiohttp would raise one of its own
                raise

        try:
            async with self._request("PUT", f"/{name}", counted(), _STREAMING):
                return Body(start, name, size)
        except StateUnavailable:
            if failure:
                raise failure from None
            raise

    @asynccontextmanager
    async def open(self, body: Body) -> AsyncIterator[AsyncIterator[bytes]]:
        """Raises PayloadGone."""
        async with self._request("GET", f"/{body.payload}", None, _STREAMING) as reply:
            yield _blocks(reply)

    async def start_of(self, body: Body, size: int) -> bytes:
        """What its row has, if the payload is gone."""
        start = b""
        with suppress(PayloadGone):
            async with self.open(body) as blocks:
                async for block in blocks:
                    if len(start := start + block) >= size:
                        break
        return (start or body.data)[:size]

    async def list(self) -> dict[str, float]:
        """When each was written, by name."""
        async with self._request("GET", "", None, _QUICK) as reply:
            return dict(await reply.json())

    async def delete(self, names: Iterable[str]) -> None:
        """It raises nothing. What is left is found by a later sweep."""
        try:
            for name in names:
                async with self._request("DELETE", f"/{name}", None, _QUICK):
                    pass
        except StateUnavailable as error:
            log.warning("cannot delete a payload", extra={"error": str(error)})

    @asynccontextmanager
    async def _request(
        self, method: str, suffix: str, body: AsyncIterable[bytes] | None, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._peer.request(method, payloads.PATH + suffix, body, timeout) as reply:
                if reply.status == 410:
                    raise PayloadGone
                if reply.status != 200:
                    raise StateUnavailable(f"the storage service responded {reply.status} {reply.reason}")
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(error) from error


async def _blocks(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    try:
        async for block in reply.content.iter_any():
            yield block
    except (aiohttp.ClientError, OSError) as error:
        raise _unreachable(error) from error


def _unreachable(error: Exception) -> StateUnavailable:
    return StateUnavailable(f"the storage service cannot be reached: {str(error) or 'no reply in time'}")


class _NoState:
    async def run(self, operation: Operation[T]) -> T:
        raise StateUnavailable("this install has turned it off")


@dataclass(frozen=True)
class Database:
    settings: InvocationSettings
    state: State
    payloads: Payloads
    is_private: bool  # no other router uses it


@asynccontextmanager
async def open_database(context: Context, settings: InvocationSettings) -> AsyncIterator[Database]:
    """It connects to nothing yet, so a router starts while the database is down."""
    platform, keys = context.platform, context.keys.of("state").install
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        state: State
        if not settings.enabled:
            state = _NoState()
        elif settings.postgres_url_file:
            try:
                from fissile.state.postgres import PostgresState
            except ModuleNotFoundError:
                raise UserError("PostgreSQL needs asyncpg.", f"{extra_hint('postgres')}.") from None
            state = await stack.enter_async_context(PostgresState(Path(settings.postgres_url_file)))
        else:
            statestore = Peer(session, partial(platform.peer_address, STATESTORE.name), keys)
            state = platform.own_state or RemoteState(statestore)
        storage = Peer(session, partial(platform.peer_address, STORAGE.name), keys)
        yield Database(settings, state, Payloads(storage), is_private=state is platform.own_state)
