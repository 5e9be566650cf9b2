"""The fixtures `dev`, `staging` and `prod`: each stack installed once, for all the tests that name it.

A cluster holds one install, so those tests are put together, after the ones that need none.
With FISSILE_TEST_KEEP=1, `dev` outlives the run, and the next run only brings it up to date.
"""

import hashlib
import os
import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.harness.daemons import STATE
from tests.harness.shell import CACHE, ROOT, say

STACKS = ("dev", "staging", "prod")
KEPT = CACHE / "kept-install"


def order(item):
    """The sort key. A test that takes its install down comes last among that install's."""
    used = getattr(item, "fixturenames", ())
    stack = next((at for at, name in enumerate(STACKS, 1) if name in used), 0)
    return stack, "takes_down" in used


@pytest.fixture(scope="session")
def installs(cluster, repository, tmp_path_factory):
    with ExitStack() as current:
        yield Installs(cluster, repository, tmp_path_factory, current)


@pytest.fixture(scope="module")
def dev(installs):
    """Compact: one Deployment, `router`, runs the services. Archives are on a volume."""
    yield from installs.lend("dev")


@pytest.fixture(scope="module")
def staging(installs):
    """A Deployment for each service, KEDA, a load balancer and S3."""
    yield from installs.lend("staging")


@pytest.fixture(scope="module")
def prod(installs):
    """Two pods of each service, with smaller requests and no KEDA. S3 is `prod.aws`."""
    yield from installs.lend("prod")


@pytest.fixture
def takes_down(installs):
    """For a test that destroys its install, or leaves it unfit for others."""
    with installs.cluster.destroying():
        yield
    installs.close(keep=False)


class Installs:
    def __init__(self, cluster, repository, folders, current):
        self.cluster, self.repository, self._folders, self._current = cluster, repository, folders, current
        self._installed, self._failed, self._keep = None, set(), False

    def lend(self, name):
        """What a module deploys in `default` or in the tenant is deleted after it."""
        if name in self._failed:
            pytest.fail(f"{name} could not be installed; see the first test that needed it", pytrace=False)
        if not self._installed or self._installed.stack.name != name:
            self.close(keep=False)
            self._failed.add(name)
            self._installed = self._install(name)
            self._failed.remove(name)
        yield self._installed
        if self._installed:
            self._installed.clear()

    def close(self, keep):
        self._installed, self._keep = None, keep
        self._current.close()

    def _install(self, name):
        from tests.cluster.installed import NODE_PORT, OTHER_TENANT, TENANT, Installed
        from tests.harness import engine
        from tests.support.aws import moto_server

        cluster, enter = self.cluster, self._current.enter_context
        (node, *_), aws = cluster.api.items("/api/v1/nodes"), None
        address = next(entry["address"] for entry in node["status"]["addresses"] if entry["type"] == "InternalIP")
        url, variables = f"http://{address}:{NODE_PORT}", {"KUBECONFIG": os.fspath(cluster.kubeconfig)}
        config = {
            "images": {"repository": self.repository},
            "router": {"service": {"type": "NodePort", "nodePort": NODE_PORT, "plainHttp": True}, "url": url},
            "tenants": {TENANT: {"podSecurity": "restricted", "quota": {"pods": 30}, "serviceAccounts": {"app": {}}}},
        }
        changes = _for_staging(cluster.images) if name == "staging" else _SCALED_DOWN if name == "prod" else {}
        if name == "dev":
            config["tenants"][OTHER_TENANT] = {"podSecurity": "restricted"}
            config["ingress"] = {"hosts": ["*"]}  # for `default`, which is beside tenants
            config["fn"] = {"enabled": True}
        else:
            aws = enter(moto_server(cluster.host_address))
            variables |= aws.variables

        self._keep = name == "dev" and bool(os.environ.get("FISSILE_TEST_KEEP"))
        folder = KEPT if self._keep else self._folders.mktemp(name)
        was = enter(self._turn(folder))
        installed = Installed(cluster, engine.open_stack(folder, name, config=config, env=variables), url)
        installed.aws = aws
        engine.configure(installed.stack, changes)
        if aws:
            s3 = {"endpoint": aws.endpoint, "region": "us-east-1", "accessKeyId": "testing"}
            engine.configure(installed.stack, {"archives": {"s3": s3}})
            installed.set_secret("archives.s3.secretAccessKey", "testing")
        elif cluster.is_local:
            provide_volume(cluster.api)
        if not cluster.is_local:
            self._current.callback(lambda: self._keep or _destroy(installed))
        if name == "staging":
            enter(_load_balancer(cluster.api))

        source = _source(cluster.images)
        if was != source:
            say(f"installing {name}")
            installed.first_up = installed.up()
        (folder / "source").write_text(source)
        if was:
            installed.clear()
        installed.url = engine.outputs(installed.stack)["routerUrl"] if name == "staging" else url
        return installed

    @contextmanager
    def _turn(self, folder):
        """Has the cluster alone. Gives what a kept install was made from, or None in a cluster that was emptied."""
        with self.cluster.exclusively():
            source, uid = folder / "source", folder / "uid"
            kept = uid.exists() and uid.read_text() == self._uid()
            if not kept:
                self.cluster.reset()
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
            was = (source.read_text() if source.exists() else "a failed run") if kept else None
            source.unlink(missing_ok=True)
            uid.unlink(missing_ok=True)
            try:
                yield was
            finally:
                if self._keep and (now := self._uid()):
                    uid.write_text(now)
                else:
                    self.cluster.reset()

    def _uid(self):
        found = self.cluster.api.find("/api/v1/namespaces/fission")
        return found and "deletionTimestamp" not in found["metadata"] and found["metadata"]["uid"]


_SMALL = {"resources": {"requests": {"cpu": "25m", "memory": "64Mi"}}}
_SCALED_DOWN = {
    "router": {**_SMALL, "autoscaling": {"maxReplicas": 3}},
    "executor": _SMALL,
    "storagesvc": _SMALL,
    "keda": {"mode": "off"},
    "logs": {"enabled": False},  # it needs an image and a volume, which test_logs.py brings
}


def _for_staging(images):
    keda = {
        "operatorImage": images.program("keda-operator", "/keda"),
        "adapterImage": images.program("keda-adapter", "/keda-adapter"),
    }
    return {"router": {"service": {"type": "LoadBalancer", "nodePort": None}, "url": None}, "keda": keda}


def _source(images):
    """Changes with anything that an `up` would act on."""
    summed = hashlib.sha256(images.repository.encode())
    for part in ("runtime", "components", "infra", "stacks"):
        for path in sorted(path for path in (ROOT / part).rglob("*") if path.is_file() and path.suffix != ".pyc"):
            summed.update(path.read_bytes())
    return summed.hexdigest()


def provide_volume(api):
    """The local cluster has no storage class."""
    if not api.find("/api/v1/persistentvolumes/archives"):
        folder = STATE / "archives"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        folder.chmod(0o777)
        spec = {"capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
        api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "archives"}, "spec": spec})


@contextmanager
def _load_balancer(api):
    """Stands in for a cloud's controller: it gives the router's Service its own cluster address."""
    path, stop = "/api/v1/namespaces/fission/services/router", threading.Event()

    def assign():
        while not stop.wait(0.5):
            if service := api.find(path):
                api.patch(
                    f"{path}/status", {"status": {"loadBalancer": {"ingress": [{"ip": service["spec"]["clusterIP"]}]}}}
                )
                return

    thread = threading.Thread(target=assign)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _destroy(installed):
    if installed.stack.name == "prod" and installed.stack.outputs():
        installed.up({"protect": False})
    with installed.cluster.destroying():
        installed.stack.destroy()
