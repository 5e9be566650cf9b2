"""The `Keda` component.

The order of its resources is chosen for destroy, which runs it backwards:
- The API service goes before the adapter, as no namespace can be deleted while an API is unanswered.
- The CRDs go before the operator, which must be there to take its finalizers off their objects.
"""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s

from fissile_pulumi.keda import crds, rbac, workloads
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.keda.crds import Manifest


class Keda(pulumi.ComponentResource):
    """KEDA's CRDs, operator and metrics adapter. Its resources should `depends_on` this component."""

    enabled: bool
    """Whether the cluster serves KEDA's kinds once this component is up."""

    def __init__(self, name: str, args: KedaArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("fissile:index:Keda", name, None, opts)
        self._prefix = name
        self.enabled = args.mode != "off"
        if args.mode == "install":
            self._install(args)
        elif args.mode == "existing":
            # Pulumi shows this name when the read fails.
            k8s.apiextensions.v1.CustomResourceDefinition.get(
                f"{name}-mode-existing-needs-keda-in-the-cluster",
                crds.SCALED_OBJECTS,
                pulumi.ResourceOptions(parent=self),
            )
        self.register_outputs({"enabled": self.enabled})

    def _install(self, args: KedaArgs) -> None:
        ground = self._declare([*rbac.accounts_and_roles(args), *workloads.operator_state(args)])
        ground += self._declare(rbac.bindings(args), after=ground)
        for index, namespace in enumerate(list(args.watch_namespaces) or [None]):
            suffix = f"-{namespace if isinstance(namespace, str) else index}"
            ground += self._declare([rbac.watch_binding(args, namespace)], after=ground, suffix=suffix)
        operator = self._declare(workloads.operator(args), after=ground)
        self._declare(crds.crds(), after=operator)
        adapter = self._declare(workloads.adapter(args), after=operator)
        self._declare([workloads.api_service(args)], after=adapter)

    def _declare(
        self, manifests: Sequence[Manifest], after: Sequence[pulumi.Resource] = (), suffix: str = ""
    ) -> list[pulumi.Resource]:
        options = pulumi.ResourceOptions(parent=self, depends_on=list(after))
        return [declare(f"{self._prefix}-{item['metadata']['name']}{suffix}", item, options) for item in manifests]


def declare(name: str, manifest: Manifest, options: pulumi.ResourceOptions) -> pulumi.Resource:
    group, _, version = manifest["apiVersion"].rpartition("/")
    kind = getattr(getattr(getattr(k8s, group.split(".")[0] or "core"), version), manifest["kind"])
    fields = {key.replace("roleRef", "role_ref"): manifest[key] for key in manifest.keys() - {"apiVersion", "kind"}}
    resource: pulumi.Resource = kind(name, options, **fields)
    return resource
