"""The `Keda` component.

The order of its resources is chosen for destroy, which runs it backwards:
- The API service goes before the adapter, as no namespace can be deleted while an API is unanswered.
- The CRDs go before the operator, which must be there to take its finalizers off their objects.
"""

import pulumi

from fissile_pulumi.keda import crds, rbac, workloads
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.objects import Component, KubernetesObject


class Keda(Component):
    """KEDA's CRDs, operator and metrics adapter. Its resources should `depends_on` this component."""

    enabled: bool
    """Whether the cluster serves KEDA's kinds once this component is up."""

    def __init__(self, name: str, args: KedaArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("Keda", name, opts)
        self.enabled = args.mode != "off"
        if args.mode == "install":
            self._install(args)
        elif args.mode == "existing":
            # This only reads. Pulumi shows the name when there is nothing to read.
            KubernetesObject(
                f"{name}/mode-existing-needs-keda-in-the-cluster",
                {"apiVersion": crds.API_VERSION, "kind": crds.KIND},
                pulumi.ResourceOptions(parent=self, id=crds.SCALED_OBJECTS),
            )
        self.register_outputs({"enabled": self.enabled})

    def _install(self, args: KedaArgs) -> None:
        ground = self.add_all([*rbac.accounts_and_roles(args), *workloads.operator_state(args)])
        rights = self.add_all(rbac.bindings(args), ground)
        for namespace in args.watched or (None,):
            label = f"{rbac.WATCHER}/{namespace or 'everywhere'}"
            rights.append(self.add(rbac.watch_binding(args, namespace), ground, label=label))
        operator = self.add_all(workloads.operator(args), rights)
        self.add_all(crds.crds(), operator)
        adapter = self.add_all(workloads.adapter(args), operator)
        self.add(workloads.api_service(args), adapter)
