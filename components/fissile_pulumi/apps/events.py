"""`TimeTrigger` and `WatchTrigger`."""

from collections.abc import Mapping
from typing import Any, Literal

import pulumi
from pulumi import Input, Output

from fissile.client import manifests, waiter
from fissile.client.api import Api
from fissile.model.kinds import TIME_TRIGGER, WATCH_TRIGGER, Kind
from fissile.model.resources.fields import Json
from fissile.model.resources.httptrigger import Method
from fissile.model.triggerchecks import timer_problem
from fissile_pulumi.apps.base import AppComponent, present
from fissile_pulumi.apps.route import Callee
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError


class _EventTrigger(AppComponent):
    ready: Output[str]  # its name in the cluster, known once its service has taken it up
    resource: KubernetesObject

    def __init__(
        self,
        name: str,
        function: Callee | str,
        namespace: Input[str] | None,
        object_name: str | None,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        self._declared = [function] if isinstance(function, Callee) else []
        if namespace is None and self._declared:
            namespace = self._declared[0].namespace
        super().__init__(type(self).__name__, name, object_name, namespace, opts)
        self._target = manifests.function_ref(function if isinstance(function, str) else function.object_name)

    def _finish(self, kind: Kind[Any], spec: Json, metadata: Json, wait: bool) -> None:
        self.resource = self.declare(kind, spec, metadata, [one.resource for one in self._declared])

        def taken_up(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.wait_until_ready(api, kind, namespace, self.object_name, report=self.report)
            return self.object_name

        self.ready = self.once_live(self.resource, taken_up)
        self.register_outputs({"ready": self.ready})


class TimeTrigger(_EventTrigger):
    """Calls a function on a schedule."""

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        cron: str,
        method: Method = "POST",
        subpath: str = "/",
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param cron: Five fields, six with seconds first, `@hourly` or `@every 90s`. It may start with `CRON_TZ=ZONE`.
        :param subpath: The path that the function sees.
        """
        super().__init__(name, function, namespace, object_name, opts)
        spec = {"cron": cron, "functionref": self._target, "method": method, "subpath": subpath}
        metadata = present({"labels": labels and dict(labels)})
        self.check(TIME_TRIGGER, spec, metadata)
        if problem := timer_problem(TIME_TRIGGER.parse({"metadata": {}, "spec": spec}).spec):
            raise SettingsError(f"{self.title}: {problem.message}")
        self._finish(TIME_TRIGGER, spec, metadata, wait)


class WatchTrigger(_EventTrigger):
    """Calls a function when objects in its namespace change."""

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        type: Literal["pod", "service", "replicationcontroller", "job"] = "pod",
        selector: Mapping[str, str] | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param selector: Only objects that have all of these labels.
        """
        super().__init__(name, function, namespace, object_name, opts)
        spec = present({"type": type, "functionref": self._target, "labelselector": selector and dict(selector)})
        metadata = present({"labels": labels and dict(labels)})
        self.check(WATCH_TRIGGER, spec | {"namespace": "default"}, metadata)
        self._finish(WATCH_TRIGGER, spec | {"namespace": self.namespace}, metadata, wait)
