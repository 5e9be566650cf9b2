"""What a function's workers have printed. A cluster has it for the pods that exist, a node for ended workers too."""

import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
from urllib.parse import quote, urlencode

from fissile.cli import pods
from fissile.cli.invocation import Invocation
from fissile.client.api import Forbidden
from fissile.client.target import FUNCTION_LOGS_PATH
from fissile.client.transport import Unreachable
from fissile.logs.formats import split_mark, unmarked
from fissile.model.errors import UserError
from fissile.model.kinds import POD
from fissile.model.podsafety import AGENT
from fissile.model.resources.fields import Json

LOGS_SHOWN = 3
MAX_LINE_BYTES = 64 * 1024


def path_of(pod: Json, **options: object) -> str:
    """The log of the container that runs the code."""
    container = next(one["name"] for one in pod["spec"]["containers"] if one["name"] != AGENT)
    path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
    return f"{path}/log?{urlencode({'container': container, **options})}"


def recent(call: Invocation, function: str, lines: int, **options: str) -> dict[str, str]:
    """The last lines of each worker that has printed any, by its name, with the newest worker last."""
    if not call.api.target.is_cluster:
        path = FUNCTION_LOGS_PATH.format(namespace=quote(call.namespace, safe=""), name=quote(function, safe=""))
        return dict(call.api.request("GET", path, query={"tailLines": str(lines), **options})["workers"])
    found = {}
    for pod in pods.of_function(call, function):
        with call.api.open("GET", path_of(pod, tailLines=lines, **options)) as reply:
            content = reply.read()
        if reply.status in (401, 403):
            raise call.api.refusal(reply.status, content)
        if reply.status == 200 and content:  # otherwise it has not started, or has just gone
            found[pod["metadata"]["name"]] = content.decode(errors="replace")
    return found


def excerpt(call: Invocation, function: str, lines: int) -> str:
    """For a message. Empty where the user may not read logs."""
    with suppress(Forbidden):
        newest = list(recent(call, function, lines).items())[-LOGS_SHOWN:]
        return "\n".join(f"[{worker}]\n{unmarked(text).rstrip()}" for worker, text in newest)
    return ""


def follow(
    call: Invocation,
    function: str,
    write: Callable[[str, str], None],
    earlier_lines: int,
    since_seconds: float | None = None,
    request_id: str | None = None,
) -> NoReturn:
    """Gives `write` each worker's name and line: from the last `earlier_lines` of those there, and all of new ones."""

    def follow_one(pod: Json, options: Json) -> None:
        name = pod["metadata"]["name"]
        with suppress(UserError), call.api.open("GET", path_of(pod, **options), timeout=None) as reply:
            if reply.status != 200:  # its container has not started
                followed.discard(name)
                return
            is_wanted = not request_id
            for line in iter(lambda: reply.readline(MAX_LINE_BYTES), b""):
                text, marked_with = split_mark(line.removesuffix(b"\n"))
                # An indented line with no mark belongs to the one above it.
                if request_id and (marked_with or text[:1] not in b" \t"):
                    is_wanted = request_id.encode() in line
                if is_wanted:
                    lines.put((name, text.decode(errors="replace")))

    followed: set[str] = set()
    # This thread alone writes, so that lines never mix and a closed pipe ends the command.
    lines: queue.Queue[tuple[str, str]] = queue.Queue(1000)
    options: Json = {"follow": "true", "tailLines": earlier_lines}
    if since_seconds is not None:
        options["sinceSeconds"] = max(math.ceil(since_seconds), 1)
    while True:
        with suppress(Unreachable):
            for pod in pods.of_function(call, function):
                if pod["metadata"]["name"] not in followed:
                    followed.add(pod["metadata"]["name"])
                    threading.Thread(target=follow_one, args=(pod, options), daemon=True).start()
            options = {"follow": "true"}
        next_look = time.monotonic() + (1 if call.api.target.is_cluster else 0.25)
        with suppress(queue.Empty):
            while (left := next_look - time.monotonic()) > 0:
                write(*lines.get(timeout=left))
