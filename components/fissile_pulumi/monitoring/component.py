"""The `Monitoring` component."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import pulumi
from msgspec import Meta

from fissile.model import names
from fissile.model.schema.fields import Json
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests.meta import PART_OF, SKIP_AWAIT, manifest
from fissile_pulumi.manifests.network import CONSUMER_PORT_NAME, with_label
from fissile_pulumi.manifests.workloads import METRICS_PORT_NAME
from fissile_pulumi.monitoring import alerts, dashboard
from fissile_pulumi.objects import Component
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Name, Section, Text

Interval = Annotated[str, Meta(pattern=r"^[1-9][0-9]*[smh]\Z", description="a duration such as 30s")]

OPERATOR = "monitoring.coreos.com/v1"
_SERVICE = "fissile-metrics"


class MonitoringArgs(Section, frozen=True, kw_only=True):
    # What tells Prometheus' operator to scrape every service. Its CRDs must be installed.
    monitor: Literal["none", "PodMonitor", "ServiceMonitor"] = "none"
    interval: Interval = "30s"  # how often to scrape
    alerts: bool = False  # a PrometheusRule, which needs the same CRDs
    # Alert when more than this percentage of a function's calls get 5xx.
    failing_percent: Annotated[int, Meta(ge=0, le=99)] = 5
    dashboard: bool = False  # a ConfigMap that Grafana's sidecar loads
    namespace: Name | None = None  # where the monitors, the rules and the dashboard go. If unset, the install namespace
    labels: dict[str, Text] = {}  # labels for each of those, for whatever selects them


class Monitoring(Component):
    """Prometheus monitors, alert rules and a Grafana dashboard for the install."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: MonitoringArgs | None = None,
        *,
        beside: Sequence[str] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param beside: Other namespaces that hold the install's pods, such as the log collectors'."""
        args, install = checked(args or MonitoringArgs()), foundation.args
        super().__init__("Monitoring", name, opts, after=[foundation])
        scraped, home = [install.namespace, *beside], args.namespace or install.namespace
        if args.monitor == "ServiceMonitor":
            for namespace in scraped:
                self.add(_service(namespace, install.common().metrics_port), label=f"metrics-in-{namespace}")
        if args.monitor != "none":
            self.add_all(_monitors(home, scraped, args))
        if args.alerts:
            rules = alerts.rule_file(args.failing_percent)
            self.add(manifest(OPERATOR, "PrometheusRule", home, "fissile", labels=args.labels, spec=rules))
        if args.dashboard:
            data = {"fissile.json": json.dumps(dashboard.model(), indent=1)}
            marks = {"grafana_dashboard": "1", **args.labels}
            self.add(manifest("v1", "ConfigMap", home, "fissile-dashboard", labels=marks, data=data))
        self.register_outputs({})


def _service(namespace: str, port: int) -> Json:
    spec = {"clusterIP": "None", "selector": PART_OF, "ports": [{"name": METRICS_PORT_NAME, "port": port}]}
    return manifest("v1", "Service", namespace, _SERVICE, labels={"svc": _SERVICE}, annotations=SKIP_AWAIT, spec=spec)


def _monitors(home: str, scraped: list[str], args: MonitoringArgs) -> Iterator[Json]:
    def endpoints(port: str, job: str) -> list[Json]:
        # The operator names a job one way for pods and another for Services, and the rules need one name.
        named = {"action": "replace", "targetLabel": "job", "replacement": job}
        return [{"port": port, "interval": args.interval, "relabelings": [named]}]

    services: Json = {"namespaceSelector": {"matchNames": scraped}}
    ours = endpoints(METRICS_PORT_NAME, alerts.JOB)
    if args.monitor == "PodMonitor":
        services |= {"selector": {"matchLabels": PART_OF}, "podMetricsEndpoints": ours}
    else:
        services |= {"selector": {"matchLabels": {"svc": _SERVICE}}, "endpoints": ours}
    yield manifest(OPERATOR, args.monitor, home, "fissile", labels=args.labels, spec=services)
    # A queue trigger's own pods are in its namespace, and have no Service.
    consumers = {
        "namespaceSelector": {"any": True},
        "selector": with_label(names.QUEUE_TRIGGER_UID),
        "podMetricsEndpoints": endpoints(CONSUMER_PORT_NAME, f"{alerts.JOB}-consumers"),
    }
    yield manifest(OPERATOR, "PodMonitor", home, "fissile-consumers", labels=args.labels, spec=consumers)
