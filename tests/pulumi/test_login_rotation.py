"""The router's generated login, through the real engine. Its provider writes files here, so no cluster is needed."""

import base64

import pytest
import yaml

from tests.harness import engine


@pytest.mark.full
@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_login_is_made_once_and_a_new_generation_replaces_it(tmp_path):
    out = tmp_path / "out"
    config = {
        "checks": False,
        "router": {"authentication": {"enabled": True}},
        "kubernetes:renderYamlToDirectory": str(out),
    }
    stack = engine.open_stack(tmp_path / "stack", config=config, env={"KUBECONFIG": str(tmp_path / "none")})

    def applied():
        password = stack.up().outputs["password"]
        found = (yaml.safe_load(path.read_text()) for path in out.glob("1-manifest/*router.yaml"))
        router = {manifest["kind"]: manifest for manifest in found if manifest["metadata"]["name"] == "router"}
        assert password.secret
        assert base64.b64decode(router["Secret"]["data"]["password"]).decode() == password.value
        marks = router["Deployment"]["spec"]["template"]["metadata"]["annotations"]
        return password.value, router["Secret"]["data"]["jwtSigningKey"], marks["restart.fissile.dev/login"]

    first = applied()
    assert engine.changes(stack, refresh=False) == []
    engine.configure(stack, {"router": {"authentication": {"generation": 2}}})
    assert not set(first) & set(applied())
