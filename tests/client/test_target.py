import fcntl
import json
import os
import socket
import ssl
from datetime import datetime
from http.server import BaseHTTPRequestHandler

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.target import cluster_target, remote_node, resolve
from fissile.kube import kubeconfig as reader
from fissile.model.kinds import FUNCTION
from fissile.settings.home import Home
from tests.support.certificates import write_pair
from tests.support.http_proxy import http_proxy, serving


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
    assert (login(), resolve().namespace) == ("first-token", "first-space")
    with home.lock.open("w") as lock:
        with pytest.raises(UserError, match="is not running"):
            resolve()
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert login() == "local-token"
        monkeypatch.setenv("FISSILE_URL", "http://127.0.0.1:4")
        monkeypatch.setenv("FISSILE_TOKEN", "remote-token\r\n")
        assert login() == "remote-token"
        assert login("second") == "second-token"


@pytest.mark.parametrize(
    ("variable", "message"), [("FISSILE_HOME", "is no user's home"), ("KUBECONFIG", "there is no kubeconfig at ~.slip")]
)
def test_a_tilde_that_lacks_its_slash_is_named(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "~.slip/config")
    with pytest.raises(UserError, match=message):
        resolve()


def test_a_kubeconfig_may_be_given_as_text():
    assert cluster_target(json.dumps(config("inline"))).namespace == "inline-space"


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
        cluster_target(text, context)
    assert "\n" not in str(error.value)


KUBECTLS = """\
apiVersion: v1
clusters:
- cluster: {server: "https://127.0.0.1:1/", insecure-skip-tls-verify: true}
  name: lab
contexts:
- context: {cluster: lab, user: me, namespace: "2024"}
  name: work
current-context: work
preferences: {}
users:
- name: broken
  user: [not, used]
- name: me
  user:
"""


def with_user(tmp_path, user, encoding="utf-8", newline="\n"):
    (tmp_path / "config").write_text(f"{KUBECTLS}    {json.dumps(user)}\n", encoding, newline=newline)
    return cluster_target(str(tmp_path / "config"))


def issuing(tmp_path, **status):
    """An exec plugin beside the kubeconfig, which notes what it was told."""
    printed = json.dumps({"kind": "ExecCredential", "status": status})
    (tmp_path / "login").write_text(f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> "$TOLD"\nprintf %s \'{printed}\'\n')
    (tmp_path / "login").chmod(0o755)
    variables = [{"name": "TOLD", "value": str(tmp_path / "told")}, {"name": "EMPTY", "value": ""}]
    return {
        "exec": {"apiVersion": "v", "command": "./login", "args": None, "env": variables, "provideClusterInfo": True}
    }


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_kubeconfig_as_people_save_it(tmp_path, encoding, newline):
    target = with_user(tmp_path, {"token": "10"}, encoding, newline)
    assert target.description == "kube context work (https://127.0.0.1:1)"
    assert (target.namespace, target.authorization()) == ("2024", "Bearer 10")


def test_the_ways_to_log_in(tmp_path):
    assert with_user(tmp_path, None).authorization() is None
    assert with_user(tmp_path, {"username": "a", "password": "b"}).authorization() == "Basic YTpi"
    (tmp_path / "rotating").write_text("old\n")
    target = with_user(tmp_path, {"tokenFile": "rotating"})
    (tmp_path / "rotating").write_text("new\n")
    assert target.authorization() == "Bearer new"


@pytest.mark.full
def test_an_auth_provider_is_left_to_the_official_package(tmp_path):
    token = jwt.encode({"exp": 2**32}, "k" * 32).replace("-", "a").replace("_", "a")
    settings = config("old")
    settings["users"][0]["user"] = {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}
    (tmp_path / "config").write_text(json.dumps(settings))
    assert cluster_target(str(tmp_path / "config")).authorization() == f"Bearer {token}"


@pytest.mark.parametrize(("expires", "runs"), [("2000-01-01T00:00:00Z", 3), ("2999-01-01T00:00:00Z", 1), ("", 1)])
def test_an_exec_plugin_runs_again_once_its_token_expires(tmp_path, expires, runs):
    target = with_user(tmp_path, issuing(tmp_path, token="issued", expirationTimestamp=expires))
    assert [target.authorization(), target.authorization()] == ["Bearer issued"] * 2
    told = [json.loads(line)["spec"]["cluster"] for line in (tmp_path / "told").read_text().splitlines()]
    assert told == [{"server": "https://127.0.0.1:1/", "insecure-skip-tls-verify": True}] * runs


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"exec": {"apiVersion": "v", "command": "./gone", "installHint": "Get\nit."}}, "cannot be run: No .*. Get it"),
        ({"exec": {"apiVersion": "v", "command": "sh", "args": ["-c", "exit 3"]}}, "program sh exited 3"),
        ({"exec": {"apiVersion": "v", "command": "echo", "args": ["hunter2"]}}, "did not print an ExecCredential"),
        ({"token": "hunter2\nX-Other: 1"}, "its token has a line break"),
        ({"token": "hunter2", "as": "viewer"}, "acts as another"),
        ({"client-certificate-data": "hunter2="}, "Cannot use the kubeconfig"),
        ({"tokenFile": "gone"}, "No such file"),
    ],
)
def test_credentials_that_fail_are_one_line_with_no_secret(tmp_path, user, message):
    with pytest.raises(UserError, match=message) as error:
        with_user(tmp_path, user)
    assert "\n" not in str(error.value)
    assert "hunter2" not in str(error.value)


def test_in_a_pod_its_own_account_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SERVICE_ACCOUNT_DIR", tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    with pytest.raises(UserError, match="Set automountServiceAccountToken"):
        resolve()
    for name, text in {"ca.crt": write_pair(tmp_path), "namespace": "jobs", "token": "mounted"}.items():
        (tmp_path / name).write_text(text)
    assert (resolve().namespace, resolve().authorization()) == ("jobs", "Bearer mounted")
    assert resolve().description.endswith("(https://[::1]:1)")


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


def test_a_silent_server_is_not_called_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = Api(remote_node(f"http://127.0.0.1:{silent.getsockname()[1]}", "token"))
        with (
            pytest.raises(UserError, match=r"No response came from the node .* in 0.01 s"),
            api.open("GET", "/", timeout=0.01),
        ):
            pass


class Whoever(BaseHTTPRequestHandler):
    """Tells who called."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"login": self.headers["Authorization"], "host": self.headers["Host"]}).encode())


def test_a_cluster_behind_a_proxy_with_a_client_certificate_and_an_exec_plugin(tmp_path):
    for role in ("cluster.test", "user.test"):
        key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={role}")
        draft = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
        (tmp_path / f"{role}-certificate").write_bytes(draft.sign(key, SHA256()).public_bytes(Encoding.PEM))
        (tmp_path / f"{role}-key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "user.test-certificate")
    tls.load_cert_chain(tmp_path / "cluster.test-certificate", tmp_path / "cluster.test-key")
    tls.verify_mode = ssl.CERT_REQUIRED
    version = "client.authentication.k8s.io/v1"
    issued = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "issued"}})
    settings = config("kind")
    settings["users"][0]["user"] = {
        "client-certificate": "user.test-certificate",
        "client-key": "user.test-key",
        "exec": {"apiVersion": version, "command": "echo", "args": [issued]},
    }

    def ask(**cluster):
        settings["clusters"][0]["cluster"] = {"server": f"https://127.0.0.1:{port}", **cluster}
        (tmp_path / "config").write_text(json.dumps(settings))
        with Api(cluster_target(str(tmp_path / "config"))) as api:
            return api.request("GET", "/")

    with serving(Whoever, tls) as port, http_proxy() as (proxy, asked):
        trusted = {"certificate-authority": "cluster.test-certificate", "tls-server-name": "cluster.test"}
        expected = {"login": "Bearer issued", "host": f"127.0.0.1:{port}"}
        assert ask(**trusted, **{"proxy-url": f"http://me:p%40ss@{proxy}"}) == expected
        assert asked == [("CONNECT", f"127.0.0.1:{port}", "Basic bWU6cEBzcw==")]
        assert ask(**{"insecure-skip-tls-verify": True}) == expected
        for untrusted in ({}, trusted | {"tls-server-name": "other.test"}):
            with pytest.raises(UserError, match=r"Cannot reach kube context kind .*certificate"):
                ask(**untrusted)
        certificate, key = ((tmp_path / f"user.test-{part}").read_text() for part in ("certificate", "key"))
        settings["users"][0]["user"] = issuing(tmp_path, clientCertificateData=certificate, clientKeyData=key)
        assert ask(**trusted) == expected | {"login": None}


def test_a_server_that_is_not_the_api_is_told_apart():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "/missing/" in self.path else 200)
            self.end_headers()
            self.wfile.write(b"<html>")

    with serving(Page) as port:
        for namespace in ("missing", "other"):
            with pytest.raises(UserError, match=r"Is that its API address\?"):
                Api(remote_node(f"http://127.0.0.1:{port}", "token")).list(FUNCTION, namespace)
