"""Reads a page of Prometheus metrics, with the official parser."""

from prometheus_client.parser import text_string_to_metric_families


def sample_sum(page, name, /, **labels):
    """The sum of the series with those labels, or None if there is none."""
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    values = [one.value for one in samples if one.name == name and labels.items() <= one.labels.items()]
    return sum(values) if values else None
