"""The `logreader` role: serves log queries, each for one namespace.

InfluxDB's permissions cover whole databases, so tenants ask this service and never hold its credentials.
"""

import asyncio
import logging
import os
import time
from typing import NoReturn

import msgspec
from aiohttp import web

from fissile.auth import tokens
from fissile.auth.keys import Keys, PurposeKeys
from fissile.base.retries import backoff
from fissile.base.tasks import forever
from fissile.http.web import listening
from fissile.protocol import logs
from fissile.services.context import Context
from fissile.services.logs import influx
from fissile.settings.logs import WRITER_PASSWORD, LogDatabase, LogReaderSettings

log = logging.getLogger(__name__)

QUERIES_AT_ONCE = 4
CHECK_SECONDS = 30


def application(role_keys: Keys, database: influx.Influx) -> web.Application:
    keys, slots = role_keys.of("invoke"), asyncio.Semaphore(QUERIES_AT_ONCE)

    async def handle_query(request: web.Request) -> web.Response:
        body = await request.read()
        try:
            query = msgspec.json.decode(body, type=logs.LogQuery)
        except (msgspec.DecodeError, UnicodeError) as error:
            return _error_response(400, f"The query is not valid: {error}.")
        if not _is_authorized(keys, query.namespace, body, request.headers.get(logs.TOKEN_HEADER, "")):
            return _error_response(
                403, "The signed token has expired, or is not for this namespace. Check this machine's clock."
            )
        try:
            async with slots:
                rows = [row for each in influx.queries(query) for row in await database.rows(*each)]
        except influx.InfluxError as error:
            return _error_response(413 if error.status == 413 else 502, f"Cannot read from InfluxDB: {error}.")
        entries = sorted(logs.LogEntry(at, pod, text or "") for at, pod, text in rows)[-query.count :]
        return web.Response(body=msgspec.json.encode(entries), content_type="application/json")

    app = web.Application(client_max_size=4096)
    app.router.add_post(logs.PATH, handle_query)
    return app


async def run(context: Context, settings: LogReaderSettings, where: LogDatabase) -> NoReturn:
    async with (
        influx.connected(where) as database,
        listening(application(context.keys, database), context.bind, settings.port),
    ):
        if settings.retention_days:
            await _keep_set_up(context, database, settings.retention_days)
        context.ready(logs.SERVICE)
        await forever()


async def _keep_set_up(context: Context, database: influx.Influx, retention_days: int) -> NoReturn:
    """A server that has lost its volume is set up again."""
    failures = 0
    while True:
        try:
            await database.set_up(retention_days, os.environ.get(WRITER_PASSWORD, ""))
            failures = 0
            context.ready(logs.SERVICE)
            while await database.rows("SHOW RETENTION POLICIES"):
                await asyncio.sleep(CHECK_SECONDS)
        except influx.InfluxError as error:
            if failures % 30 == 0:
                log.warning("cannot set InfluxDB up", extra={"error": str(error)})
        failures += 1
        await asyncio.sleep(backoff(failures, longest=2))


def _is_authorized(invoke: PurposeKeys, namespace: str, body: bytes, token: str) -> bool:
    allowed = *invoke.accepted(namespace), invoke.install
    return token.isascii() and any(
        tokens.valid_until(keys, logs.TOKEN_PURPOSE, body, token.encode()) > time.time() for keys in allowed
    )


def _error_response(status: int, message: str) -> web.Response:
    return web.json_response({"kind": "Status", "message": message}, status=status)
