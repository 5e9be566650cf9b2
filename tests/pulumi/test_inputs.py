"""A Function's arguments for whole sources, mount paths and streaming. tests/cluster/test_later.py has them run."""

import pulumi
import pytest

from fissile_pulumi import Function
from fissile_pulumi.settings.parse import SettingsError
from tests.pulumi.test_apps import declared  # noqa: F401


def test_they_reach_the_spec_with_names_that_come_later(declared):  # noqa: F811
    def program():
        later = pulumi.Output.from_input("made")
        Function(
            "hi",
            code="hi.py",
            env_from=[{"secret": later, "prefix": "DB_"}, {"configmap": "app", "optional": True}],
            secrets=["plain", "tls"],
            secret_mounts={"tls": "tls", "app/db": later},
            configmap_mounts={"app": "app"},
            streaming={"protocol": "sse", "idle": "2m", "max": 600},
        )
        Function("web", image="web", streaming=True)

    found = declared(program)["Function"]
    spec = found["hi"]["spec"]
    assert spec["envFrom"] == [
        {"secretRef": {"name": "made"}, "prefix": "DB_"},
        {"configMapRef": {"name": "app", "optional": True}},
    ]
    paths = {one["name"]: one.get("mountPath") for one in (*spec["secrets"], *spec["configmaps"])}
    assert paths == {"plain": None, "tls": "tls", "made": "app/db", "app": "app"}
    assert spec["streaming"] == {"protocol": "sse", "idleTimeoutSeconds": 120, "maxDurationSeconds": 600}
    assert found["web"]["spec"]["streaming"] == {"protocol": "auto"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env_from": "db"}, "takes a list"),
        ({"env_from": ["db"]}, "the keys secret, configmap"),
        ({"env_from": [{"prefix": "A_"}]}, "either a secret or a configmap"),
        ({"secret_mounts": ["db"]}, "folders with names"),
        ({"secret_mounts": {"/etc/db": "db"}}, "not a folder inside"),
        ({"streaming": {"protocol": "grpc"}}, "spec.streaming.protocol"),
        ({"streaming": {"idle": "soon"}}, "idle takes seconds"),
    ],
)
def test_a_bad_one_stops_the_preview(declared, arguments, cause):  # noqa: F811
    with pytest.raises(SettingsError, match=cause):
        declared(lambda: Function("hi", code="hi.py", **arguments))
