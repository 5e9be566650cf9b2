"""Each client, with a real proxy and NO_PROXY. The address 0.0.0.0 leads to this machine, and yet is not loopback."""

import asyncio
import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.packaging import archives
from fissile.client.target import cluster_target
from fissile.http.download import download
from fissile.model.resources.package import Archive
from fissile.protocol.agent import LoadFailed
from fissile.store.rest import RestStore
from fissile_pulumi.certificates import self_signed
from tests.support.http_proxy import http_proxy, serving

LOGIN = "Basic bWU6cEBzcw=="


class Teller(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/away" else 200)
        self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/")
        self.end_headers()
        self.wfile.write(json.dumps([self.headers["Host"], self.headers["Proxy-Authorization"]]).encode())


def by_the_cli(url, _):
    return b"".join(archives.content(None, "default", Archive(url=url)))


def by_the_agent(url, folder):
    download(url, folder / "got", threading.Event())
    return (folder / "got").read_bytes()


def by_the_api(url, folder):
    with Api(cluster_target(_kubeconfig(url, folder))) as api, api.open("GET", "/") as reply:
        return reply.read()


def by_the_store(url, folder):
    async def ask():
        async with RestStore.from_kubeconfig(path=_kubeconfig(url, folder)) as store:
            return await store.request("GET", "/")

    return asyncio.run(ask())


def _kubeconfig(url, folder):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": url, "insecure-skip-tls-verify": True}}],
    }
    (folder / "config").write_text(json.dumps(config))
    return str(folder / "config")


@pytest.fixture
def asked(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http_proxy() as (address, asked):
        monkeypatch.setenv("HTTP_PROXY", f"me:p%40ss@{address}")
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
        yield asked


@pytest.fixture
def tls(tmp_path, monkeypatch):
    pair = self_signed("files.test")
    (tmp_path / "pair").write_text(pair["certificate"] + pair["key"])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pair"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pair")
    return context


@pytest.mark.parametrize(
    ("get", "scheme"), [(by_the_cli, "http"), (by_the_agent, "http"), (by_the_api, "https"), (by_the_store, "https")]
)
def test_a_range_in_no_proxy_decides(get, scheme, asked, tls, tmp_path, monkeypatch):
    with serving(Teller, tls if scheme == "https" else None) as port:
        for no_proxy, logins in (("a.test,0.0.0.0/8", []), ("192.0.2.0/24,0.0.0.0:1", [LOGIN])):
            monkeypatch.setenv("NO_PROXY", no_proxy)
            assert json.loads(get(f"{scheme}://0.0.0.0:{port}", tmp_path)) == [f"0.0.0.0:{port}", None]
            assert [login for *_, login in asked] == logins


@pytest.mark.parametrize("get", [by_the_cli, by_the_agent])
def test_a_download_tunnels_tls_and_chooses_again_after_a_redirect(get, asked, tls, tmp_path):
    with serving(Teller, tls) as secure, serving(Teller) as plain:
        assert json.loads(get(f"https://files.test:{secure}/", tmp_path)) == [f"files.test:{secure}", None]
        assert json.loads(get(f"http://files.test:{plain}/away", tmp_path)) == [f"127.0.0.1:{plain}", None]
    assert asked == [("CONNECT", f"files.test:{secure}", LOGIN), ("GET", f"http://files.test:{plain}/away", LOGIN)]


@pytest.mark.parametrize("get", [by_the_cli, by_the_agent, by_the_api, by_the_store])
def test_a_proxy_that_is_no_url_is_named_without_its_password(get, asked, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "me:hunter2@127.0.0.1:port")
    with pytest.raises((UserError, LoadFailed), match="The proxy's address is not a URL") as error:
        get("https://0.0.0.0:1", tmp_path)
    assert "hunter2" not in str(error.value)
