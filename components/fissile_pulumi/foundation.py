"""The `Foundation` component."""

from collections.abc import Mapping, Sequence

import pulumi
from msgspec.structs import replace
from pulumi import Input, Output

from fissile.images import catalog, lock, tags
from fissile.model import kinds, names
from fissile.model.crds import crds
from fissile.model.invoking import INSTALL_KEY_SECRET
from fissile.model.schema.fields import Json
from fissile.settings.workers import WorkerSettings
from fissile_pulumi.manifests import network, secrets, tenancy, workloads
from fissile_pulumi.manifests.meta import PART_OF
from fissile_pulumi.objects import Component, KubernetesObject, inventory_of
from fissile_pulumi.providers import CRDS, OWNER, Props, cluster_of, quiet_when_interrupted
from fissile_pulumi.settings.foundation import FoundationArgs, Images
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.steps.data_check import DataCheck
from fissile_pulumi.steps.image_check import ImageCheck
from fissile_pulumi.steps.kept_keys import KeptKeys
from fissile_pulumi.steps.namespace import declare_namespace
from fissile_pulumi.steps.network_probe import NetworkProbe
from fissile_pulumi.steps.preflight import Preflight
from fissile_pulumi.steps.release import Release
from fissile_pulumi.steps.takeover import Takeover

_UNENFORCED = (
    "This cluster does not enforce NetworkPolicies. Any pod can read metrics, functions can reach the metadata "
    "service, and commands and images that listen on a port of their own run only while one namespace is served."
)


class Foundation(Component):
    """What every part needs first: the checks, the namespace, the CRDs and the master secret."""

    args: FoundationArgs  # its arguments, once checked
    namespace: Output[str]  # where the platform is installed
    master_secret: Output[str]  # the master secret that signs
    isolated: Output[bool]  # whether NetworkPolicies keep namespaces apart, or are said not to be needed
    gke_metadata_server: Output[bool]  # whether every node runs GKE's metadata server
    masters: list[secrets.Master]  # the master secret, and the other that is accepted during a rotation

    def __init__(
        self, name: str, args: FoundationArgs | None = None, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        self.args = args = checked(args or FoundationArgs())
        super().__init__("Foundation", name, opts)
        cluster, owner = cluster_of(self), f"{pulumi.get_project()}/{pulumi.get_stack()}"
        first: list[pulumi.Resource] = [Preflight(name, cluster, owner, args, self.child())] if args.checks else []
        self._preflight = first  # a check that ran beside it could hide the cause with one of its effects
        quiet_when_interrupted()
        if args.all_namespaces:
            inventory_of(self).served["*"] = "kept"

        home = declare_namespace(
            self,
            tenancy.namespace(args.namespace, args.pod_security, {}),
            first,
            create=args.create_namespace,
            delete_user_data=args.delete_user_data,
            protect=args.protect,
        )
        self.namespace, first = home.name, [home.owner]
        if _is_unpinned(args.images):
            pulumi.warn(_how_to_push(args.images), self)
        if args.checks:
            pod, fix = workloads.trial_pod(args), _how_to_push(args.images)
            first = [ImageCheck(name, cluster, pod, fix, self.child(first))]
        self._probe(cluster, first)
        own = args.network_policy
        self.served_policies = network.ServedPolicies(
            args.namespace, own.enabled, own.egress is not False, own.metrics_from, self.gke_metadata_server
        )

        definitions = [self._define(_owned(crd, owner), first) for crd in crds()]
        if args.from_fission:
            Takeover(name, cluster, self.child(definitions))
        witness = f"{CRDS}/{crds()[0]['metadata']['name']}", definitions[0].uid
        last = self.child(definitions, protect=args.protect)
        stay = args.from_fission
        Release(
            name,
            cluster,
            namespace=None,
            purge=not stay,
            hand_back=stay,
            delete_user_data=args.delete_user_data,
            witness=witness,
            opts=last,
        )

        self._salt = self.random_secret("salt")
        keys = self._master_secrets()
        self.master_secret = Output.secret(keys["secret"])
        self.keys_fingerprint = self.fingerprint(keys)
        self.masters = self._with_kept_keys(list(keys.values()), definitions)
        # No pod mounts it. Fission's CLI and connectors read it.
        self.add(secrets.secret(args.namespace, names.MASTER_SECRET, keys), first)
        self.add(secrets.install_key(args.namespace, INSTALL_KEY_SECRET, self.master_secret, "invoke"), first)
        self.register_outputs({"namespace": self.namespace})

    def fingerprint(self, values: Mapping[str, Input[str]]) -> Output[str]:
        """For `ConfiguredRole.restart_on`, where a Secret is read only at the start."""
        return secrets.fingerprint(self._salt, values)

    def worker_settings(self) -> WorkerSettings:
        policies = self.served_policies.of("") if self.args.all_namespaces else []
        return replace(self.args.worker_settings(), isolated=self.isolated, policies=tuple(policies))

    def check_data(
        self, holds: str, claim: str, *, made: Json | None, existing: str | None, place: Props | None = None
    ) -> None:
        """Declares a DataCheck as its own child, so that every part waits for it.

        `claim` is the name of the one that the stack makes for `holds`, and `made` its manifest if it still does.
        `existing` is a claim that it uses in place of that. `place` has a `claim` or a `bucket`, for archives.
        """
        props = {
            **cluster_of(self),
            "namespace": self.args.namespace,
            "delete_user_data": self.args.delete_user_data,
            "holds": holds,
            "claim": claim,
            "made": made and made["spec"],
            "existing": existing,
            "place": place,
        }
        DataCheck(f"{self.name}/{holds}", props, self.child(self._preflight))

    def _probe(self, cluster: Props, after: list[pulumi.Resource]) -> None:
        args, policies = self.args, self.args.network_policy
        is_open_question = policies.enabled and not policies.assume_isolated and not cluster.get("renders")
        known = None if is_open_question else policies.assume_isolated
        pod, workers = workloads.trial_pod(args), args.worker_settings()
        probe = NetworkProbe(self.name, cluster, pod, workers, known=known, opts=self.child(after))
        self.isolated = Output.unsecret(probe.enforced.apply(lambda enforced: bool(known or enforced)))
        self.gke_metadata_server = Output.unsecret(probe.gke_metadata_server.apply(bool))
        if known is None:
            probe.enforced.apply(lambda enforced: pulumi.warn(_UNENFORCED, self) if enforced is False else None)

    def _define(self, crd: Json, after: list[pulumi.Resource]) -> KubernetesObject:
        name, options = crd["metadata"]["name"], self.child(after, protect=self.args.protect)
        if self.args.from_fission and crd["spec"]["group"] == kinds.FUNCTION.group:
            # Pulumi imports it, and then updates it. Its schema belongs to whatever installed Fission's.
            crd["metadata"]["annotations"]["pulumi.com/patchForce"] = "true"
            options = options.merge(pulumi.ResourceOptions(import_=name, retain_on_delete=True))
        return KubernetesObject(f"{self.name}/{name}", crd, options)

    def _with_kept_keys(self, masters: list[Input[str]], after: Sequence[pulumi.Resource]) -> list[secrets.Master]:
        marks = [self.fingerprint({"master": master}) for master in masters]
        found = KeptKeys(self.name, cluster_of(self), self.args.namespace, marks, self.child(after))

        def kept(mark: Output[str]) -> Output[Sequence[str]]:
            known = Output.all(mark=mark, masters=found.masters, scopes=found.scopes)
            return known.apply(lambda its: (its["mark"] in its["masters"] and its["scopes"]) or [])

        return [secrets.Master(Output.secret(master), kept(mark)) for master, mark in zip(masters, marks, strict=True)]

    def _master_secrets(self) -> dict[str, Input[str]]:
        auth = self.args.internal_auth

        keys = {
            "secret": self.random_secret(f"master-secret-{auth.generation}") if auth.secret is None else auth.secret
        }
        if auth.also_accept:
            keys["oldSecret"] = self.random_secret(f"master-secret-{auth.also_accept}")
        elif auth.old_secret is not None:
            keys["oldSecret"] = auth.old_secret
        return keys


def _owned(crd: Json, owner: str) -> Json:
    metadata = crd["metadata"]
    ours = {OWNER: owner, "pulumi.com/waitFor": "condition=Established"}
    marks = {"labels": metadata.get("labels", {}) | PART_OF, "annotations": metadata.get("annotations", {}) | ours}
    return crd | {"metadata": metadata | marks}


def _is_unpinned(images: Images) -> bool:
    ours = catalog.PLATFORM not in images.overrides
    return ours and not lock.pin(tags.parse_repository(images.repository), catalog.PLATFORM)


def _how_to_push(images: Images) -> str:
    if catalog.PLATFORM in images.overrides:
        return "Correct images.overrides.platform, or remove it and run `fissile images push REPOSITORY`."
    fix = f"Run `fissile images push {images.repository}`, or correct images.repository or images.pullSecrets."
    if images.repository == tags.LOCAL_REPOSITORY:
        fix = "Run `fissile images push --kind NAME`, or `fissile images push REPOSITORY` and set images.repository."
    if _is_unpinned(images):
        cause = f"{lock.path()} does not list the platform's image in {images.repository}, so its tag is not known."
        return f"{cause} {fix} If it was pushed from elsewhere, commit that project's {lock.FILE}."
    return fix
