"""The `TimeTrigger` and `WatchTrigger` components."""

from collections.abc import Mapping
from typing import Literal

import pulumi
from pulumi import Input

from fissile.model.kinds import TIME_TRIGGER, WATCH_TRIGGER
from fissile.model.resources.delivery import MODE_ANNOTATION, RETRIES_ANNOTATION
from fissile.model.resources.httptrigger import Method
from fissile.model.resources.timetrigger import timer_error
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import Callee, metadata_of, present
from fissile_pulumi.apps.trigger import EventTrigger
from fissile_pulumi.settings.parse import SettingsError


class TimeTrigger(EventTrigger):
    """Calls a function on a schedule."""

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        cron: str,
        method: Method = "POST",
        subpath: str = "/",
        max_retries: int = 0,
        invocation_mode: Literal["async", "sync"] | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param cron: Five fields, six with seconds first, `@hourly` or `@every 90s`. It may start with `CRON_TZ=ZONE`.
        :param method: The call's HTTP method.
        :param subpath: The path that the function sees.
        :param max_retries: Retries after the function fails. A call that did not reach it is always retried.
        :param invocation_mode: `async` stores each call, so that it gets the function's retries and dead letters.
        """
        super().__init__("TimeTrigger", name, function, namespace, object_name, opts)
        spec = {"cron": cron, "functionref": self._target, "method": method, "subpath": subpath}
        metadata = _metadata(labels, max_retries, invocation_mode)
        self.check(TIME_TRIGGER, spec, metadata)
        if error := timer_error(TIME_TRIGGER.parse({"metadata": {}, "spec": spec}).spec):
            raise SettingsError(f"{self.title}: {error.message}")
        self._finish(TIME_TRIGGER, spec, metadata, wait)


class WatchTrigger(EventTrigger):
    """Calls a function when objects in its namespace change."""

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        type: Literal["pod", "service", "replicationcontroller", "job"] = "pod",
        selector: Mapping[str, str] | None = None,
        max_retries: int = 0,
        invocation_mode: Literal["async", "sync"] | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param type: The kind of object to watch.
        :param selector: Only objects that have all of these labels.
        :param max_retries: Retries after the function fails. A call that did not reach it is always retried.
        :param invocation_mode: `async` stores each call, so that it gets the function's retries and dead letters.
        """
        super().__init__("WatchTrigger", name, function, namespace, object_name, opts)
        spec = present({"type": type, "functionref": self._target, "labelselector": selector and dict(selector)})
        metadata = _metadata(labels, max_retries, invocation_mode)
        self.check(WATCH_TRIGGER, spec | {"namespace": "default"}, metadata)
        self._finish(WATCH_TRIGGER, spec | {"namespace": self.namespace}, metadata, wait)


def _metadata(labels: Mapping[str, str] | None, max_retries: int, mode: str | None) -> Json:
    return metadata_of(labels, {RETRIES_ANNOTATION: str(max_retries) if max_retries else None, MODE_ANNOTATION: mode})
