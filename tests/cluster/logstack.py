"""What `prod` needs to have its logs on."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from fissile.images import catalog
from tests.harness import install
from tests.harness.daemons import STATE

RECIPE = b"ARG BASE\nFROM ${BASE}\nCOPY --chmod=755 influxd /usr/bin/influxd\n"
SMALL = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}


@contextmanager
def log_settings(images, prod, volume):
    """Gives the setting `logs`, and meanwhile a volume of that name."""
    install.require("influxd")
    context = {catalog.RECIPE: RECIPE, "influxd": Path(shutil.which("influxd")).read_bytes()}
    image = images.custom("influxdb", context, on_base=True)
    logs = {"enabled": True, "influxdb": {"image": image, **SMALL}, "logger": dict(SMALL), "reader": SMALL}
    if prod.cluster.is_local:  # it has no storage class, and its node is this machine
        folder = STATE / volume
        shutil.rmtree(folder, ignore_errors=True)
        (data := folder / "influxdb").mkdir(parents=True)
        data.chmod(0o777)
        spec = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(data)}}
        prod.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec})
        logs["logger"]["stateFolder"] = str(folder / "logger")
    yield logs
    prod.api.delete(f"/api/v1/persistentvolumes/{volume}")
