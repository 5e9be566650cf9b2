"""Log entries in InfluxDB 1: their points, in the shape that Fission's CLI queries, our own queries, and a client."""

import base64
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from fissile.base.errors import StatusError
from fissile.protocol.log_lines.calls import word_pattern
from fissile.protocol.log_lines.formats import Piece
from fissile.protocol.logs import LogQuery
from fissile.settings.logs import PASSWORD, USERNAME, WRITER, LogDatabase

MAX_RESPONSE_BYTES = 32 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=5)
_UID, _NAMESPACE = "kubernetes_labels_functionUid", "kubernetes_namespace_name"


class Source(msgspec.Struct, frozen=True):
    """Each field is a Kubernetes name or label value, and so needs no escaping."""

    namespace: str  # the pod's own, which no label can change
    pod: str
    container_id: str
    function_name: str
    function_uid: str


def point(source: Source, entry: Piece) -> bytes:
    """Its tags and time identify it, so one that is written twice is kept once. Times never tie, so `_seq` is 0."""
    text = entry.data.decode(errors="replace").replace("\\", "\\\\").replace('"', '\\"')
    return (
        f"log,_seq=0,{_UID}={source.function_uid},{_NAMESPACE}={source.namespace},pod={source.pod} "
        f'kubernetes_docker_id="{source.container_id}",kubernetes_labels_functionName="{source.function_name}",'
        f'kubernetes_pod_name="{source.pod}",stream="{entry.stream}",log="{text}" {entry.time}\n'
    ).encode()


def queries(query: LogQuery) -> list[tuple[str, dict[str, object]]]:
    """Statements and their parameters. Shared workers' lines need their own, as a time cannot be within an OR."""
    shared = [_statement(query, query.shared_uid, max(query.since, query.shared_since))] if query.shared_uid else []
    return [_statement(query, query.function_uid, query.since), *shared]


def _statement(query: LogQuery, uid: str, since: int) -> tuple[str, dict[str, object]]:
    """A pattern cannot be a parameter, so a request's ID is escaped in it."""
    terms = [f'"{_NAMESPACE}" = $namespace', f'"{_UID}" = $uid', f"time >= {since}"]
    if query.until is not None:
        terms.append(f"time <= {query.until}")
    if query.worker:
        terms.append('"pod" = $pod')
    if query.request_id:
        terms.append(f'"log" =~ /{word_pattern(query.request_id)}/')
    statement = f'SELECT "pod", "log" FROM "log" WHERE {" AND ".join(terms)} ORDER BY time DESC LIMIT {query.count}'
    return statement, {"namespace": query.namespace, "pod": query.worker or "", "uid": uid}


class InfluxError(StatusError):
    """`status` is 0 where no response came."""


class Influx:
    def __init__(self, session: aiohttp.ClientSession, database: LogDatabase, username: str, password: str) -> None:
        self._session, self._database, self._username, self._password = session, database, username, password
        credentials = base64.b64encode(f"{username}:{password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {credentials}"} if username else {}

    async def write(self, points: bytes) -> None:
        await self._post("write", points)

    async def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[list[Any]]:
        form = {"q": statement, "epoch": "ns", "params": msgspec.json.encode(parameters or {}).decode()}
        try:
            (result,) = msgspec.json.decode(await self._post("query", form))["results"]
        except (msgspec.DecodeError, LookupError, TypeError, ValueError):
            raise InfluxError(200, "its response is not InfluxDB's") from None
        if "error" in result:
            raise InfluxError(200, result["error"])
        return [row for series in result.get("series", []) for row in series.get("values", [])]

    async def set_up(self, retention_days: int, writer_password: str) -> None:
        """Makes this user the administrator of a new server, and the rest as it should be. It may be repeated."""
        name, keep = f'"{self._database.name}"', f"DURATION {retention_days}d SHARD DURATION 1d"
        for statement in (
            f'CREATE USER "{self._username}" WITH PASSWORD {_quoted(self._password)} WITH ALL PRIVILEGES',
            f"CREATE DATABASE {name}",
            f'ALTER RETENTION POLICY "autogen" ON {name} {keep}',
            f'CREATE USER "{WRITER}" WITH PASSWORD {_quoted(writer_password)}',
            f'GRANT WRITE ON {name} TO "{WRITER}"',
        ):
            await self.rows(statement)

    async def _post(self, path: str, data: bytes | Mapping[str, str]) -> bytes:
        url, content = f"{self._database.url.rstrip('/')}/{path}", bytearray()
        try:
            async with self._session.post(
                url, params={"db": self._database.name}, data=data, headers=self._headers, allow_redirects=False
            ) as reply:
                async for block in reply.content.iter_any():
                    content += block
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise InfluxError(413, f"the response is over {MAX_RESPONSE_BYTES >> 20} MiB; ask for less")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InfluxError(0, str(error) or "no response came in time") from None
        if reply.status >= 300:
            raise InfluxError(reply.status, content[:200].decode(errors="replace").strip())
        return bytes(content)


@asynccontextmanager
async def connected(database: LogDatabase) -> AsyncIterator[Influx]:
    """With the credentials in this process's variables."""
    async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
        yield Influx(session, database, os.environ.get(USERNAME, ""), os.environ.get(PASSWORD, ""))


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
