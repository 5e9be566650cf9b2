"""podman, as the tests and their nodes run it."""

import subprocess


def podman(*arguments):
    return subprocess.run(["podman", *arguments], capture_output=True, text=True, check=True).stdout


def podman_variables(folder):
    """Lowers its default limits, which are above what a CI job may have."""
    configuration = folder / "containers.conf"
    configuration.write_text('[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n')
    return {"CONTAINERS_CONF": str(configuration)}
