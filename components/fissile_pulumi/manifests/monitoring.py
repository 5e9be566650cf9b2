"""What Prometheus' operator and Grafana's sidecar look for."""

import json
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from fissile.model.resources.fields import Json
from fissile_pulumi.manifests.meta import PART_OF, SKIP_AWAIT, manifest
from fissile_pulumi.manifests.workloads import METRICS_PORT_NAME
from fissile_pulumi.settings.values import Name, Section, Text

Interval = Annotated[str, Meta(pattern=r"^[0-9]+[smh]\Z", description="a duration such as 30s")]

_METRICS = "fissile-metrics"
_BY_FUNCTION = "function_namespace, function_name"
# A title, a unit and a query.
PANELS = (
    ("Calls", "reqps", f"sum by ({_BY_FUNCTION}) (rate(fission_function_calls_total[$__rate_interval]))"),
    ("Errors", "reqps", f"sum by ({_BY_FUNCTION}) (rate(fission_function_errors_total[$__rate_interval]))"),
    ("Cold starts", "ops", f"sum by ({_BY_FUNCTION}) (rate(fission_function_cold_starts_total[$__rate_interval]))"),
    (
        "Failed cold starts",
        "ops",
        f"sum by ({_BY_FUNCTION}) (rate(fission_function_cold_start_errors_total[$__rate_interval]))",
    ),
)


class Monitoring(Section, frozen=True, kw_only=True):
    # What tells Prometheus' operator to scrape every service. Its CRDs must be installed.
    monitor: Literal["none", "PodMonitor", "ServiceMonitor"] = "none"
    interval: Interval = "30s"  # between scrapes
    dashboard: bool = False  # a ConfigMap that Grafana's sidecar loads
    namespace: Name | None = None  # for the monitor and the dashboard; unset, the install's
    labels: dict[str, Text] = {}  # on both, for whatever selects them


def manifests(install_namespace: str, metrics_port: int, args: Monitoring) -> Iterator[Json]:
    namespace = args.namespace or install_namespace
    endpoints = [{"port": METRICS_PORT_NAME, "interval": args.interval}]
    spec: Json = {"namespaceSelector": {"matchNames": [install_namespace]}}
    if args.monitor == "PodMonitor":
        spec |= {"selector": {"matchLabels": PART_OF}, "podMetricsEndpoints": endpoints}
    elif args.monitor == "ServiceMonitor":
        spec |= {"selector": {"matchLabels": {"svc": _METRICS}}, "endpoints": endpoints}
        headless = {
            "clusterIP": "None",
            "selector": PART_OF,
            "ports": [{"name": METRICS_PORT_NAME, "port": metrics_port}],
        }
        labels = {"svc": _METRICS}
        yield manifest(
            "v1", "Service", install_namespace, _METRICS, labels=labels, annotations=SKIP_AWAIT, spec=headless
        )
    if args.monitor != "none":
        yield manifest("monitoring.coreos.com/v1", args.monitor, namespace, "fissile", labels=args.labels, spec=spec)
    if args.dashboard:
        data = {"fissile.json": json.dumps(_dashboard(), indent=1)}
        marks = {"grafana_dashboard": "1", **args.labels}
        yield manifest("v1", "ConfigMap", namespace, "fissile-dashboard", labels=marks, data=data)


def _dashboard() -> Json:
    panels = [
        {
            "id": at + 1,
            "type": "timeseries",
            "title": title,
            "datasource": {"type": "prometheus", "uid": "${source}"},
            "gridPos": {"x": at % 2 * 12, "y": at // 2 * 9, "w": 12, "h": 9},
            "fieldConfig": {"defaults": {"unit": unit}},
            "targets": [{"refId": "A", "expr": query, "legendFormat": "{{function_namespace}}/{{function_name}}"}],
        }
        for at, (title, unit, query) in enumerate(PANELS)
    ]
    source = {"name": "source", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "fissile",
        "title": "Fissile",
        "schemaVersion": 39,
        "templating": {"list": [source]},
        "panels": panels,
    }
