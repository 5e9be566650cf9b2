"""Secrets, ConfigMaps and other kinds in a spec folder."""

import base64
import io
import zipfile
from pathlib import Path

import pytest

from fissile.model.kinds import CONFIG_MAP, PACKAGE, SECRET

DATA = """\
apiVersion: v1
kind: Secret
metadata:
  name: db
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"password": "hunter-two"}}'
data: {user: c2hvcC11c2Vy}
stringData:
  password: hunter-two
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site}
data: {port: 080, debug: yes}
"""
FILE = Path("specs/data.yaml")


@pytest.fixture(autouse=True)
def specs(fissile, space):
    fissile("spec init")
    FILE.write_text(DATA)


def secret(space):
    return {key: base64.b64decode(value).decode() for key, value in space.get(SECRET, "db")["data"].items()}


def shows_no_value(text):
    return not any(one in text for one in ("hunter", "aHVudGVy", "shop-user", "c2hvcC11c2Vy"))


def test_they_are_applied_listed_and_destroyed_and_no_value_is_shown(fissile, space):
    fissile("fn create --spec --name hi --env python --code . --secret db --configmap site")
    printed = [fissile("spec validate"), fissile("spec apply --dry-run")]
    assert space.names(SECRET) == []
    printed.append(fissile("spec apply"))
    assert (space.names(SECRET), space.names(CONFIG_MAP)) == (["db"], ["site"])
    assert secret(space) == {"user": "shop-user", "password": "hunter-two"}
    assert space.get(CONFIG_MAP, "site")["data"] == {"port": "080", "debug": "yes"}
    assert shows_no_value(str(space.get(SECRET, "db")["metadata"]))
    code = base64.b64decode(space.spec(PACKAGE, *space.names(PACKAGE))["deployment"]["literal"])
    assert str(FILE) not in zipfile.ZipFile(io.BytesIO(code)).namelist()
    assert "up to date" in fissile("spec apply").err

    FILE.write_text(DATA.replace("password: hunter-two", "password: hunter-three").replace("user: c2hvcC11c2Vy", ""))
    printed.append(fissile("spec apply --dry-run"))
    changed = [" ".join(line.split()) for line in printed[-1].out.splitlines() if line.lstrip()[0] in "+-"]
    assert sorted(changed) == ["+ password: (hidden, changed)", "- password: (hidden)", "- user: (hidden)"]
    printed += [fissile(f"spec {verb}") for verb in ("apply -v 2", "list -o json", "list -o yaml", "list")]
    assert secret(space) == {"password": "hunter-three"}
    assert [line.split()[:2] for line in printed[-1].out.splitlines()[1:3]] == [["Secret", "db"], ["ConfigMap", "site"]]
    assert shows_no_value(str(printed))
    assert "Warning" not in str(printed)

    fissile("spec destroy")
    assert space.names(SECRET) + space.names(CONFIG_MAP) == []


def test_delete_takes_only_its_own_and_leaves_what_is_used(fissile, space):
    fissile("secret create --name bystander --from-literal a=b")
    fissile("fn create --spec --name hi --env python --code hi.py --env-secret KEY=db:password")
    fissile("spec apply")
    FILE.unlink()
    assert "db stays, as Function 'hi' uses it" in fissile("spec apply --delete").err
    assert (space.names(SECRET), space.names(CONFIG_MAP)) == (["bystander", "db"], [])
    fissile("spec destroy --force")
    assert space.names(SECRET) == ["bystander"]


def test_one_that_something_else_made_is_not_overwritten(fissile, space):
    fissile("secret create --name db --from-literal user=shop-user --from-literal password=hunter-two")
    space.api.patch(SECRET, space.name, "db", {"metadata": {"annotations": {"copy": "hunter-two"}}})
    fissile("spec apply")
    fissile("spec destroy")
    FILE.write_text(DATA.replace("password: hunter-two", "password: CHANGE-ME"))
    assert "--allowconflicts" in fissile.refuses("spec apply")
    assert shows_no_value(fissile("spec apply --allowconflicts --dry-run").out)
    assert secret(space)["password"] == "hunter-two"
    fissile("spec apply --allowconflicts")
    assert secret(space)["password"] == "CHANGE-ME"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("password: hunter-two", "password: *hunter-two", "Quote text"),
        ("password: hunter-two", "password: !hunter-two", "Put it in quotes"),
        ("password: hunter-two", "password: #hunter-two", "Put it in quotes"),
        ("password: hunter-two", "password: [hunter-two]", "stringData"),
        ("user: c2hvcC11c2Vy", "user: hunter-two", "base64"),
        ("stringData:", "sops: {version: 3.9.0}\nstringData:", "encrypted"),
        ("kind: ConfigMap", "kind: Deployment", "cannot apply the kind 'Deployment'"),
        ("kind: ConfigMap\n", "", "has no kind"),
    ],
)
def test_what_cannot_be_applied_fails_before_any_write(fissile, space, old, new, message):
    FILE.write_text(DATA.replace(old, new))
    error = fissile.refuses("spec apply")
    assert error.startswith(f"Error: {FILE}:")
    assert message in error
    assert shows_no_value(error)
    assert space.names(SECRET) == []


def test_a_list_from_kubectl_is_applied(fissile, space):
    FILE.write_text(
        "kind: List\nitems:\n- {kind: ConfigMap, metadata: {name: a}}\n- {kind: Secret, metadata: {name: b}}\n"
    )
    fissile("spec apply")
    assert (space.names(CONFIG_MAP), space.names(SECRET)) == (["a"], ["b"])
    assert "up to date" in fissile("spec apply").err
