"""Namespaces, the ConfigMap that makes one served, and a tenant's roles, quota and limits."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pulumi import Output

from fissile.model import invoking, kinds, names
from fissile.model.builtins import PYTHONS_KEY
from fissile.model.routes.ingress import GRANTS_KEY, NO_TENANT, Grants
from fissile.model.schema.fields import Json
from fissile.settings.role import READ, WRITE, allow
from fissile_pulumi.manifests import access, relay, workloads
from fissile_pulumi.manifests.meta import SKIP_AWAIT, manifest, present
from fissile_pulumi.settings.tenant import DEPLOYER_ACCOUNT, FunctionAccount, Members, TenantArgs
from fissile_pulumi.settings.values import deferred

CALLER_ROLE = "fissile-caller"

_READING_RULES = [
    *allow(READ, *kinds.CUSTOM_KINDS, kinds.CONFIG_MAP, kinds.POD, kinds.QUOTA, "events"),
    *allow("get", kinds.POD, sub="log"),
]
VIEWER_RULES = [*_READING_RULES, *allow("get", kinds.SECRET, names=[invoking.VIEWER_KEY_SECRET])]
DEPLOYER_RULES = [
    *_READING_RULES,
    *allow(READ, kinds.SECRET),
    *allow(WRITE, *kinds.USER_KINDS, kinds.SECRET, kinds.CONFIG_MAP),
    *allow("get update patch", kinds.PACKAGE, sub="status"),  # which is how a rebuild is asked for
]


def namespace(name: str, pod_security: str, labels: Mapping[str, Any]) -> Json:
    return manifest(
        "v1", "Namespace", None, name, labels={**labels, "pod-security.kubernetes.io/enforce": pod_security}
    )


def served_entry(
    install_namespace: str, served: str, accounts: Mapping[str, FunctionAccount], grants: Grants, *, is_tenant: bool
) -> Json:
    """Named by its content. Pulumi then makes a changed one before it deletes the old, and serving has no gap."""
    listed, granted = ",".join(sorted(accounts)), grants.encode()
    identities = {
        f"identity.{account}": workloads.identity_of(about.annotations)
        for account, about in sorted(accounts.items())
        if about.annotations
    }

    def named(known: Sequence[str] = ()) -> str:
        content = "".join([listed, granted, *known])
        return f"fissile-tenant-{served}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    name = deferred(Output.all(*identities.values()).apply(named)) if identities else named()
    data = present(namespace=served, serviceAccounts=listed or None, **{GRANTS_KEY: granted or None}, **identities)
    labels = {names.TENANT: served} | ({} if is_tenant else {NO_TENANT: "true"})
    return manifest("v1", "ConfigMap", install_namespace, name, labels=labels, data=data)


def caller_role(install_namespace: str) -> Json:
    return access.role(install_namespace, CALLER_ROLE, relay.CALLER_RULES)


def team(name: str, args: TenantArgs, install_namespace: str) -> Iterator[Json]:
    deployers = [access.account_subject(name, DEPLOYER_ACCOUNT), *_subjects(args.deployers)]
    viewers = _subjects(args.viewers)
    callers = deployers + [one for one in viewers if one not in deployers]
    yield access.service_account(name, DEPLOYER_ACCOUNT) | {"automountServiceAccountToken": False}
    yield access.role(name, "fissile-deployer", DEPLOYER_RULES)
    yield access.binding(name, "fissile-deployer", "Role", "fissile-deployer", deployers)
    yield access.binding(install_namespace, f"{CALLER_ROLE}-{name}", "Role", CALLER_ROLE, callers)
    yield access.role(name, "fissile-viewer", VIEWER_RULES)
    if viewers:
        yield access.binding(name, "fissile-viewer", "Role", "fissile-viewer", viewers)
    for account, about in args.service_accounts.items():
        if about.create:
            yield access.service_account(name, account, about.annotations) | {"automountServiceAccountToken": False}
    # The provider would wait for the quota's status to equal its spec, which `1000m` for `1` never does.
    hard = {"hard": args.hard_quota()}
    yield manifest("v1", "ResourceQuota", name, "fissile-tenant", annotations=SKIP_AWAIT, spec=hard)
    requests = {"cpu": "10m", "memory": "32Mi"} | args.default_requests
    limits = {"type": "Container", "defaultRequest": requests, "default": args.limits()}
    yield manifest("v1", "LimitRange", name, "fissile-tenant", spec={"limits": [limits]})


def directory(install_namespace: str, router_url: Any, version: str, pythons: Mapping[str, str]) -> Iterator[Json]:
    """Where clients look the install up. Anyone who is logged in to the cluster may read it."""
    public, name = names.INSTALL_CONFIG_MAP
    data = {
        "namespace": install_namespace,
        "routerUrl": router_url,
        "version": version,
        PYTHONS_KEY: json.dumps(pythons),
    }
    yield manifest("v1", "ConfigMap", public, name, data=data)
    yield access.role(public, name, allow("get", kinds.CONFIG_MAP, names=[name]))
    yield access.binding(public, name, "Role", name, [access.subject("Group", "system:authenticated")])


def _subjects(members: Members) -> list[Json]:
    users = [access.subject("User", user) for user in members.users]
    return users + [access.subject("Group", group) for group in members.groups]
