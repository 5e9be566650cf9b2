"""A function's log history in time order, from the log database or else from its existing workers."""

import time

import msgspec

from fissile.auth import tokens
from fissile.base.errors import UserError
from fissile.cli.common import logs as live
from fissile.cli.framework import output
from fissile.cli.framework.invocation import Invocation
from fissile.client.api import Api
from fissile.client.keys import read_key
from fissile.client.router import find_install
from fissile.client.services import Service
from fissile.kube.errors import ApiError, Forbidden, NotFound
from fissile.model import invoking
from fissile.protocol import logs
from fissile.protocol.logs import LogEntry, LogQuery
from fissile.services.logs.formats import Piece, nanoseconds, unmarked
from fissile.services.logs.joining import Joiner

SEARCHED_LINES = 10_000  # of each worker, where there is no database


def entries(call: Invocation, function: str, query: LogQuery, dbtype: str | None) -> list[LogEntry]:
    return [LogEntry(one.time, one.worker, unmarked(one.text)) for one in _marked(call, function, query, dbtype)]


def _marked(call: Invocation, function: str, query: LogQuery, dbtype: str | None) -> list[LogEntry]:
    if dbtype != "kubernetes":
        try:
            if (kept := from_database(call.api, query)) is not None:
                return kept
        except ApiError as error:
            if dbtype or error.status < 500:
                raise
            output.warn(f"{error} Only the pods that still exist are shown.")
        if dbtype:
            raise UserError(
                f"There is no log database that you may read on {call.api.target.description}.",
                "It takes a cluster with `logs.enabled`, and a deployer's permissions. "
                "Leave out --dbtype to read from the workers.",
            )
    recent = live.recent(call, function, SEARCHED_LINES, timestamps="true")
    found = sorted(entry for worker, text in recent.items() for entry in _joined(worker, _stamped(text.encode())))
    return [
        entry
        for entry in found
        if entry.time >= query.since and query.worker in (None, entry.worker) and (query.request_id or "") in entry.text
    ][-query.count :]


def from_database(api: Api, query: LogQuery) -> list[LogEntry] | None:
    """None where there is none, or it is not this user's to read."""
    if not api.target.is_cluster:
        return None
    install = find_install(api).namespace
    own = read_key(api, query.namespace, invoking.NAMESPACE_KEY_SECRET)
    if not (keys := own or read_key(api, install, invoking.INSTALL_KEY_SECRET)):
        return None
    body = msgspec.json.encode(query)
    headers = {logs.TOKEN_HEADER: tokens.sign(keys, logs.TOKEN_PURPOSE, body, time.time()).decode()}
    try:
        with Service(api, install, logs.SERVICE, 80).open("POST", logs.PATH, body, headers) as reply:
            content = reply.read()
    except (NotFound, Forbidden):
        return None
    if reply.status != 200:
        raise api.error_in(reply.status, content)
    return api.decoded(content, list[LogEntry])


def _stamped(content: bytes) -> list[tuple[int, bytes]]:
    lines, at = [], 0
    for line in content.removesuffix(b"\n").split(b"\n") if content else ():
        stamp, _, text = line.partition(b" ")
        try:
            at = nanoseconds(stamp.decode())
        except ValueError:  # the kubelet's own remark
            text = line
        lines.append((at, text))
    return lines


def _joined(worker: str, lines: list[tuple[int, bytes]]) -> list[LogEntry]:
    joiner = Joiner()
    whole = [entry for at, line in lines for entry in joiner.feed(Piece(at, "stdout", line))] + joiner.flush()
    return [LogEntry(entry.time, worker, entry.data.decode(errors="replace")) for entry in whole]
