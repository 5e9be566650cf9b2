"""KEDA alone in someone's program, with a Deployment that follows a Redis list."""

import pulumi
import pulumi_kubernetes as k8s

from fissile_pulumi import keda

config = pulumi.Config()
made = [k8s.core.v1.Namespace(name, metadata={"name": name}) for name in config.get_object("namespaces") or ()]
scaler = keda.Keda("keda", keda.KedaArgs(**config.require_object("keda")), pulumi.ResourceOptions(depends_on=made))

if app := config.get_object("app"):
    namespace, labels = app["namespace"], {"app": "consumer"}
    pod = {"containers": [{"name": "main", "image": app["image"]}]}
    consumer = k8s.apps.v1.Deployment(
        "consumer",
        metadata={"namespace": namespace},
        spec={"selector": {"match_labels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    )
    secret = k8s.core.v1.Secret("redis", metadata={"namespace": namespace}, string_data={"word": app["password"]})
    after_keda = pulumi.ResourceOptions(depends_on=[scaler])
    password = keda.SecretParameter("password", secret.metadata.name, "word")
    login = keda.TriggerAuthentication("redis", keda.TriggerAuthenticationArgs(namespace, [password]), after_keda)
    jobs = keda.Trigger("redis", {"address": app["redis"], "listName": "jobs", "listLength": "2"}, login)
    keda.ScaledObject(
        "consumer",
        keda.ScaledObjectArgs(
            namespace, consumer.metadata.name, [jobs], max_replicas=3, polling_seconds=1, cooldown_seconds=1
        ),
        after_keda,
    )
