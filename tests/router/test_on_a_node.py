"""What a real node's router tells callers, and the CLI at an https address."""

import json
import socket

import httpx
import pytest

from fissile.base.errors import UserError
from tests.support.certificates import trusting, write_pair


def test_only_the_developer_learns_why_a_start_failed(start_node, fissile, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    trust, tls = trusting(write_pair(tmp_path)), {"port": port, "certDir": str(tmp_path)}
    node = start_node(variables={"FISSILE_ROUTER_SETTINGS": json.dumps({"tls": tls})})
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    monkeypatch.setenv("FISSION_ROUTER_URL", url := f"https://127.0.0.1:{port}")
    (code := tmp_path / "broken.py").write_text("import private_name\n")
    assert "No module named 'private_name'" in fissile.run("deploy", code).err

    assert "SSL_CERT_FILE" in fissile.refuses("fn test --name broken")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.crt"))
    assert "No module named 'private_name'" in "".join(fissile.run("fn test --name broken")[1:])

    for base in (node.url, url):
        reply = httpx.get(f"{base}/broken", verify=trust, trust_env=False, timeout=60)
        assert (reply.status_code, reply.json()["error"]) == (503, "the function could not be started")


@pytest.mark.long
def test_a_failed_deploy_and_a_rollback_keep_the_style_that_serves(node):
    def prefix():
        return httpx.get(f"{node.url}/shop/", trust_env=False, timeout=60).text

    shows = (
        "import flask\napp = flask.Flask('a')\nmain = lambda: flask.request.headers.get('X-Forwarded-Prefix', 'none')\n"
    )
    node.function("shop", shows + "app.get('/')(main)", entry="app", style="app")
    with pytest.raises(UserError, match="missing"):
        node.function("shop", "import missing")
    node.stop()
    node.start()
    assert prefix() == "/shop"
    node.function("shop", shows)
    assert prefix() == "none"
    node.cli("fn", "rollback", "--name", "shop")
    assert prefix() == "/shop"
