"""The `QueueTriggers` component."""

from typing import Annotated

import pulumi
from msgspec import structs

from fissile.model import kinds
from fissile.settings.role import READ, WRITE, allow
from fissile.settings.triggers import QUEUE_TRIGGERS, QueueSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.role import ConfiguredRole, Mount, role_selector
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Name, derived
from fissile_pulumi.settings.workload import WorkloadArgs

_KAFKA_DIR = "/etc/fissile/kafka"


class QueueTriggersArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: Annotated[QueueSettings, derived("keda", "kafka_secret_dir")] = QueueSettings()
    kafka_secret: Name | None = None  # a Secret in the install namespace with the credentials for options.kafkaBrokers


class QueueTriggers(Part):
    """The queue trigger service, which runs consumers itself or has KEDA scale them."""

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
        """:param keda: The cluster has KEDA. Without it, only `mqtkind: fission` triggers are served."""
        args = checked(args or QueueTriggersArgs())
        super().__init__(name, foundation, opts)
        options = structs.replace(args.options, keda=keda, kafka_secret_dir=_KAFKA_DIR if args.kafka_secret else "")
        owned = kinds.SECRET, kinds.DEPLOYMENT, kinds.SCALED_OBJECT, kinds.TRIGGER_AUTHENTICATION
        role = ConfiguredRole(
            QUEUE_TRIGGERS,
            settings=[options, foundation.worker_settings()] if keda else [options],
            mounts=[Mount.secret(args.kafka_secret, _KAFKA_DIR)] if args.kafka_secret else [],
            more_rules=allow(f"{READ} {WRITE}", *owned) if keda else allow("get", kinds.SECRET),
            grace_seconds=int(options.drain_seconds) + 10,
        )
        # It connects to any broker that a trigger names.
        pods = {"matchLabels": role_selector(role.name)}
        needs = foundation.served_policies.egress(self.namespace, "mqtrigger-egress", pods, api_server=True)
        self.serve(role, args, after=self.add_all(needs), hosted=hosted)
