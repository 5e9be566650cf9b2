"""Async calls and the SDK on `dev`, whose SQLite is in the storage service's pod, as a tenant uses them."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from fissile.model.kinds import SERVICE, WATCH_TRIGGER
from tests.cluster.installed import OTHER_TENANT
from tests.harness.shell import ROOT
from tests.invocations import scenarios
from tests.invocations.jobs import Jobs, job
from tests.support import pages


@pytest.fixture(scope="module")
def kubeconfigs(dev, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployers")
    return {
        name: dev.cluster.kubeconfig_for(name, "fissile-deployer", folder / name) for name in (dev.tenant, OTHER_TENANT)
    }


@pytest.fixture
def site(dev, kubeconfigs):
    with dev.site(dev.tenant, kubeconfigs[dev.tenant]) as site:
        yield site


@pytest.fixture
def neighbour(dev, kubeconfigs):
    with dev.site(OTHER_TENANT, kubeconfigs[OTHER_TENANT]) as site:
        yield site


@pytest.fixture(scope="module")
def env(dev):
    with dev.site(dev.tenant) as site:
        yield site.environment(poolsize=2)


class TestOnSqlite(scenarios.Tenants, scenarios.FissionState):
    def test_a_neighbours_key_and_cli_open_nothing(self, dev, jobs, neighbour, kubeconfigs):
        name = jobs.deploy()
        call = jobs.accept(name, job("return 1"), {"X-Fissile-Delay": "1h"})
        theirs = Jobs(neighbour, None).api
        for path in (
            f"/v1/invocations/{call.id[-32:]}?namespace={dev.tenant}",
            "/v1/async/dlq/list",
            "/v1/invocations",
        ):
            with theirs._client.open("GET", f"/fission-function/_api{path}", b"", {}, 30) as reply:
                assert reply.status == 401
        lines = ("invocation list -A", f"invocation cancel {call.id}", f"invocation get {call.id} -n {dev.tenant}")
        for line in lines:
            done = dev.fissile(*line.split(), kubeconfig=kubeconfigs[OTHER_TENANT], check=False)
            assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
        assert call.status()["state"] == "queued"


@pytest.mark.long
class TestTheRestOnSqlite(scenarios.Delivery, scenarios.Sdk, scenarios.History):
    pass


@pytest.mark.long
def test_an_async_watch_has_the_functions_retries(dev, site, env, kubeconfigs):
    code = "from flask import request\n\ndef main():\n    return 1 // (int(request.headers[ATTEMPT]) - 1)\n"
    name = (jobs := Jobs(site, env)).deploy(code.replace("ATTEMPT", "'X-Fission-Invocation-Attempt'"), route=False)
    create = f"watch create --name {name} --function {name} --type service --invocation-mode async"
    dev.fissile(*create.split(), kubeconfig=kubeconfigs[dev.tenant])
    dev.api.create(SERVICE.manifest(dev.tenant, name, spec={"ports": [{"port": 80}]}))
    assert site.until(lambda: jobs.history(name, state="succeeded"))[0].attempts == 2
    site.api.delete(WATCH_TRIGGER, dev.tenant, name)
    dev.api.delete(SERVICE.path(dev.tenant, name))


@pytest.mark.timeout(600, func_only=True)
def test_the_example_maps_an_upload(dev, kubeconfigs, tmp_path):
    folder = shutil.copytree(ROOT / "examples/word-count", tmp_path / "example")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    variables |= {"KUBECONFIG": str(kubeconfigs[dev.tenant]), "FISSILE_HOME": str(tmp_path / "no-node")}
    pages.follow(folder / "README.md", folder, variables, dev.url)


@pytest.mark.long
def test_a_container_function_has_the_socket(dev, images):
    recipe = b'ARG BASE\nFROM ${BASE}\nCOPY . /app\nUSER 4321\nWORKDIR /app\nENTRYPOINT ["python3", "server.py"]\n'
    files = {f"fissile_sdk/{path.name}": path.read_bytes() for path in (ROOT / "runtime/fissile_sdk").glob("*.py")}
    image = images.custom("with-sdk", {"Containerfile": recipe, "server.py": COUNTER, **files}, on_base=True)
    dev.fissile("fn", "runc", "--name", "counts", "--image", image, "--period", "1")
    assert [dev.fissile("fn", "test", "--name", "counts").stdout for _ in range(2)] == ["1", "2"]


COUNTER = b"""
import http.server, fissile_sdk
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % fissile_sdk.state.increment("calls"))
http.server.ThreadingHTTPServer(("", 8888), Handler).serve_forever()
"""
