"""Python's package managers, for tests that make projects with them."""

import os
import subprocess
import sys

import uv

from fissile.environments.python.building.tools import PACKAGES
from tests.harness import network


def run(folder, tool, *arguments, **variables):
    """uv, Poetry or Pipenv. `tool` may be a requirement, for another release than the builder's."""
    name = tool.partition("==")[0]
    command = (
        [] if name == "uv" else ["tool", "run", "-q", f"--from={tool if '==' in tool else PACKAGES[name][0]}", name]
    )
    own = {"UV_PYTHON": sys.executable, "UV_SYSTEM_CERTS": "1", "POETRY_VIRTUALENVS_CREATE": "false"}
    own |= {"PIPENV_IGNORE_VIRTUALENVS": "1", "WORKON_HOME": str(folder.parent / "virtualenvs")}
    with network.outside():
        done = subprocess.run(
            [uv.find_uv_bin(), *command, *map(str, arguments)],
            cwd=folder,
            env={key: value for key, value in os.environ.items() if key != "PIP_FIND_LINKS"} | own | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
