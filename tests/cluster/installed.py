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
from fissile.client.target import cluster_target
from fissile.model import kinds
from fissile.settings.workers import WORKER_LABEL
from tests.cluster.logstack import log_settings
from tests.harness import engine
from tests.harness.shell import ROOT
from tests.support import postgres
from tests.support.site import Site
from tests.support.waiting import wait_for

NAMESPACE = "fission"
TENANT = "team"
VIEWER = "support"  # a ServiceAccount of the tenant, which a test makes
OTHER_TENANT = "other-team"  # in `dev` alone
NODE_PORT = 31314
# As the firewalls of EKS and private GKE clusters close them. Every install is tested so.
CLOSED_TO_CONTROL_PLANE = (8000, 8080, 8888, 8889, 9443)

_SMALL = {"resources": {"requests": {"cpu": "25m", "memory": "64Mi"}}}


def open_install(cluster, folder, name, repository, aws=None, *, project=ROOT, changes=None, env=None):
    """The project's stack of that name, not yet up, with what a user would fill in, a tenant and smaller requests."""
    team = {"podSecurity": "restricted", "quota": {"pods": 40}, "serviceAccounts": {"app": {}}}
    team["viewers"] = {"users": [f"system:serviceaccount:{TENANT}:{VIEWER}"]}
    config, url = {"images": {"repository": repository}, "tenants": {TENANT: team}}, None
    if name == "dev":
        url = f"http://{_node_address(cluster.api)}:{NODE_PORT}"
        config["router"] = {"service": {"type": "NodePort", "nodePort": NODE_PORT, "plainHttp": True}, "url": url}
        config["tenants"][OTHER_TENANT] = {"podSecurity": "restricted"}
        config |= {"fn": {"enabled": True}, "ingress": {"hosts": ["*"]}}
    else:
        team["ingress"] = {"hosts": ["*.team.test"], "tlsSecrets": ["team-tls"]}
        config["archives"] = {"s3": {"endpoint": aws.endpoint, "region": "us-east-1", "accessKeyId": aws.keys[0]}}
        config["database"] = database_settings(cluster)
        config["keda"] = {
            "operatorImage": cluster.images.program("keda-operator", "/keda"),
            "adapterImage": cluster.images.program("keda-adapter", "/keda-adapter"),
        }
    if name == "prod":
        config["keda"] |= _SMALL
        config |= {"router": {**_SMALL, "autoscaling": {"maxReplicas": 3}}, "executor": _SMALL, "storagesvc": _SMALL}
        config["logs"] = log_settings(cluster)
    variables = {"KUBECONFIG": os.fspath(cluster.kubeconfig), **(aws.variables if aws else {}), **(env or {})}
    installed = Installed(cluster, engine.open_stack(folder, name, project, config, variables), url)
    engine.configure(installed.stack, changes or {})
    installed.aws = aws
    if aws:
        installed.set_secret("archives.s3.secretAccessKey", aws.keys[1])
    return installed


def database_settings(cluster):
    return {"image": postgres.image(cluster), **_SMALL}


def _node_address(api):
    node, *_ = api.items("/api/v1/nodes")
    return next(entry["address"] for entry in node["status"]["addresses"] if entry["type"] == "InternalIP")


class Installed:
    namespace = NAMESPACE
    tenant = TENANT  # a Tenant's namespace, at the `restricted` level

    def __init__(self, cluster, stack, url):
        self.cluster, self.api, self.stack, self.url = cluster, cluster.api, stack, url
        self.home = "default" if stack.name == "dev" else "functions"  # the namespace that the stack serves as shipped

    def cluster_url(self):
        """The router's plain address, inside the cluster."""
        return f"http://{self.api.get(kinds.SERVICE.path(NAMESPACE, 'router'))['spec']['clusterIP']}"

    def up(self, config=None):
        """Lays `config` over the stack's file, for good, and applies it."""
        engine.configure(self.stack, config or {})
        return self.stack.up()

    @contextmanager
    def editing(self, config):
        """The stack's file with `config` laid over it, and then as it was."""
        path = Path(self.stack.workspace.work_dir, "stacks", f"Pulumi.{self.stack.name}.yaml")
        before = path.read_text()
        try:
            engine.configure(self.stack, config)
            yield self
        finally:
            path.write_text(before)

    @contextmanager
    def configured(self, config):
        """The same, applied each time. That is two runs of the engine."""
        try:
            with self.editing(config):
                self.stack.up()
                yield self
        finally:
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

    def deploy(self, name, code, namespace=None, **spec):
        """A Python function with the route `/name`, on a pool of one. `spec` adds to the Function's."""
        namespace = namespace or self.home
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

    def site(self, namespace=None, kubeconfig=None):
        """A namespace as its users see it, with each router's own address. They are administrators unless given."""
        count = 2 if self.stack.name == "prod" else 1
        pods = wait_for(lambda: len(found := self.pods("router")) >= count and found, f"{count} routers", 180)
        routers = [f"http://{pod['status']['podIP']}:8888" for pod in pods]
        api = Api(cluster_target(Path(kubeconfig or self.cluster.kubeconfig).read_text()))
        return Site(api, routers, self.cluster.host_address, namespace or self.home)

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

    def workers(self, namespace=None, **labels):
        return list(filter(_is_ready, self.all_workers(namespace or self.home, **labels)))

    def all_workers(self, namespace, **labels):
        """With those that are not ready: a pod takes calls once it has loaded, which the kubelet sees later."""
        selector = ",".join(
            [WORKER_LABEL, "!fissile.dev/crashed", *(f"{key}={value}" for key, value in labels.items())]
        )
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
        served = self.home, TENANT, OTHER_TENANT
        paths = [kind.path(namespace) for kind in reversed(kinds.FISSION_KINDS) for namespace in served]
        for path in paths:
            self.api.delete(path)
        wait_for(lambda: not any(self.api.items(path) for path in paths), "the functions to go", timeout=120)


def _is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    ready = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
