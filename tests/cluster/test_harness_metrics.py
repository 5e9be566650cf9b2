import pytest

from tests.harness.metrics_server import NODE_METRICS


@pytest.mark.long
def test_the_metrics_api_reports_the_nodes_cpu(metrics_server, api):
    assert api.items(NODE_METRICS)[0]["usage"]["cpu"] != "0"
