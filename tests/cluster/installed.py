"""The platform as a test sees it once the real engine has installed it from this repository's own stack file."""

import base64
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
from pulumi import automation

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.kubeconfig import cluster as cluster_of
from fissile.model import kinds
from fissile.model.settings.workers import WORKER_LABEL
from tests.harness import engine
from tests.support.site import Site
from tests.support.waiting import wait_for

NAMESPACE = "fission"
TENANT = "team"
OTHER_TENANT = "other-team"  # in `dev` alone
NODE_PORT = 31314


class Installed:
    namespace = NAMESPACE
    tenant = TENANT  # a Tenant's namespace, at the `restricted` level; `default` is served too

    def __init__(self, cluster, stack, url):
        self.cluster, self.api, self.stack, self.url = cluster, cluster.api, stack, url

    def up(self, config=None):
        """Lays `config` over the stack's file, for good, and applies it."""
        engine.configure(self.stack, config or {})
        return self.stack.up()

    @contextmanager
    def configured(self, config):
        """The stack with `config` laid over it, and then as it was. That is two runs of the engine."""
        path = Path(self.stack.workspace.work_dir, "stacks", f"Pulumi.{self.stack.name}.yaml")
        before = path.read_text()
        try:
            self.up(config)
            yield self
        finally:
            path.write_text(before)
            self.stack.up()

    def set_secret(self, path, value):
        self.stack.set_config(path, automation.ConfigValue(value, secret=True), path=True)

    def fissile(self, *arguments, check=True, cwd=None, kubeconfig=None):
        """Runs the CLI against the cluster, and returns the CompletedProcess."""
        variables = {key: value for key, value in os.environ.items() if key not in ("FISSILE_URL", "FISSILE_TOKEN")}
        home = Path(self.stack.workspace.work_dir, "no-node")
        variables |= {"KUBECONFIG": str(kubeconfig or self.cluster.kubeconfig), "FISSILE_HOME": str(home)}
        command = [sys.executable, "-m", "fissile.cli", *map(str, arguments)]
        done = subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True, timeout=300)
        assert not (check and done.returncode), f"fissile {arguments}: {done.stdout}{done.stderr}"
        return done

    def deploy(self, name, code, namespace="default", **spec):
        """A Python function with the route `/name`, on a pool of one. `spec` adds to the Function's."""
        runtime = {"version": 3, "poolsize": 1, "runtime": {"image": "builtin:python"}}
        archive = {"type": "literal", "literal": base64.b64encode(code.encode()).decode()}
        package = {"environment": manifests.reference(namespace, "python"), "deployment": archive}
        route = manifests.route(name, f"/{name}", methods=["GET", "POST"])
        self.api.apply(kinds.ENVIRONMENT.manifest(namespace, "python", spec=runtime))
        self.api.apply(kinds.PACKAGE.manifest(namespace, name, spec=package))
        self.api.apply(
            kinds.FUNCTION.manifest(namespace, name, spec=manifests.function(namespace, "python", name) | spec)
        )
        self.api.apply(kinds.HTTP_TRIGGER.manifest(namespace, name, spec=route))

    def site(self, namespace="default", kubeconfig=None):
        """A namespace as its users see it, with each router's own address. They are administrators unless given."""
        count = 2 if self.stack.name == "prod" else 1
        pods = wait_for(lambda: len(found := self.pods("router")) >= count and found, f"{count} routers", 180)
        routers = [f"http://{pod['status']['podIP']}:8888" for pod in pods]
        api = Api(cluster_of(Path(kubeconfig or self.cluster.kubeconfig).read_text()))
        return Site(api, routers, self.cluster.host_address, namespace)

    def call(self, path, method="GET", base=None, **options):
        try:
            return httpx.request(method, (base or self.url) + path, trust_env=False, **{"timeout": 90, **options})
        except httpx.TransportError as error:
            raise AssertionError(f"{method} {path}: {error!r}") from None

    def answer(self, path, timeout=180, **options):
        """The body of the first 200."""

        def succeeded():
            reply = self.call(path, **options)
            assert reply.status_code == 200, f"{reply.status_code} {reply.text}"
            return reply

        return wait_for(succeeded, f"an answer from {path}", timeout).text

    def pods(self, role):
        """The ready pods that run a role, such as `router`."""
        found = self.api.items(kinds.POD.path(NAMESPACE), labelSelector=f"role.fissile.dev/{role}")
        return [pod for pod in found if _is_ready(pod)]

    def workers(self, namespace="default", **labels):
        return list(filter(_is_ready, self.all_workers(namespace, **labels)))

    def all_workers(self, namespace, **labels):
        """With those that are not ready: a pod takes calls once it has loaded, which the kubelet sees later."""
        selector = ",".join([WORKER_LABEL, *(f"{key}={value}" for key, value in labels.items())])
        return list(self.api.items(kinds.POD.path(namespace), labelSelector=selector))

    def logs(self, role):
        names = (pod["metadata"]["name"] for pod in self.pods(role))
        return "".join(self.cluster.kubectl("logs", f"--namespace={NAMESPACE}", name) for name in names)

    def scale(self, deployment, replicas):
        """Returns once that many of its pods are ready, and no other is left."""
        self.api.patch(f"{kinds.DEPLOYMENT.path(NAMESPACE, deployment)}/scale", {"spec": {"replicas": replicas}})

        def settled():
            pods = self.api.items(kinds.POD.path(NAMESPACE), labelSelector=f"svc={deployment}")
            return len(pods) == replicas and all(map(_is_ready, pods))

        wait_for(settled, f"{replicas} pods of {deployment}", timeout=180)

    @contextmanager
    def stopped(self, deployment):
        before = self.api.get(kinds.DEPLOYMENT.path(NAMESPACE, deployment))["spec"]["replicas"]
        try:
            self.scale(deployment, 0)
            yield
        finally:
            self.scale(deployment, before)

    def clear(self):
        """Deletes every function, environment and trigger in the served namespaces."""
        served = "default", TENANT, OTHER_TENANT
        paths = [kind.path(namespace) for kind in reversed(kinds.FISSION_KINDS) for namespace in served]
        for path in paths:
            self.api.delete(path)
        wait_for(lambda: not any(self.api.items(path) for path in paths), "the functions to go", timeout=120)


def _is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    ready = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
