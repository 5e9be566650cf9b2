"""Memory at rest, as PSS: a page that several processes share is divided between them."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from benchmarks.figures import Figure
from benchmarks.installs import Install, Node
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, pss_mb, until
from fissile.model import kinds, names
from fissile.model.schema.fields import Json

if TYPE_CHECKING:
    from benchmarks.cluster import OnCluster

HELLO = "def main():\n    return 'hello'\n"
STRANGERS = 300


def run(install: Install, options: Options) -> Iterator[Figure]:
    installed = cast("OnCluster", install).installed
    install.deploy("memory", HELLO)
    spares = until(lambda: len(found := installed.workers(**{names.MANAGED: "true"})) == 3 and found, "a full pool")
    yield Figure("Idle control plane", [before := control_plane_mb(install)], "MB", at_most=122)
    yield Figure("A pool's pod, with its agent", [_pod_mb(pod) for pod in spares or ()], "MB", at_most=55)

    path = kinds.POD.path(install.namespace)
    # No scheduler has this name, so they cost the cluster no containers.
    spec = {"schedulerName": "nobody", "containers": [{"name": "app", "image": "app", "args": ["x" * 10_000]}]}
    try:
        for number in range(STRANGERS):
            pod = kinds.POD.manifest(install.namespace, f"stranger-{number}", {"labels": {"bench": "x"}}, spec=spec)
            installed.api.apply(pod)
        time.sleep(2)
        growth = control_plane_mb(install) - before
    finally:
        installed.api.delete(path, labelSelector="bench")
    yield Figure(f"Growth with {STRANGERS} pods of others", [growth], "MB", at_most=1, notes="3 MB of pod specs")


def roles(install: Install, options: Options) -> Iterator[Figure]:
    install.deploy("memory", HELLO)
    is_prod = cast("OnCluster", install).installed.stack.name == "prod"
    sizes: dict[str, list[float]] = {}
    for pod in _own_pods(install):
        labels = pod["metadata"]["labels"]
        held = [name.partition("/")[2] for name in labels if name.startswith("role.fissile.dev/")]
        sizes.setdefault(", ".join(sorted(held)), []).append(_pod_mb(pod))
    for name, samples in sorted(sizes.items()):
        yield Figure(name, samples, "MB", at_most=60 if is_prod else None)


def control_plane_mb(install: Install) -> float:
    return pss_mb([install.pid]) if isinstance(install, Node) else sum(map(_pod_mb, _own_pods(install)))


def _own_pods(install: Install) -> list[Json]:
    installed = cast("OnCluster", install).installed
    pods = installed.api.items(kinds.POD.path(installed.namespace))
    running = (
        pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    )
    return [pod for pod in running if any(name.startswith("role.fissile.dev/") for name in pod["metadata"]["labels"])]


def _pod_mb(pod: Json) -> float:
    from benchmarks.cluster import containers

    if not (pids := [pid for each in containers(pod).values() for pid in each]):
        raise BenchmarkError(f"the processes of {pod['metadata']['name']} are not on this machine")
    return pss_mb(pids)
