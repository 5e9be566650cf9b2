"""What a service says of its own size."""

from prometheus_client.parser import text_string_to_metric_families

_GAUGES = {"memory": "process_resident_memory_bytes", "descriptors": "process_open_fds", "tasks": "fissile_tasks"}


def gauges(metrics):
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    values = {sample.name: sample.value for sample in samples}
    return {label: values[name] for label, name in _GAUGES.items()} | {"series": len(samples)}
