"""docs/operate/backup.md: its own commands save a function, and bring it back after everything was deleted."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest

from fissile.model import kinds, names
from tests.harness import install
from tests.harness.shell import ROOT, run
from tests.support.waiting import wait_for

CODE = "import os\n\ndef main():\n    return os.environ['PASSWORD']\n"


def follow(heading, cluster, folder):
    section = (ROOT / "docs/operate/backup.md").read_text().split(f"\n### {heading}\n")[1]
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": str(folder / "cache"),  # an earlier cluster's cache may lack the category `fissile`
        "FISSILE_HOME": str(folder / "no-node"),
    }
    run("bash", "-euc", re.findall(r"(?s)```sh\n(.*?)```", section)[0], env=variables, cwd=folder)


@pytest.mark.long
def test_a_function_comes_back_with_its_secret_route_and_archive(dev, tmp_path):
    install.require("jq")
    with zipfile.ZipFile(tmp_path / "shop.zip", "w") as archive:
        archive.writestr("main.py", CODE)
        archive.writestr("ballast", os.urandom(300_000))  # too large for a Package to hold
    dev.fissile("secret", "create", "--name=backed-up", "--from-literal=password=restored")
    code = ("--env=python", f"--deploy={tmp_path / 'shop.zip'}", "--entrypoint=main.main")
    dev.fissile("fn", "create", "--name=shop", *code, "--url=/shop", "--env-secret=PASSWORD=backed-up:password")
    assert dev.answer("/shop") == "restored"
    (tmp_path / "live.env").write_text("PASSWORD=published\n")
    (tmp_path / "pinned.py").write_text(CODE)
    dev.fissile("deploy", tmp_path / "pinned.py", "--no-route", f"--env-file={tmp_path / 'live.env'}")
    dev.fissile("fn", "publish", "--name=pinned")
    dev.fissile("alias", "create", "--function=pinned", "--name=prod", "--version=v1")
    dev.fissile("route", "create", "--url=/pinned", "--function=pinned", "--function-alias=prod")
    dev.fissile("fn", "update", "--name=pinned", "--env-var=PASSWORD=later")
    path = kinds.FUNCTION.path(dev.home, "shop")
    before = dev.api.get(path)["metadata"]["uid"]

    follow("Save the resources and archives", dev.cluster, tmp_path)
    saved = json.loads((tmp_path / "backup/resources.json").read_text())["items"]
    assert {"Secret", "Environment", "Package", "Function", "HTTPTrigger"} <= {one["kind"] for one in saved}
    assert [one["spec"]["functionName"] for one in saved if one["kind"] == "Revision"] == ["pinned"]
    assert not any(names.is_platform_secret(one["metadata"]["name"]) for one in saved)

    dev.clear()
    dev.api.delete(secret := kinds.SECRET.path(dev.home, "backed-up"))
    for stored in dev.fissile("archive", "list").stdout.split():
        dev.fissile("archive", "delete", "--force", f"--id={stored}")
    wait_for(lambda: dev.call("/shop").status_code == 404, "the route to be deleted")

    follow("Restore the resources and archives", dev.cluster, tmp_path)
    assert dev.answer("/shop") == "restored"
    assert dev.answer("/pinned") == "published"
    assert dev.api.get(path)["metadata"]["uid"] != before
    dev.api.delete(secret)
