"""What a destroy must not leave, and what a service must not log."""

import re
import time

from fissile.model.names import OWNER_UID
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
    return [f"{path}/{metadata['name']}" for path, metadata in found if _is_ours(metadata)]


def _is_ours(metadata):
    """Not what a test or a user made by hand, such as a function's Secret."""
    labels, owners = metadata.get("labels", {}), metadata.get("ownerReferences", [])
    marks = [metadata["name"], labels.get("app.kubernetes.io/part-of", ""), *(owner["apiVersion"] for owner in owners)]
    return LABEL not in labels and (OWNER_UID in labels or any("fissi" in mark or "keda" in mark for mark in marks))


def denials(installed, role):
    """The log lines in which the API server refused a service something in a namespace that it has always served."""
    spaces = "|".join([installed.home, installed.tenant, installed.namespace])
    refused = re.compile(rf"cannot \w+ resource .*(in the namespace \W+({spaces})\W|at the cluster scope)")
    return list(filter(refused.search, installed.logs(role).splitlines()))
