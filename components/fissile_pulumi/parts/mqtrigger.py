"""The queue trigger service, which runs consumers itself or has KEDA scale them."""

from typing import Annotated

import pulumi
from msgspec import structs

from fissile.model import kinds
from fissile.settings.triggers import QueueSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.access import READ, WRITE, allow
from fissile_pulumi.manifests.network import egress_policy
from fissile_pulumi.manifests.role import Mount, Role
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Name, derived
from fissile_pulumi.settings.workload import WorkloadArgs

_KAFKA_DIR = "/etc/fissile/kafka"


class QueueTriggersArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: Annotated[QueueSettings, derived("keda", "kafka_secret_dir")] = QueueSettings()
    kafka_secret: Name | None = None  # a Secret in the install namespace with the login to options.kafkaBrokers


class QueueTriggers(Part):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: QueueTriggersArgs | None = None,
        *,
        keda: bool = False,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """Without `keda` it serves only `mqtkind: fission`, and may write nothing but conditions."""
        args = checked(args or QueueTriggersArgs())
        super().__init__(name, foundation, opts)
        options = structs.replace(args.options, keda=keda, kafka_secret_dir=_KAFKA_DIR if args.kafka_secret else "")
        owned = kinds.SECRET, kinds.DEPLOYMENT, kinds.SCALED_OBJECT, kinds.TRIGGER_AUTHENTICATION
        role = Role(
            name="mqtrigger",
            settings=[options, foundation.worker_settings()] if keda else [options],
            mounts=[Mount.secret(args.kafka_secret, _KAFKA_DIR)] if args.kafka_secret else [],
            served_rules=[
                *allow(READ, kinds.QUEUE_TRIGGER),
                *allow("patch", kinds.QUEUE_TRIGGER, sub="status"),
                *allow("list watch", kinds.POD, kinds.SERVICE),  # to tell whose a broker is
                *(allow(f"{READ} {WRITE}", *owned) if keda else allow("get", kinds.SECRET)),
            ],
            leads=True,
            grace_seconds=int(options.drain_seconds) + 10,
        )
        needs, policies = [], self.install.network_policy
        if policies.enabled and policies.egress is not False:
            # It connects to any broker that a trigger names.
            pods, on_gke = {"matchLabels": role.selector}, foundation.gke_metadata_server
            needs.append(
                egress_policy(self.namespace, "mqtrigger-egress", pods, gke_metadata_server=on_gke, api_server=True)
            )
        self.serve(role, args, after=self.add_all(needs), hosted=hosted)
