"""Schema rules for the pod specs and containers that several kinds embed.

The schema refuses the gravest settings even while the webhook is down. Admission applies the allow-list in `safety`.
"""

from fissile.model.schema.rules import SchemaRule


def pod_rules(path: str) -> tuple[SchemaRule, ...]:
    account = "remove it, and name a service account in the Environment's annotation fissile.dev/service-account"
    return (
        *(_not_true(f"{path}.{field}") for field in ("hostNetwork", "hostPID", "hostIPC")),
        *(
            SchemaRule(f"{path}.{field}", f"is not allowed: {account}", "self == ''", lambda name: not name)
            for field in ("serviceAccountName", "serviceAccount")
        ),
    )


def container_rules(path: str) -> tuple[SchemaRule, ...]:
    return (
        _not_true(f"{path}.securityContext.privileged"),
        _not_true(f"{path}.securityContext.allowPrivilegeEscalation"),
        SchemaRule(
            f"{path}.securityContext.capabilities.add[]",
            "only NET_BIND_SERVICE can be added: remove this capability",
            "self == 'NET_BIND_SERVICE'",
            lambda capability: capability == "NET_BIND_SERVICE",
        ),
    )


def _not_true(path: str) -> SchemaRule:
    return SchemaRule(path, "is not allowed: remove it, or set it to false", "!self", lambda enabled: not enabled)
