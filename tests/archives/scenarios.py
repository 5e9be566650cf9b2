"""What holds on both targets. A subclass's module gives `site`, `env` and `fission` (a FissionCli)."""

import http.server
import io
import socket
import threading
from contextlib import contextmanager

import pytest

from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.kube.errors import Forbidden
from fissile.model.kinds import PACKAGE
from fissile.model.resources.package import MAX_LITERAL_BYTES
from tests.archives.helpers import sha256
from tests.support.site import probe


def padded(version):
    return f"{probe(version)}\n#{'.' * MAX_LITERAL_BYTES}\n".encode()


def packed(version):
    return Packed(version, io.BytesIO(padded(version)))


def point(site, name, archive):
    site.patch(PACKAGE, name, spec={"deployment": {"type": "url", "literal": None, "checksum": None, **archive}})


def failure(site, name):
    def reported():
        status = site.status(name)
        assert status.latest_revision == site.latest(name)
        found = site.holds(name, "Loaded", "False")
        assert found.reason == "ForeignArchive" or status.load_error.revision == status.latest_revision
        return f"{found.reason} {found.message}"

    return site.until(reported, f"{name} to fail")


@contextmanager
def publishing(host, content):
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, " ".join(self.headers).lower()))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content)

    with http.server.HTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://{host}:{server.server_port}", seen
        server.shutdown()


class Scenarios:
    def test_bad_archives_give_a_clear_status_while_the_last_good_one_serves(self, site, env):
        name = site.deploy(env, wait=False)
        point(site, name, good := archives.store(site.api, site.namespace, packed("good")))
        site.loaded(name)
        foreign = archives.store(site.api, "elsewhere", packed("foreign"))
        with socket.socket() as closed:
            closed.bind((site.host, 0))
            nowhere = f"http://{site.host}:{closed.getsockname()[1]}/code.zip"
            for archive, told in (
                (good | {"checksum": {"type": "sha256", "sum": "0" * 64}}, f"SHA-256 is {good['checksum']['sum']}"),
                ({"url": nowhere}, f"could not fetch {nowhere}"),
                (foreign, "belongs to namespace 'elsewhere'"),
                ({"url": "http://storagesvc.fission/v1/archive?id=%2Ffission%2F1"}, "stored by another platform"),
                (archives.store(site.api, site.namespace, packed("lost"), dry_run=True), "Upload the code again"),
            ):
                point(site, name, archive)
                assert told in (message := failure(site, name))
                assert "grant" not in message
                assert site.call(name)["version"] == "good"
        archives.store(site.api, site.namespace, packed("lost"))
        site.until(lambda: site.call(name)["version"] == "lost", "the upload alone to mend it")

    def test_what_fissions_cli_uploaded_serves_and_is_then_this_namespaces_alone(self, site, env, fission):
        name, url = site.deploy(env, wait=False), fission.url_of(fission.upload(padded("fission's")))
        point(site, name, {"url": url, "checksum": {"type": "sha256", "sum": sha256(padded("fission's"))}})
        site.loaded(name)
        site.until(lambda: site.call(name)["version"] == "fission's")
        archive = site.read(PACKAGE, name).spec.deployment
        assert b"".join(archives.content(site.api, site.namespace, archive)) == padded("fission's")
        with pytest.raises(Forbidden, match="belongs to another namespace"):
            Storage(site.api, "elsewhere").check(Storage(site.api, site.namespace).named_by(url))

    def test_any_other_url_is_fetched_as_it_is_with_nothing_of_ours(self, site, env):
        name, target = site.deploy(env, wait=False), f"/v1/archive?id={site.namespace}%2F{'0' * 64}"
        with publishing(site.host, probe("published").encode()) as (server, seen):
            point(site, name, {"url": server + target})
            site.loaded(name)
        assert {path for path, _ in seen} == {target}
        assert not [headers for _, headers in seen if "auth" in headers or "grant" in headers]
