"""A spare router pod with settings of its own, outside the install's Services."""

import copy
import json
from contextlib import contextmanager

from fissile.model import kinds
from fissile.settings.router import RouterSettings
from fissile_pulumi.manifests.meta import PART_OF
from tests.harness.api import condition
from tests.support.waiting import wait_for


@contextmanager
def spare_router(installed, name, **settings):
    """Gives the pod, once it is ready."""
    spec = copy.deepcopy(installed.pods("router")[0]["spec"]) | {"restartPolicy": "Never"}
    container = spec["containers"][0]
    container["command"] = ["fissile", "serve", "router"]
    container["resources"] = {}
    variable = next(entry for entry in container["env"] if entry["name"] == RouterSettings.variable)
    variable["value"] = json.dumps(json.loads(variable["value"]) | {"drainDelaySeconds": 0} | settings)
    api, path = installed.api, kinds.POD.path(installed.namespace, name)
    api.create(
        kinds.POD.manifest(installed.namespace, name, {"labels": PART_OF}, spec=spec)
    )  # which the policies admit
    try:
        wait_for(lambda: condition(api.get(path), "Ready") == "True", f"the pod {name}", timeout=120)
        yield api.get(path)
    finally:
        api.delete(path)
