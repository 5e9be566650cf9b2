"""The step that finds the keys which an upgrade keeps, against the API server."""

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model import names
from fissile.model.crds import crds
from fissile.model.kinds import CONFIG_MAP, DEPLOYMENT, ENVIRONMENT, FUNCTION, TIME_TRIGGER
from fissile_pulumi.steps.kept_keys import scopes_in_use


def service(namespace, name, secret):
    pod = {
        "containers": [{"name": name, "image": "never-pulled"}],
        "volumes": [{"name": "keys", "secret": {"secretName": secret}}, {"name": "tmp", "emptyDir": {}}],
    }
    template = {"metadata": {"labels": {"svc": name}}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": {"svc": name}}, "template": template}
    return DEPLOYMENT.manifest(namespace, name, spec=spec)


def test_scopes_are_kept_only_where_a_service_mounts_the_master(cluster, api, namespace):
    with (
        cluster.with_crds(crds()),
        cluster.namespace() as unlisted,
        Api(cluster_target(str(cluster.kubeconfig))) as client,
    ):
        api.create(CONFIG_MAP.manifest(namespace, "served", {"labels": {names.TENANT: "listed"}}))
        api.create(ENVIRONMENT.manifest(unlisted, "python", spec=manifests.builtin_environment("python")))
        api.create(FUNCTION.manifest(unlisted, "hello", spec=manifests.function(unlisted, "python", "hello", "")))
        tick = {"cron": "@hourly", "functionref": {"type": "name", "name": "called"}}
        api.create(TIME_TRIGGER.manifest(unlisted, "tick", spec=tick))

        api.create(service(namespace, "timer", "fissile-key-timer"))
        assert scopes_in_use(client, namespace) == []
        api.create(service(namespace, "router", names.MASTER_SECRET))
        ours = [scope for scope in scopes_in_use(client, namespace) if scope.startswith(("listed", unlisted))]
        assert ours == ["listed", unlisted, f"{unlisted}/called", f"{unlisted}/hello"]
