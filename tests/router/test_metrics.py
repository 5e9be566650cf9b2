from prometheus_client.parser import text_string_to_metric_families

from fissile.base.metrics import Metric, render, stream
from fissile.services.router.metrics import RouterMetrics


def values(lines):
    found = text_string_to_metric_families("".join(lines))
    return [(one.name, one.labels, one.value) for each in found for one in each.samples]


def test_a_scrape_stays_whole_while_calls_and_routes_come_and_go():
    metrics, lines = RouterMetrics(), []
    kept = metrics.hold(("default", "kept", "/kept"))
    for series in kept[b"GET"], metrics.hold(("default", "gone", "/gone"))[b"GET"]:
        series.to_head[200].observe(0.1)
    for number, line in enumerate(metrics.render()):
        lines.append(line)
        for status in 200, 200 + number % 3:
            kept[b"GET"].to_head[status].observe(0.1)
        metrics.hold(("default", f"new-{number}", "/new"))[b"GET"].in_flight += 1
        if number == 1:
            metrics.release(("default", "gone", "/gone"))
    times = [sample for sample in values(lines) if sample[0].startswith("fission_function_overhead")]
    totals = [value for name, _, value in times if name.endswith("_count")]
    assert len(totals) == 4
    assert totals == [value for _, labels, value in times if labels.get("le") == "+Inf"]


def test_one_family_can_be_read_without_making_those_after_it():
    metrics = RouterMetrics()
    metrics.hold(("default", "hello", "/hello"))[b"GET"].to_head[500].observe(0.1)
    sources = [lambda: render({Metric("before", "gauge", ""): 1}), metrics.render, lambda: 1 / 0]
    found = values(stream(sources, only="fission_function_errors_total"))
    assert [(name, labels["code"], value) for name, labels, value in found] == [
        ("fission_function_errors_total", "500", 1)
    ]
