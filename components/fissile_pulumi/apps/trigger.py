"""The base class of the components that call one function on an event."""

from typing import Any

import pulumi
from pulumi import Input, Output

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.inspect import waiter
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import Callee, Caller
from fissile_pulumi.objects import KubernetesObject


class EventTrigger(Caller):
    ready: Output[str]  # its name in the cluster, known once its service has taken it up and its function has loaded
    resource: KubernetesObject  # its Kubernetes object

    def __init__(
        self,
        type_name: str,
        name: str,
        function: Callee | str,
        namespace: Input[str] | None,
        object_name: str | None,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        super().__init__(type_name, name, [function], object_name, namespace, opts)
        self._target = manifests.function_ref(self._names[0])

    def _finish(self, kind: Kind[Any], spec: Json, metadata: Json, wait: bool) -> None:
        self.resource = self.declare(kind, spec, metadata, self._functions)

        def taken_up(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.wait_until_ready(api, kind, namespace, self.object_name, report=self.report)
            return self.object_name

        self.ready = self.once_live(self.resource, taken_up, *self._loaded)
        self.register_outputs({"ready": self.ready})
