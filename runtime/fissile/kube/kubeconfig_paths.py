"""Where the user's kubeconfigs are. A command that reads none asks this, and is spared importing the reader."""

import os
from pathlib import Path


def default_paths() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def files_in(paths: str) -> list[Path]:
    # Path.expanduser raises for a user who does not exist, as in the slip `~.kube/config`.
    listed = (Path(os.path.expanduser(path)).absolute() for path in paths.split(os.pathsep) if path)  # noqa: PTH111
    return [path for path in listed if path.is_file()]
