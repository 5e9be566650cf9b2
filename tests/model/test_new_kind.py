"""The contributing page's new kind and its role, added to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import fissile
from fissile.testing.node import Node
from tests.harness.shell import ROOT

PAGE = (ROOT / "docs/internals/contributing.md").read_text()
FILES = dict(re.findall(r"`([\w/]+\.py)`:\n\n```python\n(.*?)```", PAGE, re.S))
LINES = dict(re.findall(r"(?m)^\| `([\w/]+\.py)`.*\| `(.*)` \|$", PAGE))
# The text that each of those lines goes before.
PLACES = {
    "model/kinds.py": "# isort: on",
    "cli/groups.py": '"secret":',
    "settings/registry.py": '"fissile.settings.fn:',
}

_DERIVED = """
import json
from fissile.model import kinds
from fissile.model.crds import crds
from fissile.services.webhook import review, service
from fissile_pulumi.manifests import tenancy
from fissile_pulumi.parts.webhook import configurations

def reviewed(**spec):
    raw = kinds.GREETING.manifest("team", "hi", spec={"function": "hello", **spec})
    return review.validate(kinds.GREETING, review.Request(uid="1", name="hi", object=raw))["response"]

print(json.dumps({
    "crd": crds()[-1],
    "hook": next(configurations("fission", None))["webhooks"][-1],
    "served": [route.canonical for route in service._app().router.resources()],
    "viewer": tenancy.VIEWER_RULES,
    "deployer": tenancy.DEPLOYER_RULES,
    "refused": reviewed(secret="fission-internal-auth"),
    "warned": reviewed(txt="Hi"),
    "unknown": kinds.GREETING.parse({"metadata": {}, "spec": {"function": "hello", "txt": "Hi"}}).unknown_fields,
}))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    package = tmp_path_factory.mktemp("source") / "fissile"
    shutil.copytree(Path(fissile.__file__).parent, package)
    assert len(FILES) == 4 and LINES.keys() == PLACES.keys()
    for file, text in FILES.items():
        (package / file).write_text(text)
    for file, before in PLACES.items():
        (package / file).write_text((package / file).read_text().replace(before, f"{LINES[file]}\n{before}"))
    return str(package.parent)


@pytest.fixture(scope="module")
def derived(source):
    return json.loads(
        subprocess.check_output([sys.executable, "-c", _DERIVED], env=os.environ | {"PYTHONPATH": source})
    )


def test_it_gets_a_crd(derived):
    (version,) = derived["crd"]["spec"]["versions"]
    assert derived["crd"]["metadata"]["name"] == "greetings.fissile.dev"
    assert [column["name"] for column in version["additionalPrinterColumns"]] == ["Text", "Ready", "Reason", "Age"]
    text = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["text"]
    assert text["x-kubernetes-validations"] == [{"rule": "self != ''", "message": "cannot be empty"}]


def test_the_webhook_validates_it_and_warns_of_unknown_fields(derived):
    (rule,) = derived["hook"]["rules"]
    assert (rule["apiGroups"], rule["resources"]) == (["fissile.dev"], ["greetings"])
    assert derived["hook"]["clientConfig"]["service"]["path"] in derived["served"]
    assert not derived["refused"]["allowed"] and "spec.secret" in derived["refused"]["status"]["message"]
    assert derived["warned"]["allowed"] and derived["warned"]["warnings"][0].startswith("spec.txt: ")
    assert derived["unknown"] == ["spec.txt"]


@pytest.mark.parametrize(
    ("role", "verb", "resources"),
    [
        ("viewer", "list", ["revisions", "apikeys", "greetings"]),
        ("viewer", "create", []),
        ("deployer", "create", ["apikeys", "greetings"]),
    ],
)
def test_users_may_write_it_and_still_only_read_revisions(derived, role, verb, resources):
    rules = (rule for rule in derived[role] if rule["apiGroups"] == ["fissile.dev"] and verb in rule["verbs"])
    assert [resource for rule in rules for resource in rule["resources"]] == resources


def test_a_node_stores_it_and_the_cli_and_spec_folders_handle_it(source, tmp_path, monkeypatch):
    def run(*words, status=0):
        command = [sys.executable, "-m", "fissile.cli", *words]
        done = subprocess.run(command, cwd=tmp_path, env=node.variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def declare(**spec):
        raw = {"apiVersion": "fissile.dev/v1", "kind": "Greeting", "metadata": {"name": "hi"}, "spec": spec}
        (tmp_path / "specs/a-greeting.yaml").write_text(yaml.safe_dump(raw))

    monkeypatch.setenv("PYTHONPATH", source)
    (tmp_path / "hello.py").write_text("def main():\n    return 'hello'\n")
    with Node(tmp_path / "home") as node:
        run("spec", "init")
        declare(function="hello", text="")
        assert "spec.text: cannot be empty" in run("spec", "validate", status=1)
        declare(function="hello", text="Howdy", txt="Hi")
        assert "the specs have no Function 'hello'" in run("spec", "validate", status=1)

        run("fn", "create", "--spec", "--name", "hello", "--env", "python", "--code", "hello.py")
        applied = run("spec", "apply")
        assert "spec.txt: is kept, but is not a known field" in applied
        assert applied.index("Function default/hello created") < applied.index("Greeting default/hi created")
        run("greeting", "wait", "--name", "hi", "--for", "condition=Ready")
        assert run("greeting", "list").split()[:7] == ["NAME", "TEXT", "READY", "NAMESPACE", "hi", "Howdy", "True"]
        assert "Greeting" in run("spec", "list")
        assert "Howdy" in (tmp_path / run("support", "dump", "--nozip").strip() / "greetings.yaml").read_text()

        destroyed = run("spec", "destroy")
        assert destroyed.index("Greeting default/hi deleted") < destroyed.index("Function default/hello deleted")
