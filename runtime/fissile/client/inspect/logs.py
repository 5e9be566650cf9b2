"""Reads and follows workers' logs. A cluster has those of existing pods, and a node those of ended workers too."""

import heapq
import io
import math
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

import msgspec

from fissile.auth import tokens
from fissile.base.errors import UserError
from fissile.client.api import Api, read_key
from fissile.client.inspect import workers
from fissile.client.router import find_install
from fissile.client.services import Service
from fissile.client.target import FUNCTION_LOGS_PATH
from fissile.http.blocking import Unreachable
from fissile.kube.errors import ApiError, Forbidden, NotFound
from fissile.model import invoking, names
from fissile.model.conditions import timestamp
from fissile.model.kinds import FUNCTION, POD
from fissile.model.pods.safety import AGENT
from fissile.model.schema.fields import Json
from fissile.protocol import logs
from fissile.protocol.log_lines import calls
from fissile.protocol.log_lines.formats import AGENT_NOTICE, Piece, nanoseconds, split_mark, unmarked
from fissile.protocol.log_lines.joining import Joiner
from fissile.protocol.logs import MAX_ENTRIES, LogEntry, LogQuery

LOGS_SHOWN = 3
SEARCHED_LINES = 10_000  # of each worker, where there is no database
MAX_LINE_BYTES = 64 * 1024


def workers_of(api: Api, namespace: str, name: str) -> list[tuple[Json, str]]:
    """Without a deleted namesake's. A shared worker may have held one, so it comes with the Function's creation."""
    if not (found := workers.of_function(api, namespace, name)) or not (
        function := api.find(FUNCTION, namespace, name)
    ):
        return []
    since = {function["metadata"]["uid"]: "", names.SHARED: function["metadata"]["creationTimestamp"]}
    return [(pod, since[uid]) for pod in found if (uid := pod["metadata"]["labels"].get(names.FUNCTION_UID)) in since]


def path_of(pod: Json, since: str = "", **options: Any) -> str:
    """The log of the `container`, or else of the one that runs the code, from no earlier than `since`."""
    if since and options.get("sinceSeconds", math.inf) > time.time() - datetime.fromisoformat(since).timestamp():
        options = {name: value for name, value in options.items() if name != "sinceSeconds"} | {"sinceTime": since}
    container = next(one["name"] for one in pod["spec"]["containers"] if one["name"] != AGENT)
    path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
    return f"{path}/log?{urlencode({'container': container, **options})}"


def recent(
    api: Api, namespace: str, function: str, lines: int, *, timestamps: bool = False, after: int = 0
) -> dict[str, str]:
    """The last lines of each worker that has printed any, by its name, with the newest worker last.

    What was printed well before the Unix second `after`, by the target's clock, is not read.
    """
    start = timestamp(after - 2) if after else ""  # so that a traceback which began just before is seen whole
    if not api.target.is_cluster:
        path = FUNCTION_LOGS_PATH.format(namespace=quote(namespace, safe=""), name=quote(function, safe=""))
        query = {"tailLines": str(lines), "timestamps": str(timestamps).lower()} | (
            {"sinceTime": start} if start else {}
        )
        return dict(api.request("GET", path, query=query)["workers"])

    def read(pod: Json, since: str, **more: str) -> list[bytes]:
        with api.open("GET", path_of(pod, max(since, start), tailLines=lines, timestamps="true", **more)) as reply:
            content = reply.read()
        if reply.status in (401, 403):
            raise api.error_in(reply.status, content)
        # With another status it has not started, or has just gone.
        return content.removesuffix(b"\n").split(b"\n") if content and reply.status == 200 else []

    found = {}
    for pod, since in workers_of(api, namespace, function):
        content = read(pod, since)
        # After a crash, what matters is in the container before this one. Until a new one runs, both are the same.
        if any(one.get("restartCount") for one in pod.get("status", {}).get("containerStatuses", ())):
            before = read(pod, since, previous="true")
            content = content if before == content else before + content
        notices = filter(_is_notice, read(pod, since, container=AGENT))
        merged = heapq.merge(content, notices, key=lambda line: _split_time(line, 0)[0])
        if text := b"".join((line if timestamps else _split_time(line, 0)[1]) + b"\n" for line in merged):
            found[pod["metadata"]["name"]] = text.decode(errors="replace")
    return found


def excerpt(api: Api, namespace: str, function: str, lines: int) -> str:
    """For a message. Empty where the user may not read logs."""
    with suppress(Forbidden):
        newest = list(recent(api, namespace, function, lines).items())[-LOGS_SHOWN:]
        return "\n".join(f"[{worker}]\n{unmarked(text).rstrip()}" for worker, text in newest)
    return ""


def follow(
    api: Api,
    namespace: str,
    function: str,
    write: Callable[[LogEntry], None],
    earlier_lines: int,
    since_seconds: float | None = None,
    request_id: str | None = None,
) -> NoReturn:
    """Gives `write` each line, with its mark: the last `earlier_lines` of the workers there, and all of new ones."""

    def pass_on(name: str, printed: Iterable[bytes]) -> None:
        is_wanted, at = not request_id, time.time_ns()
        for stamped in printed:
            at, line = _split_time(stamped.removesuffix(b"\n"), at)
            text, marked_with = split_mark(line)
            # An indented line with no mark belongs to the one above it.
            if of_call and (marked_with or text[:1] not in b" \t"):
                is_wanted = of_call.admits(line.decode(errors="replace"))
            if is_wanted:
                lines.put(LogEntry(at, name, line.decode(errors="replace")))

    def follow_one(name: str, is_agent: bool, path: str) -> None:
        with suppress(UserError), api.open("GET", path, timeout=None) as reply:
            if reply.status == 200:
                printed = iter(lambda: reply.readline(MAX_LINE_BYTES), b"")
                pass_on(name, filter(_is_notice, printed) if is_agent else printed)
            elif reply.status == 404 and is_node:  # it has ended already
                pass_on(
                    name,
                    io.BytesIO(recent(api, namespace, function, MAX_ENTRIES, timestamps=True).get(name, "").encode()),
                )
            else:  # its container has not started
                followed.discard((name, is_agent))

    of_call = calls.CallFilter(request_id) if request_id else None
    followed: set[tuple[str, bool]] = set()  # a worker, and whether it is its agent's log
    # This thread alone writes, so that lines never mix and a closed pipe ends the command.
    lines: queue.Queue[LogEntry] = queue.Queue(1000)
    everything = {"follow": "true", "timestamps": "true"}
    options: Json = everything | {"tailLines": earlier_lines}
    if since_seconds is not None:
        options["sinceSeconds"] = max(math.ceil(since_seconds), 1)
    is_node = not api.target.is_cluster
    earlier: set[str] | None = None
    while True:
        with suppress(Unreachable):
            # A worker may come and go between two polls. A node still has its log.
            filed = set(recent(api, namespace, function, 0) if is_node else ())
            earlier = filed if earlier is None else earlier
            whole = f"log?{urlencode(everything)}"
            paths = {(name, False): f"{POD.path(namespace, name)}/{whole}" for name in filed - earlier}
            for pod, at in workers_of(api, namespace, function):
                paths[pod["metadata"]["name"], False] = path_of(pod, at, **options)
                if not is_node:
                    paths[pod["metadata"]["name"], True] = path_of(pod, at, container=AGENT, **options)
            for key in paths.keys() - followed:
                followed.add(key)
                threading.Thread(target=follow_one, args=(*key, paths[key]), daemon=True).start()
            options = everything
        next_poll = time.monotonic() + (0.25 if is_node else 1)
        with suppress(queue.Empty):
            while (left := next_poll - time.monotonic()) > 0:
                write(lines.get(timeout=left))


def query_for(function: Json, **filters: Any) -> LogQuery:
    metadata, environment = function["metadata"], function["spec"].get("environment", {}).get("name")
    return LogQuery(
        namespace=metadata["namespace"],
        function_uid=metadata["uid"],
        shared_uid=names.shared_log_uid(environment) if environment else None,
        shared_since=nanoseconds(metadata["creationTimestamp"]),
        **filters,
    )


def history(
    api: Api,
    function: str,
    query: LogQuery,
    warn: Callable[[str], None],
    dbtype: str | None = None,
    lines: int = SEARCHED_LINES,
) -> list[LogEntry]:
    """In time order and with their marks, from the log database or else from each worker's last `lines`."""
    if not query.request_id:
        return _read(api, function, query, warn, dbtype, lines)
    found = _read(api, function, msgspec.structs.replace(query, count=MAX_ENTRIES), warn, dbtype, lines)
    return calls.select(found, query.request_id)[-query.count :]


def _read(
    api: Api, function: str, query: LogQuery, warn: Callable[[str], None], dbtype: str | None, lines: int
) -> list[LogEntry]:
    if dbtype != "kubernetes":
        try:
            if (kept := from_database(api, query)) is not None:
                return kept
        except ApiError as error:
            if dbtype or error.status < 500:
                raise
            warn(f"{error} Only the pods that still exist are shown.")
        if dbtype:
            raise UserError(
                f"There is no log database that you may read on {api.target.description}.",
                "It takes a cluster with `logs.enabled`, and a deployer's permissions. "
                "Leave out --dbtype to read from the workers.",
            )
    printed = recent(api, query.namespace, function, lines, timestamps=True, after=query.since // 10**9)
    words = re.compile(calls.word_pattern(query.request_id) if query.request_id else "", re.ASCII)
    found = sorted(entry for worker, text in printed.items() for entry in _entries(worker, text))
    return [
        entry
        for entry in found
        if query.since <= entry.time <= (math.inf if query.until is None else query.until)
        and query.worker in (None, entry.worker)
        and words.search(entry.text)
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


def _entries(worker: str, log: str) -> list[LogEntry]:
    """Parses a log whose lines start with their time, and joins the lines of each traceback."""
    joiner, whole, at = Joiner(), [], 0
    for line in log.encode().removesuffix(b"\n").split(b"\n") if log else ():
        at, text = _split_time(line, at)
        whole += joiner.feed(Piece(at, "stdout", text))
    return [LogEntry(entry.time, worker, entry.data.decode(errors="replace")) for entry in whole + joiner.flush()]


def _is_notice(line: bytes) -> bool:
    return _split_time(line, 0)[1].startswith(AGENT_NOTICE)


def _split_time(line: bytes, otherwise: int) -> tuple[int, bytes]:
    stamp, _, text = line.partition(b" ")
    try:
        return nanoseconds(stamp.decode()), text
    except ValueError:  # the kubelet's own remark, or the rest of a long line
        return otherwise, line
