"""Lists workers: pods on a cluster, and processes in the same shape on the embedded node."""

from collections.abc import Mapping

from fissile.cli.framework import output
from fissile.cli.framework.command import Invocation
from fissile.client.pods import is_ready
from fissile.model import names
from fissile.model.kinds import POD
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Json


def find(call: Invocation, labels: Mapping[str, str]) -> list[Json]:
    """Oldest first."""
    pods = call.api.list(POD, call.namespace, labels)
    return sorted(pods, key=lambda pod: (pod["metadata"].get("creationTimestamp", ""), pod["metadata"]["name"]))


def of_function(call: Invocation, name: str) -> list[Json]:
    own = find(call, {names.FUNCTION_NAME: names.label_value(name), names.FUNCTION_NAMESPACE: call.namespace})
    stem = names.revision_stem(name)
    return own or [pod for pod in find(call, {names.FUNCTION_UID: names.SHARED}) if stem in _held_by(pod)]


def of_versions(call: Invocation, name: str, versions: list[FunctionVersion]) -> list[Json]:
    """With no versions, all of the function's."""
    labels = {names.version_label(one.metadata.name) for one in versions}
    revisions = {one.worker_revision for one in versions}
    return [
        pod
        for pod in of_function(call, name)
        if not versions
        or pod["metadata"]["labels"].get(names.FUNCTION_VERSION) in labels
        or revisions & _revisions(pod)
    ]


def _held_by(pod: Json) -> set[str]:
    return set(map(names.stem_of, _revisions(pod)))


def _revisions(pod: Json) -> set[str]:
    return set(pod["metadata"].get("annotations", {}).get(names.HELD_REVISIONS, "").split(","))


def show(pods: list[Json]) -> None:
    output.table(("NAME", "NAMESPACE", "READY", "STATUS", "IP", "EXECUTORTYPE", "MANAGED"), map(_row, pods))


def summary(pod: Json) -> str:
    name, _, ready, state, *_ = _row(pod)
    return f"{name}  {state}{'' if ready else ', not ready'}  {pod.get('status', {}).get('message', '')}".rstrip()


def _row(pod: Json) -> list[object]:
    metadata, status = pod["metadata"], pod.get("status", {})
    stuck = (one["state"].get("waiting", {}).get("reason") for one in status.get("containerStatuses", []))
    state = "Terminating" if metadata.get("deletionTimestamp") else next(filter(None, stuck), status.get("phase", ""))
    labels = [metadata.get("labels", {}).get(label, "") for label in (names.EXECUTOR_TYPE, names.MANAGED)]
    return [metadata["name"], metadata["namespace"], is_ready(pod), state, status.get("podIP", ""), *labels]
