"""The Grafana dashboard."""

from typing import NamedTuple

from fissile.model.schema.fields import Json
from fissile_pulumi.monitoring.alerts import BY_FUNCTION, BY_TRIGGER, JOB

_SOURCE = {"type": "prometheus", "uid": "${source}"}
_FUNCTION, _TRIGGER = "{{function_namespace}}/{{function_name}}", "{{trigger_namespace}}/{{trigger_name}}"


class Panel(NamedTuple):
    title: str
    unit: str
    query: str
    legend: str = _FUNCTION


def _of_functions(metric: str, which: str = "", by: str = BY_FUNCTION) -> str:
    return f'{by} (rate(fission_function_{metric}{{function_namespace=~"$namespace"{which}}}[$__rate_interval]))'


def _latency(share: float) -> str:
    buckets = _of_functions("overhead_seconds_bucket", by="sum by (function_namespace, function_name, le)")
    return f"histogram_quantile({share}, {buckets})"


def _outcomes(title: str, metric: str) -> Panel:
    rate = f'rate({metric}{{trigger_namespace=~"$namespace"}}[$__rate_interval])'
    return Panel(title, "ops", f"sum by (trigger_namespace, trigger_name, outcome) ({rate})", _TRIGGER + " {{outcome}}")


PANELS = (
    Panel("Calls", "reqps", _of_functions("calls_total")),
    Panel("Answers of 500 and up", "reqps", _of_functions("errors_total", ',code=~"5.."')),
    Panel("Median time to answer", "s", _latency(0.5)),
    Panel("99th percentile", "s", _latency(0.99)),
    Panel("Cold starts", "ops", _of_functions("cold_starts_total")),
    Panel("Failed starts", "ops", _of_functions("cold_start_errors_total")),
    _outcomes("Queue messages", "fissile_queue_messages_total"),
    Panel(
        "Messages held",
        "short",
        f'{BY_TRIGGER} (fissile_queue_held_messages{{trigger_namespace=~"$namespace"}})',
        _TRIGGER,
    ),
    _outcomes("Timers' calls", "fissile_timer_calls_total"),
    Panel(
        "Canaries' share of calls",
        "percent",
        'max by (canary_namespace, canary_name) (fissile_canary_weight{canary_namespace=~"$namespace"})',
        "{{canary_namespace}}/{{canary_name}}",
    ),
    Panel("Open requests", "short", f'sum by (pod) (http_requests_in_flight{{job="{JOB}"}})', "{{pod}}"),
    Panel("Services that answer", "short", f'up{{job="{JOB}"}}', "{{pod}}"),
)


def model() -> Json:
    panels = [
        {
            "id": at + 1,
            "type": "timeseries",
            "title": panel.title,
            "datasource": _SOURCE,
            "gridPos": {"x": at % 2 * 12, "y": at // 2 * 8, "w": 12, "h": 8},
            "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
            "targets": [{"refId": "A", "expr": panel.query, "legendFormat": panel.legend}],
        }
        for at, panel in enumerate(PANELS)
    ]
    namespace = {
        "name": "namespace",
        "type": "query",
        "datasource": _SOURCE,
        "query": "label_values(fission_function_cold_starts_total, function_namespace)",
        "refresh": 2,  # whenever the time range changes
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    return {
        "uid": "fissile",
        "title": "Fissile",
        "schemaVersion": 39,
        "time": {"from": "now-1h", "to": "now"},
        "refresh": "30s",
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}, namespace]},
        "panels": panels,
    }
