"""Workers as the API lists them: pods on a cluster, and processes in the same shape on the embedded node."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NoReturn
from urllib.parse import urlencode

from fissile.cli import output
from fissile.cli.invocation import Invocation
from fissile.client.api import Forbidden
from fissile.client.transport import Unreachable
from fissile.model import names
from fissile.model.errors import UserError
from fissile.model.kinds import POD
from fissile.model.resources.fields import Json

AGENT_CONTAINER = "fetcher"
LOGS_SHOWN = 3
MAX_LOG_BYTES = 64 * 1024


def find(call: Invocation, labels: Mapping[str, str]) -> list[Json]:
    """Oldest first."""
    pods = call.api.list(POD, call.namespace, labels)
    return sorted(pods, key=lambda pod: (pod["metadata"].get("creationTimestamp", ""), pod["metadata"]["name"]))


def of_function(call: Invocation, name: str) -> list[Json]:
    return find(call, {names.FUNCTION_NAME: names.label_value(name), names.FUNCTION_NAMESPACE: call.namespace})


def log_path(pod: Json, **options: object) -> str:
    """Of the container that runs the code."""
    container = next(one["name"] for one in pod["spec"]["containers"] if one["name"] != AGENT_CONTAINER)
    path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
    return f"{path}/log?{urlencode({'container': container, **options})}"


def recent_output(call: Invocation, function: str, lines: int) -> str:
    """The end of each of the newest workers' logs. Empty where the user may not read them."""
    parts = []
    with suppress(Forbidden):
        for pod in of_function(call, function)[-LOGS_SHOWN:]:
            with call.api.open("GET", log_path(pod, tailLines=lines)) as reply:
                text = reply.read(MAX_LOG_BYTES).decode(errors="replace").rstrip()
            if reply.status == 200 and text:
                parts.append(f"[{pod['metadata']['name']}]\n{text}")
    return "\n".join(parts)


def follow_output(call: Invocation, function: str, write: Callable[[str], None], earlier_lines: int) -> NoReturn:
    """Of the workers that there are, from their last `earlier_lines`, and of each new one from its start."""

    def follow(pod: Json, options: Json) -> None:
        with suppress(UserError), call.api.open("GET", log_path(pod, **options), timeout=None) as reply:
            if reply.status != 200:  # its container has not started
                followed.discard(pod["metadata"]["name"])
                return
            for line in iter(lambda: reply.readline(MAX_LOG_BYTES), b""):
                write(line.decode(errors="replace").rstrip("\n"))

    followed: set[str] = set()
    options: Json = {"follow": "true", "tailLines": earlier_lines}
    while True:
        with suppress(Unreachable):
            for pod in of_function(call, function):
                if pod["metadata"]["name"] not in followed:
                    followed.add(pod["metadata"]["name"])
                    threading.Thread(target=follow, args=(pod, options), daemon=True).start()
            options = {"follow": "true"}
        time.sleep(1 if call.api.target.is_cluster else 0.25)


def show(pods: list[Json]) -> None:
    output.table(("NAME", "NAMESPACE", "READY", "STATUS", "IP", "EXECUTORTYPE", "MANAGED"), map(_row, pods))


def summary(pod: Json) -> str:
    name, _, ready, state, *_ = _row(pod)
    return f"{name}  {state}{'' if ready else ', not ready'}  {pod.get('status', {}).get('message', '')}".rstrip()


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)


def _row(pod: Json) -> list[object]:
    metadata, status = pod["metadata"], pod.get("status", {})
    stuck = (one["state"].get("waiting", {}).get("reason") for one in status.get("containerStatuses", []))
    state = "Terminating" if metadata.get("deletionTimestamp") else next(filter(None, stuck), status.get("phase", ""))
    labels = [metadata.get("labels", {}).get(label, "") for label in (names.EXECUTOR_TYPE, names.MANAGED)]
    return [metadata["name"], metadata["namespace"], is_ready(pod), state, status.get("podIP", ""), *labels]
