"""Prints workers."""

from fissile.cli.framework import output
from fissile.client.inspect.workers import state_of
from fissile.client.pods import is_ready
from fissile.model import names
from fissile.model.schema.fields import Json


def show(pods: list[Json]) -> None:
    output.table(("NAME", "NAMESPACE", "READY", "STATUS", "IP", "EXECUTORTYPE", "MANAGED"), map(_row, pods))


def summary(pod: Json) -> str:
    name, _, ready, state, *_ = _row(pod)
    return f"{name}  {state}{'' if ready else ', not ready'}  {pod.get('status', {}).get('message', '')}".rstrip()


def _row(pod: Json) -> list[object]:
    metadata, address = pod["metadata"], pod.get("status", {}).get("podIP", "")
    labels = [metadata.get("labels", {}).get(label, "") for label in (names.EXECUTOR_TYPE, names.MANAGED)]
    return [metadata["name"], metadata["namespace"], is_ready(pod), state_of(pod), address, *labels]
