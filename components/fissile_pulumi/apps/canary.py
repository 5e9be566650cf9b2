"""The `Canary` component.

Its route is declared with no weights, which the canary service alone writes. So Pulumi has none to restore, to
show in a preview or to conflict over.
"""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi import Input, Output

from fissile.client.api import Api, view
from fissile.client.inspect import waiter
from fissile.client.inspect.progress import Progress
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources import canary as rules
from fissile.model.resources.canary import Failures, canary_error
from fissile.model.resources.httptrigger import CorsConfig, IngressConfig, Method
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import Callee, Caller, metadata_of
from fissile_pulumi.apps.route import HttpTrigger
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError

START_SECONDS = 120


class _UnweightedRoute(HttpTrigger):
    def _with_weights(self, spec: Json, metadata: Json) -> tuple[Json, Json]:
        return spec | {"functionref": {"type": "function-weights", "name": ""}}, metadata


class Canary(Caller):
    """A route whose calls move from one function to another in steps, and back if the new one fails."""

    url: Output[str]  # its route's URL, known once the first step is live; `up` does not wait for the rest
    resource: KubernetesObject  # its Kubernetes object

    def __init__(
        self,
        name: str,
        *,
        old: Callee | str,
        new: Callee | str,
        route: str | None = None,
        prefix: str | None = None,
        step: int = 20,
        interval: str = "2m",
        threshold: int = 10,
        failures: Failures | None = None,
        min_calls: int | None = None,
        keep_prefix: bool | None = None,
        methods: Sequence[Method] | None = None,
        host: str | None = None,
        cors: CorsConfig | None = None,
        ingress: IngressConfig | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """The arguments about the route are those of `HttpTrigger`.

        :param old: The `Function` that gets the calls, or its name.
        :param new: The one to move them to. Changing `old` or `new` starts a new release.
        :param step: The percentage of calls that each step moves.
        :param interval: How long each step is watched.
        :param threshold: The percentage of failed calls above which it rolls back.
        :param failures: Which responses count as failed. The default is 5xx, and 4xx beyond the old function's rate.
        :param min_calls: How many calls the new function must get in each step. The default is 20.
        """
        super().__init__("Canary", name, (old, new), object_name, namespace, opts)
        old_name, new_name = self._names
        spec = {
            "trigger": self.object_name,
            "oldfunction": old_name,
            "newfunction": new_name,
            "weightincrement": step,
            "duration": interval,
            "failurethreshold": threshold,
            "failureType": "status-code",
        }
        annotations = {
            rules.FAILURES_ANNOTATION: failures,
            rules.MIN_CALLS_ANNOTATION: None if min_calls is None else str(min_calls),
            rules.OWNS_WEIGHTS_ANNOTATION: "true",
        }
        metadata = metadata_of(labels, annotations)
        self.check(CANARY, spec, metadata)
        if error := canary_error(CANARY.parse({"metadata": metadata, "spec": spec})):
            raise SettingsError(f"{self.title}: {error.message}")

        trigger = _UnweightedRoute(
            name,
            function={old_name: 100, new_name: 0},
            route=route,
            prefix=prefix,
            keep_prefix=keep_prefix,
            methods=methods,
            host=host,
            cors=cors,
            ingress=ingress,
            wait=False,  # it cannot be ready before it has weights
            labels=labels,
            namespace=self.namespace,
            object_name=self.object_name,
            opts=self.child(),
        )
        self.resource = self.declare(CANARY, spec, metadata, [trigger.resource, *self._functions])

        def started(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.wait(lambda: _start_of(api, namespace, self.object_name), self.title, START_SECONDS, self.report)
                waiter.wait_until_ready(api, HTTP_TRIGGER, namespace, self.object_name, report=self.report)
            return ""

        live = self.once_live(self.resource, started, *self._loaded)
        self.url = Output.all(trigger.url, live).apply(lambda values: str(values[0]))
        self.register_outputs({"url": self.url})


def _start_of(api: Api, namespace: str, name: str) -> Progress:
    canary = view(CANARY, api.get(CANARY, namespace, name))
    status = canary.status
    if status.release == canary.release and (status.step.since or status.status != "pending"):
        return Progress("done")
    progress = status.condition("Progressing")
    return Progress("waiting", f"its first step ({progress.message})" if progress else "the canary service to see it")
