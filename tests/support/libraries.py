"""Puts Python libraries into a function's folder, as a build does."""

import importlib.util
import shutil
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


def vendor_fdk(folder):
    """Copies the tests' own, which needs no index."""
    for name in ("fdk", "iso8601"):
        (source,) = importlib.util.find_spec(name).submodule_search_locations
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__", "tests"))
    return folder
