"""The alert rules. Each says what is wrong, and which command tells why."""

from fissile.model.schema.fields import Json

JOB = "fissile"
BY_FUNCTION = "sum by (function_namespace, function_name)"
BY_TRIGGER = "sum by (trigger_namespace, trigger_name)"

_FUNCTION = "Function {{ $labels.function_namespace }}/{{ $labels.function_name }}"
_DESCRIBE = "Run `fissile fn describe -n {{ $labels.function_namespace }} --name {{ $labels.function_name }}`."
_TRIGGER = "{{ $labels.trigger_namespace }}/{{ $labels.trigger_name }}"


def rule_file(failing_percent: int) -> Json:
    """As Prometheus reads it, which is also a PrometheusRule's spec."""
    groups = {"platform": _of_platform(), "functions": _of_functions(failing_percent), "triggers": _of_triggers()}
    return {"groups": [{"name": f"fissile-{name}", "rules": rules} for name, rules in groups.items()]}


def _of_platform() -> list[Json]:
    return [
        _alert("Down", f'absent(up{{job="{JOB}"}} == 1)', 5, "No service answers", "Run `fissile check`.", "critical"),
        _alert(
            "ServiceDown",
            f'up{{job="{JOB}"}} == 0',
            5,
            "Pod {{ $labels.namespace }}/{{ $labels.pod }} does not answer",
            "Run `kubectl describe pod -n {{ $labels.namespace }} {{ $labels.pod }}`.",
        ),
        _alert(
            "StorageFailing",
            'sum by (namespace, pod) (increase(fissile_storage_requests_total{code=~"5.."}[10m])) > 0',
            15,
            "Pod {{ $labels.pod }} cannot read or write archives, so deploys and cold starts fail",
            "Run `kubectl logs -n {{ $labels.namespace }} {{ $labels.pod }}`, and check the bucket or the volume.",
        ),
        _alert(
            "DatabaseDown",
            "fissile_database_up == 0",
            5,
            "Pod {{ $labels.pod }} cannot reach the database, so async calls are refused and state fails",
            "Run `fissile check`.",
            "critical",
        ),
        _alert(
            "LogsLost",
            "increase(fissile_logger_dropped_bytes_total[15m]) > 0"
            " or increase(fissile_logger_refused_writes_total[15m]) > 0",
            1,
            "Collector {{ $labels.pod }} loses functions' logs",
            "Run `kubectl logs -n {{ $labels.namespace }} {{ $labels.pod }}`, and check InfluxDB's volume.",
        ),
    ]


def _of_functions(failing_percent: int) -> list[Json]:
    def calls(which: str) -> str:
        return f"{BY_FUNCTION} (rate(fission_function_calls_total{which}[5m]))"

    def starts(counter: str) -> str:
        return f"{BY_FUNCTION} (increase(fission_function_{counter}_total[10m])) > 0"

    failed, turned_away = calls('{code=~"5.."}'), calls('{code="429"}')
    return [
        _alert(
            "FunctionFailing",
            f"100 * {failed} / {calls('')} > {failing_percent}",
            10,
            _FUNCTION + ' fails {{ printf "%.0f" $value }}% of its calls',
            _DESCRIBE,
        ),
        _alert(
            "FunctionFull",
            f"{turned_away} > 0",
            10,
            f"{_FUNCTION} turns calls away with status 429",
            f"Raise its concurrency, or the namespace's quota. {_DESCRIBE}",
        ),
        _alert(
            "AsyncBacklog",
            "max by (function_namespace, function_name) (fission_async_oldest_age_seconds) > 1800",
            5,
            f"{_FUNCTION} has async calls that have been due for half an hour",
            f"Raise its concurrency, or the namespace's quota. {_DESCRIBE}",
        ),
        _alert(
            "DeadLetters",
            _new_counts(BY_FUNCTION, "fission_async_dlq_total"),
            1,
            f"{_FUNCTION} has async calls that were given up",
            "Run `fissile fn dlq list -n {{ $labels.function_namespace }} --function {{ $labels.function_name }}`.",
        ),
        _alert(
            "FunctionCannotStart",
            f"{starts('cold_start_errors')} unless {starts('cold_starts')}",
            15,  # longer than the window, so one bad deploy is not enough
            f"{_FUNCTION} cannot start a worker",
            _DESCRIBE,
        ),
    ]


def _new_counts(grouping: str, series: str) -> str:
    """A series begins with its first count, which `increase` would miss."""
    return f"{grouping} (increase({series}[1h]) > 0 or ({series} unless {series} offset 1h))"


def _of_triggers() -> list[Json]:
    def ticks(outcome: str) -> str:
        return f'{BY_TRIGGER} (increase(fissile_timer_calls_total{{outcome{outcome}"delivered"}}[1h])) > 0'

    def skips(series: str) -> str:
        return _new_counts(BY_TRIGGER, series)

    def get(group: str, of: str = "trigger") -> str:
        where = f"-n {{{{ $labels.{of}_namespace }}}} --name {{{{ $labels.{of}_name }}}}"
        return f"Run `fissile {group} get {where} -o yaml`."

    return [
        _alert("TimerFailing", f"{ticks('!=')} unless {ticks('=')}", 15, f"Timer {_TRIGGER} fails", get("tt")),
        _alert("TimerSkipping", skips("fissile_timer_skipped_total"), 1, f"Timer {_TRIGGER} skips ticks", get("tt")),
        _alert(
            "WatchSkipping",
            skips('fissile_kubewatcher_skipped_total{reason!="merged"}'),
            1,
            f"Watch {_TRIGGER} skips events",
            get("watch"),
        ),
        _alert(
            "WatchRetrying",
            f"{BY_TRIGGER} (fissile_kubewatcher_retrying) > 0",
            15,
            f"Watch {_TRIGGER} cannot deliver its events",
            get("watch"),
        ),
        _alert(
            "QueueDisconnected",
            f"{BY_TRIGGER} (fissile_queue_connected) == 0",
            5,
            f"Queue trigger {_TRIGGER} cannot reach its broker",
            get("mqt"),
        ),
        _alert(
            "QueueFailing",
            f'{BY_TRIGGER} (rate(fissile_queue_messages_total{{outcome!="succeeded"}}[5m])) > 0',
            15,
            f"Messages of queue trigger {_TRIGGER} keep failing",
            get("mqt"),
        ),
        _alert(
            "CanaryRolledBack",
            'count by (canary_namespace, canary_name) (fissile_canary_weight{status="failed"})',
            1,
            "Canary {{ $labels.canary_namespace }}/{{ $labels.canary_name }} was rolled back",
            f"{get('canary', 'canary')} Delete it to end this alert.",
        ),
    ]


def _alert(name: str, query: str, minutes: int, summary: str, advice: str, severity: str = "warning") -> Json:
    return {
        "alert": f"Fissile{name}",
        "expr": query,
        "for": f"{minutes}m",
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": advice},
    }
