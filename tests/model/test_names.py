import re

import pytest

from fissile.model import names
from fissile.model.builtins import builtin_for
from fissile.model.schema.fields import LABEL_PATTERN, Metadata

UID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.mark.parametrize(
    ("image", "builtin"),
    [
        ("builtin:python", "python"),
        ("builtin:go-builder", "go-builder"),
        ("builtin:cobol", None),
        ("ghcr.io/fission/python-env", "python"),
        ("ghcr.io/fission/python-fastapi-env:latest", "python"),
        ("fission/node-env:1.32", "node"),
        ("ghcr.io/fission/node-env-22@sha256:00", "node"),
        ("ghcr.io/fission/go-builder-1.23", "go-builder"),
        ("binary-env", "bash"),
        ("fission/jvm-env", None),
        ("example.test/team/python-env", None),
        ("python:3.12", None),
    ],
)
def test_which_images_stand_for_a_builtin(image, builtin):
    assert builtin_for(image, stock=True) == builtin
    assert builtin_for(image, stock=False) == (builtin if image.startswith("builtin:") else None)


def test_a_deployment_has_fissions_name():
    function = Metadata(name="hello", namespace="default", uid=UID)
    assert names.deployment_name("newdeploy", function) == "newdeploy-hello-default-a165-70867728950e"


@pytest.mark.parametrize("name", ["a", "a.b", "n" * 17, "n" * 30, "n" * 253])
@pytest.mark.parametrize("namespace", ["a", "s" * 17, "s" * 63])
def test_derived_names_are_labels(name, namespace):
    owner = Metadata(name=name, namespace=namespace, uid=UID)
    for derived in (names.deployment_name("container", owner), names.pool_name(owner, "0" * 16)):
        assert re.match(LABEL_PATTERN, derived)
        assert len(derived) <= 63
