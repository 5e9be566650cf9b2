import pytest

from fissile.dispatch.dispatcher import classify
from fissile.http.client import IncompleteReply, NoReply, NotSent, Reply
from fissile.http.heads import Response


@pytest.mark.parametrize(
    ("status", "source", "outcome"),
    [
        (204, "", "delivered"),
        (302, "", "refused"),
        (404, "", "refused"),
        (429, "", "refused"),
        (503, "", "failed"),
        (502, "worker", "failed"),
        (504, "function", "failed"),
        (404, "router", "undelivered"),
        (429, "router", "undelivered"),
        (504, "executor", "undelivered"),
        (413, "router", "refused"),
    ],
)
def test_what_a_response_means(status, source, outcome):
    field = f"X-Fissile-Error: {source}\r\n" if source else ""
    result = classify(Reply(Response(f"HTTP/1.1 {status} \r\n{field}\r\n".encode()), b"words"))
    assert (result.outcome, "words" in result.message) == (outcome, bool(source))


@pytest.mark.parametrize(
    ("error", "outcome"), [(NotSent, "undelivered"), (NoReply, "interrupted"), (IncompleteReply, "failed")]
)
def test_what_a_missing_response_means(error, outcome):
    assert classify(error("why")) == (outcome, "why", None)
