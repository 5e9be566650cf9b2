"""What a stack needs to have its logs on here."""

import shutil
from pathlib import Path

from fissile.images import catalog
from tests.harness import install

RECIPE = b"ARG BASE\nFROM ${BASE}\nCOPY --chmod=755 influxd /usr/bin/influxd\n"
SMALL = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}


def log_settings(cluster):
    """The setting `logs`."""
    install.require("influxd")
    context = {catalog.RECIPE: RECIPE, "influxd": Path(shutil.which("influxd")).read_bytes()}
    image = cluster.images.custom("influxdb", context, on_base=True)
    return {"enabled": True, "influxdb": {"image": image, **SMALL}, "logger": dict(SMALL), "reader": SMALL}
