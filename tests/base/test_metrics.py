import pytest
from prometheus_client.parser import text_string_to_metric_families

from fissile.base.metrics import Metric, parse, render

CALLS = Metric("calls_total", "counter", "Calls.", ("path",))


def test_only_the_declared_series_are_written():
    lifetimes = Metric("life_seconds", "summary", "Lifetimes.", ("name",))
    page = render({CALLS: {}, Metric("size", "gauge", "Size."): 123456789, lifetimes: {("a",): (2, 0.5)}})
    assert "# HELP calls_total Calls.\n# TYPE calls_total counter\n" in page
    assert list(parse(page, "")) == [
        ("size", {}, 123456789),
        ("life_seconds_count", {"name": "a"}, 2),
        ("life_seconds_sum", {"name": "a"}, 0.5),
    ]


@pytest.mark.parametrize("path", ["", "/m/{id}", 'a",path="b', "a\\nb\n", "\\", "} 7", "é\u2028"])
def test_the_parser_agrees_with_the_official_one(path):
    page = render({CALLS: {(path,): 3, ("other",): 4}})
    official = [sample[:3] for family in text_string_to_metric_families(page) for sample in family.samples]
    assert list(parse(page, "calls")) == official
    assert list(parse(page, "calls", path=path)) == [("calls_total", {"path": path}, 3)]


def test_a_label_is_matched_by_its_whole_name():
    assert list(parse('calls_total{subpath="/a"} 1\n', "calls", path="/a")) == []
