"""What a destroy must not leave."""

import time

from tests.harness.reset import COLLECTIONS, LABEL
from tests.support.waiting import wait_for


def destroy_and_check(installed):
    started = time.monotonic()
    installed.stack.destroy()
    assert time.monotonic() - started < 120

    def gone():
        assert leftovers(installed.api) == []
        return True

    wait_for(gone, "the cluster to be empty", timeout=60)


def leftovers(api):
    found = ((path, item["metadata"]) for path in COLLECTIONS for item in api.items(path))
    return [f"{path}/{metadata['name']}" for path, metadata in found if _is_ours(path, metadata)]


def _is_ours(path, metadata):
    labels = metadata.get("labels", {})
    if "/namespaces/default/" in path:
        return metadata["name"] not in ("default", "kubernetes", "kube-root-ca.crt")
    marks = f"{metadata['name']} {labels.get('app.kubernetes.io/part-of')}"
    return LABEL not in labels and any(word in marks for word in ("fissi", "keda"))
