"""A made-up role, added with two new files and one line, runs on a node and is declared by Pulumi."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fissile
import fissile_sdk
from fissile.model.kinds import CONFIG_MAP
from tests.pulumi.declared import ROOT
from tests.support.waiting import wait_for

PROGRAM = """
import json
from tests.pulumi.declared import of_config

options = {"options": {"label": "old"}}
images = {"overrides": {"platform": "platform:test"}}  # its tag is made from files that the copy lacks
split = of_config(layout="split", images=images, reaper=options | {"replicas": 2})
compact = of_config(images=images, reaper=options)
kinds = "Deployment ServiceAccount Role ClusterRole RoleBinding Service NetworkPolicy PodDisruptionBudget Secret"
ours = {one["kind"] + " " + one["metadata"].get("namespace", ""): one
        for one in split.all(*kinds.split()) if "reaper" in one["metadata"]["name"]}
print(json.dumps([ours, compact.pod("router"), compact.one("ClusterRole", "fission-router")]))
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Those of a process that imports a copy of the package, to which the role was added."""
    package = tmp_path_factory.mktemp("source") / "fissile"
    shutil.copytree(Path(fissile.__file__).parent, package)
    shutil.copytree(Path(fissile_sdk.__file__).parent, package.with_name("fissile_sdk"))
    for folder in ("settings", "services"):
        shutil.copy(Path(__file__).with_name("reaper") / f"{folder}.py.txt", package / folder / "reaper.py")
    registry, start = package / "settings/registry.py", "_DECLARATIONS = (\n"
    registry.write_text(registry.read_text().replace(start, start + '    "fissile.settings.reaper:REAPER",\n'))
    return {"PYTHONPATH": str(package.parent)}


def test_a_node_runs_it_with_its_settings(start_node, variables):
    api = start_node(variables=variables | {"FISSILE_REAPER_SETTINGS": '{"label": "old"}'}).api
    for label in ("expired", "old"):
        api.create(CONFIG_MAP, CONFIG_MAP.manifest("default", label, {"labels": {label: "true"}}))
    wait_for(lambda: api.find(CONFIG_MAP, "default", "old") is None, "the reaper")
    assert api.find(CONFIG_MAP, "default", "expired")


def test_pulumi_declares_it_in_both_layouts(variables):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, env=os.environ | variables)
    ours, router, routers_role = json.loads(printed.splitlines()[-1])
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "delete"]}
    setting = {"name": "FISSILE_REAPER_SETTINGS", "value": '{"label":"old"}'}

    pod = ours["Deployment fission"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["command"] == ["fissile", "serve", "reaper"]
    assert setting in pod["containers"][0]["env"]
    assert pod["serviceAccountName"] == ours["ServiceAccount fission"]["metadata"]["name"]
    assert ours["ClusterRole "]["rules"] == [rule]
    assert ours["RoleBinding default"]["roleRef"]["name"] == ours["ClusterRole "]["metadata"]["name"]
    assert ["fissile-reaper"] in [one.get("resourceNames") for one in ours["Role fission"]["rules"]]
    assert list(ours["Secret fission"]["data"]) == ["invoke"]
    assert ours["Service fission"]["spec"]["ports"][0]["targetPort"] == 8899
    assert ours["NetworkPolicy fission"]["spec"]["ingress"][0]["ports"][0]["port"] == 8899
    assert "PodDisruptionBudget fission" in ours

    assert "reaper" in router["spec"]["containers"][0]["command"]
    assert setting in router["spec"]["containers"][0]["env"]
    assert rule in routers_role["rules"]
