"""Forwarded ports through the real API server, kubelet and runtime, to a Service's own pods and by the relay."""

import hashlib
import json
import random
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fissile.client import services
from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.http.blocking import Unreachable
from fissile.kube import portforward
from fissile.kube.errors import Forbidden, NotFound
from fissile.model import kinds
from fissile.model.relay import PODS, PORT
from fissile.settings.role import Role
from fissile_pulumi.manifests import access, relay, tenancy
from fissile_pulumi.manifests.role import ConfiguredRole, Service
from fissile_pulumi.settings.foundation import FoundationArgs, Images
from tests.harness.api import condition
from tests.support.http_proxy import http_proxy
from tests.support.waiting import wait_for

SERVER = """
import hashlib, socket, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        if self.path == "/refused":
            self.send_error(413)
            self.connection.shutdown(socket.SHUT_WR)
            return time.sleep(5)  # as the services do, which hang up only once the reply has had its time
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Seen", f"{self.path} {self.headers['Authorization']} {hashlib.sha256(body).hexdigest()}")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"first\\n")
        time.sleep(float(self.path[1:]))
        self.wfile.write(b"second\\n")

ThreadingHTTPServer(("", 9000), Handler).serve_forever()
"""
LARGE = random.Random(0).randbytes(32 * 2**20)


@pytest.fixture(scope="module")
def space(cluster, images):
    """The Services `open` and `private` lead to one pod, and `empty` to none. `private` is not for deployers."""
    api, install = cluster.api, FoundationArgs(images=Images(repository=images.push("platform")))
    container = {"name": "server", "image": install.images.reference("platform"), "command": ["python", "-c", SERVER]}
    container["readinessProbe"] = {"tcpSocket": {"port": 9000}, "periodSeconds": 1}
    with cluster.namespace() as name:
        api.create(kinds.POD.manifest(name, "server", {"labels": {"app": "one"}}, spec={"containers": [container]}))
        for service, app in (("open", "one"), ("private", "one"), ("empty", "none")):
            spec = {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": 9000}]}
            api.create(kinds.SERVICE.manifest(name, service, spec=spec))
        offered = [
            Service(name=one, port=80, target=0, open_to="anyone", for_deployers=True) for one in ("open", "empty")
        ]
        here = FoundationArgs(namespace=name, images=install.images)
        for made in (
            relay.policy(name),
            relay.stateful_set(here, [ConfiguredRole(Role(name="server", entry_point=""), more_services=offered)], 2),
            tenancy.caller_role(name),
            access.service_account(name, "deployer"),
            access.binding(name, "deployer", "Role", tenancy.CALLER_ROLE, [access.account_subject(name, "deployer")]),
        ):
            api.create(made)

        def is_ready(pod):
            return (found := api.find(kinds.POD.path(name, pod))) and condition(found, "Ready") == "True"

        wait_for(lambda: all(map(is_ready, ("server", *PODS))), "the pods", timeout=240)
        yield name


@pytest.fixture(scope="module")
def users(cluster, space, tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    files = {name: cluster.kubeconfig_for(space, name, folder / name) for name in ("deployer", "default")}
    with ExitStack() as stack:
        users = {name: stack.enter_context(Api(cluster_target(str(file)))) for name, file in files.items()}
        users["admin"] = stack.enter_context(Api(cluster_target(str(cluster.kubeconfig))))
        wait_for(lambda: put(users["deployer"], space, or_none=True), "the Service to lead to its pod", timeout=60)
        yield users


def put(api, space, service="open", target="/", body=b"hi", headers=None, or_none=False):
    headers = {"Content-Length": str(len(body)), **(headers or {})}
    try:
        with services.Service(api, space, service, 80).open("PUT", target, body, headers) as reply:
            return reply.status, reply.getheader("Seen"), reply.read()
    except (services.NoEndpoint, Forbidden):
        if not or_none:
            raise


@pytest.fixture(params=["admin", "deployer"])
def user(request, users):
    return users[request.param]


def test_large_bodies_pass_both_ways_with_the_request_as_it_was_written(user, space):
    status, seen, body = put(user, space, target="/a//b%2Fc?d=%20", body=LARGE)
    assert (status, seen, body == LARGE) == (200, f"/a//b%2Fc?d=%20 None {hashlib.sha256(LARGE).hexdigest()}", True)
    assert " its-own " in put(user, space, headers={"Authorization": "its-own"})[1]


def test_a_refusal_is_read_though_the_upload_was_not(user, space):
    assert put(user, space, target="/refused", body=LARGE)[0] == 413


def test_a_reply_streams_outlasts_pings_and_times_out_in_silence(user, space, monkeypatch):
    monkeypatch.setattr(portforward, "PING_SECONDS", 0.1)
    service = services.Service(user, space, "open", 80)
    with service.open("GET", "/0.5") as reply:
        assert reply.read() == b"first\nsecond\n"
    lines = []
    with (
        pytest.raises(Unreachable, match=f"No response came from Service {space}/open in 3 s"),
        service.open("GET", "/600", timeout=3) as reply,
    ):
        lines.extend(iter(reply.readline, b""))
    assert lines == [b"first\n"]


def test_a_service_that_is_missing_or_down_is_named(user, space):
    with pytest.raises(NotFound, match="absent"):
        put(user, space, "absent")
    with pytest.raises(services.NoEndpoint, match=f"Cannot reach Service {space}/empty: .*kubectl get pods"):
        put(user, space, "empty")


def test_a_deployer_reaches_nothing_but_what_is_offered(users, space):
    deployer = users["deployer"]
    assert put(users["admin"], space, "private")[0] == 200
    with pytest.raises(NotFound, match="open to deployers"):
        put(deployer, space, "private")
    with pytest.raises(Forbidden), services.Pod(deployer, space, "server", 9000).open("GET", "/0"):
        pass
    with pytest.raises(Forbidden):
        deployer.list(kinds.POD, space)
    with pytest.raises(Unreachable, match="refused"), services.Pod(deployer, space, PODS[0], PORT + 1).open("GET", "/"):
        pass
    with pytest.raises(Forbidden, match=f"You may not reach Service {space}/open. Ask for a deployer's permissions"):
        put(users["default"], space)


def test_through_https_proxy_with_a_login_program(cluster, users, space, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    config = json.loads(Path(cluster.kubeconfig_for(space, "deployer", tmp_path / "config")).read_text())
    version = "client.authentication.k8s.io/v1"
    issued = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]})
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "echo", "args": [issued]}}
    server = urlsplit((entry := config["clusters"][0]["cluster"])["server"])
    # Only the proxy knows this name.
    entry |= {"server": f"https://api.test:{server.port or 443}", "tls-server-name": server.hostname}
    with http_proxy(server.hostname) as (address, asked):
        monkeypatch.setenv("HTTPS_PROXY", address)
        monkeypatch.setenv("NO_PROXY", "192.0.2.0/24")
        with Api(cluster_target(json.dumps(config))) as api:
            assert put(api, space)[2] == b"hi"
    assert [method for method, *_ in asked] == ["CONNECT"] * 2
    assert json.loads(issued)["status"]["token"] not in caplog.text


def test_a_deployer_is_served_while_the_relays_restart(cluster, users, space):
    for gone in (PODS[:1], PODS):
        for name in gone:
            cluster.api.delete(kinds.POD.path(space, name))
        assert put(users["deployer"], space)[2] == b"hi"
