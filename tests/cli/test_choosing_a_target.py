"""A developer has a node on the laptop, and a cluster in the kubeconfig. A second node plays the cluster."""

import json

import pytest

from fissile.model.kinds import FUNCTION


@pytest.fixture
def prod(fissile, node, monkeypatch, request, tmp_path):
    """The current kube context, with the function `pay`. Tells whether that is still there."""
    namespace = request.node.name[5:25].replace("_", "")
    config = {
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "prod", "namespace": namespace}}],
        "clusters": [{"name": "prod", "cluster": {"server": json.loads(node.home.address.read_text())["api"]}}],
        "users": [{"name": "prod", "user": {"token": node.home.token.read_text().strip()}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    fissile("fn create --name pay --env python --code hi.py --wait=false")
    return lambda: node.api.find(FUNCTION, namespace, "pay") is not None


@pytest.fixture
def laptop(prod, start_node, monkeypatch):
    own = start_node()
    monkeypatch.setenv("FISSILE_HOME", str(own.home.root))
    return own


def test_a_running_node_is_not_taken_for_the_cluster(laptop, fissile):
    assert "either may be meant" in fissile.refuses("archive export -A")
    assert "Target: the node on this machine" in fissile("fn list").err
    fissile("target node")
    assert "Target" not in fissile("fn list").err
    assert "There is no Package on the node on this machine" in fissile.refuses("archive export -A")
    fissile("target cluster")
    assert "pay" in fissile("fn list").out


def test_a_stopped_node_is_not_swapped_for_the_cluster(laptop, prod, fissile):
    laptop.stop()
    for command in ("fn delete --name pay", "fn list"):
        assert "is not running" in fissile.refuses(command)
    assert prod()
    assert fissile("target cluster").out.startswith("kube context prod")
    fissile("fn delete --name pay")
    assert not prod()


def test_a_target_that_a_script_left_empty_is_refused(fissile, monkeypatch):
    assert "--kube-context is empty" in fissile.refuses("fn delete --name pay --kube-context ''")
    assert "Give node, cluster or auto" in fissile.refuses("target prod")
    monkeypatch.setenv("FISSILE_TOKEN", "token")
    monkeypatch.setenv("FISSILE_URL", "")
    assert "FISSILE_URL is not" in fissile.refuses("fn delete --name pay")
