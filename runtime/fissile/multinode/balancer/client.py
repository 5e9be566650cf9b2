"""A load balancer's client for one runner address: its health, its status, and the connections to its workers.

- A runner is up from its first authenticated status until a watch fails or is SILENT_SECONDS late.
- When a call's connection breaks, the runner's others may be about to. No call is sent into them for a moment.
- The calls that it holds when it falls silent get ABORT_SECONDS to end, in case it was only slow. None is sent again.
"""

import asyncio
import logging
import secrets
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import aiohttp
import msgspec

from fissile.auth import encryption
from fissile.auth.certificates import Identity
from fissile.auth.keys import Keyring
from fissile.auth.tokens import control_header
from fissile.base.aio import Signal
from fissile.base.tasks import run_together
from fissile.http.heads import AGENT_HEADER
from fissile.http.multiplex.pool import AgentPool
from fissile.http.proxy.calls import Call, Outcome, Refusal
from fissile.http.sockets import host_port
from fissile.multinode import protocol
from fissile.multinode.protocol import Message, RunnerStatus
from fissile.protocol.worker_client import AGENT_IDLE_SECONDS, SILENT_AGENT_SECONDS, AuthHeaderCache

log = logging.getLogger(__name__)

SILENT_SECONDS = 3.0
ABORT_SECONDS = 5.0
RETRY_SECONDS = 0.5
SUSPECT_SECONDS = 0.1
SEND_SECONDS = 10
QUERY_SECONDS = 5
WATCH_PAUSE_SECONDS = 0.002  # lets a burst of changes make one status


class _Unusable(Exception):
    """What responded is not a runner that we can use. The message says why."""


@dataclass(frozen=True)
class RunnerClientConfig:
    """What the clients of all runners share."""

    session: aiohttp.ClientSession
    keys: Keyring
    tls: ssl.SSLContext | None  # with none, runners' certificates are derived from the secret
    leads: Callable[[], bool]

    def tls_for(self, name: str) -> tuple[ssl.SSLContext, str]:
        """What to trust, and what that runner's certificate must say."""
        return (self.tls, name) if self.tls else self._derived

    @cached_property
    def _derived(self) -> tuple[ssl.SSLContext, str]:
        identity = Identity.of_nodes(self.keys)
        return identity.client_context(), identity.name


class RunnerClient:
    def __init__(
        self, name: str, host: str, port: int, config: RunnerClientConfig, on_change: Callable[[], None]
    ) -> None:
        """`name` is what its certificate must say, and `host` is one of that name's addresses."""
        self.address = host_port(host, port)
        self.status: RunnerStatus | None = None
        self._tls, self._where, self._config, self._on_change = config.tls_for(name), (host, port), config, on_change
        self.suspect_until = 0.0
        self._epoch = secrets.token_hex(4)
        self._pool = self._new_pool()
        self._abort_timers: list[asyncio.TimerHandle] = []
        self._outbox: dict[str, Message] = {}
        self._queued = Signal()
        self._last_error = ""

    def send(self, topic: str, message: Message) -> None:
        """In order. It replaces one on the same topic that has not yet been sent."""
        self._outbox[topic] = message
        self._queued.notify()

    async def ask(self, query: bytes) -> bytes | None:
        with suppress(aiohttp.ClientError, TimeoutError, _Unusable):
            async with asyncio.timeout(QUERY_SECONDS):
                return await self._post(protocol.QUERY, query)
        return None

    def address_of(self, worker: str) -> str:
        """It changes when the runner has been down, so that no router keeps a link to the old connections."""
        return f"runner:{self._epoch}/{worker}"

    def link(self, worker: str) -> "WorkerOnRunner":
        return WorkerOnRunner(worker, self, self._config.keys, self._pool)

    async def run(self) -> NoReturn:
        try:
            await run_together({"watch": self._watch(), "send": self._send_batches()})
        finally:
            self._drop()

    async def _watch(self) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(SILENT_SECONDS):
                    status = await self._poll_status()
            except (aiohttp.ClientError, TimeoutError, _Unusable) as error:
                self._on_failure(error)
            else:
                self._cancel_aborts()
                if not status.leaving:
                    self._on_status(status)
                    await asyncio.sleep(WATCH_PAUSE_SECONDS)
                    continue
                self._log_error("it is stopping")
                self._drop()
            await asyncio.sleep(RETRY_SECONDS)

    def _on_status(self, status: RunnerStatus) -> None:
        if self.status and self.status.runner != status.runner:
            self._drop()
        known, self.status, self._last_error = self.status, status, ""
        self.suspect_until = 0  # it was only a worker that died
        if known is None:
            log.info("runner joined", extra={"runner": self.address, "memory": status.capacity_bytes})
        if known is None or known.version != status.version:
            self._on_change()

    def _on_failure(self, error: Exception) -> None:
        if isinstance(getattr(error, "os_error", None), ConnectionRefusedError):
            # Its machine is there, and ends the connections of a runner that died. One that drains needs them.
            self._cancel_aborts()
        elif self.status:
            self._abort_timers.append(asyncio.get_running_loop().call_later(ABORT_SECONDS, self._pool.fail_all))
        self._log_error(_describe(error, has_ca_file=self._config.tls is not None))
        self._drop()

    def _log_error(self, error: str) -> None:
        if error != self._last_error:
            self._last_error = error
            log.warning("runner is down", extra={"runner": self.address, "why": error})

    def _drop(self) -> None:
        if self.status:
            self.status = None
            self._outbox.clear()
            self._pool.close()
            self._pool, self._epoch = self._new_pool(), secrets.token_hex(4)
            self._on_change()

    def _cancel_aborts(self) -> None:
        while self._abort_timers:
            self._abort_timers.pop().cancel()

    def _new_pool(self) -> AgentPool:
        return AgentPool(self._where, reuse_seconds=AGENT_IDLE_SECONDS / 2, on_release=self._on_release, tls=self._tls)

    def _on_release(self, outcome: Outcome | None) -> None:
        if outcome == "died":
            self.suspect_until = time.monotonic() + SUSPECT_SECONDS

    async def _poll_status(self) -> RunnerStatus:
        known = self.status or RunnerStatus(runner="")
        watch = protocol.Watch(
            nonce=secrets.token_hex(16), runner=known.runner, version=known.version, leads=self._config.leads()
        )
        reply = await self._post(protocol.WATCH, msgspec.json.encode(watch))
        try:
            return msgspec.json.decode(reply, type=RunnerStatus)
        except msgspec.DecodeError as error:
            raise _Unusable(f"its status cannot be read ({error}); run one version of Fissile on all nodes") from None

    async def _send_batches(self) -> NoReturn:
        while True:
            await self._queued.wait_for(lambda: self._outbox)
            batch, left = [], protocol.MAX_MESSAGE_BYTES // 8
            while self._outbox and left > 0:
                batch.append(msgspec.Raw(msgspec.json.encode(self._outbox.pop(next(iter(self._outbox))))))
                left -= len(batch[-1])
            if self.status:
                body = msgspec.json.encode({"runner": self.status.runner, "messages": batch})
                try:
                    async with asyncio.timeout(SEND_SECONDS):
                        await self._post(protocol.COMMANDS, body)
                except (aiohttp.ClientError, TimeoutError, _Unusable) as error:
                    level = logging.WARNING if isinstance(error, _Unusable) else logging.DEBUG
                    log.log(level, "cannot send to a runner", extra={"runner": self.address, "error": str(error)})

    async def _post(self, path: str, content: bytes) -> bytes:
        config, path = self._config, encryption.PREFIX.decode() + path
        body, reply_key = encryption.encrypt(config.keys, protocol.ADDRESSEE, path.encode(), content)
        header = control_header(config.keys, protocol.ADDRESSEE, path.encode(), body, time.time())
        async with config.session.post(
            f"https://{self.address}{path}",
            data=body,
            headers={AGENT_HEADER.decode(): header.decode()},
            ssl=self._tls[0],
            server_hostname=self._tls[1],
            allow_redirects=False,
        ) as response:
            reply = bytearray()
            async for block in response.content.iter_any():
                reply += block
                if len(reply) > protocol.MAX_MESSAGE_BYTES:
                    raise _Unusable(f"it answered with more than {protocol.MAX_MESSAGE_BYTES} bytes")
            if response.status == 401:
                raise _Unusable("it refuses us; give both nodes the same FISSILE_NODE_SECRET, and set their clocks")
            if response.status == 404:
                raise _Unusable(
                    "it takes no encrypted requests; if it is a runner, upgrade it before the load balancers"
                )
            if response.status >= 300:
                raise _Unusable(f"it answered {response.status} {reply[:200].decode(errors='replace').strip()}")
        try:
            return reply_key.decrypt(bytes(reply))
        except encryption.DecryptionError:
            raise _Unusable("the server there cannot prove that it is a runner with our secret") from None


class WorkerOnRunner:
    """A WorkerLink. All the workers of a runner share its connections."""

    def __init__(self, worker: str, runner: RunnerClient, keys: Keyring, pool: AgentPool) -> None:
        self._runner, self._pool = runner, pool
        self._auth_headers = AuthHeaderCache(worker, keys, names_worker=True)

    def send(self, call: Call) -> Refusal | None:
        if (until := self._runner.suspect_until) and time.monotonic() < until:
            return "busy"
        self._pool.send(call, self._auth_headers.header(call.revision), call.timeout + SILENT_AGENT_SECONDS)
        return None

    def disconnect(self) -> None:
        """The connections are the runner's."""


def _describe(error: Exception, *, has_ca_file: bool) -> str:
    if isinstance(error, TimeoutError):
        return f"it did not answer within {SILENT_SECONDS:g} s"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        if not has_ca_file:
            return (
                "give both nodes the same FISSILE_NODE_SECRET; if it has a certificate, set FN_NODE_CERT_AUTHORITY here"
            )
        fix = "check FN_NODE_CERT_AUTHORITY and its FN_NODE_CERT"
        return f"its certificate is not trusted ({error.certificate_error}); {fix}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak TLS; if it is a runner, upgrade it before the load balancers"
    return str(error)
