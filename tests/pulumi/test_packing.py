"""A Function's folder is packed by the CLI's rule."""

import base64
import io
import zipfile
from pathlib import Path

import pulumi

from fissile_pulumi import Function
from tests.client.test_packing import tree
from tests.pulumi.test_apps import declared  # noqa: F401


def test_what_the_repository_ignores_is_left_out_and_said(declared, monkeypatch):  # noqa: F811
    said = []
    monkeypatch.setattr(pulumi.log, "info", lambda message, *_, **__: said.append(message))
    tree(Path(), {".git/HEAD": "", ".gitignore": "*.pem\n", "app/main.py": "def main(): ...", "app/key.pem": "x"})
    Path("app/outside.py").symlink_to("../hi.py")
    (package,) = declared(lambda: Function("app", code="app"))["Package"].values()
    archive = base64.b64decode(package["spec"]["deployment"]["literal"])
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist() == ["main.py"]
    assert said[0].startswith("Detected Environment 'python'")
    assert said[1:] == ["Left out of app: outside.py (a link out of the project); key.pem (ignored by git)"]
