"""The fixtures `dev`, `staging` and `prod`: each stack installed once, for all the tests that name it.

A cluster holds one install, so those tests are put together, after the ones that need none.
With FISSILE_TEST_KEEP=1, `dev` outlives the run, and the next run only brings it up to date.
"""

import hashlib
import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest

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
    """A Deployment for each service, KEDA, a load balancer and moto's S3."""
    yield from installs.lend("staging")


@pytest.fixture(scope="module")
def prod(installs):
    """Whole, with smaller requests. S3 is SeaweedFS, in `prod.aws`."""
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
        from tests.cluster.installed import CLOSED_TO_CONTROL_PLANE, open_install
        from tests.support.aws import moto_server
        from tests.support.seaweedfs import seaweedfs_server

        cluster, enter = self.cluster, self._current.enter_context
        s3_server = {"staging": moto_server, "prod": seaweedfs_server}.get(name)
        aws = s3_server and enter(s3_server(cluster.host_address))
        self._keep = name == "dev" and bool(os.environ.get("FISSILE_TEST_KEEP"))
        folder = KEPT if self._keep else self._folders.mktemp(name)
        was = enter(self._turn(folder))
        installed = open_install(cluster, folder, name, self.repository, aws)
        if cluster.is_local:
            enter(cluster.blocking_control_plane(CLOSED_TO_CONTROL_PLANE))
        else:
            self._current.callback(lambda: self._keep or _destroy(installed))

        source = _source(cluster.images)
        if was != source:
            say(f"installing {name}")
            installed.first_up = installed.up()
        (folder / "source").write_text(source)
        if was:
            installed.clear()
        installed.url = installed.url or installed.cluster_url()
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


def _source(images):
    """Changes with anything that an `up` would act on."""
    summed = hashlib.sha256(images.repository.encode())
    for part in ("runtime", "components", "infra", "stacks"):
        for path in sorted(path for path in (ROOT / part).rglob("*") if path.is_file() and path.suffix != ".pyc"):
            summed.update(path.read_bytes())
    return summed.hexdigest()


def _destroy(installed):
    if installed.stack.outputs():
        installed.up({"protect": False, "deleteUserData": True})
    with installed.cluster.destroying():
        installed.stack.destroy()
