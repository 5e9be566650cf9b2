"""Installs Python libraries from the index into a function's folder, as a build does."""

import subprocess
import sys

import uv

from tests.harness import network

DJANGO = "django==5.2.20"


def install(folder, *requirements):
    command = [uv.find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder]
    with network.outside():
        subprocess.run([*command, *requirements], check=True, timeout=300)
    return folder
