"""The `Storage` component."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import pulumi
from pulumi import Input, Output

from fissile.model.archives import INSTALL_KEY_SECRET, SERVICE
from fissile.model.schema.fields import Json
from fissile.settings.storage import IDENTITY_CONFIG_MAP, STORAGE, ArchivePlace, StorageSettings
from fissile_pulumi.archives import CREDENTIALS, Archives, ArchivesArgs
from fissile_pulumi.bucket.uploads import Uploads
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets
from fissile_pulumi.manifests.access import account_name
from fissile_pulumi.manifests.meta import manifest
from fissile_pulumi.manifests.role import ConfiguredRole, Mount
from fissile_pulumi.parts.part import Part
from fissile_pulumi.providers import cluster_of
from fissile_pulumi.settings.parse import SettingsError, checked
from fissile_pulumi.settings.values import Conflicts, deferred, derived
from fissile_pulumi.settings.workload import WorkloadArgs
from fissile_pulumi.steps.write_check import WriteCheck, pod_like

FOLDER = "/var/lib/fissile/archives"
# Fission's CLI finds both the pods and the Service by this.
LABELS = {"application": "fission-storage"}


class StorageArgs(WorkloadArgs, frozen=True, kw_only=True):
    can_be_hosted: ClassVar[bool] = False  # its volume would tie the router to one node

    options: Annotated[StorageSettings, derived("port")] = StorageSettings()

    def conflicts_with(self, archives: ArchivesArgs) -> Conflicts:
        if self.several and for_one_pod(archives):
            key = "autoscaling" if self.autoscaling else "replicas"
            yield key, "allows several pods, which need archives.s3 or a volume whose accessMode is ReadWriteMany"


class Storage(Part):
    """The storage service, which keeps the code that is too large for a Package."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        archives: Archives,
        args: StorageArgs | None = None,
        *,
        guests: Sequence[Part] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param archives: Where it keeps them.
        :param guests: Parts made with `hosted=True`, to run in its pod.
        """
        args = checked(args or StorageArgs())
        for key, message in args.conflicts_with(archives.args):
            raise SettingsError(f"{key} {message}.")
        super().__init__(name, foundation, opts)
        mounts, variables = [], list(archives.variables)
        if s3 := archives.args.s3:
            region, endpoint = (None if given is None else deferred(given) for given in (s3.region, s3.endpoint))
            place = ArchivePlace(
                bucket=deferred(s3.bucket), prefix=deferred(s3.prefix), region=region, endpoint=endpoint
            )
            if archives.bucket and s3.region is None:
                variables.append({"name": "AWS_DEFAULT_REGION", "value": archives.bucket.region})
        else:
            place = ArchivePlace(folder=FOLDER)
            mounts.append(Mount("archives", FOLDER, {"persistentVolumeClaim": {"claimName": archives.claim}}, True))
        role = ConfiguredRole(
            STORAGE,
            settings=[args.options, place],
            variables=variables,
            mounts=mounts,
            labels=LABELS,
            restart_on=archives.restart_on,
            one_pod_at_a_time=for_one_pod(archives.args),
        )
        identity = self.add(manifest("v1", "ConfigMap", self.namespace, IDENTITY_CONFIG_MAP))
        self.add(secrets.install_key(self.namespace, INSTALL_KEY_SECRET, foundation.master_secret, "archives"))
        first: list[pulumi.Resource] = [archives, identity]
        if archives.bucket_args:
            cluster, options = cluster_of(self), self.child(first)
            first.append(Uploads(name, cluster, self.namespace, archives.bucket_args, identity.uid, options))
        self._fix = _how_to_allow(archives, args, f"{self.namespace}/{account_name(SERVICE)}")
        self.serve(role, args, after=first, colocated=guests)

    def trials(self, workload: Json, after: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
        if not self.install.checks:
            return []
        pod = pod_like(workload, dict(self.install.pods.labels))
        return [WriteCheck(self.name, cluster_of(self), pod, self._fix, self.child(after))]


def _how_to_allow(archives: Archives, args: StorageArgs, account: str) -> Input[str]:
    """It holds the policy, as a first update that fails has no outputs."""
    if not (archives.bucket and (s3 := archives.args.s3)):
        return f"The claim {archives.claim} must have room, and let the user and group in pods.user write."
    if archives.variables:
        who: Input[str] = f"the key in the Secret {s3.existing_secret or CREDENTIALS}. Give that key's user"
    elif args.service_account_annotations:
        marks = Output.json_dumps(args.service_account_annotations)
        who = Output.concat(f"the account {account}, with the annotations ", marks, ". Give that role")
    else:
        who = (
            f"the account {account}, which has no annotation. Name a role in storagesvc.serviceAccountAnnotations, "
            "or set archives.s3.existingSecret. Give that role or user"
        )
    return Output.concat("It uses ", who, " this policy, and run `pulumi up` again:\n", archives.bucket.policy)


def for_one_pod(archives: ArchivesArgs) -> bool:
    return archives.s3 is None and archives.volume.access_mode == "ReadWriteOnce"
