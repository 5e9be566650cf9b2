"""Finds workers: pods on a cluster, and processes in the same shape on the embedded node."""

from collections.abc import Mapping

from fissile.client.api import Api
from fissile.model import names
from fissile.model.kinds import POD
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Json


def find(api: Api, namespace: str, labels: Mapping[str, str]) -> list[Json]:
    """Oldest first."""
    pods = api.list(POD, namespace, labels)
    return sorted(pods, key=lambda pod: (pod["metadata"].get("creationTimestamp", ""), pod["metadata"]["name"]))


def of_function(api: Api, namespace: str, name: str) -> list[Json]:
    own = find(api, namespace, {names.FUNCTION_NAME: names.label_value(name), names.FUNCTION_NAMESPACE: namespace})
    stem = names.revision_stem(name)
    return own or [pod for pod in find(api, namespace, {names.FUNCTION_UID: names.SHARED}) if stem in held_by(pod)]


def of_versions(api: Api, namespace: str, name: str, versions: list[FunctionVersion]) -> list[Json]:
    """With no versions, all of the function's."""
    labels = {names.version_label(one.metadata.name) for one in versions}
    revisions = {one.worker_revision for one in versions}
    return [
        pod
        for pod in of_function(api, namespace, name)
        if not versions
        or pod["metadata"]["labels"].get(names.FUNCTION_VERSION) in labels
        or revisions & revisions_of(pod)
    ]


def held_by(pod: Json) -> set[str]:
    """The `names.revision_stem` of each function that it has loaded."""
    return set(map(names.stem_of, revisions_of(pod)))


def revisions_of(pod: Json) -> set[str]:
    return set(pod["metadata"].get("annotations", {}).get(names.HELD_REVISIONS, "").split(",")) - {""}


def state_of(pod: Json) -> str:
    """As kubectl's column STATUS has it."""
    status = pod.get("status", {})
    stuck = (one["state"].get("waiting", {}).get("reason") for one in status.get("containerStatuses", []))
    if pod["metadata"].get("deletionTimestamp"):
        return "Terminating"
    return str(next(filter(None, stuck), status.get("phase", "")))
