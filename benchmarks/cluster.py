"""A stack on the test harness's cluster. The load comes from that cluster's network, to a NodePort."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from benchmarks.installs import FISSILE, Install, Installs, scratch
from benchmarks.processes import until
from fissile.client.api import Api
from fissile.client.target import resolve
from fissile.model.schema.fields import Json
from tests.cluster import installs
from tests.cluster.installed import Installed
from tests.harness.cluster import connect


class OnCluster(Install):
    target = "cluster"

    def __init__(self, folder: Path, installed: Installed) -> None:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("FISSILE_")}
        super().__init__(folder, installed.url, [FISSILE], variables | {"FISSILE_HOME": str(folder / "no-node")})
        self.installed, self.namespace = installed, installed.home

    def processes(self, function: str) -> dict[str, list[int]]:
        # A pod is labelled after its first answer.
        until(lambda: self.installed.workers(functionName=function), f"the pod of {function}")
        routers, workers = self.installed.pods("router"), self.installed.workers(functionName=function)
        return {
            "router": [pid for pod in routers for pids in containers(pod).values() for pid in pids],
            "agent": [pid for pod in workers for pid in containers(pod).get("fetcher", [])],
            "server": [
                pid for pod in workers for name, pids in containers(pod).items() if name != "fetcher" for pid in pids
            ],
        }

    def _executor_metrics(self) -> str:
        addresses = (f"http://{pod['status']['podIP']}:8080" for pod in self.installed.pods("executor"))
        return "".join(self.installed.call("/metrics", base=address).text for address in addresses)


def containers(pod: Json) -> dict[str, list[int]]:
    """The process ids of each of a pod's containers. There are none for a pod on another machine."""
    groups = {}
    for path in Path("/proc").glob("[0-9]*/cgroup"):
        with contextlib.suppress(OSError):
            groups[int(path.parent.name)] = path.read_text()
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    ids = {status["name"]: status["containerID"].partition("://")[2] for status in statuses if "containerID" in status}
    return {name: [pid for pid, group in groups.items() if container in group] for name, container in ids.items()}


@contextlib.contextmanager
def stack(name: str) -> Iterator[Installs]:
    with connect() as cluster, scratch() as root, contextlib.ExitStack() as current:
        folders = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(prefix=name, dir=root)))
        lender = installs.Installs(cluster, cluster.images.push("platform", "python"), folders, current)
        installed = next(lender.lend(name))

        @contextlib.contextmanager
        def lend() -> Iterator[Install]:
            if name == "dev":
                # A process that an earlier part has grown would hide this part's growth.
                installed.scale("router", 0)
                installed.scale("router", 1)
                # A connect before kube-proxy's rule is back would leave a conntrack entry that refuses a later one.
                time.sleep(3)
                installed.answer("/router-healthz")
            install = OnCluster(folders.mktemp("part"), installed)
            try:
                with Api(resolve(installed.cluster.api.config["current-context"])) as install.api:
                    yield install
            finally:
                installed.clear()

        yield lend
