"""Guards and API keys as components declare them. tests/cluster has them on the real engine."""

# ruff: noqa: F811

import pytest

from fissile.auth import apikeys
from fissile_pulumi import ApiKey, Function, HttpTrigger
from fissile_pulumi.settings.parse import SettingsError
from fissile_pulumi.settings.stack import WITHHELD
from tests.pulumi.test_apps import declared  # noqa: F401


def test_a_key_names_its_routes_in_their_namespace_and_only_its_hash_is_declared(declared):
    def program():
        function = Function("a", code="hi.py", namespace="shop", auth="apikey", rate_limit="10/m", cors_origins=["*"])
        route = HttpTrigger("b", function=function, route="/b", jwt_issuer="https://a.test", jwt_audience="b")
        ApiKey("ci", routes=[function, route, "c"], tools=True)

    found = declared(program)
    own, other = (found["HTTPTrigger"][name]["spec"] for name in "ab")
    assert (own["auth"], own["rateLimit"], own["corsConfig"]) == ({"type": "apikey"}, "10/m", {"allowOrigins": ["*"]})
    assert other["auth"] == {"type": "jwt", "issuer": "https://a.test", "audiences": ["b"]}
    assert found["ApiKey"]["ci"]["metadata"]["namespace"] == "shop"
    assert found["ApiKey"]["ci"]["spec"] == {
        "routes": ["a", "b", "c"],
        "tools": True,
        "hash": apikeys.hash_of(WITHHELD),
    }


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda: ApiKey("k"), "opens nothing"),
        (lambda: ApiKey("k", routes="a"), "a list of routes"),
        (lambda: ApiKey("k", routes=[Function("a", code="hi.py")]), "has no route"),
        (lambda: Function("a", code="hi.py", auth="jwt"), "needs an issuer"),
        (lambda: Function("a", code="hi.py", auth="apikey", route=False), "do not go together"),
        (lambda: HttpTrigger("a", function="a", route="/a", rate_limit="10"), "rate_limit takes"),
    ],
)
def test_a_guard_that_cannot_work_stops_the_preview(declared, program, cause):
    with pytest.raises(SettingsError, match=cause):
        declared(program)
