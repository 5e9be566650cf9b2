"""The cluster as tests see it: the local one, or the one that FISSILE_TEST_KUBECONFIG names."""

import copy
import fcntl
import json
import os
import secrets
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from tests.harness import (
    cloud,
    control_plane,
    daemons,
    install,
    local,
    network,
    node,
    policies,
    reset,
    second_node,
    services,
)
from tests.harness.api import Api
from tests.harness.images import Images
from tests.harness.ingress import Ingress
from tests.harness.reset import CRDS, LABEL
from tests.harness.shell import HarnessError, locked, open_lock, run, say
from tests.support.waiting import wait_for


class Cluster:
    def __init__(self, kubeconfig, is_local):
        self.kubeconfig = Path(kubeconfig)
        self.is_local = is_local
        self.api = Api(kubeconfig)
        self._turn = open_lock("cluster-wide")
        self._turn_mode = fcntl.LOCK_UN
        self._is_destroying = False

    @property
    def images(self):
        return Images(services.REPOSITORY if self.is_local else _setting("FISSILE_TEST_REGISTRY", "a repository"))

    @property
    def host_address(self):
        """Where pods reach a server that a test runs."""
        return network.NODE_IP if self.is_local else _setting("FISSILE_TEST_HOST_ADDRESS", "an address of this machine")

    @property
    def ingress(self):
        """Traefik, which serves the default IngressClass."""
        self._need_local("Traefik")
        return Ingress().await_ready()

    def kubectl(self, *arguments, **options):
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *arguments, **options)

    @contextmanager
    def namespace(self, labels=None):
        """A new namespace that is ready for pods. A reset spares it for as long as this process lives."""
        name = f"test-{secrets.token_hex(4)}"
        metadata = {"name": name, "labels": {LABEL: str(os.getpid()), **(labels or {})}}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        try:
            account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
            wait_for(lambda: self.api.find(account), "the default service account", timeout=120)
            yield name
        finally:
            self.api.delete(f"/api/v1/namespaces/{name}/pods", gracePeriodSeconds=1)
            self.api.delete(f"/api/v1/namespaces/{name}")

    def kubeconfig_for(self, namespace, service_account, path):
        """Writes a kubeconfig that holds only that account's token."""
        token = self.kubectl("create", "token", service_account, f"--namespace={namespace}").strip()
        config = copy.deepcopy(self.api.config)
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = namespace
        Path(path).write_text(json.dumps(config))
        return path

    def kill_container(self, container_id):
        """SIGKILL, by the `containerID` in a pod's status. In someone's own cluster, its pod is deleted by force."""
        if self.is_local:
            node.holding(container_id).signal(container_id, "SIGKILL")
            return
        for pod in self.api.items("/api/v1/pods"):
            if any(status.get("containerID") == container_id for status in pod["status"].get("containerStatuses", [])):
                self.api.delete(self.api.path_of({"apiVersion": "v1", "kind": "Pod", **pod}), gracePeriodSeconds=0)

    @contextmanager
    def with_crds(self, crds):
        """Serves these CRDs. Other runs may do the same meanwhile, but none has the cluster alone."""
        with self._taking_turn(fcntl.LOCK_SH):
            if self.is_local and self._turn_mode == fcntl.LOCK_SH and self._has_install():
                # Nobody has the cluster alone, so it was kept or its run was killed. Its executor must not see us.
                with self.exclusively():
                    self.reset()
            for crd in copy.deepcopy(list(crds)):
                crd["metadata"].setdefault("labels", {})[LABEL] = "crd"
                if not self.is_local and (found := self.api.find(f"{CRDS}/{crd['metadata']['name']}")):
                    reset.refuse_unless_ours(found)
                self.api.apply(crd)
            for crd in crds:
                wait_for(partial(self._serves, crd), f"the CRD {crd['metadata']['name']}", timeout=120)
            yield

    def _serves(self, crd):
        """Discovery lists a kind a moment after its CRD is Established."""
        spec = crd["spec"]
        version = next(one["name"] for one in spec["versions"] if one["served"])
        listed = (self.api.find(f"/apis/{spec['group']}/{version}") or {}).get("resources", ())
        return any(one["name"] == spec["names"]["plural"] for one in listed)

    @contextmanager
    def alone(self):
        """An empty cluster, for a test that installs or removes anything cluster-wide."""
        nested = self._turn_mode == fcntl.LOCK_EX
        with self.exclusively():
            if not nested:
                self.reset()
            try:
                yield
            finally:
                if not nested:
                    self.reset()

    def exclusively(self):
        """Like `alone`, but the cluster is left as it is."""
        return self._taking_turn(fcntl.LOCK_EX)

    def with_workers(self):
        """For a test that makes workers with no install. No other run destroys a platform meanwhile."""
        return locked("workers", fcntl.LOCK_SH, _take_with_notice)

    @contextmanager
    def destroying(self):
        """Destroying a platform removes the workers of every namespace, so it waits for `with_workers`."""
        before = self._is_destroying
        with nullcontext() if before else locked("workers", fcntl.LOCK_EX, _take_with_notice):
            self._is_destroying = True
            try:
                yield
            finally:
                self._is_destroying = before

    def without_policies(self):
        """NetworkPolicies are stored and ignored, as on a cluster whose network plugin does not know them."""
        return self._changed(
            "its network plugin", lambda on: policies.switch(self.api, node.running(), on), False, True
        )

    def without_default_storage_class(self):
        """As on EKS. The class `standard` still serves the claims that name it."""
        return self._changed("its storage class", partial(cloud.set_default_class, self.api), False, True)

    def blocking_control_plane(self, ports):
        """The API server gets no answer from these ports of any pod, as behind EKS's and private GKE's firewalls."""
        return self._changed("its firewall", control_plane.block, ports, ())

    @contextmanager
    def second_node(self):
        """Gives its `name`, its `address` and `lose()`. Afterwards it is gone, with any test's pods on it."""
        self._need_local("a second node")
        with self.exclusively(), self.destroying(), second_node.joined(self.api) as joined:
            yield joined

    def reset(self):
        if not self.is_local:
            reset.remove_test_crds(self.api)
            return
        # A run may have been killed while it had changed these.
        second_node.remove(self.api)
        control_plane.block(())
        cloud.set_default_class(self.api, True)
        policies.switch(self.api, node.running(), True)
        reset.remove_everything(self.api)

    def close(self):
        self.api.http.close()
        self._turn.close()

    def _need_local(self, what):
        if not self.is_local:
            raise HarnessError(f"this test needs the harness's own cluster, for {what}: unset FISSILE_TEST_KUBECONFIG")

    @contextmanager
    def _changed(self, what, set_to, meanwhile, afterwards):
        self._need_local(what)
        with self.exclusively():
            try:
                set_to(meanwhile)
                yield
            finally:
                set_to(afterwards)

    def _has_install(self):
        functions = self.api.find(f"{CRDS}/functions.fission.io")
        return bool(functions) and "fissile.dev/install" in functions["metadata"].get("annotations", {})

    @contextmanager
    def _taking_turn(self, mode):
        before = self._turn_mode
        if before != fcntl.LOCK_EX:
            self._set_turn(mode)
        try:
            yield
        finally:
            self._set_turn(before)

    def _set_turn(self, mode):
        _take_with_notice(self._turn, mode)
        self._turn_mode = mode


@contextmanager
def connect():
    """For its length this thread is on the cluster's network, and KUBECONFIG names the cluster."""
    given = os.environ.get("FISSILE_TEST_KUBECONFIG")
    with ExitStack() as stack:
        if not given:
            stack.enter_context(local.running())
        install.require("kubectl")
        kubeconfig = Path(given).resolve() if given else daemons.KUBECONFIG
        cluster = stack.enter_context(closing(Cluster(kubeconfig, is_local=not given)))
        if cluster.is_local:
            reset.remember_baseline(cluster.api)
        before = os.environ.get("KUBECONFIG")
        stack.callback(lambda: os.environ.update(KUBECONFIG=before) if before else os.environ.pop("KUBECONFIG", None))
        os.environ["KUBECONFIG"] = str(kubeconfig)
        yield cluster


def _take_with_notice(file, mode):
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        say("waiting for another test run to finish with the cluster")
        fcntl.flock(file, mode)


def _setting(variable, what):
    if not os.environ.get(variable):
        raise HarnessError(f"with FISSILE_TEST_KUBECONFIG, set {variable} to {what} that the cluster can reach")
    return os.environ[variable]
