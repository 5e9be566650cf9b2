"""The CLI on a cluster, mostly as a user whose rights end at one namespace."""

import itertools
import json
import zipfile

import pytest

from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model import kinds
from tests.cli import tour

ECHO = """\
import os
from flask import request

def main():
    print("called with", request.method, flush=True)
    seen = dict(path=request.path, query=request.args.to_dict(), body=request.data.decode())
    return {**seen, "key": os.environ["KEY"]}, int(request.headers.get("X-Status", 200))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def tenant(dev, folder):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", folder / ".kubeconfig")

    def run(line, *more, check=True):
        return dev.fissile(*line.split(), *more, kubeconfig=kubeconfig, cwd=folder, check=check)

    run("env create --name python --image builtin:python --poolsize 1")
    return run


def test_a_tenant_deploys_calls_and_looks_into_a_function(dev, tenant, folder):
    (folder / "echo.py").write_text(ECHO)
    tenant("secret create --name cli-keys --from-literal api=hunter-two")
    deployed = tenant("deploy echo.py --env-secret KEY=cli-keys:api")
    assert (deployed.stdout, "Target: kube context" in deployed.stderr) == (f"{dev.url}/echo\n", True)
    assert dev.call("/echo").json()["key"] == "hunter-two"

    failed = tenant("fn test --name echo -H X-Status:500", check=False)
    assert (failed.returncode, "called with GET" in failed.stderr) == (1, True), failed.stderr
    asked = tenant("fn test --name echo --method POST -b hi -q z=1&é -q a=/ --subpath", "a b/c+d:é/")
    expected = {"path": "/a b/c+d:é/", "query": {"z": "1&é", "a": "/"}, "body": "hi", "key": "hunter-two"}
    assert json.loads(asked.stdout) == expected

    (worker,) = (pod["metadata"]["name"] for pod in dev.workers(dev.tenant, functionName="echo"))
    for line in ("fn pods --name echo", "env pods --name python", "fn describe --name echo"):
        assert worker in tenant(line).stdout
    assert "called with POST\n" in tenant("fn log --name echo").stdout
    assert "Cold starts are not counted" in tenant("top").stderr
    for top in (tenant("top"), dev.fissile("top", "-n", dev.tenant)):
        assert top.stdout.splitlines()[1].split()[:4] == ["echo", "3", "-", "1"]

    with zipfile.ZipFile(folder / dev.fissile("support", "dump", cwd=folder).stdout.strip()) as dump:
        assert any(name.startswith("router-") and dump.read(name) for name in dump.namelist())
        assert not [name for name in dump.namelist() if b"hunter-two" in dump.read(name)]
    tenant("secret delete --name cli-keys")
    tenant("fn delete --name echo")


def test_a_tenant_applies_a_spec_folder_and_rolls_back(dev, tenant, folder):
    tenant("spec init")
    for word in ("first", "second"):
        (folder / "app.py").write_text(f"def main():\n    return {word!r}\n")
        if word == "first":
            tenant("fn create --spec --name app --env python --code app.py --url /app --mincpu 1000 --maxcpu 1000")
            tenant("fn update --spec --name app --mincpu 10")
        tenant("spec apply --wait")
        assert dev.call("/app").text == word
    assert tenant("spec apply").stderr == "Everything is up to date\n"
    tenant("fn rollback --name app")
    assert dev.call("/app").text == "first"
    (folder / "app.py").write_text("import not_installed\n")
    assert "No module named 'not_installed'" in tenant("fn update --name app --code app.py", check=False).stderr
    tenant("spec destroy")
    assert not dev.api.find(kinds.FUNCTION.path(dev.tenant, "app"))


@pytest.mark.long
def test_a_tenant_applies_and_deletes_secrets_and_config_maps(dev, tenant, folder):
    tenant("spec init --specdir data")
    secret = "kind: Secret\nmetadata: {name: from-spec}\nstringData: {key: %s}\n"
    (folder / "data/secret.yaml").write_text(secret % "one")
    (folder / "data/map.yaml").write_text("kind: ConfigMap\nmetadata: {name: from-spec}\ndata: {port: 80}\n")
    tenant("spec apply --specdir data")
    assert tenant("spec apply --specdir data").stderr == "Everything is up to date\n"
    (folder / "data/secret.yaml").write_text(secret % "two")
    (folder / "data/map.yaml").unlink()
    tenant("spec apply --specdir data --delete")
    assert dev.api.find(kinds.SECRET.path(dev.tenant, "from-spec"))["data"] == {"key": "dHdv"}
    assert not dev.api.find(kinds.CONFIG_MAP.path(dev.tenant, "from-spec"))
    tenant("spec destroy --specdir data")
    assert not dev.api.find(kinds.SECRET.path(dev.tenant, "from-spec"))


@pytest.mark.long
def test_an_update_gets_past_a_status_that_is_written_before_its_every_try(dev, tenant):
    tenant("pkg create --name contended --env python --code http://127.0.0.1:1/a.py --insecure --wait=false")
    tries = itertools.count()
    with Api(cluster_target(str(dev.cluster.kubeconfig), None)) as api:

        def edit(raw):
            status = {"status": {"buildlog": f"line {next(tries)}"}}
            api.patch(kinds.PACKAGE, dev.tenant, "contended", status, status=True)
            raw["spec"]["buildcmd"] = "make"

        assert api.update(kinds.PACKAGE, dev.tenant, "contended", edit)["spec"]["buildcmd"] == "make"
    tenant("pkg delete --name contended")


def test_check_skips_what_a_tenant_may_not_see(dev, tenant):
    def results(done):
        return dict(line.split()[:2] for line in done.stdout.splitlines()[1:])

    everything = dict.fromkeys(("kubernetes", "version", "resources", "services", "router", "database"), "ok")
    assert results(dev.fissile("check")) == everything
    assert results(tenant("check")) == everything | {"services": "skipped"}
    assert "has no login" in tenant("token create --username a --password b", check=False).stderr
    refused = tenant("fn list -n default", check=False)
    assert (refused.returncode, refused.stderr.count("\n"), "forbidden" in refused.stderr) == (1, 1, True)


@pytest.mark.long
def test_a_tenant_takes_the_tour(dev, images, fissile, tmp_path, monkeypatch):
    """Its namespace is `restricted` and takes no plain container, so an administrator runs that one in `default`."""
    images.push("python-builder")
    path = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "kubeconfig")
    config = json.loads(path.read_text())
    config["users"].append({"name": "tour-admin", "user": dev.api.config["users"][0]["user"]})
    own = config["contexts"][0]
    as_admin = own["context"] | {"user": "tour-admin", "namespace": "default"}
    config["contexts"].append({"name": "tour-admin", "context": as_admin})
    path.write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(path))
    contexts = {"context": f"--kube-context={own['name']}", "admin": "--kube-context=tour-admin"}
    tour.take(fissile, "cluster", busybox=images.busybox(), **contexts)
