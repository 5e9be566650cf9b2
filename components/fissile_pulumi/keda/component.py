"""The `Keda` component.

The operator cannot start unless it may watch each namespace on its list. So a binding is made before the operator is
told of its namespace, and Pulumi, which deletes last, removes one only after the operator has been told to leave.

The rest of the order is chosen for destroy, which runs it backwards:
- `Custody` goes first, and refuses to go while the CRDs hold other people's objects.
- The API service goes before the adapter, as no namespace can be deleted while an API is unanswered.
- The CRDs go before the operator, which must be there to take its finalizers off their objects.
"""

import pulumi

from fissile_pulumi.keda import crds, rbac, steps, workloads
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.providers import cluster_of


class Keda(Component):
    """KEDA's CRDs, operator and metrics adapter. Its resources should `depends_on` this component."""

    enabled: bool  # whether the cluster serves KEDA's kinds once this component is up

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
        cluster = cluster_of(self)
        first = [steps.ScopeCheck(self.name, cluster, args, self.child())] if args.checks else []
        needs = [*rbac.accounts_and_roles(args), *workloads.operator_state(args), *workloads.policies(args)]
        ground = self.add_all(needs, first)
        permissions = self.add_all(rbac.bindings(args), ground)
        for namespace in args.watched or (None,):
            label = f"{rbac.WATCHER}/{namespace or 'everywhere'}"
            permissions.append(self.add(rbac.watch_binding(args, namespace), ground, label=label))
        operator = self.add_all(workloads.operator(args), permissions)
        definitions = [self.add(crd, operator, protect=args.protect) for crd in crds.crds()]
        adapter = self.add_all(workloads.adapter(args), operator)
        last = self.child([*definitions, self.add(workloads.api_service(args), adapter)], protect=args.protect)
        steps.Custody(self.name, cluster, args, definitions[0].uid, last)
