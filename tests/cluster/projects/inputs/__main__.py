"""A function with a whole Secret as variables and as files, and with limits on its streams."""

import pulumi_kubernetes as k8s

from fissile_pulumi import Function

secret = k8s.core.v1.Secret("db", string_data={"URL": "postgres://db"})
Function(
    "inputs",
    code="./show.py",
    route="/inputs",
    env_from=[{"secret": secret.metadata.name, "prefix": "DB_"}, {"configmap": "absent", "optional": True}],
    secret_mounts={"app/db": secret.metadata.name},
    streaming={"protocol": "chunked", "idle": "2m"},
)
