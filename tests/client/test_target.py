import fcntl
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fissile.client import kubeconfig
from fissile.client.api import Api
from fissile.client.target import remote_node, resolve
from fissile.model.errors import UserError
from fissile.model.home import Home
from fissile.model.kinds import FUNCTION


def config(name, current=True):
    return {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"{name}-space"}}],
        "clusters": [{"name": name, "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": name, "user": {"token": f"{name}-token"}}],
    }


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("FISSILE_URL", "FISSILE_TOKEN", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    for name in ("first", "second"):
        (tmp_path / name).write_text(json.dumps(config(name)))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("gone", "first", "second")))
    monkeypatch.setenv("FISSILE_HOME", str(tmp_path))
    return Home(tmp_path)


def test_the_order_of_targets(home, monkeypatch):
    def login(context=None):
        return resolve(context).authorization().removeprefix("Bearer ")

    home.token.write_text("local-token\n")
    home.address.write_text(json.dumps({"api": "http://127.0.0.1:2", "router": "http://127.0.0.1:3"}))
    with home.lock.open("w") as lock:
        assert (login(), resolve().namespace) == ("first-token", "first-space"), "a dead node's address is not used"
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert login() == "local-token"
        monkeypatch.setenv("FISSILE_URL", "http://127.0.0.1:4")
        monkeypatch.setenv("FISSILE_TOKEN", "remote-token\r\n")
        assert login() == "remote-token"
        assert login("second") == "second-token"


def test_a_kubeconfig_may_be_given_as_text():
    assert kubeconfig.cluster(json.dumps(config("inline"))).namespace == "inline-space"


@pytest.mark.parametrize(
    ("text", "context", "message"),
    [
        (None, "third", "no kube context 'third'.* first, second"),
        (json.dumps(config("a", current=False)), None, "No kube context is current"),
        (json.dumps(config("a") | {"clusters": []}), None, "Cannot use the kubeconfig text"),
        ("token: [hunter2\n", None, "it is not YAML. Correct"),
        ("- a\n- b\n", None, "Cannot use the kubeconfig text"),
        ("no/such/file", None, "There is no kubeconfig at no/such/file"),
    ],
)
def test_a_bad_kubeconfig_is_one_line(text, context, message):
    with pytest.raises(UserError, match=message) as error:
        kubeconfig.cluster(text, context)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://a", "http://a:port", "http://a b", "http://[::1"])
def test_a_bad_url_is_named(url):
    with pytest.raises(UserError, match=r"is not an http:// or https:// URL. Set FISSILE_URL"):
        remote_node(url, "token")


def test_an_unreachable_target_is_named_with_the_fix():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match=f"^Cannot reach the node at {url}: .*. Set FISSILE_URL"):
            Api(remote_node(url, "token")).list(FUNCTION, "a")


def test_a_server_that_is_not_the_api_is_told_apart():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "/missing/" in self.path else 200)
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            api = Api(remote_node(f"http://127.0.0.1:{server.server_port}", "token"))
            for namespace in ("missing", "other"):
                with pytest.raises(UserError, match=r"Is that its API address\?"):
                    api.list(FUNCTION, namespace)
        finally:
            server.shutdown()
