"""Fissile as a stranger installs it: in an environment of its own, which cannot see the clone."""

import sys

from tests.harness import network
from tests.harness.shell import ROOT, run

# An empty variable is unset, to Python.
APART = {"PYTHONPATH": "", "VIRTUAL_ENV": ""}
UV = (sys.executable, "-m", "uv")


def wheel_of(source, folder):
    """By way of the source distribution, which is then known to be whole too."""
    with network.outside():
        run(*UV, "build", "--out-dir", folder, source)
    return next(folder.glob("*.whl"))


def install(requirement, folder, with_pip=False):
    """Gives the environment's `bin`."""
    pinned = "--constraint", ROOT / "constraints.txt", requirement
    with network.outside():
        if with_pip:
            run(sys.executable, "-m", "venv", folder)
            run(folder / "bin/pip", "install", "--no-compile", *pinned, env=APART)
        else:
            run(*UV, "venv", "--python", sys.executable, folder)
            run(*UV, "pip", "install", "--python", folder, *pinned, env=APART)
    return folder / "bin"
