"""A `Function` runs on the Python that its project declares, from the images that the install has."""

import json

import pytest

from fissile.images import catalog, lock, tags
from fissile_pulumi import Environment, Function, Platform, mock_run
from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.declared import of_program
from tests.support.environments import write

PIN = lock.Pin({"linux/amd64": "sha256:a"})


@pytest.fixture
def project(tmp_path, monkeypatch):
    unnamed = mock_run._Outputs.new_resource

    def auto_named(self, args):
        id_, outputs = unnamed(self, args)
        outputs.get("metadata", {}).setdefault("name", args.name)
        return id_, outputs

    monkeypatch.setattr(mock_run._Outputs, "new_resource", auto_named)
    monkeypatch.setenv(lock.VARIABLE, str(tmp_path / lock.FILE))
    return lambda version: write(tmp_path / version, {"main.py": "def main(): ...", ".python-version": version})


def image_of(declared, function):
    specs = {one["metadata"]["name"]: one["spec"] for one in declared.all("Function", "Environment")}
    return specs[specs[function]["environment"]["name"]]["runtime"]["image"]


def test_only_a_project_that_needs_another_version_leaves_the_default(project):
    declared = of_program(lambda: [Function(f"on{one}", code=project(f"3.{one}")) for one in (12, 13)])
    assert [image_of(declared, name) for name in ("on12", "on13")] == ["builtin:python-3.12", "builtin:python"]


@pytest.mark.long
def test_the_stacks_own_install_has_the_versions_that_were_pushed(project):
    def program():
        Platform("fissile")
        Function("a", code=project("3.12"))

    with pytest.raises(SettingsError, match=r"the cluster has 3\.13.*--only python-3\.12,python-3\.12-builder"):
        of_program(program)
    lock.record(tags.LOCAL_REPOSITORY, dict.fromkeys(("python-3.12", "python-3.12-builder"), PIN))
    declared = of_program(program)
    assert image_of(declared, "a") == "builtin:python-3.12"
    listed = declared.one("ConfigMap", "fissile-install")["data"]["pythons"]
    assert json.loads(listed) == {"python": "3.13", "python-3.12": "3.12"}
    assert tags.reference(tags.LOCAL_REPOSITORY, "python-3.12-builder") in json.dumps(
        declared.all("Deployment", "ConfigMap")
    )


def test_a_declared_environment_is_checked_by_a_build(project):
    declared = of_program(lambda: Function("a", code=project("3.12"), environment=Environment("python")))
    assert "source" in declared.all("Package")[0]["spec"]


@pytest.mark.parametrize("name", ["python-3.10", "python-3.10-builder"])
def test_a_variant_is_built_on_its_own_version(name):
    assert catalog.python_version(catalog.default_base(name)) == "3.10"
    assert b"grep -F ' 3.10.'" in catalog.context(name)[catalog.RECIPE]
