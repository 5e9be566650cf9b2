"""What functions cost while nobody calls them."""

import re
import time
from collections.abc import Iterator

from benchmarks import cold, memory
from benchmarks.figures import Figure
from benchmarks.installs import ENVIRONMENT, Install
from benchmarks.parts import Options
from benchmarks.processes import until
from fissile.client import manifests
from fissile.model import kinds, names
from fissile.model.resources.revision import SEQUENCE_ANNOTATION, revision_of
from fissile.model.schema.fields import Json

FUNCTIONS = 1000
CALLS = 5
QUIET_SECONDS = 10
_WRITTEN = "functions|packages|environments|httptriggers|revisions|deployments|services|secrets|configmaps"


def run(install: Install, options: Options) -> Iterator[Figure]:
    assert install.api
    install.create(cold.objects(install, "probe"))
    install.wait_for("/probe")
    alone = Figure("1 function", [cold.cold_start_ms(install, "probe", 2.5) for _ in range(CALLS)], "ms")
    yield alone
    before = memory.control_plane_mb(install)

    _add_idle_functions(install)
    # The spread of one function's cold starts is about a fifth.
    times = [cold.cold_start_ms(install, "probe", 2.5) for _ in range(CALLS)]
    yield Figure(f"With {FUNCTIONS:,} idle", times, "ms", alone, at_most=1.2)
    yield Figure("Memory for each", [(memory.control_plane_mb(install) - before) * 1000 / FUNCTIONS], "kB")

    time.sleep(3)  # The last worker is reaped.
    writes = _writes(install)
    time.sleep(QUIET_SECONDS)
    yield Figure(f"API writes in {QUIET_SECONDS} s", [_writes(install) - writes], "", at_most=0)
    install.wait_for(f"/idle-{FUNCTIONS - 1}")


def _add_idle_functions(install: Install) -> None:
    """As they stand after a trial, which would take a worker for each. Their one Package comes last."""
    api, namespace = install.api, install.namespace
    assert api
    package, _ = install.function("idle", cold.SOURCE)
    parts = api.read(kinds.ENVIRONMENT, namespace, ENVIRONMENT), kinds.PACKAGE.parse(package)
    spec = manifests.function(namespace, ENVIRONMENT, "idle")
    for name in (f"idle-{number}" for number in range(FUNCTIONS)):
        raw = kinds.FUNCTION.manifest(namespace, name, {"finalizers": [names.FINALIZER]}, spec=spec)
        function = kinds.FUNCTION.parse(api.create(kinds.FUNCTION, raw))
        revision = revision_of(function, *parts)
        metadata: Json = {
            "ownerReferences": [kinds.FUNCTION.owner_reference(function.metadata)],
            "annotations": {SEQUENCE_ANNOTATION: "1"},
        }
        api.create(kinds.REVISION, kinds.REVISION.manifest(namespace, revision.name, metadata, spec=revision))
        status = dict.fromkeys(("servingRevision", "loadedRevision"), revision.name)
        api.patch(kinds.FUNCTION, namespace, name, {"status": status}, status=True)
        install.create([install.route(name, name)])
    install.create([package])

    def are_loaded() -> bool:
        found = (kinds.FUNCTION.parse(raw).status.condition("Loaded") for raw in api.list(kinds.FUNCTION, namespace))
        return all(each and each.status == "True" for each in found)

    until(are_loaded, "the functions to settle", pause=2)


def _writes(install: Install) -> int:
    """A count that rises with each write. Kubernetes' own counts those that change nothing too."""
    assert install.api
    if install.target == "embedded":
        return int(install.api.request("GET", kinds.ENVIRONMENT.path(install.namespace))["metadata"]["resourceVersion"])
    with install.api.open("GET", "/metrics", None, {}) as reply:
        rows = re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", reply.read().decode(), re.MULTILINE)
    written = re.compile(rf'\bresource="({_WRITTEN})".*verb="(POST|PUT|PATCH|APPLY|DELETE)"')
    return sum(int(float(count)) for labels, count in rows if written.search(labels))
